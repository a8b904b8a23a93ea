from featpipe.backends.reference.gather import Gather
from featpipe.common.options import option
from featpipe.engine.timing import Timing
from featpipe.stages.context import MAX_CONTEXT, ContextStage


class Stack(ContextStage):
    """Lower the frame rate: for every `step` frames, one row that joins the `frames` around the first of them."""

    name = "stack"

    frames: int = option(1, "Frames joined in each row.", low=1, high=MAX_CONTEXT)
    step: int = option(1, "Frames from one row to the next.", low=1, high=MAX_CONTEXT)
    pad: bool = option(True, "Repeat the edge frames; if false, a row starts at its frame and must fit whole.")

    @property
    def spec(self) -> Gather:
        return Gather(first=-((self.frames - 1) // 2) if self.pad else 0, width=self.frames, step=self.step)

    @property
    def timing(self) -> Timing:
        return super().timing if self.pad else Timing.framed(self.frames, self.step, first_at_end=self.frames)
