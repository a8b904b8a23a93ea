"""However input is cut, batched, pooled, saved or restored, the frames are those of one call."""

import numpy as np
import pytest
from pipelines import build, cut, in_pieces, streamed
from signals import assert_close, assert_same, frames, pack, speech, stats_of

from featpipe.backends import get_backend
from featpipe.engine.speakers import Speakers

DIM = 11
seeded = pytest.mark.parametrize("seed", range(24))


class Case:
    """A random pipeline, and inputs for it. Even seeds take audio, and every other one of those resamples it."""

    def __init__(self, seed, device):
        self.rng, self.device = np.random.default_rng(seed), device
        self.audio = seed % 2 == 0
        self.rate = int(self.rng.choice([8000, 11025, 44100])) if seed % 4 == 0 else None
        stages = [self.front_end()] * self.audio + [self.normalisation()] + [self.context() for _ in range(seed % 3)]
        if seed % 5 == 1:  # Normalise after the rows have moved, too.
            stages.append(f"cmvn-sliding --cmn-window={self.number(1, 9)} --min-cmn-window={self.number(0, 12)}")
        self.text = " ".join(stages)
        print(self.text)

    def pipeline(self, device=None):
        return build(self.text, device or self.device, stats=stats_of(frames(50, DIM)))

    def utterance(self):
        length = self.rng.choice([0.002, 0.04, 0.3, 1]) * self.rng.random()
        if self.audio:
            return speech(0.4 * length, self.number(0, 99), self.rate or 16000)
        return frames(round(150 * length), DIM, self.number(0, 99))

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def flag(self):
        return self.rng.choice(["true", "false"])

    def front_end(self):
        kind = self.rng.choice([f"fbank --num-mel-bins={DIM}", f"mfcc --num-ceps={DIM}"])
        length, shift = self.rng.choice([(25, 10), (25, 10), (20.1, 7.1), (6, 11), (32, 32), (40, 3)])
        return (
            f"{kind} --frame-length={length} --frame-shift={shift} --snip-edges={self.flag()} "
            f"--dither={self.number(0, 1)} --round-to-power-of-two={self.flag()} --high-freq=3800 "
            "--allow-upsample=true --allow-downsample=true"
        )

    def normalisation(self):
        window = f"--cmn-window={self.number(1, 30)}"
        online = f"cmvn-online {window} --global-stats=stats --global-frames={self.number(2, 9)}"
        sliding = f"cmvn-sliding {window} --min-cmn-window={self.number(0, 35)} --center={self.flag()}"
        return f"{self.rng.choice([online, online, sliding, 'cmvn --stats=stats'])} --norm-vars={self.flag()}"

    def context(self):
        choices = [
            f"deltas --delta-order={self.number(0, 2)} --delta-window={self.number(1, 3)}",
            f"splice --left-context={self.number(0, 3)} --right-context={self.number(0, 3)}",
            f"stack --frames={self.number(1, 5)} --step={self.number(1, 6)}",
            f"subsample --n={self.number(1, 4)} --offset={self.number(0, 5)}",
            "subsample --n=-2",
        ]
        return self.rng.choice(choices)


@seeded
def test_a_stream_that_is_saved_and_restored_at_any_point(device, seed):
    case = Case(seed, device)
    pipeline = case.pipeline()
    for key in "abc":
        whole, stream, results = case.utterance(), pipeline.stream(key=key, sample_rate=case.rate), []
        for chunk in cut(whole, case.rng, 7):
            results.append(stream.push(chunk))
            if case.rng.random() < 0.3:
                stream = pipeline.stream(state=stream.save(), sample_rate=case.rate)
        results.append(stream.finish())
        assert_same(np.concatenate(results), pipeline(whole, keys=key, sample_rate=case.rate), device)


@seeded
def test_any_place_in_a_batch(device, seed):
    case = Case(seed, device)
    pipeline, items = case.pipeline(), [case.utterance() for _ in range(5)]
    for item, result in zip(items, pipeline(pack(items), sample_rate=case.rate), strict=True):
        assert_same(result, pipeline(item, sample_rate=case.rate), device)


@seeded
def test_a_pool_whose_slots_are_reused_and_whose_streams_move(device, seed):
    case = Case(seed, device)
    pipeline, rng = case.pipeline(), case.rng
    wholes = [case.utterance() for _ in range(7)]
    waiting, results = [cut(whole, rng, case.number(1, 4)) for whole in wholes], [[] for _ in wholes]
    pool, queue, holder = pipeline.pool(3, sample_rate=case.rate), list(range(len(wholes))), {}
    while queue or holder:
        holder |= {slot: queue.pop() for slot in pool.free_slots if queue and slot not in holder}
        slots = rng.permutation(list(holder))[: case.number(1, 3)]
        chunks = pack([waiting[holder[slot]].pop(0) for slot in slots])
        last = np.array([not waiting[holder[slot]] for slot in slots])
        for slot, ends, result in zip(slots, last, pool.push(slots, chunks, last), strict=True):
            results[holder.pop(slot) if ends else holder[slot]].append(result)
        if rng.random() < 0.2:
            moved = pipeline.pool(3, sample_rate=case.rate)
            for slot in set(holder) - set(pool.free_slots):
                moved.load(2 - slot, pool.save(slot))
            pool, holder = moved, {2 - slot: stream for slot, stream in holder.items()}
    for parts, wanted in zip(results, pipeline(wholes, sample_rate=case.rate), strict=True):
        assert_same(np.concatenate(parts), wanted, device)


@pytest.mark.parametrize("seed", range(1, 24, 2))
def test_state_moves_to_the_reference_and_back(device, seed):
    case = Case(seed, device)
    whole, state, results = frames(90, DIM), None, []
    for chunk, name in zip(cut(whole, case.rng, 3), [device, "reference", device], strict=True):
        stream = case.pipeline(name).stream(state=state)
        results.append(stream.push(chunk))
        state = stream.save()
    assert_close(np.concatenate([*results, stream.finish()]), case.pipeline()(whole), atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("stages", ["fbank --num-mel-bins=80 cmvn-online --cmn-window=9", "mfcc --snip-edges=false"])
def test_integer_and_float_chunks_may_alternate(device, stages, rng):
    whole, pipeline = speech(0.4), build(stages, device)
    chunks = [x / np.float32(32768) if i % 2 else x for i, x in enumerate(cut(whole, rng, 6))]
    assert_same(streamed(pipeline.stream(), chunks), pipeline(whole), device)


@pytest.mark.parametrize("stages", ["cmvn-online --cmn-window=50 --norm-vars=true", "cmvn-sliding --cmn-window=64"])
def test_a_long_utterance_and_its_chunks(device, stages, rng):
    whole, pipeline = frames(6000, 9) + 100, build(stages, device)
    assert_same(streamed(pipeline.stream(), cut(whole, rng)), pipeline(whole), device)


def test_a_speaker_in_a_batch_and_in_streams(device, rng):
    pipeline = build("cmvn-online --cmn-window=16 --speaker-frames=9 --norm-vars=true", device)
    items, stats = [frames(size, DIM, size) for size in (40, 0, 3, 32, 17)], None
    for item, wanted in zip(items, pipeline(items, speakers=["one"] * len(items)), strict=True):
        stream = pipeline.stream(speaker_stats=stats)
        assert_same(streamed(stream, cut(item, rng, 3)), wanted, device)
        stats = stream.speaker_stats()
    assert_close(stats, stats_of(*items), atol=0, rtol=1e-12)


@pytest.mark.parametrize(
    "stages", ["cmvn-online --cmn-window=40 deltas", "splice cmvn --norm-vars=true --per-utterance=true cmvn-online"]
)
def test_a_speakers_recordings_in_pieces(device, stages, rng):
    pipeline, items = build(stages, device), [frames(1100, 3), frames(70, 3, seed=1)]
    speakers = Speakers(get_backend(device))
    for item, wanted in zip(items, pipeline(items, speakers=["one", "one"]), strict=True):
        with speakers.reserve(["one"]) as turn:
            results = in_pieces(pipeline, cut(item, rng), speaker="one", turn=turn, piece_bytes=1000)
        assert_same(np.concatenate(results), wanted, device)


def test_a_transform_streams_to_rounding(device, rng):
    whole, pipeline = frames(60, DIM), build("splice transform --matrix=lda", device, lda=frames(7, 9 * DIM) / 500)
    assert_close(streamed(pipeline.stream(), cut(whole, rng)), pipeline(whole), atol=1e-5)
