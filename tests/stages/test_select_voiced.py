"""The golden file is made by scripts/golden/voiced.py."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from commands import featpipe
from pipelines import build, in_pieces
from signals import GOLDEN, assert_close, assert_same, frames, pack, speech

import featpipe as fp

KALDI = dict(np.load(GOLDEN / "stages/voiced.npz"))
SAMPLES = KALDI.pop("samples")


def features(rows, seed=0):
    """About half of them are voiced."""
    x = frames(rows, 5, seed)
    x[:, 0] = np.random.default_rng(seed).uniform(0, 20, rows)
    return x


@pytest.mark.parametrize("stages", KALDI)
def test_it_equals_kaldis_pipe_of_tools(device, stages):
    assert_close(build(stages, device)(SAMPLES), KALDI[stages], atol=2e-3)


def test_each_utterance_of_a_batch_keeps_its_own_voiced_frames(device):
    items = [features(rows, rows) for rows in (40, 700, 17, 256)]
    results = build("deltas cmvn select-voiced", device)(items)
    for x, result in zip(items, results, strict=True):
        voiced = build("vad", device)(x)[:, 0] == 1
        assert 0 < voiced.sum() < len(x)
        assert_same(result, build("deltas cmvn", device)(x)[voiced], device)


def test_an_utterance_with_no_voiced_frame_fails_alone(device):
    pipeline, good, silent = build("select-voiced", device), features(30), np.zeros((9, 5), np.float32)
    result = pipeline(pack([silent, good, silent[:0], good]))
    assert result.failed.tolist() == [True, False, True, False]
    assert_same([result[1], result[3]], [pipeline(good)] * 2)
    with pytest.raises(fp.DataError, match="no frame is voiced"):
        pipeline(silent)


def test_a_nan_is_named_as_the_reason(device):
    with pytest.raises(fp.DataError, match="NaN"):
        build("select-voiced", device)(np.full((9, 5), np.nan))


def test_speakers_are_followed_over_all_frames(device):
    items, speakers = [features(30, seed) for seed in range(3)], ["a", "b", "a"]
    results = build("cmvn-online select-voiced", device)(items, speakers=speakers)
    whole = build("cmvn-online", device)(items, speakers=speakers)
    assert_same(results[2], whole[2][build("vad")(items[2])[:, 0] == 1], device)


def test_a_long_utterance_in_pieces_gives_the_same_bits(device):
    pipeline, x = build("cmvn-sliding --cmn-window=30 --center=true select-voiced", device), features(500)
    x[100:300, 0] = 0  # Whole pieces have no voiced frame.
    assert_same(np.concatenate(in_pieces(pipeline, np.array_split(x, 7), piece_bytes=1000)), pipeline(x), device)
    with pytest.raises(fp.DataError, match="no frame is voiced"):
        in_pieces(pipeline, np.array_split(0 * x, 7), piece_bytes=1000)


def test_utterances_with_matrices_of_different_shapes_stay_packed(device):
    maps, x = {"a": frames(2, 5), "b": frames(2, 6)}, features(30)
    pipeline = build("transform --matrix=maps select-voiced", device, maps=maps)
    assert_same(pipeline([x, x, x], keys=list("aba")), [pipeline(x, keys=key) for key in "aba"], device)


def test_run_skips_an_unvoiced_utterance_and_counts_the_frames_that_it_wrote():
    items = {"a": features(50), "silent": np.zeros((9, 5), np.float32), "b": features(70, 1)}
    with fp.write_table("ark:in.ark") as table:
        for key, x in items.items():
            table[key] = x
    done = featpipe("run --write-num-frames=ark,t:counts ark:in.ark ark:out.ark cmvn select-voiced", status=1)
    assert "silent" in done.stderr and "no frame is voiced" in done.stderr
    written = dict(fp.read_table("ark:out.ark"))
    assert Path("counts").read_text().split() == ["a", str(len(written["a"])), "b", str(len(written["b"]))]
    assert_same(written["b"], build("cmvn select-voiced", "cpu")(items["b"]))


def test_it_survives_pickling():
    pipeline = build("speed --factor=1.1 mfcc cmvn-sliding select-voiced --vad-energy-threshold=10", "cpu")
    copy = pickle.loads(pickle.dumps(pipeline))
    assert copy.fingerprint == pipeline.fingerprint
    assert_same(copy(speech()), pipeline(speech()))


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ("mfcc select-voiced deltas", "select-voiced must be the last stage"),
        ("mfcc select-voiced select-voiced", "select-voiced must be the last stage"),
        ("mfcc subsample --n=3 select-voiced", "may change the frame rate"),
        ("mfcc stack --frames=3 --pad=false select-voiced", "number of frames, and stack does"),
    ],
)
def test_a_misplaced_stage_is_refused(stages, message):
    with pytest.raises(fp.OptionError, match=message):
        build(stages)


def test_it_is_refused_in_a_branch():
    with pytest.raises(fp.OptionError, match="select-voiced must be the last stage"):
        fp.Pipeline([fp.Paste([fp.Mfcc(), fp.SelectVoiced()], fp.Fbank())])


def test_it_does_not_stream():
    with pytest.raises(fp.OptionError, match="select-voiced"):
        build("mfcc select-voiced").stream()


def test_an_unvoiced_utterance_counts_for_its_speaker_even_if_it_is_long(device, monkeypatch):
    monkeypatch.setenv("FEATPIPE_BATCH_BYTES", "65536")
    pipeline, silent, x = build("cmvn-online select-voiced", device), np.ones((9000, 5), np.float32), features(30)
    expected = pipeline(pack([silent, x]), speakers=["a", "a"])[1]
    with fp.write_table("ark:in.ark") as table:
        table["silent"], table["x"] = silent, x
    Path("spk2utt").write_text("a silent x\n")
    with pytest.warns(fp.FeatpipeWarning, match="no frame is voiced"):
        fp.run("ark:in.ark", "ark:out.ark", pipeline, spk2utt="ark:spk2utt", strict=False)
    assert_same(dict(fp.read_table("ark:out.ark"))["x"], expected, device)
    assert not np.allclose(expected, pipeline(x))


def test_a_branch_that_changes_the_number_of_frames_is_named():
    with pytest.raises(fp.OptionError, match="and subsample does"):
        fp.Pipeline([fp.Mfcc(), fp.Paste([], fp.Subsample(n=2)), fp.SelectVoiced()])
