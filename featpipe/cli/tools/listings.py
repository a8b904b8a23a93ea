"""Reading a table a block at a time, for the tools whose time would otherwise go into Python for each entry."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from featpipe.errors import DataError
from featpipe.io import limits
from featpipe.io.corpora.layouts import open_table
from featpipe.io.corpora.source import Listing, Reading
from featpipe.io.files.buffers import File, FileSpan
from featpipe.io.files.input import FileInput, Input, open_input
from featpipe.io.files.stamps import is_file
from featpipe.io.formats.encoding import MATRIX_HEADER_BYTES, matrix_header
from featpipe.io.headers import plain_shapes
from featpipe.io.rows import FLOAT, ArrayRows, Rows, StoredRows
from featpipe.io.tables.archive_index import index_block
from featpipe.io.tables.reader import Entry
from featpipe.io.tables.specifiers import parse_rspecifier
from featpipe.jobs.job import Job

BLOCK_ENTRIES, BLOCK_BYTES = 1024, 1 << 20
GROUP_ENTRIES = 16  # Each may keep a file of every other input open.

Group = list[tuple[str, Rows]]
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


def matrix_groups(job: Job, rspecifier: str, kind: str = "matrix") -> Iterator[Group]:
    """The entries that `job.rows` gives, a few at a time. Each group is closed when the next is taken.

    Copying a matrix empties the processor's caches, and Python then runs several times slower. So a tool does its
    Python for a whole group, and then the copying. Only matrices that still lie in their archives share a group.
    """
    # Reading ahead in a pipe could stall a writer that feeds two.
    if kind != "matrix" or not is_file(parse_rspecifier(rspecifier).name):
        yield from ([entry] for entry in job.rows(rspecifier, kind))
        return
    listings, archives = Listings(job, rspecifier, kind), dict[str, tuple[File, int]]()
    for listing in listings:
        places, name, group, nbytes = listing.places, None, Group(), 0
        facts = zip(listing.keys, places.files, places.offsets.tolist(), plain_shapes(places).tolist(), strict=True)
        for row, (key, file_name, offset, (length, columns)) in enumerate(facts):
            rows: Rows | None = None
            if length and offset > 0:
                if file_name != name:
                    source = open_input(f"{file_name}:0", archives=archives)
                    assert isinstance(source, FileInput)
                    name, file = file_name, source.file
                body = FileSpan(file, offset + MATRIX_HEADER_BYTES, length * columns * FLOAT.itemsize)
                rows = StoredRows(body, (length, columns), FLOAT)
            elif offset > 0:
                with contextlib.suppress(DataError):
                    rows = listing.entry(row).open()
            if not rows:  # It may fail or keep us waiting, so those before it go first.
                yield from _closing(group)
                rows = listings.read(listing.entry(row), Entry.open)
            if rows:
                nbytes = (nbytes if group else 0) + rows.shape[0] * rows.shape[1] * FLOAT.itemsize
                group.append((key, rows))
                if offset <= 0 or not rows.in_file or len(group) == GROUP_ENTRIES or nbytes >= limits.PIECE_BYTES:
                    yield from _closing(group)
        yield from _closing(group)


def _closing(group: Group) -> Iterator[Group]:
    """Hands on the entries, if there are any, and then closes them and empties the list."""
    if group:
        yield group
    while group:
        group.pop()[1].close()


class Stack(NamedTuple):
    """Matrices of one shape, whose `rows` lie end to end. One that is alone has not been read, and may be long."""

    keys: list[str]
    rows: Rows
    matrices: NDArray[Any] | None = None  # Of shape (keys, rows, columns), if they have been read

    @classmethod
    def of(cls, keys: Sequence[str], matrices: NDArray[Any]) -> "Stack":
        count, length, columns = matrices.shape
        return cls(list(keys), ArrayRows(matrices.reshape(count * length, columns)), matrices)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.shape[0] // len(self.keys), self.rows.shape[1]

    def read(self) -> NDArray[Any]:
        return self.rows.read()[None] if self.matrices is None else self.matrices


def matrix_stacks(job: Job, rspecifier: str) -> Iterator[Stack]:
    """For small matrices, such as statistics or transforms, of which a whole table usually has one shape.

    In an archive the reader takes any entry, and those like it that follow are then taken together.
    """
    if parse_rspecifier(rspecifier).kind != "ark":
        for group in matrix_groups(job, rspecifier):
            for _, alike in itertools.groupby(group, lambda entry: (entry[1].shape, entry[1].dtype)):
                keys, matrices = zip(*alike, strict=True)
                if len(keys) == 1:  # A long matrix ends its group, so it is always alone.
                    yield Stack(list(keys), matrices[0])
                else:
                    yield Stack.of(keys, np.array([rows.read() for rows in matrices]))
        return
    reader = job.reader(rspecifier, "matrix")
    reader.source.read_ahead = BLOCK_BYTES
    for key, rows in job.readable(reader, Entry.open):
        yield Stack([key], rows)
        if stack := _buffered_like(rows, reader.source):
            yield stack


def _buffered_like(matrix: Rows, source: Input) -> Stack | None:
    """Take the binary matrices of that shape and type with which the input's buffer starts."""
    (length, columns), block = matrix.shape, source.buffered()
    if not 0 < (nbytes := length * columns * matrix.dtype.itemsize) < len(block):
        return None
    if (header := matrix_header(length, columns, matrix.dtype)) not in bytes(block[:512]):
        return None  # Other entries would be indexed in vain, again and again.
    index, raw = index_block(block, "matrix"), np.frombuffer(block, np.uint8)
    is_alike = (sliding_window_view(raw, len(header))[index.offsets] == np.frombuffer(header, np.uint8)).all(1)
    count = len(is_alike) if is_alike.all() else int(is_alike.argmin())
    if not count:
        return None
    starts = index.offsets[:count] + len(header)
    bodies = sliding_window_view(raw, nbytes)[starts]
    source.skip(int(starts[-1]) + nbytes)
    return Stack.of(index.keys[:count], bodies.view(matrix.dtype).reshape(count, length, columns))
