"""The value that one command gives, for a table's reader. A job reads most audio in batches, through loader.py."""

import math
from collections.abc import Callable

import numpy as np

from featpipe.errors import DataError
from featpipe.io import limits
from featpipe.io.recipes.commands import MatrixCommand
from featpipe.io.recipes.features import concatenated, shifted
from featpipe.io.recipes.parsing import parse
from featpipe.io.rows import ArrayRows, Rows


def read_command(rxfilename: str, kind: str, open_file: Callable[[str], Rows]) -> Rows | None:
    """None if the command is for the shell. `open_file` opens the files that it names, as values of the same kind."""
    if (command := parse(rxfilename, kind)) is None:
        return None
    if isinstance(command, MatrixCommand):
        return _read_matrix(command, open_file)
    from featpipe.io.recipes.audio import open_audio

    return open_audio(command, open_file)


def _read_matrix(command: MatrixCommand, open_file: Callable[[str], Rows]) -> Rows:
    named, values = [], 0
    for part in command.parts:
        with open_file(part) if isinstance(part, str) else _read_matrix(part, open_file) as rows:
            limits.check_matrix_bytes(4 * (values := values + math.prod(rows.shape)))
            rows.read_into(matrix := np.empty(rows.shape, np.float32))
        named.append((part if isinstance(part, str) else part.files()[0], matrix))
    matrix = concatenated(named)
    if command.shift is not None and not len(matrix):
        raise DataError(f"{named[0][0]} has no frames to shift")
    return ArrayRows(shifted(matrix, command.shift) if command.shift else matrix)
