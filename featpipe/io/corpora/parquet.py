"""Parquet and Arrow files, as Hugging Face's data sets are. pyarrow reads them, a row group at a time."""

import contextlib
import io
import itertools
import os
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any, NamedTuple

from featpipe.errors import DataError, FeatpipeError, OptionError
from featpipe.io import limits
from featpipe.io.corpora.arrow_rows import ArrowRows
from featpipe.io.corpora.settings import Reading
from featpipe.io.corpora.utterances import GroupReader, Utterance
from featpipe.io.files.opener import InputFile, is_url

# One thread cannot feed a GPU, so row groups are read ahead: this many bytes for each of the job's other threads.
AHEAD_BYTES = 64 << 20
MAX_READERS = 12  # pyarrow unpacks about 1 GB a second in each.
_REMOTE_READERS = 4  # These mostly wait, so even a job of one thread has them.
_ROWS_AT_ONCE = 64
_ARROW_FILE, _END_OF_STREAM = b"ARROW1", b"\xff\xff\xff\xff\0\0\0\0"


class _RowGroup(NamedTuple):
    shard: InputFile
    footer: Any
    rows: ArrowRows
    number: int

    @property
    def size(self) -> int:
        """Its bytes as the footer states them. That counts a value that repeats only once."""
        return self.footer.row_group(self.number).total_byte_size

    def read(self, columns: list[str]) -> list[Any]:
        """These columns of the row group, as pyarrow's batches of a few rows each."""
        from pyarrow import OSFile
        from pyarrow.parquet import ParquetFile

        shard, size, stated_rows = self.shard, self.size, self.footer.row_group(self.number).num_rows
        at_once = max(1, min(_ROWS_AT_ONCE, limits.MAX_ROW_GROUP_BYTES // 4 // max(1, size)))
        batches, nbytes, count = [], 0, 0
        # pyarrow's own file reuses its memory, which halves the cost of a row group.
        with (
            _pyarrow(shard),
            shard.open(read_ahead=False) if shard.is_remote else OSFile(os.fsencode(shard.name)) as file,
        ):
            table = ParquetFile(file, metadata=self.footer, page_checksum_verification=True, pre_buffer=False)
            for batch in table.iter_batches(at_once, [self.number], columns, use_threads=False):
                batches.append(batch)
                nbytes, count = nbytes + batch.nbytes, count + len(batch)
                if nbytes > size:  # Values repeat, so the rows so far have to tell how large it will be.
                    _check_size(nbytes * stated_rows // max(1, count), shard)
        if not shard.is_remote:
            shard.check_unchanged()
        if count != stated_rows:
            raise DataError(f"{shard.shown} is damaged: a row group has {count} of its {stated_rows} rows")
        return batches


def parquet_utterances(names: list[str], reading: Reading) -> Iterator[Utterance]:
    readers = min(max(reading.threads - 1, _REMOTE_READERS * is_url(names[0])), MAX_READERS)
    groups = (group for name in names for group in _row_groups(InputFile(name), reading))
    with contextlib.closing(_read_ahead(groups, readers)) as ahead:
        for group, future in ahead:
            rows, first = group.rows, group.rows.count
            batches = future.result() if future else group.read(rows.columns)
            with _pyarrow(group.shard):
                while batches:  # Each is freed with its last utterance.
                    yield from rows.utterances(batches.pop(0), group.number, rows.count - first)


def parquet_groups(shard: InputFile, reading: Reading) -> GroupReader:
    groups = _row_groups(shard, reading)

    def read(number: int) -> list[Any]:
        rows = groups[number].rows
        with _pyarrow(shard):
            batches = groups[number].read([rows.audio])
            return [recording for batch in batches for recording in rows.paths_and_recordings(batch)[1]]

    return read


def _row_groups(shard: InputFile, reading: Reading) -> list[_RowGroup]:
    with _pyarrow(shard), shard.open(read_ahead=False) as file:
        from pyarrow.parquet import ParquetFile

        table = ParquetFile(file)
        footer, rows = table.metadata, ArrowRows(shard, reading, table.schema_arrow)
        groups = [_RowGroup(shard, footer, rows, number) for number in range(footer.num_row_groups)]
        _check_size(max((group.size for group in groups), default=0), shard)
        if sum(footer.row_group(group.number).num_rows for group in groups) != footer.num_rows:
            raise DataError(f"{shard.shown} is damaged: its row groups do not add up to its {footer.num_rows} rows")
    return groups


_Begun = tuple[_RowGroup, Future[list[Any]] | None]


def _read_ahead(groups: Iterator[_RowGroup], readers: int) -> Generator[_Begun, None, None]:
    """Each group in order, with its read if a thread has begun that. One group is read ahead however large it is."""
    if not readers:
        yield from zip(groups, itertools.repeat(None))
        return
    waiting: deque[_Begun] = deque()
    pool = ThreadPoolExecutor(readers, "featpipe")
    try:
        for group in groups:
            waiting.append((group, pool.submit(group.read, group.rows.columns)))
            while len(waiting) > 1 and (
                len(waiting) > 2 * readers or sum(x.size for x, _ in waiting) > AHEAD_BYTES * readers
            ):
                yield waiting.popleft()
        yield from waiting
    except FeatpipeError:  # A file that cannot be opened is reported after the rows before it.
        yield from waiting
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def arrow_utterances(name: str, reading: Reading) -> Iterator[Utterance]:
    """A group is a batch of rows, and is known by the byte at which it starts."""
    shard = InputFile(name)
    with _pyarrow(shard), shard.open() as file:
        stream = _open_arrow(shard, file, _stream_start(shard))
        rows, start = ArrowRows(shard, reading, stream.schema), file.tell()
        for batch in stream:
            _check_size(batch.nbytes, shard)  # It may have been compressed.
            batch.validate(full=True)
            yield from rows.utterances(batch, start)
            start = file.tell()


def arrow_groups(shard: InputFile, reading: Reading) -> GroupReader:
    first = _stream_start(shard)

    def read(start: int) -> list[Any]:
        with _pyarrow(shard), shard.open(read_ahead=False) as file:
            stream = _open_arrow(shard, file, first)
            if start > file.tell() and any("dictionary" in str(field.type) for field in stream.schema):
                stream.read_next_batch()  # The dictionaries come with the first batch.
            file.seek(start)
            (batch := stream.read_next_batch()).validate(full=True)
            return list(ArrowRows(shard, reading, stream.schema).paths_and_recordings(batch)[1])

    return read


def _stream_start(shard: InputFile) -> int:
    """Arrow's file format is its stream in a frame. pyarrow takes a stream that is cut between batches for whole."""
    with shard.open(read_ahead=False) as file:
        file.seek(max(0, shard.size - len(_END_OF_STREAM)))
        end = file.read()
    if not end.endswith((_ARROW_FILE, _END_OF_STREAM)):
        raise DataError(f"{shard.shown} is cut off or is not Arrow: it lacks the mark of its end")
    return 8 if end.endswith(_ARROW_FILE) else 0


def _open_arrow(shard: InputFile, file: IO[bytes], start: int) -> Any:
    from pyarrow.ipc import open_stream

    file.seek(start)
    return open_stream(_Bounded(file, shard))


def _check_size(nbytes: int, shard: InputFile) -> None:
    if nbytes > (limit := limits.MAX_ROW_GROUP_BYTES):
        advice = "write it again with about 100 rows in each"
        raise DataError(f"{shard.shown} has a row group past the limit of {limit} bytes; {advice}")


class _Bounded(io.RawIOBase):
    """pyarrow asks for a whole batch of an Arrow stream in one read, so this is where its size is checked."""

    def __init__(self, file: IO[bytes], shard: InputFile) -> None:
        self._file, self._shard = file, shard

    def readable(self) -> bool:
        return True

    def read(self, count: int = -1) -> bytes:
        _check_size(count, self._shard)
        return self._file.read(count)


@contextlib.contextmanager
def _pyarrow(shard: InputFile) -> Iterator[None]:
    """Within it pyarrow can be imported, and its errors become ours."""
    try:
        import pyarrow
    except ImportError:
        advice = 'install featpipe with its extra: pip install ".[parquet]"'
        raise OptionError(f"reading {shard.shown} needs pyarrow; {advice}") from None
    try:
        yield
    except FeatpipeError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise shard.failure(error) from None
