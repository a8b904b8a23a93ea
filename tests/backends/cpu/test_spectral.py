import numpy as np
import pytest
from pipelines import build, cut, streamed
from signals import assert_close, assert_same, pack, speech

from featpipe.backends import get_backend
from featpipe.backends.reference.spectral import Bank
from featpipe.engine.graph import BatchInfo, Graph
from featpipe.engine.step import Signal, Step
from featpipe.engine.timing import Timing
from featpipe.stages.fbank import Fbank

AUDIO = Signal(rate=16000)
PLAIN = Fbank(dither=0, remove_dc_offset=False, preemphasis_coefficient=0).frame_steps(None)[0].spec


def every_bin(size):
    bins = size // 2 + 1
    return Bank(np.arange(bins, dtype=np.int32), np.arange(bins + 1, dtype=np.int32), np.ones(bins, np.float32))


def computed(device, spec, samples, columns):
    length = len(spec.window)
    step = Step(spec, Signal(columns), timing=Timing.framed(length, spec.frame_shift, first_at_end=length))
    return Graph([step], AUDIO, get_backend(device)).run(samples, BatchInfo(len(samples))).data


@pytest.mark.parametrize("size", [*range(2, 34), 90, 250, 400, 551, 750, 1021, 2048, 30000, 65521, 65536])
def test_the_spectrum_of_every_kind_of_size_is_that_of_numpy(size, rng):
    length = size - size // 5
    samples = rng.integers(-1000, 1000, length + 2, np.int16)
    spec = PLAIN._replace(window=np.ones(length, np.float32), fft_size=size, frame_shift=1, bank=every_bin(size))
    found = computed("cpu", spec._replace(log_floor=0, use_power=False), samples, size // 2 + 1)
    wanted = np.abs(np.fft.rfft(np.lib.stride_tricks.sliding_window_view(samples, length), size))
    assert_close(found, wanted, atol=1e-6 * wanted.max())


def test_filters_may_be_empty_or_reach_the_last_bin(rng):
    first, widths = np.array([0, 257, 256, 3, 0, 200, 9], np.int32), [0, 0, 1, 40, 257, 57, 0]
    bank = Bank(first, np.cumsum([0, *widths], dtype=np.int32), rng.random(sum(widths), np.float32))
    ours, wanted = (computed(device, PLAIN._replace(bank=bank), speech(0.1), 7) for device in ("cpu", "reference"))
    assert_close(ours, wanted, atol=1e-3)


def test_the_logarithm_is_exact_to_rounding_over_the_range_of_floats():
    weights = np.geomspace(1e-36, 1e37, 5000, dtype=np.float32)
    bank = Bank(np.zeros(5000, np.int32), np.arange(5001, dtype=np.int32), weights)
    spec = PLAIN._replace(window=np.ones(2, np.float32), fft_size=2, bank=bank, log_floor=1e-37)
    found = computed("cpu", spec, np.array([1, 0], np.int16), 5000)
    assert_close(found[0], np.log(weights.astype(np.float64)), atol=0, rtol=2.5e-7)


def test_a_power_that_overflows_does_not_pass_as_a_number():
    assert not np.isfinite(computed("cpu", PLAIN._replace(scale=1e20), speech(0.05), 23)).any()


def test_a_constant_offset_is_removed_exactly():
    assert_close(build("fbank --dither=0", "cpu")(np.full(400, 32767, np.int16)), np.full((1, 23), -15.942385))


@pytest.mark.parametrize(
    ("stages", "rate"),
    [
        ("fbank --num-mel-bins=80 --dither=0", 16000),
        ("fbank --frame-length=25.1 --round-to-power-of-two=false --snip-edges=false --dither=50", 16000),
        ("fbank --frame-shift=40 --use-energy=true --raw-energy=false", 16000),
        ("mfcc --num-ceps=1", 16000),
        ("mfcc --allow-downsample=true --snip-edges=false", 44100),
        ("plp", 16000),
    ],
)
def test_features_follow_the_reference_and_keep_their_bits_in_any_lane(stages, rate, rng):
    samples, pipeline = speech(0.4, rate=rate), build(stages, "cpu")
    whole = pipeline(samples, sample_rate=rate)
    assert_close(whole, build(stages)(samples, sample_rate=rate), atol=2e-3)
    assert_same(pipeline(pack([samples[:1500], samples]), sample_rate=rate)[1], whole)
    assert_same(streamed(pipeline.stream(sample_rate=rate), cut(samples / np.float32(32768), rng, 9)), whole)


def test_noise_alone_gives_the_features_of_the_reference():
    silence = np.zeros(4000, np.int16)
    assert_close(build("fbank --use-energy=true", "cpu")(silence), build("fbank --use-energy=true")(silence), atol=1e-4)
