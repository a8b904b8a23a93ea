"""Parquet and Arrow files, as Hugging Face's data sets are. pyarrow reads them, a row group at a time."""

import contextlib
import io
import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any

from featpipe.errors import DataError, FeatpipeError, OptionError
from featpipe.io import limits
from featpipe.io.corpora.arrow_rows import ArrowRows
from featpipe.io.corpora.settings import Reading
from featpipe.io.corpora.utterances import GroupReader, Utterance
from featpipe.io.files.opener import InputFile

# One thread cannot feed a GPU, so row groups are read ahead: this many bytes for each of the job's other threads.
AHEAD_BYTES = 64 << 20
MOST_READERS = 8
_REMOTE_READERS = 4  # These mostly wait, so even a job of one thread has them.
_ROWS_AT_ONCE = 64
_ARROW_FILE, _END_OF_STREAM = b"ARROW1", b"\xff\xff\xff\xff\0\0\0\0"


def parquet_utterances(name: str, reading: Reading) -> Iterator[Utterance]:
    shard = InputFile(name)
    with _pyarrow(shard):
        footer, rows = _open_parquet(shard, reading)
        sizes = [footer.row_group(number).total_byte_size for number in range(footer.num_row_groups)]
        _check_size(max(sizes, default=0), shard)
        readers = min(max(reading.threads - 1, _REMOTE_READERS * shard.is_remote), MOST_READERS)
        groups = _read_ahead(lambda number: _read_group(shard, footer, number, rows.columns), sizes, readers)
        for number, batches in enumerate(groups):
            first = rows.count
            while batches:
                yield from rows.utterances(batches.pop(0), number, rows.count - first)
    shard.check_unchanged()
    if rows.count != footer.num_rows:
        raise DataError(f"{shard.shown} is damaged: its row groups do not add up to its {footer.num_rows} rows")


def parquet_groups(shard: InputFile, reading: Reading) -> GroupReader:
    with _pyarrow(shard):
        footer, rows = _open_parquet(shard, reading)

    def read(number: int) -> list[Any]:
        with _pyarrow(shard):
            batches = _read_group(shard, footer, number, [rows.audio])
            return [recording for batch in batches for recording in rows.paths_and_recordings(batch)[1]]

    return read


def _open_parquet(shard: InputFile, reading: Reading) -> tuple[Any, ArrowRows]:
    """Its footer, and what makes utterances of its rows."""
    from pyarrow.parquet import ParquetFile

    with shard.open(read_ahead=False) as file:
        table = ParquetFile(file)
    return table.metadata, ArrowRows(shard, reading, table.schema_arrow)


def _read_group(shard: InputFile, footer: Any, number: int, columns: list[str]) -> list[Any]:
    """A row group, as batches of a few rows."""
    from pyarrow import OSFile
    from pyarrow.parquet import ParquetFile

    # A value that repeats is stored once, so the footer's size bounds only each row's.
    size, nbytes, batches = footer.row_group(number).total_byte_size, 0, []
    count = max(1, min(_ROWS_AT_ONCE, limits.MAX_ROW_GROUP_BYTES // 4 // max(1, size)))
    # pyarrow's own file reuses its memory, which halves the cost of a row group.
    with shard.open(read_ahead=False) if shard.is_remote else OSFile(os.fsencode(shard.name)) as file:
        table = ParquetFile(file, metadata=footer, page_checksum_verification=True, pre_buffer=False)
        for batch in table.iter_batches(count, [number], columns, use_threads=False):
            batches.append(batch)
            _check_size(nbytes := nbytes + batch.nbytes, shard)
    return batches


def arrow_utterances(name: str, reading: Reading) -> Iterator[Utterance]:
    """A group is a batch of rows, and is known by the byte at which it starts."""
    shard = InputFile(name)
    with _pyarrow(shard), shard.open() as file:
        stream = _open_arrow(shard, file, _stream_start(shard))
        rows, start = ArrowRows(shard, reading, stream.schema), file.tell()
        for batch in stream:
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


def _read_ahead(read: Callable[[int], list[Any]], sizes: list[int], readers: int) -> Iterator[list[Any]]:
    """`read` of each row group's number, in order."""
    if not readers:
        yield from map(read, range(len(sizes)))
        return
    waiting: deque[Future[list[Any]]] = deque()
    pool = ThreadPoolExecutor(readers, "featpipe")
    try:
        for number in range(len(sizes)):
            while waiting and (
                len(waiting) > 2 * readers or sum(sizes[number - len(waiting) : number + 1]) > AHEAD_BYTES * readers
            ):
                yield waiting.popleft().result()
            waiting.append(pool.submit(read, number))
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _check_size(nbytes: int, shard: InputFile) -> None:
    if nbytes > (limit := limits.MAX_ROW_GROUP_BYTES):
        advice = "write it again with fewer rows in each, such as row_group_size=100"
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
