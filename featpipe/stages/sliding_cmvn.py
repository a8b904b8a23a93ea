from featpipe.backends.reference import sliding_cmvn as operation
from featpipe.common.options import option
from featpipe.engine.step import Signal, Step
from featpipe.engine.timing import Timing
from featpipe.stages.base import Stage

MAX_WINDOW = 10_000_000


class SlidingCmvn(Stage):
    """Normalise each frame by a sliding window, as `apply-cmvn-sliding` does."""

    name = "cmvn-sliding"

    cmn_window: int = option(600, "Frames in the window.", low=1, high=MAX_WINDOW)
    min_cmn_window: int = option(100, "Least frames in a window that is not centred.", low=0, high=MAX_WINDOW)
    center: bool = option(False, "Centre the window on the frame; if false, it ends with the frame.")
    norm_vars: bool = option(False, "Divide by the standard deviation.")
    max_warnings: int = option(5, "Accepted for Kaldi's sake; a floored variance draws no warning.", cosmetic=True)

    @property
    def spec(self) -> operation.SlidingCmvn:
        window, half = self.cmn_window, self.cmn_window // 2
        reach = (half, window - half, window) if self.center else (window, 1, self.min_cmn_window)
        return operation.SlidingCmvn(*reach, restart=window, norm_vars=self.norm_vars)

    @property
    def timing(self) -> Timing:
        return Timing.framed(self.spec.after, first_at_end=1)._replace(hold=self.spec.least)

    def steps(self, signal: Signal, variant: None) -> list[Step]:
        spec = self.spec
        step = Step(spec, signal, timing=self.timing, history=max(spec.restart + spec.before + spec.after, spec.least))
        step.needs_finite = step.flags_not_finite = True
        return [step]
