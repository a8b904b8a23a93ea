from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.reference import transform as operation
from featpipe.backends.reference.gather import Gather
from featpipe.common.options import option
from featpipe.engine.step import Signal, Step
from featpipe.engine.timing import IMMEDIATE, Timing
from featpipe.errors import DataError, OptionError
from featpipe.stages.base import Stage, UtteranceParams
from featpipe.stages.sources import matrix_file_or_table


class Transform(Stage):
    """Multiply each frame by a matrix, as `transform-feats` does. One extra column in the matrix is an offset."""

    name = "transform"

    matrix: Any = option(None, "A file, or an rspecifier by speaker or else by utterance.", read=matrix_file_or_table)

    def check(self) -> None:
        if self.matrix is None:
            raise OptionError("transform needs --matrix")

    def utterance_params(self, key: str, speaker: str | None) -> UtteranceParams:
        return self.matrix.derived(key, speaker, self._params_of) if self.has_utterance_params else UtteranceParams()

    def _params_of(self, matrix: NDArray[np.float32]) -> UtteranceParams:
        return UtteranceParams(variant=matrix.shape, values=np.ascontiguousarray(matrix.T))

    def steps(self, signal: Signal, variant: tuple[int, int] | None) -> list[Step]:
        matrix: NDArray[np.float32] = self.matrix.value if variant is None else np.zeros(variant, np.float32)
        columns = matrix.shape[1]
        if columns not in (signal.dim, signal.dim + 1):
            raise (OptionError if variant is None else DataError)(
                f"the matrix in {self.matrix.name} has {columns} columns; "
                f"features of dimension {signal.dim} need {signal.dim}, or {signal.dim + 1} with an offset"
            )
        return [TransformStep(np.ascontiguousarray(matrix.T))]


class TransformStep(Step):
    """`matrix` is transposed, as kernels take it. Each frame is first joined with `left` and `right` neighbours."""

    spec: operation.Transform

    def __init__(self, matrix: NDArray[np.float32], left: int = 0, right: int = 0) -> None:
        spec = operation.Transform(matrix, -left, left + 1 + right)
        timing = Timing.framed(right + 1, first_at_end=1) if right else IMMEDIATE
        super().__init__(spec, Signal(matrix.shape[1]), timing=timing, history=left + right)

    def fused(self, previous: Step) -> Step | None:
        """Spliced frames are then never stored."""
        splice = previous.spec
        if not isinstance(splice, Gather) or (splice.step, splice.repeat, self.spec.width) != (1, 1, 1):
            return None
        if previous.timing.needs_whole:  # It would lose its own way through a long recording in bounded memory.
            return None
        spec = self.spec._replace(first=splice.first, width=splice.width)
        return Step(spec, self.output, timing=previous.timing, history=previous.history)
