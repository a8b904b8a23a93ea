"""What online and plain CMVN have in common."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from featpipe.common.options import option
from featpipe.errors import OptionError
from featpipe.stages.base import Stage


class CmvnStage(Stage):
    norm_means: bool = option(True, "Subtract the mean.")
    norm_vars: bool = option(False, "Divide by the standard deviation.")
    skip_dims: Sequence[int] | str = option((), "Columns to leave unchanged, such as 13:14:15.")

    def check(self) -> None:
        if self.norm_vars and not self.norm_means:
            raise OptionError("--norm-vars=true needs --norm-means=true")

    def skipped(self, dim: int) -> NDArray[np.bool_]:
        """Which of `dim` columns pass unchanged."""
        columns = list(map(int, self.skip_dims))
        if not all(0 <= column < dim for column in columns):
            raise OptionError(f"--skip-dims={':'.join(map(str, columns))}: the features have columns 0 to {dim - 1}")
        skip = np.full(dim, not self.norm_means)
        skip[columns] = True
        return skip


def check_dim(name: str, stats_dim: int, dim: int) -> None:
    if stats_dim != dim:
        raise OptionError(f"the statistics in {name} have dimension {stats_dim}, but the features have {dim}")
