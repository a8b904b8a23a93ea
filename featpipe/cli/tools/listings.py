"""Reading a table a block at a time, for the tools whose time would otherwise go into Python for each entry."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from featpipe.codecs.headers import plain_shapes
from featpipe.errors import DataError
from featpipe.io.corpora.layouts import open_table
from featpipe.io.corpora.source import Listing, Reading
from featpipe.io.files.buffers import File, FileSpan
from featpipe.io.files.input import FileInput, open_input
from featpipe.io.files.stamps import is_file
from featpipe.io.formats.encoding import MATRIX_HEADER_BYTES
from featpipe.io.rows import FLOAT, Rows, StoredRows
from featpipe.io.tables.reader import Entry
from featpipe.io.tables.specifiers import parse_rspecifier
from featpipe.jobs.job import Job

BLOCK_ENTRIES, BLOCK_BYTES = 1024, 1 << 20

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


def matrix_rows(job: Job, rspecifier: str) -> Iterator[tuple[str, Rows]]:
    """The same as `job.rows` for matrices. The headers of plain ones that lie in archives are read together."""
    if not is_file(parse_rspecifier(rspecifier).name):  # Reading ahead in a pipe could stall a writer that feeds two.
        yield from job.rows(rspecifier, "matrix")
        return
    listings, archives = Listings(job, rspecifier, "matrix"), dict[str, tuple[File, int]]()
    for listing in listings:
        places, name = listing.places, None
        facts = zip(listing.keys, places.files, places.offsets.tolist(), plain_shapes(places).tolist(), strict=True)
        for row, (key, file_name, offset, (length, columns)) in enumerate(facts):
            if length and offset > 0:
                if file_name != name:
                    source = open_input(f"{file_name}:0", archives=archives)
                    assert isinstance(source, FileInput)
                    name, file = file_name, source.file
                body = FileSpan(file, offset + MATRIX_HEADER_BYTES, length * columns * FLOAT.itemsize)
                yield key, StoredRows(body, (length, columns), FLOAT)
            elif rows := listings.read(listing.entry(row), Entry.open):
                with rows:
                    yield key, rows
