from featpipe.backends.reference.gather import Gather
from featpipe.common.options import option
from featpipe.stages.context import MAX_CONTEXT, ContextStage


class Splice(ContextStage):
    """Join each frame with its neighbours, as `splice-feats` does. The first and last frames repeat at the ends."""

    name = "splice"

    left_context: int = option(4, "Frames before the frame.", low=0, high=MAX_CONTEXT)
    right_context: int = option(4, "Frames after the frame.", low=0, high=MAX_CONTEXT)

    @property
    def spec(self) -> Gather:
        return Gather(first=-self.left_context, width=self.left_context + 1 + self.right_context)
