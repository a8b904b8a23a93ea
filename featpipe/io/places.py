"""Where the values of a batch lie, as columns."""

import dataclasses
import operator
from collections.abc import Sequence
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")


@dataclasses.dataclass(slots=True)
class Places:
    """What native code needs to read many values in one call. It declines those that it cannot read."""

    files: list[str]  # A plain file's name. It is empty for anything else, such as a command.
    offsets: NDArray[np.int64]  # The byte at which the value starts, or -1 if it is the whole file
    lengths: NDArray[np.int64]  # Its bytes, where a container states them; otherwise -1
    segments: NDArray[np.float64] | None = None  # (count, 3): start and end in seconds (-1: the end), channel (-1: any)
    contents: list[Any] | None = None  # Bytes or memoryviews, in place of `files`, if they were read already

    @classmethod
    def of(cls, rxfilenames: Sequence[str]) -> Self:
        """From what the lines of an scp say: a file, `file:offset`, or else something that is left to the slow path."""
        files, offsets = list(rxfilenames), np.full(len(rxfilenames), -1, np.int64)
        text = "\n".join([*files, ""])
        if any(mark in text for mark in (":", "|", "]\n", "-\n")):
            files, offsets[:] = map(list, zip(*map(_file_and_offset, files), strict=True))
        return cls(files, offsets, np.full(len(files), -1, np.int64))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(joined([getattr(part, field.name) for part in parts]) for field in dataclasses.fields(cls)))

    def select(self, rows: NDArray[np.int64]) -> Self:
        segments = None if self.segments is None else self.segments[rows]
        contents = None if self.contents is None else picked(self.contents, rows)
        return type(self)(picked(self.files, rows), self.offsets[rows], self.lengths[rows], segments, contents)

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, part: slice) -> Self:
        columns = self.files, self.offsets, self.lengths, self.segments, self.contents
        return type(self)(*(None if column is None else column[part] for column in columns))  # type: ignore[arg-type]


def joined(parts: Sequence[Any]) -> Any:
    """Of one column: lists, arrays, or all None."""
    if parts[0] is None:
        return None
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else [value for part in parts for value in part]


def picked(column: Sequence[T], rows: NDArray[np.int64]) -> list[T]:
    return list(operator.itemgetter(*rows.tolist())(column)) if len(rows) > 1 else [column[row] for row in rows]


def _file_and_offset(name: str) -> tuple[str, int]:
    if name == "-" or name.startswith("|") or name.endswith(("|", "]")):
        return "", -1
    path, _, offset = name.rpartition(":")
    return (path, int(offset)) if path and offset.isascii() and offset.isdigit() and len(offset) < 19 else (name, -1)
