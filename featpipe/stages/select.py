import re

import numpy as np

from featpipe.backends.reference import select as operation
from featpipe.common.options import option
from featpipe.engine.step import Signal, Step
from featpipe.errors import OptionError
from featpipe.stages.base import Stage


class Select(Stage):
    """Keep, reorder or repeat columns, as `select-feats` does."""

    name = "select"

    columns: str = option("", "Columns and inclusive ranges, counted from 0, such as 0,24-22,3-12.")

    def check(self) -> None:
        self.ranges()

    def ranges(self) -> list[tuple[int, int]]:
        """The first and last column of each part, which runs backwards if the first is larger."""
        if not self.columns:
            raise OptionError("no columns are named: expected a list such as --columns=0,24-22,3-12")
        parts = self.columns.removesuffix(",").split(",")
        matches = [re.fullmatch(r"\s*(\d{1,9})(?:-(\d{1,9}))?\s*", part) for part in parts]
        if not all(matches):
            raise OptionError(f"cannot select the columns {self.columns!r}: expected a list such as 0,24-22,3-12")
        return [(int(match[1]), int(match[2] or match[1])) for match in matches if match]

    def steps(self, signal: Signal, variant: None) -> list[Step]:
        ranges = self.ranges()
        if (highest := max(map(max, ranges))) >= signal.dim:
            raise OptionError(f"cannot select column {highest}: the features have columns 0 to {signal.dim - 1}")
        parts = [
            np.arange(first, last + 1) if first <= last else np.arange(first, last - 1, -1) for first, last in ranges
        ]
        columns = np.concatenate(parts).astype(np.int32)
        return [Step(operation.Select(columns), Signal(len(columns)))]
