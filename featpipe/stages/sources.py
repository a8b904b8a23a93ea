"""Options that name a file or a table. In Python they take the contents as well."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from featpipe.common.arrays import to_numpy
from featpipe.errors import DataError, OptionError
from featpipe.io import limits
from featpipe.io.rows import Rows

GIVEN = "the given array"

T = TypeVar("T")


class Contents:
    """One checked value (an array, or a dict of arrays), and the name that messages give it."""

    is_table = False
    _derived: tuple[Any, Any, Any] | None = None  # The value, the function and its result

    def __init__(self, name: str, value: Any) -> None:
        self.name, self.value = name, value

    def find(self, key: str, speaker: str | None) -> Any:
        return self.value

    def derived(self, key: str, speaker: str | None, derive: Callable[[Any], T]) -> T:
        """`derive` of what `find` gives, worked out once for a run of utterances that share it."""
        value, latest = self.find(key, speaker), self._derived
        if latest is None or latest[0] is not value or latest[1] != derive:
            self._derived = latest = value, derive, derive(value)
        return latest[2]

    def digest(self) -> str:
        """Of the contents, wherever they came from."""
        import hashlib

        digest = hashlib.sha256()
        for name, array in sorted(self.value.items()) if isinstance(self.value, dict) else [("", self.value)]:
            digest.update(f"{name}{array.shape}".encode() + array.astype("<f8").tobytes())
        return digest.hexdigest()

    def close(self) -> None:
        """Raises DataError if the command that a table came from has failed."""

    def __repr__(self) -> str:
        return repr(self.name)


Source = Contents  # The name in pickles of version 0.1


class Table(Contents):
    """A value for each speaker or utterance, from an rspecifier or a mapping.

    `check` takes a value and its name. It gets a stored matrix unread, to refuse features by their shape alone.
    """

    is_table = True

    def __init__(self, source: Any, kind: str, check: Callable[[Any, str], Any], allow_commands: bool) -> None:
        self._arguments = source, kind, check, allow_commands
        self._check = check
        self._get: Callable[[str], Any]
        self._latest: tuple[str | None, Any] = None, None  # A speaker's utterances tend to come together.
        if isinstance(source, str):
            from featpipe.io.tables.random_access import RandomAccess

            super().__init__(source, RandomAccess(source, kind, allow_commands=allow_commands))
            self._get = self.value.open if kind == "matrix" else self.value.get
        else:
            super().__init__("the given table", source)
            self._get = source.get

    def find(self, key: str, speaker: str | None) -> Any:
        wanted, latest = key if speaker is None else speaker, self._latest
        if latest[0] != wanted:
            value = self._get(wanted)
            if value is None:
                raise DataError(f"{self.name} has no entry for {wanted}")
            self._latest = latest = wanted, self._check(value, f"{self.name}, entry {wanted}")
        return latest[1]

    def digest(self) -> str:
        return self.name

    def close(self) -> None:
        if not isinstance(self.value, Mapping):
            self.value.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, self._arguments


def _is_table(value: Any) -> bool:
    if not isinstance(value, str):
        return isinstance(value, Mapping)
    from featpipe.io.tables.specifiers import is_rspecifier

    return is_rspecifier(value)


def _checked_stats(value: Any, name: str) -> NDArray[np.float64]:
    from featpipe.io.formats.stats import check_stats

    return check_stats(value if isinstance(value, Rows) else np.array(to_numpy(value)), name)


def _checked_matrix(value: Any, name: str) -> NDArray[np.float32]:
    if not isinstance(value, Rows):
        matrix = to_numpy(value).astype(np.float32)
    elif (rows := value.shape[0]) > limits.MAX_COLUMNS:
        raise DataError(f"{name}: a transform of {rows} rows is past the limit of {limits.MAX_COLUMNS} output columns")
    else:
        value.read_into(matrix := np.empty(value.shape, np.float32))
    if matrix.ndim != 2 or not matrix.size:
        raise DataError(f"{name}: expected a matrix with rows and columns, not the shape {matrix.shape}")
    if not np.isfinite(matrix).all():
        raise DataError(f"{name}: the matrix holds a NaN or an infinity")
    return matrix


def _checked_number(value: Any, name: str) -> float:
    return float(value)


def stats_file(value: Any, allow_commands: bool) -> Contents:
    if not isinstance(value, str):
        return Contents(GIVEN, _checked_stats(value, GIVEN))
    from featpipe.io.formats.stats import read_stats

    return Contents(value, read_stats(value, allow_commands=allow_commands))


def matrix_file(value: Any, allow_commands: bool) -> Contents:
    if not isinstance(value, str):
        return Contents(GIVEN, _checked_matrix(value, GIVEN))
    from featpipe.io.formats.objects import open_object

    with open_object(value, "matrix", allow_commands=allow_commands) as rows:
        return Contents(value, _checked_matrix(rows, value))


def number_table(value: Any, allow_commands: bool) -> Contents:
    if not isinstance(value, str | Mapping):
        raise OptionError(f"expected an rspecifier or a mapping of numbers, not {value!r}")
    return Table(value, "float", _checked_number, allow_commands)


def _file_or_table(
    read_file: Callable[[Any, bool], Contents], check: Callable[[Any, str], Any], value: Any, allow_commands: bool
) -> Contents:
    return Table(value, "matrix", check, allow_commands) if _is_table(value) else read_file(value, allow_commands)


stats_file_or_table = functools.partial(_file_or_table, stats_file, _checked_stats)
matrix_file_or_table = functools.partial(_file_or_table, matrix_file, _checked_matrix)
