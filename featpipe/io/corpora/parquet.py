"""Parquet files with an `audio` column of bytes and paths, as Hugging Face's data sets have."""

import contextlib
import itertools
import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from featpipe.errors import DataError, FeatpipeError, OptionError, input_error
from featpipe.io.corpora.folders import as_key, key_of
from featpipe.io.corpora.records import Record, RecordSource
from featpipe.io.corpora.source import Reading

# One thread cannot feed a GPU, so row groups are read ahead, side by side: this many bytes for each thread of the job
# but the first. A group of more than half of that is read in pieces when its turn comes.
AHEAD_BYTES = 64 << 20
MOST_READERS = 8
_ROWS_AT_ONCE = 1024


class RowGroup(NamedTuple):
    file: str
    metadata: Any
    small_columns: list[str]
    bytes_column: int
    number: int
    first_row: int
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
                yield from whole.result() if whole else self._records_of(group)
        finally:
            pool.shutdown(cancel_futures=True)

    def _read_ahead(self, pool: ThreadPoolExecutor) -> Iterator[tuple[RowGroup, Future[list[Record]] | None]]:
        """Each row group with its records, or with None if it is too large. An error comes in its turn."""
        waiting: deque[tuple[RowGroup, Future[list[Record]] | None]] = deque()
        try:
            for group in itertools.chain.from_iterable(map(self._groups, self._files)):
                while waiting and group.nbytes + sum(held.nbytes for held, _ in waiting) > self._ahead:
                    yield waiting.popleft()
                waiting.append((group, pool.submit(self._whole, group) if 2 * group.nbytes < self._ahead else None))
        except FeatpipeError:
            yield from waiting
            raise
        while waiting:
            yield waiting.popleft()

    def _groups(self, file: str) -> Iterator[RowGroup]:
        with self._errors_of(file), open(file, "rb") as raw:
            metadata = self._arrow.parquet.read_metadata(raw)
            columns = self._small_columns(file, metadata.schema.to_arrow_schema()), _bytes_column(file, metadata.schema)
        first_row = 0
        for number, group in enumerate(map(metadata.row_group, range(metadata.num_row_groups))):
            if group.num_rows:
                yield RowGroup(file, metadata, *columns, number, first_row, group.total_byte_size)
            first_row += group.num_rows

    def _small_columns(self, file: str, schema: Any) -> list[str]:
        field, names = self.reading.speaker_field, ", ".join(schema.names)
        audio = schema.field("audio").type if "audio" in schema.names else None
        if not (audio and self._arrow.types.is_struct(audio) and {"bytes", "path"} <= {part.name for part in audio}):
            raise DataError(f"{file} has no column audio with bytes and a path; it has {names}")
        if field and field not in schema.names:
            raise OptionError(f"--speaker-field={field}: {file} has only the columns {names}")
        return ["audio.path", *(name for name in dict.fromkeys(["id", field]) if name in schema.names)]

    def _whole(self, group: RowGroup) -> list[Record]:
        return list(self._records_of(group))

    def _records_of(self, group: RowGroup) -> Iterator[Record]:
        from featpipe.io.parquet.column import read_values

        with self._errors_of(group.file):
            values = read_values(group.file, group.metadata, group.number, group.bytes_column)
            for number, (value, row) in enumerate(zip(values, self._rows(group), strict=True), group.first_row + 1):
                yield self._record(group.file, number, value, *row)

    def _rows(self, group: RowGroup) -> Iterator[tuple[Any, ...]]:
        """Each row's path, id and speaker."""
        with self._arrow.OSFile(group.file) as raw:
            file = self._arrow.parquet.ParquetFile(raw, metadata=group.metadata, buffer_size=1 << 20, pre_buffer=False)
            for table in file.iter_batches(_ROWS_AT_ONCE, [group.number], group.small_columns, use_threads=False):
                for row in table.to_pylist():
                    yield (row["audio"] or {}).get("path"), row.get("id"), row.get(self.reading.speaker_field)

    def _record(self, file: str, number: int, value: Any, path: str | None, id_: Any, speaker: Any) -> Record:
        path = path or ""
        key = key_of(path, whole_path=self.reading.path_keys) if id_ in (None, "") else as_key(str(id_))
        where, speaker = f"{file} row {number} {path}".rstrip(), None if speaker is None else str(speaker)
        key = key or f"{key_of(file)}-{number}"
        if value:
            return Record(key, where, file, None, speaker, -1, len(value), value)
        if not path:
            return Record(key, where, speaker=speaker, problem="it has no audio")
        beside = os.path.join(os.path.dirname(file), path)
        return Record(key, where, beside if os.path.exists(beside) else path, speaker=speaker)

    @contextlib.contextmanager
    def _errors_of(self, file: str) -> Iterator[None]:
        try:
            yield
        except FeatpipeError:
            raise
        except (self._arrow.ArrowException, OSError, ValueError) as error:
            if isinstance(error, OSError) and error.errno:
                raise input_error(f"cannot read {file}", error) from None
            raise DataError(f"{file} is damaged, cut off or not Parquet: {error}") from None


def _bytes_column(file: str, schema: Any) -> int:
    for number, column in enumerate(map(schema.column, range(len(schema)))):
        is_bytes = column.physical_type == "BYTE_ARRAY" or str(column.logical_type) == "Null"
        if column.path == "audio.bytes" and is_bytes and not column.max_repetition_level:
            return number
    raise DataError(f"{file} has audio.bytes of another type than binary")
