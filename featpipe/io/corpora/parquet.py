"""Parquet files with an `audio` column of bytes and paths, as Hugging Face's data sets have."""

import contextlib
import itertools
import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from featpipe.errors import DataError, FeatpipeError, OptionError, input_error
from featpipe.io import limits
from featpipe.io.corpora.folders import as_key, key_of
from featpipe.io.corpora.records import Record, RecordSource
from featpipe.io.corpora.source import Reading

# pyarrow reads about 1.4 GB a second on one core, so row groups are read ahead, side by side: this many bytes for each
# thread of the job but the first. Reading a group takes three times its size, so a large one is read in pieces instead.
AHEAD_BYTES = 64 << 20
MOST_READERS = 8  # pyarrow copies every byte several times, and more readers than this are no faster.


class RowGroup(NamedTuple):
    file: str
    metadata: Any
    columns: list[str]
    number: int
    first_row: int
    rows: int
    nbytes: int


class Parquet(RecordSource):
    """The file `name`, and then those of `more`. Reading ahead goes on from one into the next."""

    has_fields = True

    def __init__(self, name: str, reading: Reading, more: Sequence[str] = ()) -> None:
        try:
            import pyarrow
            import pyarrow.parquet
        except ImportError:
            advice = 'install featpipe with its extra: pip install ".[parquet]"'
            raise OptionError(f"reading {name} needs pyarrow; {advice}") from None
        super().__init__(name, reading)
        self._arrow, self._files = pyarrow, [name, *more]
        self._ahead = AHEAD_BYTES * min(reading.threads - 1, MOST_READERS)

    def count(self, sample: Sequence[Record]) -> int:
        return len(self._files) * int(self._arrow.parquet.read_metadata(self.name).num_rows)

    def records(self) -> Iterator[Record]:
        pool = ThreadPoolExecutor(min(self.reading.threads, MOST_READERS), "featpipe")
        try:
            for group, whole in self._read_ahead(pool):
                numbers = itertools.count(group.first_row + 1)
                for table in whole.result() if whole else self._tables(group, limits.PIECE_BYTES):
                    for row in self._rows(table):
                        yield self._record(group.file, next(numbers), *row)
        finally:
            pool.shutdown(cancel_futures=True)

    def _read_ahead(self, pool: ThreadPoolExecutor) -> Iterator[tuple[RowGroup, Future[list[Any]] | None]]:
        """Each row group with its tables, or with None if it is too large. An error comes in its turn."""
        waiting: deque[tuple[RowGroup, Future[list[Any]] | None]] = deque()
        try:
            for group in itertools.chain.from_iterable(map(self._groups, self._files)):
                while waiting and group.nbytes + sum(held.nbytes for held, _ in waiting) > self._ahead:
                    yield waiting.popleft()
                waiting.append((group, pool.submit(self._whole, group) if 3 * group.nbytes <= self._ahead else None))
        except FeatpipeError:
            yield from waiting
            raise
        while waiting:
            yield waiting.popleft()

    def _groups(self, file: str) -> Iterator[RowGroup]:
        with self._errors_of(file), open(file, "rb") as raw:
            metadata = self._arrow.parquet.read_metadata(raw)
            columns = self._columns(file, metadata.schema.to_arrow_schema())
        first_row = 0
        for number, group in enumerate(map(metadata.row_group, range(metadata.num_row_groups))):
            if group.num_rows:
                yield RowGroup(file, metadata, columns, number, first_row, group.num_rows, group.total_byte_size)
            first_row += group.num_rows

    def _columns(self, file: str, schema: Any) -> list[str]:
        field, names = self.reading.speaker_field, ", ".join(schema.names)
        audio = schema.field("audio").type if "audio" in schema.names else None
        if not (audio and self._arrow.types.is_struct(audio) and {"bytes", "path"} <= {part.name for part in audio}):
            raise DataError(f"{file} has no column audio with bytes and a path; it has {names}")
        if field and field not in schema.names:
            raise OptionError(f"--speaker-field={field}: {file} has only the columns {names}")
        return [name for name in dict.fromkeys(["audio", "id", field]) if name in schema.names]

    def _whole(self, group: RowGroup) -> list[Any]:
        return list(self._tables(group, group.nbytes))

    def _tables(self, group: RowGroup, nbytes: int) -> Iterator[Any]:
        """The group, about `nbytes` at a time."""
        rows = min(group.rows, 1 + group.rows * nbytes // max(1, group.nbytes))
        with self._errors_of(group.file), self._arrow.OSFile(group.file) as raw:
            file = self._arrow.parquet.ParquetFile(raw, metadata=group.metadata, buffer_size=1 << 20, pre_buffer=False)
            yield from file.iter_batches(rows, [group.number], group.columns, use_threads=False)

    def _rows(self, table: Any) -> Iterator[tuple[Any, ...]]:
        """Each row's path, bytes, id and speaker."""
        audio, names = table["audio"], table.schema.names
        parts = dict(zip((part.name for part in audio.type), audio.flatten(), strict=True))
        others = (
            table[x].to_pylist() if x in names else [None] * len(table) for x in ("id", self.reading.speaker_field)
        )
        return zip(parts["path"].to_pylist(), self._views(parts["bytes"]), *others, strict=True)

    def _views(self, values: Any) -> list[memoryview | None]:
        """pyarrow's own way to a value copies it. The usual column needs no `pyarrow.compute`, which loads slowly."""
        is_usual = values.type == self._arrow.binary()
        values = values if is_usual else values.cast(self._arrow.large_binary())
        _, offsets, data = values.buffers()
        edges = np.frombuffer(offsets, np.int32 if is_usual else np.int64)[values.offset :][: len(values) + 1].tolist()
        view = memoryview(data or b"").cast("B")
        return [view[start:end] if end > start else None for start, end in itertools.pairwise(edges)]

    def _record(self, file: str, number: int, path: str | None, value: Any, id_: Any, speaker: Any) -> Record:
        path = path or ""
        key = key_of(path, whole_path=self.reading.path_keys) if id_ in (None, "") else as_key(str(id_))
        where, speaker = f"{file} row {number} {path}".rstrip(), None if speaker is None else str(speaker)
        key = key or f"{key_of(file)}-{number}"
        if value is not None:
            return Record(key, where, file, None, speaker, -1, len(value), value)
        if not path:
            return Record(key, where, speaker=speaker, problem="it has no audio")
        beside = os.path.join(os.path.dirname(file), path)
        return Record(key, where, beside if os.path.exists(beside) else path, speaker=speaker)

    @contextlib.contextmanager
    def _errors_of(self, file: str) -> Iterator[None]:
        try:
            yield
        except (self._arrow.ArrowException, OSError) as error:
            if isinstance(error, OSError) and error.errno:
                raise input_error(f"cannot read {file}", error) from None
            raise DataError(f"{file} is damaged, cut off or not Parquet: {error}") from None
