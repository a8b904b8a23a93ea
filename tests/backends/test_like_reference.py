"""Each compiled back end against the definitions, at the sizes where vectors, tiles and FFT plans change."""

import numpy as np
import pytest
from pipelines import build
from signals import assert_close, assert_same, frames, pack, speech, stats_of

import featpipe as fp

DIMS = [1, 3, 8, 13, 16, 33, 80, 129, 1100]
LENGTHS = [37, 0, 1, 2, 130, 16]
compiled = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)


def compare(device, stages, items, *, atol, rtol=0, contents=None, **arguments):
    ours, wanted = (build(stages, name, **contents or {})(pack(items), **arguments) for name in (device, "reference"))
    assert ours.offsets.tolist() == wanted.offsets.tolist()
    assert len(wanted.data) and not ours.failed.any()
    assert_close(ours.data, wanted.data, atol=atol, rtol=rtol)


def utterances(dim):
    return np.split(frames(sum(LENGTHS), dim), np.cumsum(LENGTHS)[:-1])


@pytest.mark.parametrize("round_up", ["true", "false"])
@pytest.mark.parametrize("size", [2, 3, 8, 17, 32, 64, 97, 128, 200, 256, 400, 401, 512, 551, 1024, 1200, 4096, 9000])
@compiled
def test_every_frame_size(device, size, round_up):
    stages = (
        f"fbank --sample-frequency=1000 --frame-length={size + 0.5} --frame-shift={size // 3 + 1.5} --num-mel-bins=9 "
        f"--round-to-power-of-two={round_up} --window-type=hamming --use-energy=true --snip-edges=false"
    )
    noise = np.random.default_rng(size).integers(-3000, 3000, 4 * size, np.int16)
    compare(device, stages, [noise, noise[: size // 2]], atol=2e-3)


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
@pytest.mark.parametrize(
    "stages",
    [
        "fbank --num-mel-bins=80 --dither=0",
        "fbank --num-mel-bins=80",
        "fbank --num-mel-bins=3 --dither=300",
        "fbank --num-mel-bins=300 --snip-edges=false",
        "fbank --frame-shift=0.2 --frame-length=8 --subtract-mean=true",
        "fbank --frame-shift=61 --use-energy=true --raw-energy=false --htk-compat=true",
        "fbank --sample-scale=1 --dither=1e-3 --remove-dc-offset=false --preemphasis-coefficient=0",
        "fbank --use-power=false --use-log-fbank=false --use-energy=true",
        "mfcc",
        "mfcc --num-mel-bins=40 --num-ceps=40 --use-energy=false --snip-edges=false",
        "mfcc --num-mel-bins=129 --num-ceps=70 --htk-compat=true --cepstral-lifter=0",
    ],
)
@compiled
def test_spectral_options_on_a_ragged_batch(device, stages, dtype):
    sizes = [1000, 0, 1, 399, 400, 1400 if "shift=0.2" in stages else 6001, 81]
    items = [speech(size / 16000, seed) for seed, size in enumerate(sizes)]
    items = items if dtype is np.int16 else [x.astype(dtype) / 32768 for x in items]
    compare(device, stages, items, atol=5e-3, rtol=1e-4, keys=list("abcdefg"))


@pytest.mark.parametrize("rate", [4000, 11025, 15999, 32000, 44100])
@compiled
def test_resampling(device, rate):
    stages = "fbank --allow-upsample=true --allow-downsample=true --high-freq=1800 --snip-edges=false"
    compare(device, stages, [speech(seconds, 1, rate) for seconds in (0.1, 0, 0.006)], atol=2e-3, sample_rate=rate)


@pytest.mark.parametrize("dim", DIMS)
@pytest.mark.parametrize(
    "stages",
    [
        "cmvn-online",
        "cmvn-online --cmn-window=1",
        "cmvn-online --cmn-window=16 --norm-vars=true --global-stats=stats --global-frames=5",
        "cmvn-online --cmn-window=50 --norm-vars=true --global-stats=stats --speaker-stats=other --speaker-frames=20",
        "cmvn-online --cmn-window=7 --skip-dims=0",
        "cmvn",
        "cmvn --norm-vars=true --unbiased=true --variance-epsilon=0.1 --deviation-epsilon=0.2 --skip-dims=0",
        "cmvn --stats=stats --norm-vars=true",
        "cmvn-sliding --cmn-window=20 --min-cmn-window=9 --norm-vars=true",
        "cmvn-sliding --cmn-window=9 --center=true",
        "deltas",
        "shifted-deltas",
        "deltas --delta-order=1 --delta-window=9 --truncate=1",
        "deltas --delta-window=7",
        "splice --left-context=2 --right-context=1",
        "stack --frames=4 --step=3",
        "subsample --n=-3",
        "transform --matrix=affine",
    ],
)
@compiled
def test_every_dimension(device, stages, dim):
    contents = {
        "stats": stats_of(frames(300, dim, seed=1)),
        "other": stats_of(frames(12, dim, seed=2)),
        "affine": frames(min(dim + 2, 70), dim + 1, seed=3) / (10 * dim),
    }
    compare(device, stages, utterances(dim), atol=2e-5, rtol=1e-5, contents=contents)


@pytest.mark.parametrize(
    "stages", ["cmvn-online --norm-vars=true", "cmvn-online --cmn-window=33", "cmvn", "cmvn-sliding"]
)
@compiled
def test_a_long_utterance_far_from_zero(device, stages):
    compare(device, stages, [frames(9001, 5) + 1000, frames(700, 5)], atol=1e-4)


@pytest.mark.parametrize("dim", [3, 40])
@compiled
def test_interleaved_speakers(device, dim):
    speakers = ["a", "b", "a", None, "b", "a"]
    compare(device, "cmvn-online --cmn-window=32", utterances(dim), atol=1e-5, speakers=speakers)


@pytest.mark.parametrize(
    "stages", ["cmvn --stats=stats", "cmvn-online --speaker-stats=stats", "transform --matrix=maps"]
)
@compiled
def test_each_utterance_with_its_own_values(device, stages):
    keys = list("abcdef")
    contents = {
        "stats": {key: stats_of(frames(20, 9, seed)) for seed, key in enumerate(keys)},
        "maps": {key: frames(5, 9 + seed // 4, seed) / 50 for seed, key in enumerate(keys)},
    }
    compare(device, stages, utterances(9), atol=2e-5, contents=contents, keys=keys)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("stages", ["fbank", "cmvn-online --cmn-window=8", "cmvn", "cmvn-sliding", "deltas"])
def test_a_value_that_is_not_finite_fails_its_item_alone(device, stages, bad):
    clean = speech(0.061) / np.float32(32768) if stages == "fbank" else frames(41, 19)
    items, pipeline = [clean.copy() for _ in range(5)], build(stages, device)
    items[0].flat[0] = items[2].flat[clean.size // 2] = items[3].flat[-1] = bad
    result = pipeline(pack(items))
    assert result.failed.tolist() == [True, False, True, True, False]
    assert_same([result[1], result[4]], [pipeline(clean)] * 2, device)


@pytest.mark.parametrize("stages", ["cmvn-online", "cmvn-sliding --min-cmn-window=10"])
def test_a_huge_value_is_forgotten_within_two_windows(device, stages):
    clean, pipeline = frames(90, 3), build(f"{stages} --cmn-window=20 --norm-vars=true", device)
    spiked = clean.copy()
    spiked[13] = 1e30
    assert_same(pipeline(spiked)[13 + 41 :], pipeline(clean)[13 + 41 :], device)


@pytest.mark.parametrize("stages", ["cmvn-online", "cmvn", "cmvn-sliding"])
def test_a_constant_column_stays_finite(device, stages):
    assert_close(build(f"{stages} --norm-vars=true", device)(np.full((16, 2), 4, np.float32)), np.zeros((16, 2)))


def test_float_samples_at_the_scale_of_integers_are_refused(device):
    pipeline, loud = build("fbank", device), speech(0.05).astype(np.float32)
    for call in pipeline, pipeline.stream().push:
        with pytest.raises(fp.DataError, match="divide them by 32768"):
            call(loud)
    assert pipeline(pack([loud / 32768, loud, loud * 0])).failed.tolist() == [False, True, False]
