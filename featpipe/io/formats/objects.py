"""One matrix or vector that stands alone: in a file, at an offset in an archive, or in a pipe."""

import contextlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from featpipe.errors import DataError, OptionError
from featpipe.io.files.buffers import Buffer
from featpipe.io.formats.forms import encode
from featpipe.io.formats.values import Opener
from featpipe.io.rows import Rows
from featpipe.io.tables.specifiers import is_rspecifier

if TYPE_CHECKING:
    from featpipe.io.files.transaction import Outputs


def refuse_table(name: str, what: str) -> None:
    if is_rspecifier(name):
        raise OptionError(f"{name} names a table, but a single {what} in a plain file is wanted here")


def open_object(rxfilename: str, kind: str, *, allow_commands: bool = True, whole: bool = False) -> Rows:
    """`kind` is matrix, vector, htk or sphinx. The name of a matrix or a vector may end in a range."""
    refuse_table(rxfilename, "vector" if kind == "vector" else "matrix")
    return Opener(kind, allow_commands, whole=whole)(rxfilename)


def read_matrix(rxfilename: str, kind: str = "matrix", *, allow_commands: bool = True) -> NDArray[Any]:
    with open_object(rxfilename, kind, allow_commands=allow_commands, whole=True) as rows:
        try:
            return rows.read()
        except DataError as error:
            raise error.located(rxfilename) from None


def write_matrix(
    wxfilename: str, matrix: NDArray[Any], *, binary: bool = True, outputs: "Outputs | None" = None
) -> None:
    """The file appears when `outputs` publishes it, or else at once."""
    refuse_table(wxfilename, "matrix")
    write_file(wxfilename, encode(matrix, "matrix", binary), outputs)


def write_file(wxfilename: str, buffers: Iterable[Buffer], outputs: "Outputs | None" = None) -> None:
    from featpipe.io.files.transaction import Outputs

    with Outputs() if outputs is None else contextlib.nullcontext(outputs) as owner:
        output = owner.open(wxfilename)
        for buffer in buffers:
            output.write(buffer)
