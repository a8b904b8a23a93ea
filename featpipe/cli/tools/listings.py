"""Reading a table a block at a time, for the tools whose time would otherwise go into Python for each entry."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from featpipe.errors import DataError
from featpipe.io.corpora.layouts import open_table
from featpipe.io.corpora.source import Listing, Reading
from featpipe.io.tables.reader import Entry
from featpipe.io.tables.specifiers import parse_rspecifier
from featpipe.jobs.job import Job

BLOCK_ENTRIES, BLOCK_BYTES = 1024, 1 << 20
GROUP_ENTRIES = 16  # Each may keep a file of every other input open.

T = TypeVar("T")


class Listings:
    """The blocks of a table, with the failure policy of `Job.readable`."""

    def __init__(self, job: Job, rspecifier: str, kind: str) -> None:
        self._job, self._is_permissive = job, parse_rspecifier(rspecifier).permissive
        self._source = job.hold(open_table(rspecifier, Reading(kind, job.options.allow_commands)))

    def __iter__(self) -> Iterator[Listing]:
        return iter(lambda: self._source.take(BLOCK_ENTRIES, BLOCK_BYTES), None)

    def read(self, entry: Entry, read: Callable[[Entry], T]) -> T | None:
        """An entry that cannot be read is fatal. Under the option `p` it is skipped instead, and gives None."""
        try:
            return read(entry)
        except DataError as error:
            if not self._is_permissive:
                raise
            self._job.skip(entry.key, error)
            return None
