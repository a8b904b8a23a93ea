from collections.abc import Sequence

import numpy as np

from featpipe.backends.reference.scale_shift import ScaleShift
from featpipe.common.options import option
from featpipe.engine.step import Signal, Step
from featpipe.errors import OptionError
from featpipe.stages.base import Stage


class Rescale(Stage):
    """Subtract a fixed mean and divide by a fixed deviation: one number for all columns, or one for each."""

    name = "rescale"

    mean: float | Sequence[float] | str = option((0.0,), "What to subtract, such as -4.3 or 1.5:2:0.")
    deviation: float | Sequence[float] | str = option((1.0,), "What to divide by.")

    def check(self) -> None:
        if not np.all(self.deviation):
            raise OptionError("--deviation cannot hold 0, as the features are divided by it")

    def steps(self, signal: Signal, variant: None) -> list[Step]:
        mean, deviation = np.array(self.mean), np.array(self.deviation)
        for flag, values in ("--mean", mean), ("--deviation", deviation):
            if len(values) not in (1, signal.dim):
                raise OptionError(
                    f"{flag} has {len(values)} numbers; give one, or one for each of {signal.dim} columns"
                )
        scale = np.ones(signal.dim) / deviation
        return [Step(ScaleShift(np.array([scale, -mean * scale])), signal)]
