import math

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.reference import pitch as operation
from featpipe.backends.reference.first_pass import RAW, FirstPass
from featpipe.backends.reference.pitch_schedule import Schedule
from featpipe.backends.reference.process_pitch import ProcessPitch
from featpipe.common.options import option
from featpipe.engine.step import Signal, Step
from featpipe.engine.timing import NEVER, Timing, needed_by
from featpipe.errors import OptionError
from featpipe.stages.base import Stage
from featpipe.stages.framing import check_rate
from featpipe.stages.resampling import resampling_step
from featpipe.stages.tracker.steps import Tracking

MAX_STATES = 4096
MAX_LAG = 4096
MAX_LIVE_RECOMPUTE = 100_000  # Frames. A stream keeps their audio, to search them again.
single = np.float32  # Kaldi holds options and lags in single precision, which decides how many there are.


class Pitch(Stage):
    """Two columns, the NCCF and the pitch in Hz, as `compute-kaldi-pitch-feats` gives them."""

    name = "pitch"

    sample_frequency: float = option(16000.0, "Sample rate of the audio, in Hz.", low=1, high=1_000_000)
    frame_length: float = option(25.0, "Length of a frame, in milliseconds.", low=0, high=1000)
    frame_shift: float = option(10.0, "Step from one frame to the next, in milliseconds.", low=0, high=1000)
    snip_edges: bool = option(True, "Keep only frames that fit whole; if false, pad the audio with zeros.")
    preemphasis_coefficient: float = option(0.0, "Share of the previous sample to subtract.", low=0, high=1)
    min_f0: float = option(50.0, "Lowest pitch to look for, in Hz.", low=1, high=1_000_000)
    max_f0: float = option(400.0, "Highest pitch to look for, in Hz.", low=1, high=1_000_000)
    soft_min_f0: float = option(10.0, "Discourages low pitch; at most --min-f0, in Hz.", low=0)
    penalty_factor: float = option(0.1, "Cost of a change in log pitch, squared.", low=0, high=1e6)
    delta_pitch: float = option(0.005, "Relative step between the pitches that are tried.", low=1e-5, high=10)
    nccf_ballast: float = option(7000.0, "The more, the smoother the pitch runs through quiet frames.", low=0, high=1e9)
    lowpass_cutoff: float = option(1000.0, "Cutoff of the filter before resampling, in Hz.", low=1)
    lowpass_filter_width: int = option(1, "Zero crossings on each side of that filter.", low=1, high=1000)
    resample_frequency: float = option(4000.0, "Rate at which the NCCF is measured, in Hz.", low=1, high=1_000_000)
    upsample_filter_width: int = option(5, "Whole lags that are interpolated for each pitch.", low=1, high=1000)
    frames_per_chunk: int = option(0, "Act as if audio came this many frames at a time; 0 for all.", low=0, high=10_000)
    simulate_first_pass_online: bool = option(False, "Give each frame as a live decoder would first have seen it.")
    max_frames_latency: int = option(0, "Frames that such a decoder may wait for the path to settle.", low=0, high=1000)
    nccf_ballast_online: bool = option(False, "Take each frame's ballast from the audio up to that frame only.")
    recompute_frame: int = option(500, "With chunks, the frame at which earlier ones are done again.", low=0)
    allow_downsample: bool = option(False, "Accept audio whose rate is above --sample-frequency.")
    allow_upsample: bool = option(False, "Accept audio whose rate is below --sample-frequency.")

    def check(self) -> None:
        super().check()
        at_rate = f"--resample-frequency={self.resample_frequency:g}"
        if not self.soft_min_f0 <= self.min_f0 < self.max_f0:
            raise OptionError(
                f"--soft-min-f0={self.soft_min_f0:g}, --min-f0={self.min_f0:g} and --max-f0={self.max_f0:g} must rise"
            )
        if 2 * self.lowpass_cutoff > min(self.resample_frequency, self.sample_frequency):
            raise OptionError(
                f"--lowpass-cutoff={self.lowpass_cutoff:g} can be at most half of {at_rate} and of --sample-frequency"
            )
        if self._samples(self.frame_length) < 2 or self._samples(self.frame_shift) < 1:
            raise OptionError(f"at {at_rate}, --frame-length must hold 2 samples and --frame-shift 1")
        first, last = self._lags()
        if first < 0:
            raise OptionError(f"--max-f0={self.max_f0:g} is too high for {at_rate} and this --upsample-filter-width")
        if last > MAX_LAG:
            raise OptionError(f"--min-f0={self.min_f0:g} is too low for {at_rate}: a period holds at most {MAX_LAG}")
        if math.log(self.max_f0 / self.min_f0) > MAX_STATES * math.log1p(self.delta_pitch):
            raise OptionError(f"--delta-pitch={self.delta_pitch:g} is too fine: at most {MAX_STATES} pitches are tried")
        if self.simulate_first_pass_online and not self.frames_per_chunk:
            raise OptionError("--simulate-first-pass-online=true needs --frames-per-chunk")

    @property
    def input_rate(self) -> float:
        return self.sample_frequency

    @property
    def timing(self) -> Timing:
        """The frame rate, and a bound on the frames: `input_needed` tells how long a first pass waits."""
        early = 0 if self.nccf_ballast_online else self.recompute_frame
        streams = self.simulate_first_pass_online and early <= MAX_LIVE_RECOMPUTE
        step = self._samples(self.frame_shift) * int(self.sample_frequency)
        last = 0 if self.snip_edges else step  # The end may add a frame.
        return Timing(step, int(self.resample_frequency), final_bias=last, hold=0 if streams else NEVER)

    def input_needed(self, rows: int) -> int:
        return needed_by([step.timing for step in self.steps(Signal(rate=self.sample_frequency), None)], rows)

    def steps(self, signal: Signal, variant: None) -> list[Step]:
        return self.tracking_steps(signal.rate, RAW)

    def tracking_steps(self, rate: float, processing: ProcessPitch) -> list[Step]:
        """`processing` is for a first pass alone."""
        resample, schedule = self._prepared(rate)
        if self.simulate_first_pass_online:
            spec = FirstPass(schedule, self.max_frames_latency, processing)
            return [resample, _first_pass_step(spec, not self.timing.needs_whole)]
        return [resample, Tracking(schedule)]

    def _prepared(self, rate: float) -> tuple[Step, Schedule]:
        """The step that filters and resamples audio at `rate`, and the plan for what it gives."""
        check_rate(rate, self.sample_frequency, self.allow_downsample, self.allow_upsample)
        cutoff, zeros = self.lowpass_cutoff, self.lowpass_filter_width
        resample = resampling_step(rate, self.resample_frequency, cutoff=cutoff, zeros=zeros)
        ticks = math.lcm(int(rate), int(self.resample_frequency))  # In a second
        chunk = max(int(self.frames_per_chunk * rate * self.frame_shift / 1000), 1) if self.frames_per_chunk else 0
        return resample, Schedule(
            search=self._search(),
            snip_edges=self.snip_edges,
            ballast=self.nccf_ballast,
            ballast_online=self.nccf_ballast_online,
            recompute_frame=0 if self.nccf_ballast_online else self.recompute_frame,
            period=ticks // int(self.resample_frequency),
            reach=int(single(zeros / (2 * cutoff)) * single(ticks)),
            chunk=chunk * (ticks // int(rate)),
        )

    def _search(self) -> operation.Pitch:
        (first, last), periods = self._lags(), self._periods()
        reach = self.upsample_filter_width
        distance = periods.astype(np.float64) * self.resample_frequency - np.arange(first, last + 1)[:, None]
        window = np.where(np.abs(distance) < reach, 0.5 + 0.5 * np.cos(np.pi * distance / reach), 0)
        log_step = float(np.log(1 + float(single(self.delta_pitch))))
        return operation.Pitch(
            window=self._samples(self.frame_length),
            shift=self._samples(self.frame_shift),
            first_lag=first,
            last_lag=last,
            preemphasis=self.preemphasis_coefficient,
            interpolation=(window * np.sinc(distance)).astype(np.float32),
            pitches=np.reciprocal(periods),
            damping=single(self.soft_min_f0) * periods,
            penalty=float(single(log_step**2) * single(self.penalty_factor)),
        )

    def _samples(self, milliseconds: float) -> int:
        return int(float(single(self.resample_frequency) * single(milliseconds)) / 1000)

    def _lags(self) -> tuple[int, int]:
        """The first and the last whole lag, in resampled samples."""
        rate = self.resample_frequency
        margin = self.upsample_filter_width / (2 * rate)
        return math.ceil(rate * (1 / self.max_f0 - margin)), math.floor(rate * (1 / self.min_f0 + margin))

    def _periods(self) -> NDArray[np.float32]:
        """The states, in seconds: a geometric series."""
        periods, longest = [single(1 / self.max_f0)], single(1 / self.min_f0)
        ratio = 1 + float(single(self.delta_pitch))
        while (period := single(float(periods[-1]) * ratio)) <= longest:
            periods.append(period)
        return np.array(periods)


def _first_pass_step(spec: FirstPass, streams: bool) -> Step:
    """It gives each row once that would be ready whatever the audio is, and wherever Kaldi's chunks end."""
    schedule, processing, search = spec.schedule, spec.processing, spec.schedule.search
    first_end, shift = schedule.start(0) + search.span, search.shift
    timing = Timing(
        step=shift,
        live_bias=(1 + processing.delay - processing.right - spec.latency) * shift - first_end - spec.lag,
        final_bias=schedule.final_bias + processing.delay * shift,
        hold=spec.lag + max(search.span, first_end + spec.latency * shift) if streams else NEVER,
        least=max(search.window, shift - schedule.final_bias),  # With no first frame there is nothing to delay.
    )
    return Step(spec, Signal(spec.dim), timing=timing, history=spec.history, fields=spec.fields)
