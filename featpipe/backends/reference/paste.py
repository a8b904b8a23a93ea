"""Put one branch's frames beside those of the others."""

from typing import NamedTuple

from featpipe.backends.base import Chunks
from featpipe.backends.reference.history import output_of, output_rows, rows_at
from featpipe.common.arrays import Array


class Paste(NamedTuple):
    """Row t of the input becomes some columns of row t of the output. The rows that must wait are in the history."""

    first_column: int


class Kernel:
    def __init__(self, spec: Paste) -> None:
        self.first = spec.first_column

    def __call__(self, chunks: Chunks, out: Array) -> None:
        columns = slice(self.first, self.first + chunks.data.shape[1])
        for item in chunks:
            output_of(item, out)[:, columns] = rows_at(chunks, item, output_rows(item))
