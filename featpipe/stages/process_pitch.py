import numpy as np

from featpipe.backends.reference import process_pitch as operation
from featpipe.common.options import option
from featpipe.engine.step import Signal, Step
from featpipe.engine.timing import Timing
from featpipe.errors import OptionError
from featpipe.stages.base import Stage

MAX_CONTEXT = 10_000


class ProcessPitch(Stage):
    """Turn raw pitch into features of voicing, relative pitch and its slope, as `process-kaldi-pitch-feats` does."""

    name = "process-pitch"

    add_pov_feature: bool = option(True, "Give a column that falls as voicing becomes likelier.")
    add_normalized_log_pitch: bool = option(True, "Give the log pitch, less its mean over the voiced frames nearby.")
    add_delta_pitch: bool = option(True, "Give the slope of the log pitch.")
    add_raw_log_pitch: bool = option(False, "Give the log pitch.")
    pov_scale: float = option(2.0, "Factor on the voicing feature.", low=-1e6, high=1e6)
    pov_offset: float = option(0.0, "Added to the voicing feature, after the factor.", low=-1e6, high=1e6)
    pitch_scale: float = option(2.0, "Factor on the normalised log pitch.", low=-1e6, high=1e6)
    delta_pitch_scale: float = option(10.0, "Factor on the slope.", low=-1e6, high=1e6)
    delta_pitch_noise_stddev: float = option(0.005, "Noise that hides the steps of the slope.", low=0, high=1e6)
    delta_window: int = option(2, "Frames on each side for the slope.", low=1, high=100)
    normalization_left_context: int = option(75, "Earlier frames in the mean log pitch.", low=0, high=MAX_CONTEXT)
    normalization_right_context: int = option(75, "Later frames in the mean log pitch.", low=0, high=MAX_CONTEXT)
    delay: int = option(0, "Give the first frame this many more times.", low=0, high=MAX_CONTEXT)

    def check(self) -> None:
        super().check()
        if not len(self.processing.columns):
            raise OptionError("every --add-... option is false, so there would be no columns")

    @property
    def processing(self) -> operation.ProcessPitch:
        wanted = self.add_pov_feature, self.add_normalized_log_pitch, self.add_delta_pitch, self.add_raw_log_pitch
        return operation.ProcessPitch(
            columns=np.flatnonzero(wanted).astype(np.int32),
            delay=self.delay,
            left=self.normalization_left_context,
            right=self.normalization_right_context,
            delta_window=self.delta_window,
            pov_scale=self.pov_scale,
            pov_offset=self.pov_offset,
            pitch_scale=self.pitch_scale,
            delta_scale=self.delta_pitch_scale,
            noise=self.delta_pitch_noise_stddev,
        )

    @property
    def uses_noise(self) -> bool:
        return self.delta_pitch_noise_stddev > 0

    @property
    def timing(self) -> Timing:
        return _Processing(self.processing).timing

    def steps(self, signal: Signal, variant: None) -> list[Step]:
        if signal.dim != 2:
            raise OptionError(f"raw pitch has 2 columns, the NCCF and the pitch in Hz, but this input has {signal.dim}")
        return [_Processing(self.processing)]


class _Processing(Step):
    needs_finite = flags_not_finite = True

    def __init__(self, spec: operation.ProcessPitch) -> None:
        # With no first frame there is nothing for the delay to repeat.
        timing = Timing(live_bias=spec.delay - spec.ahead, final_bias=spec.delay, hold=spec.ahead + 1, least=1)
        super().__init__(spec, Signal(len(spec.columns)), timing=timing, history=spec.behind + spec.ahead)
