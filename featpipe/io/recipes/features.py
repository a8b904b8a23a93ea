"""What concat-feats and shift-feats compute."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.errors import DataError


def concatenated(named: Sequence[tuple[str, NDArray[Any]]]) -> NDArray[Any]:
    """The matrices end to end. Their names are for the error, and one with no rows fits any others."""
    named = [(name, matrix) for name, matrix in named if len(matrix)] or named[:1]
    first, dim = named[0][0], named[0][1].shape[1]
    for name, matrix in named:
        if matrix.shape[1] != dim:
            raise DataError(f"{name} has {matrix.shape[1]} columns, but {first} has {dim}")
    return np.concatenate([matrix for _, matrix in named])


def shifted(matrix: NDArray[Any], shift: int) -> NDArray[Any]:
    """The rows `shift` frames later, with the first or the last repeated so that their number stays the same."""
    shift = max(-len(matrix), min(shift, len(matrix)))
    return matrix.take(np.arange(-shift, len(matrix) - shift), axis=0, mode="clip")
