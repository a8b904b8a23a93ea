"""Bring a caller's samples or frames, of any number type, to those that kernels read."""

from collections.abc import Sequence

import numpy as np

from featpipe.common import messages
from featpipe.common.arrays import Array, namespace
from featpipe.errors import DataError

FULL_SCALE = 32768.0  # Kaldi's scale for samples
TOO_LOUD_PEAK = 16 * FULL_SCALE  # Floats past this were surely stored at the scale of integers.
_WRONG_SCALE = "these int32 samples hold 16-bit values, but their full scale is 2**31; convert them to int16"
_INT16, _FLOAT32 = np.dtype(np.int16), np.dtype(np.float32)


def as_samples(array: Array) -> tuple[Array, float]:
    """An utterance's samples as int16 or float32, and the gain that brings them to Kaldi's scale."""
    if array.ndim == 1 and _holds_16_bits(array):
        raise DataError(_WRONG_SCALE)
    return as_packet(array)


def as_packet(array: Array) -> tuple[Array, float]:
    """The same for a piece of a live stream, which may be very quiet by chance, and so is never refused for that."""
    dtype = array.dtype
    if array.ndim == 0:
        raise DataError(
            "expected an array of samples, or a list of such arrays; read a file with featpipe.read_audio(name)[0], "
            "and convert a list of numbers with numpy.array"
        )
    if array.ndim != 1:
        raise DataError(
            f"expected the samples of one channel, not an array of shape {array.shape}; "
            "choose a channel, or pass several utterances as a list or a Ragged"
        )
    if dtype == _INT16:
        return array, 1.0
    if dtype.kind == "f":
        return array.astype(_FLOAT32, copy=False), FULL_SCALE
    if dtype.kind not in "iu" or dtype.itemsize > 4:
        raise DataError(f"the full scale of {dtype} samples is unknown; pass int16, int32, or floats from -1 to 1")
    if _holds_16_bits(array):
        messages.warn(_WRONG_SCALE, topic="16-bit values in int32")
    half = 2.0 ** (8 * dtype.itemsize - 1)
    return (array - half if dtype.kind == "u" else array).astype(_FLOAT32), FULL_SCALE / half


def _holds_16_bits(samples: Array) -> bool:
    """Whether int32 samples do. A quiet stretch of real 24-bit audio is as small, but its lowest 8 bits are zero."""
    if samples.dtype.kind != "i" or samples.dtype.itemsize != 4:
        return False
    if not len(samples) or samples.max() > FULL_SCALE or samples.min() < -FULL_SCALE:
        return False
    return bool((samples & 255).any())


def as_frames(array: Array) -> tuple[Array, float]:
    if array.ndim != 2 or array.dtype.kind not in "fiu" or (len(array) and not array.shape[1]):
        hint = "; for audio, begin the pipeline with a stage such as Fbank" if array.ndim == 1 else ""
        raise DataError(f"expected frames of shape (rows, dim), not {array.dtype} of shape {array.shape}{hint}")
    return array.astype(_FLOAT32, copy=False), 1.0


def packed(items: Sequence[tuple[Array, float]]) -> tuple[Array, float]:
    """Join what `as_samples` or `as_frames` made of several utterances. Empty ones may have any dimension."""
    if len(items) == 1:
        return items[0]
    filled = [item for item in items if len(item[0])] or [max(items, key=lambda item: item[0].shape)]
    if len({array.shape[1:] for array, _ in filled}) > 1:
        raise DataError(f"the utterances differ in dimension: {sorted({array.shape[1] for array, _ in filled})}")
    if len({gain for _, gain in filled}) > 1:
        filled = [(array * np.float32(gain / FULL_SCALE), FULL_SCALE) for array, gain in filled]
    arrays = [array for array, _ in filled]
    return namespace(arrays[0]).concatenate(arrays) if len(arrays) > 1 else arrays[0], filled[0][1]
