"""The kinds of value that a table can hold, and the function that reads each from an input."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from featpipe.common import messages
from featpipe.errors import DataError, OptionError
from featpipe.io.files.buffers import File
from featpipe.io.files.input import CommandFailed, Input, open_input
from featpipe.io.matrices import matrix
from featpipe.io.rows import PartRows, Rows

if TYPE_CHECKING:
    from featpipe.io.audio.samples import Coding

ROWS_PAST_END = 3  # A range may overshoot by this much, since segment times are rounded and frames overlap.
_KINDS = "audio, matrix, vector, htk, sphinx, int, float, token, tokens, ints, posterior"
_RANGE = re.compile(r"(.+)\[([-\d:, ]*)\]", re.ASCII | re.DOTALL)
_BOUNDS = re.compile(r" *(\d{1,18}) *: *(\d{1,18}) *", re.ASCII)


def reader_of(kind: str, *, in_archive: bool, raw: "Coding | None" = None) -> Callable[[Input], Any]:
    """The function that reads a value of that kind: Rows for audio, matrices and vectors, else the value itself.

    With `raw`, audio is bare samples in that coding.
    """
    match kind:
        case "audio" if raw:
            from featpipe.io.audio.raw import read_raw

            if in_archive:
                raise OptionError("--raw cannot read an archive, as bare samples state no length; list them in an scp")
            return lambda source: read_raw(source, raw)
        case "audio":
            from featpipe.io.audio.reading import read_archive_entry, read_audio

            return read_archive_entry if in_archive else lambda source: read_audio(source, in_archive=False)
        case "matrix":
            return _or_npy(matrix.read_matrix_rows, kind)
        case "vector":
            return _or_npy(matrix.read_vector_rows, kind)
        case "htk" | "sphinx":
            return matrix.read_htk_rows if kind == "htk" else matrix.read_sphinx_rows
        case "int" | "float":
            from featpipe.io.formats.scalars import read_float, read_int

            return _or_npy(read_int if kind == "int" else read_float, kind)
        case "token" | "tokens":
            from featpipe.io.formats.scalars import read_token, read_tokens

            return read_token if kind == "token" else read_tokens
        case "ints" | "posterior":
            from featpipe.io.formats.alignments import read_ints, read_posterior

            return _or_npy(read_ints, kind) if kind == "ints" else read_posterior
    raise OptionError(f"{kind!r} is not a kind of table; these are: {_KINDS}")


def _or_npy(read_kaldi: Callable[[Input], Any], kind: str) -> Callable[[Input], Any]:
    """A value of that kind may also be NumPy's file, alone or as an entry of an ESPnet archive."""

    def read(source: Input) -> Any:
        # Looking at one byte first never waits on a live pipe of Kaldi's entries.
        if source.peek(1) in (b"\x93", b"N") and source.peek(3) in (b"\x93NU", b"NPY"):
            from featpipe.io.matrices.npy import read_npy

            return read_npy(source, kind)
        return read_kaldi(source)

    return read


class Opener:
    """Reads the value that an rxfilename names: a file, an offset in one or a command, perhaps with a range.

    The commands that recipes write are done by `io/recipes`, and all others by the shell.
    `whole` says that matrices will be held whole, so that one past the limit for that is refused from its header.
    """

    def __init__(self, kind: str, allow_commands: bool, raw: "Coding | None" = None, *, whole: bool = False) -> None:
        self._read, self._allow_commands = reader_of(kind, in_archive=False, raw=raw), allow_commands
        self._takes_range, self._whole = kind in ("matrix", "vector"), whole
        self._command_kind = kind if allow_commands and not raw and kind in ("audio", "matrix") else ""
        self._archives: dict[str, tuple[File, int]] = {}

    def __call__(self, rxfilename: str) -> Any:
        ranged = self._takes_range and rxfilename.endswith("]") and _RANGE.fullmatch(rxfilename)
        name = ranged[1] if ranged else rxfilename
        if self._command_kind and name.endswith("|"):
            from featpipe.io.recipes.reading import read_command

            if rows := read_command(name, self._command_kind, self):
                return _cut(rows, ranged[2], f"'{name}'") if ranged else rows
        with open_input(name, allow_commands=self._allow_commands, archives=self._archives) as source:
            source.for_whole_matrices = self._whole and not ranged
            try:
                value = self._read(source)
                return _cut(value, ranged[2], source.name) if ranged else value
            except DataError as error:
                raise named(error, source) from None


def named(error: DataError, source: Input) -> DataError:
    """The error with the input's name as its `where`, unless it has one or begins with it, as "a.wav is cut off"."""
    if error.where or isinstance(error, CommandFailed) or error.cause.startswith(f"{source.name} "):
        return error
    return type(error)(error.cause + list_hint(source), where=source.name)


def list_hint(source: Input) -> str:
    """A hint for the error about an unreadable input whose name suggests that it is an scp."""
    return "; if this is a list, read it with scp:" if source.name.strip("'| ").endswith(".scp") else ""


def _cut(whole: Rows, text: str, name: str) -> Rows:
    """`text` is `first:last` for the rows and perhaps again for the columns; both ends count, and `:` is all."""
    parts = text.split(",")
    shape = " x ".join(map(str, whole.shape))
    misfit = DataError(f"the range [{text}] does not fit {shape} values; write [first:last] or [first:last,first:last]")
    if len(parts) > len(whole.shape):
        raise misfit
    spans = []
    for part, size, slack in zip(parts, whole.shape, (ROWS_PAST_END, 0), strict=False):
        bounds = _BOUNDS.fullmatch(part)
        first, last = (int(bounds[1]), int(bounds[2])) if bounds else (0, size - 1)
        if not (bounds or part.strip() == ":") or not first <= last < size + slack or first >= size:
            raise misfit
        if last >= size:
            messages.warn(f"{name}: the range [{text}] ends past the last of {size} rows", topic="range past the end")
        spans.append(slice(first, min(last + 1, size)))
    rows, *columns = spans
    return PartRows(whole, rows.start, rows.stop - rows.start, columns[0] if columns else None, owned=True)
