"""The records that describe a batch of matrices to the C and CUDA code, and the launches that walk them."""

from pathlib import Path
from typing import Any

import numpy as np

from featpipe.common.arrays import Array

# `Matrix` of io/matrices/compression.h
MATRIX = np.dtype(
    [
        *((name, np.int64) for name in ("form", "rows", "first", "body")),
        *((name, np.int32) for name in ("lowest", "highest")),
        *((name, np.float32) for name in ("least", "span")),
    ]
)
KERNELS = str(Path(__file__).with_name("matrices.cu"))
THREADS, TILE_VALUES, GROUP_COLUMNS = 256, 4096, 8  # As in matrices.cu


def launch(name: str, blocks: int, *arguments: Any) -> None:
    from featpipe.backends.cuda.runtime import launcher

    launcher(KERNELS, name)(blocks, THREADS, *arguments)


def launch_tiles(name: str, table: Array, count: int, values: Array, *arguments: Any) -> None:
    """Launch a kernel that takes a tile of the packed `values` in each block, and whose first arguments are these."""
    launch(name, values.size // TILE_VALUES + count, table, count, values.shape[1], values, *arguments)
