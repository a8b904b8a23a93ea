"""CMVN statistics: Kaldi's 2 x (dim + 1) matrix of sums, a count and sums of squares, from any toolkit's file."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from featpipe.errors import DataError, OptionError
from featpipe.io import limits
from featpipe.io.files.buffers import Buffer
from featpipe.io.files.input import Input, open_input
from featpipe.io.files.lines import skip_bom
from featpipe.io.formats.forms import encode
from featpipe.io.formats.objects import write_file
from featpipe.io.formats.values import named
from featpipe.io.matrices.matrix import NotOneMatrix, read_matrix_rows
from featpipe.io.rows import Rows
from featpipe.io.tables.specifiers import is_rspecifier

if TYPE_CHECKING:
    from featpipe.io.files.transaction import Outputs

FORMATS = ("kaldi", "wenet", "espnet", "funasr")
SUFFIXES = {".json": "wenet", ".npz": "espnet", ".mvn": "funasr"}
_MARKS = {b"{": "wenet", b"<": "funasr", b"PK\3\4": "espnet", b"\x93NUM": "espnet"}
_SUM_HINT = "for global statistics, add up the entries with matrix-sum"


def check_stats(stats: NDArray[Any] | Rows, name: str) -> NDArray[np.float64]:
    """The statistics as doubles, or DataError if they cannot be used. Features are refused before they are read."""
    if len(shape := stats.shape) != 2 or shape[0] != 2 or shape[1] < 2:
        raise DataError(f"{name}: statistics have the shape 2 x (dim + 1), not {' x '.join(map(str, shape)) or '()'}")
    stats = stats.read() if isinstance(stats, Rows) else stats
    if stats.dtype.kind not in "fiu":
        raise DataError(f"{name}: statistics are real numbers, not {stats.dtype}")
    if not np.isfinite(stats).all():
        raise DataError(f"{name}: the statistics hold a NaN or an infinity")
    if stats[0, -1] <= 0:
        raise DataError(f"{name}: the statistics are empty: their count of frames is {stats[0, -1]:g}")
    if (stats[1, :-1] < 0).any():
        raise DataError(f"{name}: the second row of statistics holds sums of squares, which cannot be negative")
    return np.ascontiguousarray(stats, np.float64)


def read_stats(name: str | os.PathLike[str], *, allow_commands: bool = True) -> NDArray[np.float64]:
    """Read Kaldi's matrix, WeNet's or FunASR's JSON, ESPnet's .npz or FunASR's am.mvn. The content tells which."""
    name = os.fspath(name)
    if is_rspecifier(name):
        raise OptionError(f"{name} names a table, but a single matrix in a plain file is wanted here; {_SUM_HINT}")
    with open_input(name, allow_commands=allow_commands) as source:
        try:
            stats = _read(source)
        except NotOneMatrix as error:
            raise named(DataError(f"{error.cause}; {_SUM_HINT}"), source) from None
        except DataError as error:
            raise named(error, source) from None
    return check_stats(stats, name)


def write_stats(
    name: str,
    stats: NDArray[Any],
    *,
    format: str | None = "kaldi",
    binary: bool = True,
    outputs: "Outputs | None" = None,
) -> None:
    """With `format=None` the name's suffix decides. `binary` applies to Kaldi's format."""
    write_file(name, encode_stats(name, stats, format=format, binary=binary), outputs)


def encode_stats(name: str, stats: NDArray[Any], *, format: str | None = None, binary: bool = True) -> list[Buffer]:
    format = format or SUFFIXES.get(os.path.splitext(name)[1].lower(), "kaldi")
    if format not in FORMATS:
        raise OptionError(f"{format!r} is not a format of statistics; these are: {', '.join(FORMATS)}")
    if format == "kaldi":
        return list(encode(np.asarray(stats, np.float64), "matrix", binary))
    from featpipe.io.formats.other_stats import WRITERS

    return [WRITERS[format](check_stats(stats, name))]


def _read(source: Input) -> NDArray[Any] | Rows:
    skip_bom(source)
    source.skip_space()
    start = source.peek(4)
    format = _MARKS.get(start) or _MARKS.get(start[:1])
    if format is None:
        return read_matrix_rows(source)
    data = source.read(limits.MAX_STATS_FILE_BYTES + 1)
    if len(data) > limits.MAX_STATS_FILE_BYTES:
        raise DataError(f"the file is past the limit of {limits.MAX_STATS_FILE_BYTES} bytes for statistics")
    from featpipe.io.formats.other_stats import READERS

    return READERS[format](data)
