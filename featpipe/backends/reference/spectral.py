"""From samples to filter-bank energies, and on to cepstra: what fbank, MFCC, spectrogram, PLP and mel share."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Chunks, Item
from featpipe.backends.reference.history import output_of, output_rows, rows_at
from featpipe.backends.reference.noise import gaussian
from featpipe.common.arrays import Array

BLOCK_SAMPLES = 1 << 17  # Frames are taken a few at a time, so that the work stays in the cache.


class Bank(NamedTuple):
    """Sparse filters: number `i` weighs FFT bins `first[i]` onwards by `weights[offsets[i]:offsets[i + 1]]`."""

    first: NDArray[np.int32]
    offsets: NDArray[np.int32]
    weights: NDArray[np.float32]


class Spectral(NamedTuple):
    frame_shift: int
    first_sample: int  # Where frame 0 starts
    window: NDArray[np.float32]  # As long as a frame
    fft_size: int
    bank: Bank  # Over bins 0 to fft_size // 2. A filter may be empty.
    scale: float = 1  # Applied to samples that are at Kaldi's scale
    signal_preemphasis: float = 0  # Of the whole utterance, whose first sample stays as it is
    mirror: bool = True  # Beyond its ends that signal is mirrored, or else zero.
    repeat_edge: bool = True  # The mirror repeats the outermost sample (Kaldi), or does not (a centred STFT).
    dither: float = 0
    remove_dc_offset: bool = False
    preemphasis: float = 0  # Within each frame, whose first sample stands in for the one before it
    use_power: bool = True  # Otherwise magnitude
    # A filter's output x becomes log(max(x + log_offset, log_floor)) * log_scale + log_shift, unless the floor is 0.
    log_floor: float = 0
    log_offset: float = 0
    log_scale: float = 1
    log_shift: float = 0
    dct: NDArray[np.float32] | None = None  # (features, filters)
    first_column: int = 0  # Of the features in the output
    energy_column: int = -1  # Of the log energy in the output, or -1
    raw_energy: bool = True  # Measured before pre-emphasis and window
    energy_floor: float = 0


class Kernel:
    def __init__(self, spec: Spectral) -> None:
        self.spec = spec

    def __call__(self, chunks: Chunks, out: Array) -> None:
        block = max(1, BLOCK_SAMPLES // self.spec.fft_size)
        with np.errstate(invalid="ignore", over="ignore"):  # The guard has flagged such input.
            for item in chunks:
                frames, target = output_rows(item), output_of(item, out)
                for at in range(0, len(frames), block):
                    self.features(self.cut(chunks, item, frames[at : at + block]), target[at : at + block])

    def signal(self, chunks: Chunks, item: Item, positions: NDArray[np.int64]) -> NDArray[np.float64]:
        """The utterance at `positions`, which may lie beyond its ends."""
        spec, length = self.spec, item.seen + item.size
        if spec.mirror:
            period = max(1, 2 * length if spec.repeat_edge else 2 * length - 2)
            positions = positions % period
            positions = np.where(positions < length, positions, period - spec.repeat_edge - positions)
        samples, inside = np.zeros(len(positions)), (positions >= 0) & (positions < length)
        samples[inside] = rows_at(chunks, item, positions[inside])
        if spec.signal_preemphasis:
            inside &= positions > 0
            samples[inside] -= spec.signal_preemphasis * rows_at(chunks, item, positions[inside] - 1)
        return samples

    def cut(self, chunks: Chunks, item: Item, frames: NDArray[np.int64]) -> NDArray[np.float64]:
        spec = self.spec
        starts = spec.first_sample + frames * spec.frame_shift
        samples = self.signal(chunks, item, np.arange(starts[0], starts[-1] + len(spec.window)))
        x = np.lib.stride_tricks.sliding_window_view(samples, len(spec.window))[:: spec.frame_shift] * spec.scale
        return x + spec.dither * gaussian(item.seed, frames, len(spec.window)) if spec.dither else x

    def windowed(self, x: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The frames before and after pre-emphasis and window."""
        if self.spec.remove_dc_offset:
            x = x - x.mean(1, keepdims=True)
        return x, (x - self.spec.preemphasis * np.hstack([x[:, :1], x[:, :-1]])) * self.spec.window

    def features(self, x: NDArray[np.float64], out: Array) -> None:
        spec, (x, windowed) = self.spec, self.windowed(x)
        if spec.energy_column >= 0:
            energy = np.square(x if spec.raw_energy else windowed).sum(1)
            out[:, spec.energy_column] = np.log(np.maximum(energy, spec.energy_floor))
        spectrum = np.abs(np.fft.rfft(windowed, spec.fft_size)) ** (2 if spec.use_power else 1)
        first, offsets, weights = spec.bank
        filters = zip(first, np.split(weights, offsets[1:-1]), strict=True)
        y = np.stack([spectrum[:, start : start + len(row)] @ row for start, row in filters], 1)
        if spec.log_floor:
            y = np.log(np.maximum(y + spec.log_offset, spec.log_floor)) * spec.log_scale + spec.log_shift
        if spec.dct is not None:
            y = y @ spec.dct.T
        out[:, spec.first_column : spec.first_column + y.shape[1]] = y
