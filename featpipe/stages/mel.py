"""The mel spectrogram of librosa, torchaudio and NeMo, with the variations that models make on it."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Backend
from featpipe.backends.reference.peak_floor import PeakFloor
from featpipe.backends.reference.spectral import Bank, Spectral
from featpipe.common.arrays import Array
from featpipe.common.options import option
from featpipe.engine.step import Signal, Step, Tape
from featpipe.engine.timing import NEVER, WHOLE, Timing
from featpipe.errors import OptionError
from featpipe.stages.base import Stage
from featpipe.stages.filter_bank import hertz_scale, mel_scale, triangles
from featpipe.stages.framing import MAX_FRAME_SAMPLES, resampling_steps, warn_of_loud_dither, window_function

# Slaney's mel scale is linear up to 1000 Hz, which is 15 mel, and then gains 27 mel for each factor of 6.4.
KNEE_HERTZ, KNEE_MEL, LOG_STEP = 1000, 15, math.log(6.4) / 27
WINDOWS = {"hann": "hanning", "hamming": "hamming", "blackman": "blackman", "boxcar": "rectangular", "povey": "povey"}
# What librosa takes as None
UNSET = {"win_length": 0, "fmax": 0, "norm": "none"}
LOG_OPTIONS = ("log_offset", "log_floor", "dynamic_range", "log_scale", "log_shift")


def slaney_scale(hertz: Any) -> Any:
    above = KNEE_MEL + np.log(np.maximum(hertz, KNEE_HERTZ) / KNEE_HERTZ) / LOG_STEP
    return np.where(hertz < KNEE_HERTZ, hertz * KNEE_MEL / KNEE_HERTZ, above)


def slaney_to_hertz(mel: Any) -> Any:
    return KNEE_HERTZ * np.where(mel < KNEE_MEL, mel / KNEE_MEL, np.exp(LOG_STEP * (mel - KNEE_MEL)))


class Mel(Stage):
    """A mel spectrogram, as `librosa.feature.melspectrogram` gives it but with time first, and its logarithm."""

    name = "mel"

    sample_frequency: float = option(22050.0, "Sample rate of the audio, in Hz.", low=1, high=1_000_000)
    n_fft: int = option(2048, "Points of the FFT, and samples in a frame.", low=2, high=MAX_FRAME_SAMPLES)
    hop_length: int = option(512, "Samples from one frame to the next.", low=1, high=1_000_000)
    win_length: int = option(0, "Samples of the window, in the middle of the frame; 0 for --n-fft.", low=0)
    window: str = option("hann", "Shape of the window.", choices=tuple(WINDOWS))
    periodic: bool = option(True, "The window is periodic; if false, symmetric.")
    center: bool = option(True, "Pad both ends with half a frame, so that frames are centred on their times.")
    pad_mode: str = option("constant", "Padding is zeros, or a mirror.", choices=("constant", "reflect", "symmetric"))
    pad_left: int = option(0, "More padding at the start, in samples; negative to cut.", low=-65536, high=65536)
    pad_right: int = option(0, "More padding at the end, in samples; negative to cut.", low=-65536, high=65536)
    drop_last: bool = option(False, "Leave out the last frame, as Whisper and NeMo do.")
    sample_scale: float = option(1.0, "The value of a full-scale sample.", low=1e-6, high=1e6)
    preemphasis: float = option(0.0, "Share of the previous sample to subtract, before padding.", low=0, high=1)
    preemphasis_by_frame: bool = option(False, "Pre-emphasise each frame on its own, as Kaldi and HTK do.")
    dither: float = option(0.0, "Standard deviation of the noise added to each frame.", low=0, high=1e6)
    power: float = option(2.0, "Filter the power spectrum (2) or the magnitude (1).")
    n_mels: int = option(128, "Number of triangular filters.", low=1, high=4096)
    fmin: float = option(0.0, "Lower edge of the first filter, in Hz.", low=0)
    fmax: float = option(0.0, "Upper edge of the last filter, in Hz; 0 for Nyquist.", low=0, high=1_000_000)
    htk: bool = option(False, "Use HTK's mel scale, which is Kaldi's too; if false, Slaney's.")
    norm: str = option("slaney", "Filters have equal areas (slaney) or a height of 1.", choices=("slaney", "none"))
    triangles_in_mel: bool = option(False, "The sides of a filter are straight in mel, as Kaldi's are, not in Hz.")
    table_precision: str = option(
        "float32", "Round the window and the filters to this type.", choices=("float32", "float16", "bfloat16")
    )
    log: str = option("none", "The logarithm to take; db is decibels.", choices=("none", "ln", "log10", "db"))
    log_offset: float = option(0.0, "Added before the logarithm.", low=0, high=1e30)
    log_floor: float = option(1e-10, "Least value before the logarithm.", low=1e-37, high=1e30)
    dynamic_range: float = option(
        0.0, "If not 0, floor the logarithm this far below its peak. This needs the whole utterance.", low=0, high=1e6
    )
    log_scale: float = option(1.0, "Multiplies the floored logarithm.", low=1e-6, high=1e6)
    log_shift: float = option(0.0, "Added last.", low=-1e6, high=1e6)
    allow_downsample: bool = option(False, "Resample audio whose rate is above --sample-frequency.")
    allow_upsample: bool = option(False, "Resample audio whose rate is below --sample-frequency.")

    if not TYPE_CHECKING:  # Type checkers keep the keywords that the options give.

        def __init__(self, **values: Any) -> None:
            super().__init__(**{name: UNSET.get(name) if value is None else value for name, value in values.items()})

    def check(self) -> None:
        if not 2 <= self.window_samples <= self.n_fft:
            raise OptionError(f"--win-length={self.win_length} must be from 2 to --n-fft, which is {self.n_fft}")
        if self.power not in (1, 2):
            raise OptionError(f"--power={self.power:g}: expected 1 for the magnitude or 2 for the power")
        if self.fmin >= self.top_freq:
            raise OptionError(f"--fmin={self.fmin:g} must be below the upper edge, {self.top_freq:g} Hz")
        unused = [name for name in LOG_OPTIONS if name in self.changed()]
        if unused and self.log == "none":
            raise OptionError(f"--{unused[0].replace('_', '-')} needs a logarithm: add --log=ln, log10 or db")

    @property
    def input_rate(self) -> float:
        return self.sample_frequency

    @property
    def window_samples(self) -> int:
        return self.win_length or self.n_fft

    @property
    def top_freq(self) -> float:
        return self.fmax or self.sample_frequency / 2

    @property
    def padding(self) -> tuple[int, int]:
        """Samples before and after the utterance. Dropping a frame is padding by a hop less."""
        half = self.center * (self.n_fft // 2)
        return half + self.pad_left, half + self.pad_right - self.drop_last * self.hop_length

    @property
    def first_sample(self) -> int:
        """Where the first window starts. The zeros around it in its frame do not change a spectrum's magnitude."""
        return (self.n_fft - self.window_samples) // 2 - self.padding[0]

    @property
    def frame_timing(self) -> Timing:
        """A live frame waits for the end of its window, for what the first one mirrors, and until it is sure to be."""
        first_at_end = self.n_fft - sum(self.padding)
        mirrored = 0 if self.pad_mode == "constant" else 1 - self.first_sample
        first = max(self.first_sample + self.window_samples, mirrored, first_at_end, 1)
        timing = Timing.framed(first, self.hop_length, first_at_end=first_at_end)
        return timing._replace(least=1)  # Padding alone makes no frame.

    @property
    def timing(self) -> Timing:
        return self.frame_timing._replace(hold=NEVER) if self.dynamic_range else self.frame_timing

    def steps(self, signal: Signal, variant: None) -> list[Step]:
        warn_of_loud_dither(self.dither, self.sample_scale)
        timing, output = self.frame_timing, Signal(self.n_mels)
        # A stream keeps its next frame, what the last one will mirror, and one more sample for the pre-emphasis.
        history = max(timing.needed(1) - self.first_sample, self.padding[1] + 1) + 1
        steps = resampling_steps(signal.rate, self.sample_frequency, self.allow_downsample, self.allow_upsample)
        steps.append(Step(self.spec(), output, timing=timing, history=history))
        if self.dynamic_range:
            steps.append(_BelowPeak(PeakFloor(self.dynamic_range * self.log_scale), output, timing=WHOLE))
        return steps

    def spec(self) -> Spectral:
        length, bank = self.window_samples, self.bank()
        window = window_function(WINDOWS[self.window], length + self.periodic, blackman_coeff=0.42)[:length]
        per_neper = {"log10": 1 / math.log(10), "db": 20 / self.power / math.log(10)}.get(self.log, 1)
        return Spectral(
            frame_shift=self.hop_length,
            first_sample=self.first_sample,
            window=_rounded(window, self.table_precision),
            fft_size=self.n_fft,
            bank=bank._replace(weights=_rounded(bank.weights, self.table_precision)),
            scale=self.sample_scale / 32768,
            signal_preemphasis=0 if self.preemphasis_by_frame else self.preemphasis,
            mirror=self.pad_mode != "constant",
            repeat_edge=self.pad_mode == "symmetric",
            dither=self.dither,
            preemphasis=self.preemphasis if self.preemphasis_by_frame else 0,
            use_power=self.power == 2,
            log_floor=0 if self.log == "none" else self.log_floor,
            log_offset=self.log_offset,
            log_scale=self.log_scale * per_neper,
            log_shift=self.log_shift,
        )

    def bank(self) -> Bank:
        to_mel, to_hertz = (mel_scale, hertz_scale) if self.htk else (slaney_scale, slaney_to_hertz)
        mels = np.linspace(to_mel(self.fmin), to_mel(self.top_freq), self.n_mels + 2)
        corners = to_hertz(mels)
        bins: Any = np.arange(self.n_fft // 2 + 1.0) * self.sample_frequency / self.n_fft
        heights = 2 / (corners[2:] - corners[:-2]) if self.norm == "slaney" else 1.0
        return triangles(mels, to_mel(bins), heights) if self.triangles_in_mel else triangles(corners, bins, heights)


def _rounded(values: NDArray[np.float32], precision: str) -> NDArray[np.float32]:
    if precision != "bfloat16":
        return values.astype(precision).astype(np.float32)
    fraction, exponent = np.frexp(values)  # NumPy lacks this type, which has 8 significant bits.
    return np.ldexp(np.rint(fraction * 256) / 256, exponent)


class _BelowPeak(Step):
    def replay(self, tape: Tape, backend: Backend) -> Iterator[tuple[Array, Array]]:
        peak = np.array([max((float(piece.max()) for piece in tape.pieces()), default=0)], np.float32)
        for piece in tape.pieces():
            yield piece, backend.upload(peak)
