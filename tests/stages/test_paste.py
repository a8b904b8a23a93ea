import pickle
import re

import numpy as np
import pytest
import soundfile
from commands import featpipe
from pipelines import build, cut, in_pieces, streamed
from signals import assert_same, frames, pack, speech, stats_of

import featpipe as fp
from featpipe.errors import DataError, OptionError

COARSE = "--delta-pitch=0.03"


def side_by_side(*matrices):
    return np.hstack([matrix[: min(map(len, matrices))] for matrix in matrices])


@pytest.mark.parametrize("front", ["mfcc", "plp --frame-length=40", "fbank --frame-length=10 --subtract-mean=true"])
def test_append_pitch_pastes_what_the_two_give_alone(device, front):
    batch, keys = [speech(seconds, 1) for seconds in (0.3, 0, 0.213, 0.05)], list("abcd")
    parts = [build(stages, device)(batch, keys=keys) for stages in (front, f"pitch {COARSE} process-pitch")]
    pasted = build(f"{front} append-pitch {COARSE}", device)(batch, keys=keys)
    for rows, *alone in zip(pasted, *parts, strict=True):
        assert_same(rows, side_by_side(*alone), device)


def test_append_pitch_follows_the_framing_before_it_unless_told_otherwise():
    shared = "--sample-frequency=8000 --frame-shift=20 --snip-edges=false"
    assert build(f"mfcc {shared} append-pitch").fingerprint == build(f"mfcc {shared} append-pitch {shared}").fingerprint
    [paste] = build(f"mfcc {shared} append-pitch --snip-edges=true").stages
    assert paste.branches[1][0].snip_edges


@pytest.mark.parametrize("stages", ["append-pitch", "mfcc deltas append-pitch", "mfcc append-pitch append-pitch"])
def test_append_pitch_needs_a_front_end_before_it(stages):
    with pytest.raises(OptionError, match="straight after fbank"):
        build(stages)(speech(0.1))


def test_run_appends_pitch_and_skips_only_what_cannot_be_pasted(device, tmp_path):
    """At 22,050 Hz a shift of 10 ms is cut to 220 samples for the MFCCs, so the two drift apart."""
    (tmp_path / "audio").mkdir()
    for name, seconds in {"a": 0.3, "long": 6, "z": 0.2}.items():
        soundfile.write(f"audio/{name}.wav", speech(seconds, 0, 22050), 22050)
    stages = f"mfcc --sample-frequency=22050 append-pitch {COARSE} --length-tolerance=0"
    done = featpipe(f"run --device={device} --strict=false audio ark:out.ark {stages}")
    assert re.search("skipped long: .*cannot paste 599 and 598 frames", done.stderr)
    assert {key: rows.shape for key, rows in fp.read_table("ark:out.ark")} == {"a": (28, 16), "z": (18, 16)}


def test_a_branch_is_a_stage_a_list_or_a_pipeline(device):
    x, deltas = frames(30, 4), fp.Deltas()
    paste = fp.Paste(fp.Select(columns="2"), [fp.Cmvn(), deltas], fp.Pipeline([deltas]))
    pipeline = pickle.loads(pickle.dumps(fp.Pipeline([paste, fp.Subsample(n=2)], device=device)))
    expected = side_by_side(x[:, 2:3], build("cmvn deltas", device)(x), build("deltas", device)(x))[::2]
    assert_same(pipeline(x), expected, device)


def test_lengths_beyond_the_tolerance_are_an_error(device, rng):
    pipeline = fp.Pipeline([fp.Paste(fp.Mfcc(), fp.Fbank(snip_edges=False), length_tolerance=1)], device=device)
    with pytest.raises(DataError, match="28 and 30 frames with --length-tolerance=1"):
        pipeline(speech(0.3))
    with pytest.raises(DataError, match="28 and 30 frames"):
        in_pieces(pipeline, cut(speech(0.3), rng))


def test_a_long_recording_is_pasted_a_piece_at_a_time(device, rng):
    pipeline, samples = build(f"mfcc --frame-length=40 append-pitch {COARSE} deltas", device), speech(1)
    output = in_pieces(pipeline, cut(samples, rng), piece_bytes=9000)
    assert max(map(len, output)) < 30
    assert_same(np.concatenate(output), pipeline(samples), device)


def test_a_nan_fails_only_its_utterance(device, rng):
    good = frames(9, 3)
    result = fp.Pipeline([fp.Paste(fp.Deltas(), fp.Cmvn())], device=device)(pack([good, good * np.nan]))
    assert result.failed.tolist() == [False, True]
    with pytest.raises(DataError, match="NaN"):
        in_pieces(build(f"mfcc append-pitch {COARSE}", device), cut(np.float32([*speech(0.1), np.nan]), rng))


def test_warps_reach_their_branch(device, tmp_path):
    (tmp_path / "warps").write_text("a 0.9\nb 1.1\n")
    results = build(f"mfcc --vtln-map=ark:warps append-pitch {COARSE}", device)([speech(0.1)] * 2, keys=["a", "b"])
    for rows, key, warp in zip(results, "ab", (0.9, 1.1), strict=True):
        expected = build(f"mfcc --vtln-warp={warp}", device)(speech(0.1), keys=key)
        np.testing.assert_allclose(rows[:, :13], expected, atol=1e-3)


@pytest.mark.parametrize("stages", ["pitch --frame-shift=20", "mfcc --frame-shift=20 append-pitch"])
def test_the_frame_rate_is_known_although_nothing_streams(stages):
    [stage] = build(stages).stages
    assert stage.timing.needs_whole
    assert stage.timing.step / stage.timing.scale == 320


def test_every_branch_counts_in_the_fingerprint():
    stages = ["mfcc append-pitch", "plp append-pitch", "mfcc append-pitch --delay=1"]
    assert len({build(text).fingerprint for text in stages}) == 3


def test_branches_that_cannot_be_pasted_are_refused():
    with pytest.raises(OptionError, match="at least two"):
        fp.Paste(fp.Mfcc())
    with pytest.raises(OptionError, match="all take audio"):
        fp.Pipeline([fp.Paste(fp.Mfcc(), fp.Deltas())])
    with pytest.raises(OptionError, match="all take audio"):
        fp.Pipeline([fp.Paste(fp.Mfcc(), [])])
    with pytest.raises(OptionError, match="cmvn in paste, with these options, needs the whole"):
        fp.Pipeline([fp.Paste(fp.Deltas(), fp.Cmvn())]).stream()


def test_tables_and_a_speakers_statistics_reach_their_branch(device, rng):
    x = frames(20, 4)
    branches = [fp.OnlineCmvn(speaker_stats=stats_of(x + 1))], [], [fp.Cmvn(stats={"a": stats_of(x * 2)})]
    pipeline = fp.Pipeline([fp.Paste(*branches)], device=device)
    first, last = (fp.Pipeline(branch, device=device)(x, keys="a") for branch in branches[::2])
    assert_same(pipeline(x, keys="a"), side_by_side(first, x, last), device)
    assert_same(streamed(pipeline.stream(key="a"), cut(x, rng)), side_by_side(first, x, last), device)


LAGGING = [
    "deltas",
    "splice --right-context=9",
    "cmvn-online --cmn-window=5",
    "cmvn-sliding --cmn-window=6 --min-cmn-window=11",
    "subsample --n=4 deltas subsample --n=-4",
    "subsample --n=-3 splice stack --frames=2 --step=3",
]


def random_paste(rng, depth=2):
    def branch():
        stages = [stage for text in rng.choice(LAGGING, rng.integers(3)) for stage in build(text).stages]
        return [*stages, random_paste(rng, depth - 1)] if depth > 1 and rng.random() < 0.4 else stages

    return fp.Paste(*(branch() for _ in range(rng.integers(2, 4))), length_tolerance=3)


@pytest.mark.parametrize("seed", range(12))
def test_any_branches_stream_through_any_cuts_and_save_points(device, seed):
    rng = np.random.default_rng(seed)
    pipeline, x = fp.Pipeline([random_paste(rng)], device=device), frames(int(rng.integers(60, 120)), 1)
    stream, output = pipeline.stream(), []
    for chunk in cut(x, rng, 25):
        output.append(stream.push(chunk))
        if rng.random() < 0.3:
            stream = pipeline.stream(state=stream.save())
    whole = pipeline(x)
    assert_same(np.concatenate([rows for rows in [*output, stream.finish()] if len(rows)]), whole, device)
    assert_same(np.concatenate(in_pieces(pipeline, cut(x, rng))), whole, device)


def test_the_first_frame_comes_when_the_slowest_branch_has_one():
    pipeline = fp.Pipeline([fp.Paste(fp.Fbank(), [fp.Mfcc(), fp.Deltas()])])
    stream, samples = pipeline.stream(), speech(0.2)[: pipeline.look_ahead]
    assert (len(stream.push(samples[:-1])), len(stream.push(samples[-1:]))) == (0, 1)


def test_branches_that_drift_apart_fail_only_their_stream(device):
    pipeline = fp.Pipeline([fp.Paste([], fp.Subsample(n=2), length_tolerance=2)], device=device)
    pool, x = pipeline.pool(3), frames(50, 2)
    result = pool.push([0, 1, 2], pack([x, x[:4], x[:8]]), np.array([False, True, True]))
    assert result.failed.tolist() == [True, False, True]
    assert_same(result[1], side_by_side(x, x[:4:2]), device)
    stream = pipeline.stream(state=pool.save(0))
    with pytest.raises(DataError, match="50 and 25 frames"):
        stream.push(x[:0])
    with pytest.raises(DataError, match="cannot paste"):
        pipeline.stream().push(x)


def test_a_long_recording_may_drift_further_than_a_stream(device, rng):
    pipeline, x = fp.Pipeline([fp.Paste([], fp.Subsample(n=9), length_tolerance=10**9)], device=device), frames(3000, 1)
    assert_same(np.concatenate(in_pieces(pipeline, cut(x, rng))), side_by_side(x, x[::9]), device)


def test_a_stream_that_drifts_too_far_is_not_told_to_raise_its_tolerance():
    with pytest.raises(DataError, match="over 1000 frames apart"):
        fp.Pipeline([fp.Paste([], fp.Subsample(n=9), length_tolerance=10**9)]).stream().push(frames(3000, 1))


def test_a_name_is_not_a_branch():
    with pytest.raises(OptionError, match="not the name 'fbank'"):
        fp.Paste("fbank", "mfcc")
