"""What a job reads from: a `Source`, which lists its utterances a block at a time, as columns."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from featpipe.errors import DataError, FeatpipeError, OptionError
from featpipe.io import limits
from featpipe.io.corpora.settings import ALL_FIELDS, Reading
from featpipe.io.files.stamps import is_file
from featpipe.io.listing import Listing
from featpipe.io.tables.reader import Entry

HOUR_BYTES = 115_200_000  # Of 16-bit audio at 16 kHz, and of 80-dimensional features too
SAMPLE = 16  # How many utterances an estimate looks at
# The usual size of a file, beside that of the same speech as WAV
_SHRINKING = {"flac": 0.55, "mp3": 0.2, "opus": 0.12, "ogg": 0.15, "m4a": 0.2}


class Unlisted(DataError):
    """An utterance that the input lacks. It is skipped even where one that cannot be read is fatal."""


class Estimate(NamedTuple):
    """A quick guess at the size of a source. It is zero where that is unknown."""

    utterances: int = 0
    hours: float = 0.0
    flac_share: float = 0.0  # Of the hours
    mp3_share: float = 0.0

    @classmethod
    def from_sample(cls, utterances: int, sample: Sequence[tuple[str, int]]) -> Self:
        """`sample` has the file name and the bytes of a few of the utterances."""
        suffixes = [name.rpartition(".")[2].lower() for name, _ in sample]
        sizes = np.array([size / _SHRINKING.get(x, 1) for x, (_, size) in zip(suffixes, sample, strict=True)])
        if not sizes.sum():
            return cls(utterances)
        flac, mp3 = (float(sizes[np.array(suffixes) == suffix].sum() / sizes.sum()) for suffix in ("flac", "mp3"))
        return cls(utterances, float(utterances * sizes.mean() / HOUR_BYTES), flac, mp3)


class Source:
    """One thread at a time may use it. Leaving it as a context manager can still raise, as when its command failed."""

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
        if not entries:
            return None
        keys, locations = [entry.key for entry in entries], [entry.location for entry in entries]
        return Listing.of([location or "" for location in locations], keys, entries=entries, locations=locations)


def refuse_fields(name: str, reading: Reading) -> None:
    """Raises if any field is asked of `name`, which is an input without fields."""
    if reading.named_fields:
        advice = "use --utt2spk" if reading.options.speaker_field else "give a manifest, shards or a data directory"
        raise OptionError(f"{name} has no field {reading.named_fields[0]}, nor any other; {advice}")


def add_fields(
    listing: Listing, reading: Reading, column: Callable[[str], list[Any]], present: Iterable[str]
) -> Listing:
    """Give a listing the fields that were asked for, and its speakers if they come from one."""
    listing.field_names = list(dict.fromkeys(present))
    names = dict.fromkeys([*reading.fields, *(listing.field_names if reading.wants_all_fields else ())])
    listing.fields = {name: column(name) for name in names if name != ALL_FIELDS}
    if name := reading.options.speaker_field:
        listing.speakers = [None if value in (None, "") else str(value) for value in column(name)]
    return listing


def require_file(name: str) -> None:
    """A `fingerprint` can be taken only of what can be read again."""
    if not is_file(name):
        raise OptionError(f"--resume cannot tell whether '{name}' has changed; save it as a file first")


def check_line_count(name: str) -> None:
    """Refuse a list that is past the limit on keys now, and not after hours of work or gigabytes of memory."""
    if is_file(name) and os.path.getsize(name) > limits.MAX_KEYS:
        limits.check_key_count(count_lines(name), name)


def count_lines(name: str) -> int:
    with open(name, "rb") as file:
        return max(1, sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 20), b"")))
