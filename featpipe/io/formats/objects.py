"""One matrix or vector that stands alone: in a file, at an offset in an archive, or in a pipe."""

import contextlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from featpipe.errors import OptionError
from featpipe.io.files.buffers import Buffer
from featpipe.io.formats.encoding import encode
from featpipe.io.formats.values import Opener
from featpipe.io.rows import Rows
from featpipe.io.tables.specifiers import is_rspecifier, is_wspecifier

if TYPE_CHECKING:
    from featpipe.io.files.transaction import Outputs


def refuse_table(name: str, what: str) -> None:
    if is_rspecifier(name) or is_wspecifier(name):
        raise OptionError(f"{name} names a table, but a single {what} in a plain file is wanted here")


def open_object(rxfilename: str, kind: str, *, allow_commands: bool = True) -> Rows:
    """`kind` is matrix, vector, htk or sphinx. The name of a matrix or a vector may end in a range."""
    refuse_table(rxfilename, "vector" if kind == "vector" else "matrix")
    return Opener(kind, allow_commands)(rxfilename)


def read_matrix(rxfilename: str, *, allow_commands: bool = True) -> NDArray[Any]:
    with open_object(rxfilename, "matrix", allow_commands=allow_commands) as rows:
        return rows.read()


def write_matrix(
    wxfilename: str, matrix: NDArray[Any] | Rows, *, binary: bool = True, outputs: "Outputs | None" = None
) -> None:
    """`Rows` are written a piece at a time. The file appears when `outputs` publishes it, or else at once."""
    refuse_table(wxfilename, "matrix")
    buffers = _in_pieces(matrix, binary) if isinstance(matrix, Rows) else encode(matrix, "matrix", binary)
    write_file(wxfilename, buffers, outputs)


def write_file(wxfilename: str, buffers: Iterable[Buffer], outputs: "Outputs | None" = None) -> None:
    from featpipe.io.files.transaction import Outputs

    with Outputs() if outputs is None else contextlib.nullcontext(outputs) as owner:
        output = owner.open(wxfilename)
        for buffer in buffers:
            output.write(buffer)


def _in_pieces(rows: Rows, binary: bool) -> Iterable[Buffer]:
    from featpipe.io.formats.forms import Layout, form_of

    return form_of("matrix", binary=binary).encode_rows(rows, Layout("", rows.shape[1], rows.dtype))
