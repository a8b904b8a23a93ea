"""Resample each item by a filter of its own."""

from typing import Any, NamedTuple

from featpipe.backends.base import Chunks
from featpipe.backends.reference import excerpt, resample
from featpipe.common.arrays import Array


class ResampleEach(NamedTuple):
    """An item's one parameter is the index of its filter. None copies the samples."""

    filters: tuple[resample.Resample | None, ...]


class Kernel:
    def __init__(self, spec: ResampleEach) -> None:
        self.kernels: list[Any] = [resample.Kernel(x) if x else excerpt.Kernel(excerpt.Excerpt()) for x in spec.filters]

    def __call__(self, chunks: Chunks, out: Array) -> None:
        for index, kernel in enumerate(self.kernels):
            kernel(chunks.only(chunks.item_params[:, 0] == index), out)
