"""Parquet files with an `audio` column of bytes and paths, as Hugging Face's data sets have."""

import contextlib
import itertools
import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from featpipe.errors import DataError, FeatpipeError, OptionError, input_error
from featpipe.io import limits
from featpipe.io.corpora.folders import as_key, key_of
from featpipe.io.corpora.records import Record, RecordSource
from featpipe.io.corpora.source import Estimate, Reading

# One thread cannot feed a GPU, so row groups are read ahead, side by side: this many bytes for each thread of the job
# but the first. A group of more than half of that is read in pieces when its turn comes.
AHEAD_BYTES = 64 << 20
MOST_READERS = 8
MOST_GROUPS_AHEAD = 128  # However small they are
_ROWS_AT_ONCE = 1024
_VALUE_BYTES = 200  # What one takes in memory, besides its audio
Row = tuple[int, str, str | None, str | None]  # Its number, path, id and speaker


class RowGroup(NamedTuple):
    file: str
    rows: Iterator[Row]
    audio: Iterator[Any]  # Each row's bytes, which are read as they are asked for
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
        self._file_rows = 0  # Those of the last file that was opened

    def count(self, sample: Sequence[Record]) -> int:
        return len(self._files) * self._file_rows

    def estimate(self) -> Estimate:
        """It needs only the first few rows, so it reads nothing ahead."""
        with Parquet(self.name, self.reading._replace(threads=1), self._files[1:]) as alone:
            return RecordSource.estimate(alone)

    def records(self) -> Iterator[Record]:
        pool = ThreadPoolExecutor(min(self.reading.threads, MOST_READERS), "featpipe")
        try:
            for group, begun in self._read_ahead(pool):
                with self._errors_of(group.file):
                    for row, value in zip(group.rows, begun.result() if begun else group.audio, strict=True):
                        yield self._record(group.file, value, *row)
        finally:
            pool.shutdown(cancel_futures=True)

    def _read_ahead(self, pool: ThreadPoolExecutor) -> Iterator[tuple[RowGroup, Future[Iterator[Any]] | None]]:
        """Each row group with its audio, or with None if it is too large. An error comes in its turn."""
        waiting: deque[tuple[RowGroup, Future[Iterator[Any]] | None]] = deque()
        try:
            for group in itertools.chain.from_iterable(map(self._groups, self._files)):
                if len(waiting) == MOST_GROUPS_AHEAD:
                    yield waiting.popleft()
                while waiting and group.nbytes + sum(held.nbytes for held, _ in waiting) > self._ahead:
                    yield waiting.popleft()
                waiting.append((group, pool.submit(_begun, group) if 2 * group.nbytes < self._ahead else None))
        except FeatpipeError:
            yield from waiting
            raise
        while waiting:
            yield waiting.popleft()

    def _groups(self, file: str) -> Iterator[RowGroup]:
        from featpipe.io.parquet.column import read_values
        from featpipe.io.parquet.footer import read_footer, schema_of

        done = 0
        with self._errors_of(file), open(file, "rb") as raw:
            for footer in read_footer(raw):
                self._file_rows = footer.num_rows
                names, column = self._columns(file, schema_of(footer))
                rows = self._rows(file, footer, names, done + 1)
                for number, group in enumerate(map(footer.row_group, range(footer.num_row_groups))):
                    if group.num_rows > 0:
                        audio, done = read_values(file, footer, number, column), done + group.num_rows
                        yield RowGroup(file, itertools.islice(rows, group.num_rows), audio, group.total_byte_size)
        if done != footer.num_rows:
            raise DataError(f"{file} is damaged: its row groups do not add up to its {footer.num_rows} rows")

    def _columns(self, file: str, stored: Any) -> tuple[list[str], int]:
        """The names of those that pyarrow reads, and the number of the audio's bytes."""
        schema, leaves = stored.to_arrow_schema(), list(map(stored.column, range(len(stored))))
        field, names = self.reading.speaker_field, ", ".join(schema.names)
        usable = {leaf.path: number for number, leaf in enumerate(leaves) if _is_part_of_audio(leaf)}
        if len(usable) < 2 or "audio" not in schema.names:
            raise DataError(f"{file} has no column audio with bytes and a path; it has {names}")
        if field and field not in schema.names:
            raise OptionError(f"--speaker-field={field}: {file} has only the columns {names}")
        if field and self._arrow.types.is_nested(schema.field(field).type):
            raise OptionError(f"--speaker-field={field}: in {file} that column holds lists or structs, not names")
        small = [name for name in dict.fromkeys(["id", field]) if name in schema.names]
        return ["audio.path", *small], usable["audio.bytes"]

    def _rows(self, file: str, footer: Any, columns: list[str], first: int) -> Iterator[Row]:
        numbers = itertools.count(first)
        with self._arrow.OSFile(file) as raw:
            opened = self._arrow.parquet.ParquetFile(raw, metadata=footer, buffer_size=1 << 16, pre_buffer=False)
            for table in opened.iter_batches(_ROWS_AT_ONCE, columns=columns, use_threads=False):
                paths = [path or "" for path in table["audio"].flatten()[0].to_pylist()]
                ids, speakers = _texts(table, "id"), _texts(table, self.reading.speaker_field)
                yield from zip(itertools.islice(numbers, len(table)), paths, ids, speakers, strict=True)

    def _record(self, file: str, value: Any, number: int, path: str, id_: str | None, speaker: str | None) -> Record:
        key = (as_key(id_) if id_ else key_of(path, whole_path=self.reading.path_keys)) or f"{key_of(file)}-{number}"
        where = f"{file} row {number} {path}".rstrip()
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


def _begun(group: RowGroup) -> Iterator[Any]:
    """Reads all the audio now, unless it is larger in memory than in the file, as when recordings repeat."""
    ready, room = [], group.nbytes + limits.PIECE_BYTES
    for value in group.audio:
        ready.append(value)
        if (room := room - _VALUE_BYTES - len(value or b"")) < 0:
            break
    return itertools.chain(ready, group.audio)


def _texts(table: Any, column: str) -> list[str | None]:
    values = table[column].to_pylist() if column in table.schema.names else [None] * len(table)
    return [value if value is None else str(value) for value in values]


def _is_part_of_audio(leaf: Any) -> bool:
    """A part that is null in every row may have no type."""
    kind = {"audio.bytes": "NONE", "audio.path": "STRING"}.get(leaf.path)
    has_type = (leaf.physical_type, leaf.logical_type.type) == ("BYTE_ARRAY", kind) or str(leaf.logical_type) == "Null"
    return bool(kind) and has_type and not leaf.max_repetition_level
