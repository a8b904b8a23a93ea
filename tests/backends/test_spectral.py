"""The spectral kernels against their definition, at each shape of FFT and with each kind of padding."""

import numpy as np
import pytest
from pipelines import cut, streamed
from signals import assert_close, assert_same, pack

import featpipe as fp
from featpipe.backends.cuda.spectral import Shape, shape_for

compiled = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
SIZES = [64, 128, 200, 256, 320, 400, 480, 512, 600, 768, 800, 960, 1024, 1200, 1280, 1600, 1920, 2048, 2400, 4096]


def noise(*lengths):
    return [np.random.default_rng(length).integers(-3000, 3000, length, np.int16) for length in lengths]


@pytest.mark.parametrize("size", SIZES)
@compiled
def test_every_shape_of_transform_follows_the_definition(device, size):
    options = {"win_length": size - size // 7, "preemphasis": 0.5, "power": 1} if size % 3 == 0 else {}
    stage = fp.Mel(n_fft=size, hop_length=size // 4 + 1, n_mels=min(size // 8, 90), log="ln", **options)
    batch = pack(noise(3 * size + 5, 1, size // 2))
    ours, wanted = (fp.Pipeline([stage], device=name)(batch) for name in (device, "reference"))
    assert_close(ours.data, wanted.data, atol=1e-3)


@pytest.mark.parametrize(
    ("size", "shape"),
    [(400, (10, 20)), (512, (16, 16)), (800, (10, 40)), (1024, (16, 32)), (2048, (32, 32)), (1920, (32, 30))],
)
def test_the_usual_sizes_stay_in_a_gpus_registers(size, shape):
    assert shape_for(fp.Mel(n_fft=size).spec()) == Shape(*shape)


@pytest.mark.parametrize("size", [400, 402])
@pytest.mark.parametrize("pad_mode", ["constant", "reflect", "symmetric"])
@pytest.mark.parametrize(
    "options",
    [
        {"hop_length": 100},
        {"hop_length": 450, "pad_right": 700},
        {"hop_length": 160, "drop_last": True},
        {"hop_length": 97, "center": False, "pad_left": -3, "pad_right": -50},
        {"hop_length": 128, "center": False, "pad_left": 600, "pad_right": 136},
    ],
    ids=str,
)
def test_padded_frames_have_the_same_bits_for_any_chunks(device, size, pad_mode, options, rng):
    stage = fp.Mel(n_fft=size, win_length=381, n_mels=9, pad_mode=pad_mode, preemphasis=0.9, log="ln", **options)
    pipeline, utterances = fp.Pipeline([stage], device=device), noise(1800, 1, 2, 190, 500)
    batch, wanted = pipeline(pack(utterances)), fp.Pipeline([stage], device="reference")(pack(utterances))
    assert_close(batch.data, wanted.data, atol=2e-3)
    for samples, whole in zip(utterances, batch, strict=True):
        assert_same(streamed(pipeline.stream(), [*cut(samples, rng, 6), samples[:0]]), whole, device)
