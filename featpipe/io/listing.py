"""Some utterances as columns: their keys, where their bytes lie, and what else their list says of them."""

import dataclasses
import operator
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from featpipe.io.files.opener import InputFile
from featpipe.io.files.stamps import location_stamps

if TYPE_CHECKING:
    from featpipe.io.tables.reader import Entry

T = TypeVar("T")


@dataclasses.dataclass(slots=True)
class Listing:
    """Native code reads many rows in one call. It declines what it cannot read, and then `entry` reads that row."""

    keys: list[str]

    # For native code
    files: list[str]  # A plain file's name. It is empty for anything else, such as a command.
    offsets: NDArray[np.int64]  # The byte at which the value starts, or -1 if it is the whole file
    lengths: NDArray[np.int64]  # Its bytes, where a container states them; otherwise -1
    segments: NDArray[np.float64] | None = None  # (count, 4): the start, end, channel and kind of each `Segment`
    contents: list[Any] | None = None  # Bytes or memoryviews, in place of `files`, if they were read already

    # For Python: each row's `Entry` or, with `make_entry`, the arguments that make it
    entries: list[Any] | None = None
    make_entry: "Callable[..., Entry] | None" = None

    # A resume journal digests these two, so what a layout puts in them must stay the same in every release.
    locations: Sequence[str | None] | None = None  # The file, URL or command that each comes from
    details: Sequence[object] | None = None  # What else each depends on, such as its line in a segments file

    seconds: NDArray[np.float64] | None = None  # As the list states them, or NaN
    groups: NDArray[np.int64] | None = None  # (count, 2): the row group of Parquet or the like, and the row in it
    effects: list[Any] | None = None  # Each row's `Utterance.effects`, if any row has some
    speakers: list[str | None] | None = None
    fields: dict[str, list[Any]] = dataclasses.field(default_factory=dict)  # Those asked for; None where one is absent
    field_names: Sequence[str] = ()  # Those that were seen, which may be more; for advice when one is absent
    containers: Collection[InputFile] = ()  # The files that `offsets` or `contents` come from
    allows_commands: bool = False  # Whether a location that ends with | is a command to carry out

    @classmethod
    def of(cls, rxfilenames: Sequence[str], keys: list[str] | None = None, **columns: Any) -> Self:
        """From what the lines of an scp say: a file, `file:offset`, or else something that native code declines."""
        files, offsets = list(rxfilenames), np.full(len(rxfilenames), -1, np.int64)
        text = "\n".join([*files, ""])
        if any(mark in text for mark in (":", "|", "]\n", "-\n")):
            files, offsets[:] = map(list, zip(*map(_file_and_offset, files), strict=True))
        columns.setdefault("locations", rxfilenames)
        return cls(keys or [""] * len(files), files, offsets, np.full(len(files), -1, np.int64), **columns)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, part: slice) -> Self:
        return self._with_columns(lambda column: column[part])

    def select(self, rows: NDArray[np.int64]) -> Self:
        return self._with_columns(lambda x: x[rows] if isinstance(x, np.ndarray) else picked(x, rows))

    def entry(self, row: int) -> "Entry":
        """One utterance, to be read by Python, which also says what is wrong with it."""
        assert self.entries is not None
        return self.make_entry(*self.entries[row]) if self.make_entry else self.entries[row]

    def check_unchanged(self) -> None:
        """Call it after reading. In a container that has been replaced, the offsets give other utterances' bytes."""
        for container in self.containers:
            if not container.is_remote:  # That is checked as it is streamed.
                container.check_unchanged()

    def stamps(self) -> list[list[int]]:
        """The size and time of each utterance's file."""
        locations = self.locations or [None] * len(self)
        remote = {container.name: container.stamp[:2] for container in self.containers if container.is_remote}
        stamps = location_stamps(locations)
        return [remote.get(x or "", stamp) for x, stamp in zip(locations, stamps, strict=True)] if remote else stamps

    def _with_columns(self, change: Callable[[Any], Any]) -> Self:
        columns = {name: change(column) for name in _COLUMNS if (column := getattr(self, name)) is not None}
        fields = {name: change(column) for name, column in self.fields.items()}
        return dataclasses.replace(self, **columns, fields=fields)


_NO_COLUMNS = ("make_entry", "fields", "field_names", "containers", "allows_commands")
_COLUMNS = [field.name for field in dataclasses.fields(Listing) if field.name not in _NO_COLUMNS]


def picked(column: Sequence[T], rows: NDArray[np.int64]) -> list[T]:
    return list(operator.itemgetter(*rows.tolist())(column)) if len(rows) > 1 else [column[row] for row in rows]


def _file_and_offset(name: str) -> tuple[str, int]:
    if name == "-" or name.startswith("|") or name.endswith(("|", "]")):
        return "", -1
    path, _, offset = name.rpartition(":")
    return (path, int(offset)) if path and offset.isascii() and offset.isdigit() and len(offset) < 19 else (name, -1)
