"""A first pass of the pitch tracker, live. test_pitch_like_kaldi.py compares its offline result with Kaldi's."""

import numpy as np
import pytest
from pipelines import build, cut, streamed
from signals import assert_close, assert_same, pack, speech

from featpipe.errors import OptionError

LIVE = "--delta-pitch=0.03 --simulate-first-pass-online=true"
SHORT = "--normalization-left-context=9 --normalization-right-context=4"
STAGES = [
    f"pitch {LIVE} --frames-per-chunk=7 --max-frames-latency=9 --recompute-frame=40",
    f"pitch {LIVE} --frames-per-chunk=1 --snip-edges=false --nccf-ballast-online=true --preemphasis-coefficient=0.5",
    f"processed-pitch {LIVE} --frames-per-chunk=5 --max-frames-latency=20",
    f"processed-pitch {LIVE} {SHORT} --frames-per-chunk=3 --max-frames-latency=6 --delay=11 --recompute-frame=50",
    f"mfcc append-pitch {LIVE} {SHORT} --frames-per-chunk=10 --max-frames-latency=20",
]
each = pytest.mark.parametrize("stage", STAGES)


def rising(seconds, seed=0):
    """The early frames take too small a ballast, so they are searched again. Paths never meet in the silence."""
    samples = speech(seconds, seed)
    samples[len(samples) // 2 :][:2400] = 0
    return np.int16(samples * np.geomspace(0.05, 2, len(samples)))


@each
def test_any_cuts_and_saved_state_give_the_offline_result(device, stage, rng):
    pipeline, samples, frames = build(stage, device), rising(1.3), []
    stream = pipeline.stream()
    for chunk in cut(samples, rng, 15):
        frames.append(stream.push(chunk))
        stream = pipeline.stream(state=stream.save())
    assert sum(map(len, frames)) > 20
    assert_same(np.concatenate([*frames, stream.finish()]), pipeline(samples), device)


@pytest.mark.parametrize("seed", range(12))
def test_any_options_stream_and_agree_with_the_reference(device, seed):
    rng = np.random.default_rng(seed)
    stage = (
        f"processed-pitch {LIVE} --frames-per-chunk={rng.integers(1, 9)} --max-frames-latency={rng.choice([0, 1, 12])} "
        f"--frame-length={rng.uniform(8, 50)} --frame-shift={rng.choice([7.3, 10, 70])} --snip-edges={seed % 2} "
        f"--resample-frequency={rng.choice([2600, 4000])} --lowpass-filter-width={rng.choice([1, 30])} "
        f"--recompute-frame={rng.choice([0, 1, 9, 500])} --nccf-ballast-online={seed % 3 // 2} "
        f"--normalization-left-context={rng.integers(6)} --normalization-right-context={rng.integers(6)} "
        f"--delay={rng.choice([0, 2, 20])} --add-raw-log-pitch=true"
    )
    pipeline, samples = build(stage, device), np.int16(speech(0.8, seed) * np.geomspace(0.05, 2, 12800))
    whole = pipeline(samples)
    assert_same(streamed(pipeline.stream(), cut(samples, rng, 40)), whole, device)
    assert np.isclose(whole, build(stage)(samples), atol=1e-3).all(1).mean() > 0.9


@each
@pytest.mark.parametrize("length", [0, 396, 400, 730, 2400, 2401])
def test_a_stream_may_end_anywhere(device, stage, length):
    pipeline, samples = build(stage, device), speech(0.2)[:length]
    assert_same(streamed(pipeline.stream(), [samples]), pipeline(samples), device)


@each
def test_the_first_row_comes_after_the_look_ahead(device, stage):
    pipeline, samples = build(stage, device), speech(1.2)
    stream, needed = pipeline.stream(), pipeline.look_ahead
    assert not len(stream.push(samples[: needed - 1]))
    assert len(stream.push(samples[needed - 1 : needed]))


def test_streams_of_a_pool_keep_apart_and_leave_nothing_in_their_slots(device, rng):
    pipeline, slots = build(STAGES[3], device), [2, 0, 3]
    pool = pipeline.pool(4)
    for seeds in ([1, 2, 3], [4, 5, 6]):
        waves = [rising(0.4 + seed / 20, seed) / np.float32(32768) for seed in seeds]
        waves[1][3000] = np.nan
        steps = zip(*(cut(wave, rng, 4) for wave in waves), strict=True)
        results = [pool.push(slots, pack(chunks), np.full(3, step == 3)) for step, chunks in enumerate(steps)]
        assert results[-1].failed.tolist() == [False, True, False]
        for index in (0, 2):
            assert_same(np.concatenate([result[index] for result in results]), pipeline(waves[index]), device)


def test_state_moves_between_back_ends(device):
    samples, here, there = rising(0.9), build(STAGES[3], device), build(STAGES[3])
    frames, state = [], None
    for pipeline, chunk in zip([here, there, here], np.split(samples, [5000, 10000]), strict=True):
        stream = pipeline.stream(state=state)
        frames.append(stream.push(chunk))
        state = stream.save()
    assert np.isclose(np.concatenate([*frames, stream.finish()]), there(samples), atol=1e-3).all(1).mean() > 0.9


def test_saved_state_stops_growing(device):
    stream, sizes = build(STAGES[0], device).stream(), set()
    for seed in range(3):
        stream.push(speech(0.7, seed))
        sizes.add(len(stream.save()))
    assert len(sizes) == 1


def test_a_frame_too_long_for_shared_memory_is_tracked(device):
    stage = f"pitch {LIVE} --frames-per-chunk=2 --frame-length=400 --resample-frequency=16000 --min-f0=150"
    assert_close(build(stage, device)(speech(0.45)), build(stage)(speech(0.45)), atol=1e-3)


def test_what_cannot_stream_is_refused_and_works_offline(device):
    endless = build(f"pitch {LIVE} --frames-per-chunk=7 --recompute-frame=2000000000", device)
    assert_same(endless(rising(0.4)), build(f"pitch {LIVE} --frames-per-chunk=7", device)(rising(0.4)), device)
    for pipeline in (endless, build("pitch --frames-per-chunk=7", device)):
        with pytest.raises(OptionError, match="pitch, with these options, needs the whole utterance"):
            pipeline.stream()
