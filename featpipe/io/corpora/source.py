"""What a job reads from: a `Source`, which lists its utterances a block at a time, as columns."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from featpipe.errors import DataError, FeatpipeError, OptionError
from featpipe.io.files.stamps import is_file
from featpipe.io.places import Places, joined, picked
from featpipe.io.tables.reader import Entry

if TYPE_CHECKING:
    from featpipe.io.audio.samples import Coding

HOUR_BYTES = 115_200_000  # Of 16-bit audio at 16 kHz, and of 80-dimensional features too
SAMPLE = 16  # How many utterances an estimate looks at
# The usual size of a file, beside that of the same speech as WAV
_SHRINKING = {"flac": 0.55, "mp3": 0.2, "opus": 0.12, "ogg": 0.15, "m4a": 0.2}


class Reading(NamedTuple):
    """How a source is read. `kind` is as `TableReader` takes it, and the rest are flags of `run`."""

    kind: str = "audio"
    allow_commands: bool = True
    raw: "Coding | None" = None
    recursive: bool = False
    path_keys: bool = False
    speaker_field: str = ""
    threads: int = 1


class Unlisted(DataError):
    """An utterance that the input lacks. It is skipped even where one that cannot be read is fatal."""


@dataclasses.dataclass(slots=True)
class Listing:
    """Some utterances of a source, in order."""

    keys: list[str]
    places: Places  # For native code, which reads many at once
    # For the slow path, which reads one and says what is wrong with it: each an Entry, or arguments for `make_entry`
    entries: list[Any]
    make_entry: Callable[..., Entry] = Entry
    locations: Sequence[str | None] | None = None  # The file or command that each comes from, for a resume journal
    details: Sequence[object] | None = None  # What else each depends on, such as its line in a segments file
    speakers: list[str | None] | None = None  # If the source names them

    def __len__(self) -> int:
        return len(self.keys)

    def entry(self, row: int) -> Entry:
        if not isinstance(self.entries[row], Entry):
            self.entries[row] = self.make_entry(*self.entries[row])
        return self.entries[row]

    def is_like(self, other: Self) -> bool:
        """Whether the two have the same columns, and so can be joined."""
        mine, theirs = (
            [x.locations, x.details, x.speakers, x.places.segments, x.places.contents] for x in (self, other)
        )
        return [column is None for column in mine] == [column is None for column in theirs]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        entries = [(part, row) for part in parts for row in range(len(part))]
        keys, *optional = (
            joined([getattr(x, name) for x in parts]) for name in ("keys", "locations", "details", "speakers")
        )
        return cls(keys, Places.joined([part.places for part in parts]), entries, cls.entry, *optional)

    def select(self, rows: NDArray[np.int64]) -> Self:
        optional: list[Any] = [
            column and picked(column, rows) for column in (self.locations, self.details, self.speakers)
        ]
        keys, entries = picked(self.keys, rows), picked(self.entries, rows)
        return type(self)(keys, self.places.select(rows), entries, self.make_entry, *optional)


class Estimate(NamedTuple):
    """A quick guess at the size of a source. It is zero where that is unknown."""

    utterances: int = 0
    hours: float = 0.0
    flac_share: float = 0.0  # Of the hours

    @classmethod
    def from_sample(cls, utterances: int, sample: Sequence[tuple[str, int]]) -> Self:
        """`sample` has the file name and the bytes of a few of the utterances."""
        suffixes = [name.rpartition(".")[2].lower() for name, _ in sample]
        sizes = np.array([size / _SHRINKING.get(x, 1) for x, (_, size) in zip(suffixes, sample, strict=True)])
        if not sizes.sum():
            return cls(utterances)
        flac = sizes[[suffix == "flac" for suffix in suffixes]].sum()
        return cls(utterances, float(utterances * sizes.mean() / HOUR_BYTES), float(flac / sizes.sum()))


class Source:
    """One thread at a time may use it. Leaving it as a context manager can still raise, as when its command failed."""

    has_fields = False  # Whether --speaker-field can name one

    def __init__(self, name: str, reading: Reading) -> None:
        self.name, self.reading = name, reading
        self.resources = contextlib.ExitStack()

    def take(self, count: int, nbytes: int) -> Listing | None:
        """The next utterances, or None at the end: at most `count`, and fewer if they would hold more than about
        `nbytes` in memory or if a pipe has given no more. Damage is raised once all before it has been taken."""
        raise NotImplementedError

    def estimate(self) -> Estimate:
        """It runs no command, takes nothing from a pipe, and may raise if the input is unreadable."""
        return Estimate()

    def fingerprint(self) -> object:
        """What the utterances depend on besides their keys, `details` and `locations`, and the files at those.

        Raises OptionError if a resumed job could not tell whether the source has changed.
        """
        return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self.resources.__exit__(*failure)


class EntrySource(Source):
    """A source that finds its utterances one at a time. `ready` says whether the next would come without a wait."""

    def __init__(self, name: str, reading: Reading, entries: Iterator[Entry], ready: Callable[[], bool]) -> None:
        super().__init__(name, reading)
        self._entries, self._ready = entries, ready
        self._damage: FeatpipeError | None = None

    def take(self, count: int, nbytes: int) -> Listing | None:
        entries: list[Entry] = []
        try:
            while not self._damage and (entry := next(self._entries, None)):
                entries.append(entry)
                nbytes -= entry.nbytes
                if len(entries) == count or nbytes <= 0 or not self._ready():
                    break
        except FeatpipeError as error:
            self._damage = error
        if self._damage and not entries:
            raise self._damage
        locations = [entry.location for entry in entries]
        places = Places.of([location or "" for location in locations])
        return Listing([entry.key for entry in entries], places, entries, locations=locations) if entries else None


def require_file(name: str) -> None:
    """For `fingerprint`."""
    if not is_file(name):
        raise OptionError(f"--resume cannot tell whether '{name}' has changed; save it as a file first")


def count_lines(name: str) -> int:
    with open(name, "rb") as file:
        return max(1, sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 20), b"")))
