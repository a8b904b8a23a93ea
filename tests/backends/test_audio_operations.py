"""The operations from audio to audio, against their formulas, at the sizes where runs and blocks end."""

import numpy as np
import pytest
from signals import assert_close

from featpipe.backends import get_backend
from featpipe.backends.base import apply
from featpipe.backends.filters import clean_filters
from featpipe.backends.reference.add_sounds import AddSounds
from featpipe.backends.reference.convolve import Convolve
from featpipe.backends.reference.energy import energies
from featpipe.backends.reference.excerpt import Excerpt
from featpipe.backends.reference.resample_each import ResampleEach
from featpipe.backends.sound_bank import SoundBank

SIZES = np.array([700, 0, 1, 4096, 9001, 17000])


@pytest.fixture(params=["int16", "float32"])
def waves(request, rng):
    return [rng.integers(-20000, 20000, size).astype(request.param) for size in SIZES]


def applied(device, spec, waves, params, out_sizes=SIZES, **options):
    backend, sizes = get_backend(device), np.array([len(x) for x in waves])
    with backend.active():
        data = backend.upload(np.concatenate(waves))
        out = apply(backend, backend.kernel(spec), data, sizes, params, out_sizes, **options)
        return np.split(backend.download(out), out_sizes.cumsum()[:-1])


def test_an_excerpt_loops_and_is_zero_outside_its_input(device, waves):
    params = [(2, 0, 700), (1, 0, 0), (1, 0, 1), (0.5, -600, 0), (1, 8000, 1500), (-1, 16500, 0)]
    found = applied(device, Excerpt(gain=0.25), waves, params, np.full(6, 3000))
    for y, x, (gain, offset, period) in zip(found, waves, params, strict=True):
        at = offset + np.arange(3000) % (period or 3000)
        assert_close(y, np.pad(x, 4000)[at + 4000] * (gain / 4), atol=0)


@pytest.mark.parametrize(
    ("rounding", "formula"), [("nearest", lambda x: np.floor(x + 0.5)), ("truncate", np.trunc), ("clip", np.float32)]
)
def test_an_excerpt_rounds_in_double_precision_and_clips(device, waves, rounding, formula):
    gains, dtype = [0.5, 1, 1, 1.7, 0.1, 2.5], "float32" if rounding == "clip" else "int16"
    found = applied(device, Excerpt(rounding=rounding), waves, [(gain, 0, 0) for gain in gains], dtype=dtype)
    for y, x, gain in zip(found, waves, gains, strict=True):
        assert_close(y, formula(x * np.float64(gain)).clip(-32768, 32767), atol=0)


@pytest.mark.parametrize("keep_power", [False, True])
def test_a_convolution_is_numpys(device, waves, rng, keep_power):
    taps, shifts = np.array([9000, 5, 1025, 0, 1, 4097]), [4500, 0, 7, 0, 0, 4096]
    bank = SoundBank(rng.integers(-300, 300, taps.sum()).astype(waves[0].dtype), taps)
    out_sizes = SIZES if keep_power else SIZES + np.maximum(taps - 1, 0) - shifts
    params = np.c_[bank.starts, taps, shifts]
    found = applied(device, Convolve(bank, keep_power), waves, params, out_sizes)
    for y, x, (start, count, shift) in zip(found, waves, params, strict=True):
        whole = x = x.astype(float) if len(x) else np.zeros(1)
        if count:
            whole = np.convolve(x, bank.samples[start : start + count] / np.float64(32768))
        if keep_power and x.any():
            whole = whole * np.sqrt(np.square(x).mean() / np.square(whole).mean())
        assert_close(y, whole[shift : shift + len(y)], atol=2e-6 * np.abs(whole).max())


def test_sounds_are_added_in_their_spans_and_in_loops(device, waves, rng):
    bank = SoundBank(rng.integers(-300, 300, 5003).astype(waves[0].dtype), np.array([3, 5000]))
    sounds = [(0, 3, 2, 100, 1500, 2), (3, 5000, 4000, 600, 12000, 0.5), (0, 0, 0, 0, 0, 9)]
    for y, x in zip(applied(device, AddSounds(bank), waves, [sounds] * 6), waves, strict=True):
        added = np.zeros(17000)
        for start, length, phase, at, count, gain in sounds[:2]:
            added[at : at + count] += gain * bank.samples[start + (phase + np.arange(count)) % length]
        assert_close(y, x + added[: len(x)], atol=0)


def test_each_item_is_resampled_as_by_its_filter_alone(device, waves):
    filters, chosen = (*clean_filters(9, 10), None, *clean_filters(441, 160)), np.array([0, 2, 0, 1, 2, 0])
    out_sizes = (SIZES * np.array([10 / 9, 1, 160 / 441])[chosen]).astype(int)
    found = applied(device, ResampleEach(filters), waves, chosen[:, None], out_sizes)
    for y, x, index in zip(found, waves, chosen, strict=True):
        [alone] = applied(device, filters[index], [x], None, np.array([len(y)])) if filters[index] else [x]
        assert_close(y, alone, atol=0)


def test_energies_do_not_depend_on_the_batch(device, waves):
    backend = get_backend(device)
    with backend.active():
        found = energies(backend, backend.upload(np.concatenate(waves)), SIZES)
        assert found[-1] == energies(backend, backend.upload(waves[-1]), SIZES[-1:])[0]
    assert_close(found, [np.square(x, dtype=float).sum() for x in waves], atol=0, rtol=1e-6)
