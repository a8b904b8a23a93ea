"""Parquet files with an `audio` column of bytes and paths, as Hugging Face's data sets have."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from featpipe.errors import DataError, OptionError, input_error
from featpipe.io.corpora.folders import as_key, key_of
from featpipe.io.corpora.records import Record, RecordSource
from featpipe.io.corpora.source import Reading

AHEAD_BYTES = 96 << 20  # Row groups are read side by side up to this size in all. A larger one is read in pieces.
PIECE_ROWS = 32


class Parquet(RecordSource):
    has_fields = True

    def __init__(self, name: str, reading: Reading) -> None:
        try:
            import pyarrow
            import pyarrow.parquet
        except ImportError:
            advice = 'install featpipe with its extra: pip install ".[parquet]"'
            raise OptionError(f"reading {name} needs pyarrow; {advice}") from None
        super().__init__(name, reading)
        self._arrow, self.folders = pyarrow, [os.path.join(os.path.dirname(name), "")]

    def records(self) -> Iterator[Record]:
        field, number = self.reading.speaker_field, 0
        try:
            for table in self._tables():
                audio, absent = table["audio"], [None] * len(table)
                parts = dict(zip((part.name for part in audio.type), audio.flatten(), strict=True))
                paths, values = parts["path"], parts["bytes"]
                ids, speakers = (table[x].to_pylist() if x in table.schema.names else absent for x in ("id", field))
                for path, value, id_, speaker in zip(paths.to_pylist(), values, ids, speakers, strict=True):
                    number += 1
                    yield self._record(number, path or "", value.as_buffer(), id_, speaker)
        except (self._arrow.ArrowException, OSError) as error:
            if isinstance(error, OSError) and error.errno:
                raise input_error(f"cannot read {self.name}", error) from None
            raise DataError(f"{self.name} is damaged, cut off or not Parquet: {error}") from None

    def count(self, sample: Sequence[Record]) -> int:
        return int(self._arrow.parquet.read_metadata(self.name).num_rows)

    def _record(self, number: int, path: str, value: Any, id_: Any, speaker: Any) -> Record:
        key = key_of(path, whole_path=self.reading.path_keys) if id_ in (None, "") else as_key(str(id_))
        where, speaker = f"{self.name} row {number} {path}".rstrip(), None if speaker is None else str(speaker)
        key = key or f"{key_of(self.name)}-{number}"
        if value is not None:
            return Record(key, where, speaker=speaker, contents=memoryview(value).cast("B"))
        return Record(key, where, path, None, speaker, problem="" if path else "it has no audio")

    def _tables(self) -> Iterator[Any]:
        """Runs of rows, in order."""
        with open(self.name, "rb") as raw:
            metadata = self._arrow.parquet.read_metadata(raw)
        columns = self._columns(metadata.schema.to_arrow_schema())
        ahead: deque[tuple[Future[Any], int]] = deque()

        def opened() -> Any:
            return self._arrow.parquet.ParquetFile(
                self._arrow.OSFile(self.name), metadata=metadata, buffer_size=1 << 20, pre_buffer=False
            )

        def read(group: int) -> Any:
            with opened() as file:
                return file.read_row_group(group, columns, use_threads=False)

        with ThreadPoolExecutor(8, "featpipe") as pool:
            for group in range(metadata.num_row_groups):
                size = metadata.row_group(group).total_byte_size
                while ahead and size + sum(held for _, held in ahead) > AHEAD_BYTES:
                    yield ahead.popleft()[0].result()
                if size <= AHEAD_BYTES:
                    ahead.append((pool.submit(read, group), size))
                    continue
                with opened() as file:
                    yield from file.iter_batches(PIECE_ROWS, [group], columns, use_threads=False)
            while ahead:
                yield ahead.popleft()[0].result()

    def _columns(self, schema: Any) -> list[str]:
        field, names = self.reading.speaker_field, ", ".join(schema.names)
        audio = schema.field("audio").type if "audio" in schema.names else None
        if not (audio and self._arrow.types.is_struct(audio) and {"bytes", "path"} <= {part.name for part in audio}):
            raise DataError(f"{self.name} has no column audio with bytes and a path; it has {names}")
        if field and field not in schema.names:
            raise OptionError(f"--speaker-field={field}: {self.name} has only the columns {names}")
        return [name for name in dict.fromkeys(["audio", "id", field]) if name in schema.names]
