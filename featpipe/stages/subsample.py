from featpipe.backends.reference.gather import Gather
from featpipe.common.options import option
from featpipe.errors import OptionError
from featpipe.stages.context import MAX_CONTEXT, ContextStage


class Subsample(ContextStage):
    """Keep every n-th frame, or repeat each one, as `subsample-feats` does."""

    name = "subsample"

    n: int = option(1, "Keep one frame in n; if negative, repeat each -n times.", low=-MAX_CONTEXT, high=1_000_000)
    offset: int = option(0, "The first frame to keep.", low=0, high=1_000_000_000)

    def check(self) -> None:
        if self.n == 0:
            raise OptionError("--n=0 would keep nothing")
        if self.n < 0 and self.offset:
            raise OptionError(f"--offset={self.offset} cannot be used with a negative --n")

    @property
    def spec(self) -> Gather:
        return Gather(first=self.offset, width=1, step=max(self.n, 1), repeat=max(-self.n, 1))
