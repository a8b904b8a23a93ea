"""Launch the kernels that use strips.cuh."""

from typing import Any

from featpipe.backends.base import Chunks
from featpipe.backends.cuda.runtime import launcher

STRIP_ROWS = 16  # As in strips.cuh


def launch_strips(name: str, chunks: Chunks, rows: int, width: int, *arguments: Any, **macros: object) -> None:
    """Run the kernel `name` of the file of that name. Its first arguments are those of `Strip`."""
    if rows:
        tiles = rows // STRIP_ROWS + len(chunks)
        launch = launcher(f"{name}.cu", name, **macros)
        launch.threads(tiles * width, chunks.table, len(chunks), tiles, width, *arguments)
