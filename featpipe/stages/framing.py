"""What the stages that cut audio into frames have in common."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.reference.spectral import Bank, Spectral
from featpipe.common import messages
from featpipe.common.options import option
from featpipe.engine.step import Signal, Step
from featpipe.engine.timing import NEVER, Timing
from featpipe.errors import OptionError, SampleRateError
from featpipe.stages.base import Stage

EPSILON = float(np.finfo(np.float32).eps)  # Kaldi's floor under every logarithm
MAX_FRAME_SAMPLES = 65536
LOUD_DITHER = 0.01  # Of full scale: -40 dB, which is as loud as quiet speech
WINDOWS = ("povey", "hamming", "hanning", "rectangular", "sine", "blackman")


def samples_in(milliseconds: float, rate: float) -> int:
    """Truncated, from options held in single precision, as Kaldi does it."""
    return int(float(np.float32(rate)) * 0.001 * float(np.float32(milliseconds)))


def window_function(kind: str, length: int, blackman_coeff: float) -> NDArray[np.float32]:
    angle = np.linspace(0, 2 * np.pi, length)
    hann = 0.5 - 0.5 * np.cos(angle)
    shapes = {
        "povey": hann**0.85,
        "hamming": 0.54 - 0.46 * np.cos(angle),
        "hanning": hann,
        "rectangular": np.ones(length),
        "sine": np.sin(angle / 2),
        "blackman": blackman_coeff - 0.5 * np.cos(angle) + (0.5 - blackman_coeff) * np.cos(2 * angle),
    }
    return shapes[kind].astype(np.float32)


def warn_of_loud_dither(dither: float, sample_scale: float) -> None:
    if dither >= LOUD_DITHER * sample_scale:
        messages.warn(
            f"--dither={dither:g} drowns speech whose samples lie between -{sample_scale:g} and {sample_scale:g} "
            f"(--sample-scale); Kaldi's usual dither is --dither={sample_scale / 32768:.3g} at this scale",
            topic="dither that drowns the speech",
        )


def check_rate(rate: float, wanted: float, allow_downsample: bool, allow_upsample: bool) -> None:
    direction, allowed = ("down", allow_downsample) if rate > wanted else ("up", allow_upsample)
    if rate != wanted and not allowed:
        raise SampleRateError(
            f"the audio is {rate:g} Hz but --sample-frequency is {wanted:g}; "
            f"change it, or pass --allow-{direction}sample=true"
        )


def resampling_steps(
    rate: float, wanted: float, allow_downsample: bool, allow_upsample: bool, *, online: bool = False
) -> list[Step]:
    """Kaldi's tools cut off a little below half the lower rate, and its `online` decoders right at it."""
    if rate == wanted:
        return []
    check_rate(rate, wanted, allow_downsample, allow_upsample)
    from featpipe.stages.resampling import resampling_step

    return [
        resampling_step(rate, wanted, cutoff=0.99 * min(rate, wanted) / 2, zeros=6, widening=1 / 0.99 if online else 1)
    ]


class FramedStage(Stage):
    """A subclass says, in `frame_steps`, what becomes of each frame's spectrum."""

    sample_frequency: float = option(16000.0, "Sample rate of the audio, in Hz.", low=1, high=1_000_000)
    frame_length: float = option(25.0, "Length of a frame, in milliseconds.", low=0, high=60_000)
    frame_shift: float = option(10.0, "Step from one frame to the next, in milliseconds.", low=0, high=60_000)
    snip_edges: bool = option(True, "Keep only frames that fit whole; if false, mirror the audio at both ends.")
    sample_scale: float = option(32768.0, "The value of a full-scale sample.", low=1e-6, high=1e6)
    dither: float = option(1.0, "Standard deviation of the noise added to each frame; 0 for none.", low=0, high=1e6)
    remove_dc_offset: bool = option(True, "Subtract each frame's mean.")
    preemphasis_coefficient: float = option(0.97, "Share of the previous sample to subtract.", low=0, high=1)
    window_type: str = option("povey", "Shape of the window.", choices=WINDOWS)
    blackman_coeff: float = option(0.42, "Constant term of the blackman window.", low=-10, high=10)
    round_to_power_of_two: bool = option(True, "Pad each frame with zeros to a power of two for the FFT.")
    raw_energy: bool = option(True, "Measure the energy before pre-emphasis and window.")
    energy_floor: float = option(0.0, "Least energy, before its logarithm is taken.", high=1e38)
    subtract_mean: bool = option(False, "Subtract each utterance's mean. This needs the whole utterance.")
    allow_downsample: bool = option(False, "Resample audio whose rate is above --sample-frequency.")
    allow_upsample: bool = option(False, "Resample audio whose rate is below --sample-frequency.")
    online_resampler: bool = option(False, "Resample by the filter of Kaldi's online decoders, not that of its tools.")
    max_feature_vectors: int = option(-1, "Accepted for Kaldi's sake; memory is bounded anyway.", cosmetic=True)

    def check(self) -> None:
        at_rate = f"samples at --sample-frequency={self.sample_frequency:g}"
        if not 2 <= self.frame_samples <= MAX_FRAME_SAMPLES:
            raise OptionError(
                f"--frame-length={self.frame_length:g} is {self.frame_samples} {at_rate}; "
                f"a frame takes 2 to {MAX_FRAME_SAMPLES}"
            )
        if self.shift_samples < 1:
            raise OptionError(f"--frame-shift={self.frame_shift:g} is 0 {at_rate}; it must be at least 1")
        if "dither" not in vars(self) and self.dither >= LOUD_DITHER * self.sample_scale:
            raise OptionError(
                f"the default dither would drown speech at --sample-scale={self.sample_scale:g}; "
                f"give --dither=0, or Kaldi's usual amount at this scale, --dither={self.sample_scale / 32768:.3g}"
            )

    def identity(self) -> list[Any]:
        name, values = super().identity()
        if not (self.allow_downsample or self.allow_upsample):  # Then no filter is ever used.
            values.pop("online_resampler", None)
        return [name, values]

    @property
    def input_rate(self) -> float:
        return self.sample_frequency

    @property
    def frame_samples(self) -> int:
        return samples_in(self.frame_length, self.sample_frequency)

    @property
    def shift_samples(self) -> int:
        return samples_in(self.frame_shift, self.sample_frequency)

    @property
    def fft_size(self) -> int:
        return 1 << (self.frame_samples - 1).bit_length() if self.round_to_power_of_two else self.frame_samples

    @property
    def first_sample(self) -> int:
        return 0 if self.snip_edges else self.shift_samples // 2 - self.frame_samples // 2

    @property
    def frame_timing(self) -> Timing:
        first, shift = self.first_sample + self.frame_samples, self.shift_samples
        return Timing.framed(first, shift, first_at_end=first if self.snip_edges else shift - shift // 2)

    @property
    def timing(self) -> Timing:
        return self.frame_timing._replace(hold=NEVER) if self.subtract_mean else self.frame_timing

    def steps(self, signal: Signal, variant: Any) -> list[Step]:
        warn_of_loud_dither(self.dither, self.sample_scale)
        steps = resampling_steps(
            signal.rate, self.sample_frequency, self.allow_downsample, self.allow_upsample, online=self.online_resampler
        )
        steps += self.frame_steps(variant)
        if self.subtract_mean:
            from featpipe.stages.cmvn import Cmvn

            steps += Cmvn().steps(steps[-1].output, None)
        return steps

    def frame_steps(self, variant: Any) -> list[Step]:
        raise NotImplementedError

    def spectral_step(
        self,
        bank: Bank,
        *,
        use_energy: bool,
        energy_last: bool = False,
        use_power: bool = True,
        use_log: bool = True,
        dct: NDArray[np.float32] | None = None,
    ) -> Step:
        features = len(bank.first if dct is None else dct)
        spec = Spectral(
            frame_shift=self.shift_samples,
            first_sample=self.first_sample,
            scale=self.sample_scale / 32768,
            dither=self.dither,
            remove_dc_offset=self.remove_dc_offset,
            preemphasis=self.preemphasis_coefficient,
            window=window_function(self.window_type, self.frame_samples, self.blackman_coeff),
            fft_size=self.fft_size,
            use_power=use_power,
            bank=bank,
            log_floor=EPSILON if use_log else 0,
            dct=dct,
            first_column=int(use_energy and not energy_last),
            energy_column=(features if energy_last else 0) if use_energy else -1,
            raw_energy=self.raw_energy,
            energy_floor=max(self.energy_floor, EPSILON),
        )
        return Step(spec, Signal(features + use_energy), timing=self.frame_timing, history=self.frame_samples)
