"""Parquet and Arrow files, as Hugging Face's data sets are. pyarrow reads them, a row group at a time."""

import contextlib
import functools
import io
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from featpipe.errors import DataError, FeatpipeError, OptionError
from featpipe.io import limits
from featpipe.io.corpora.fields import Schema
from featpipe.io.corpora.keys import key_of
from featpipe.io.corpora.paths import find_files
from featpipe.io.corpora.source import Reading
from featpipe.io.corpora.utterances import Utterance
from featpipe.io.files.opener import InputFile, shown

# One thread cannot feed a GPU, so row groups are read ahead: this many bytes for each of the job's other threads.
AHEAD_BYTES = 64 << 20
MOST_READERS = 8
_ROWS_AT_ONCE = 64
_ARROW_FILE, _END_OF_STREAM = b"ARROW1", b"\xff\xff\xff\xff\0\0\0\0"


def parquet_utterances(name: str, reading: Reading) -> Iterator[Utterance]:
    shard = InputFile(name)
    with _pyarrow(shard) as arrow:
        with shard.open(read_ahead=False) as file:
            opened = arrow.parquet.ParquetFile(file)
        footer, rows = opened.metadata, _Rows(shard, reading, opened.schema_arrow, arrow)
        sizes = [footer.row_group(number).total_byte_size for number in range(footer.num_row_groups)]
        _check_size(max(sizes, default=0), shard)

        def read_group(number: int) -> list[Any]:
            batches, nbytes = [], 0
            with shard.open(read_ahead=False) as file:
                table = arrow.parquet.ParquetFile(
                    file, metadata=footer, page_checksum_verification=True, pre_buffer=False
                )
                for batch in table.iter_batches(_ROWS_AT_ONCE, [number], rows.columns, use_threads=False):
                    batches.append(batch)
                    _check_size(nbytes := nbytes + batch.nbytes, shard)  # A value that repeats is stored only once.
            return batches

        readers = min(max(reading.threads - 1, 4 * shard.is_remote), MOST_READERS)
        for group in _read_ahead(read_group, sizes, readers):
            while group:
                yield from rows.utterances(group.pop(0))
        shard.check_unchanged()
        if rows.count != footer.num_rows:
            raise DataError(f"{shard.shown} is damaged: its row groups do not add up to its {footer.num_rows} rows")


def arrow_utterances(name: str, reading: Reading) -> Iterator[Utterance]:
    shard = InputFile(name)
    with _pyarrow(shard) as arrow:
        with shard.open(read_ahead=False) as file:
            file.seek(max(0, shard.size - len(_END_OF_STREAM)))
            end = file.read()
        if not end.endswith((_ARROW_FILE, _END_OF_STREAM)):
            raise DataError(f"{shard.shown} is cut off or is not Arrow: it lacks the mark of its end")
        with shard.open() as file:
            file.seek(8 if end.endswith(_ARROW_FILE) else 0)  # Arrow's file format is its stream, in a frame.
            stream = arrow.ipc.open_stream(_Bounded(file, shard))
            rows = _Rows(shard, reading, stream.schema, arrow)
            for batch in stream:
                batch.validate(full=True)
                yield from rows.utterances(batch)


class _Rows:
    """Makes utterances of a file's batches of rows, in order."""

    def __init__(self, shard: InputFile, reading: Reading, schema: Any, arrow: Any) -> None:
        self._shard, self._reading, self._arrow, self.count = shard, reading, arrow, 0
        # A column of audio comes before one of paths, whatever their names.
        holding = [field.name for field in schema if _parts(field.type) & {"bytes", "array"} and not _is_picture(field)]
        names = Schema(schema.names, reading, ["id"])
        names.require_columns(shard.shown)
        if not reading.options.audio_field and names.audio not in holding and len(holding) == 1:
            names.audio = holding[0]
        if not names.audio:
            raise DataError(names.no_audio(), where=shard.shown)
        speaker = names.fields.get(reading.options.speaker_field)
        if speaker and arrow.types.is_nested(schema.field(speaker).type):
            raise OptionError(
                f"--speaker-field={speaker}: in {shard.shown} that column holds lists or structs, not names"
            )
        self._names, self._small = names, [name for name in names.used() if name != names.audio]
        self.columns = [names.audio, *self._small]

    def utterances(self, batch: Any) -> list[Utterance]:
        paths, recordings = self._audio(batch[self._names.audio])
        rows = batch.select(self._small).to_pylist() if self._small else itertools.repeat({})
        utterances = []
        for row, path, recording in zip(rows, paths, recordings, strict=False):
            row = {name: _text(value) for name, value in row.items()}
            utterances.append(self._utterance(row, path or "", recording))
            self.count += 1
        return find_files(utterances, self._shard, self._reading)

    def _utterance(self, row: dict[str, Any], path: str, recording: Any) -> Utterance:
        shard, spare_key = self._shard, f"{key_of(self._shard.shown)}-{self.count + 1}"
        where = f"{shard.shown} row {self.count + 1} {shown(path)}".rstrip()
        try:
            utterance = self._names.utterance(row, where, path, is_file=not recording)
        except DataError as error:
            return Utterance(spare_key, where, problem=error.cause)
        utterance.key = utterance.key or spare_key
        if recording:
            utterance.location, utterance.offset, utterance.container = shard.name, self.count, shard
            utterance.contents, utterance.length = recording, len(recording)
        elif not path:
            utterance.problem = "it has no audio"
        return utterance

    def _audio(self, column: Any) -> tuple[Iterable[str | None], Iterable[Any]]:
        """Each row's path, and its recording's bytes; either may be None."""
        types, nothing = self._arrow.types, [None] * len(column)
        if types.is_struct(column.type):
            parts = dict(zip((field.name for field in column.type), column.flatten(), strict=True))
        else:
            parts = {"bytes" if "binary" in str(column.type) else "path": column}
        paths = list(map(_text, parts["path"].to_pylist())) if "path" in parts else nothing
        if not all(isinstance(path, str | None) for path in paths):
            raise self._no_audio(column)
        if "array" in parts and "sampling_rate" in parts:
            return paths, map(functools.partial(self._wav, column), parts["array"], parts["sampling_rate"].to_pylist())
        if "bytes" not in parts or types.is_null(parts["bytes"].type):
            return paths, nothing
        if not str(parts["bytes"].type).startswith(("binary", "large_binary")):
            raise self._no_audio(column)
        stored = parts["bytes"].cast(self._arrow.large_binary())
        _, offsets, data = stored.buffers()
        ends = np.frombuffer(offsets, np.int64)[stored.offset : stored.offset + len(stored) + 1].tolist()
        memory, is_there = memoryview(data or b"").cast("B"), stored.is_valid().to_pylist()
        return paths, [memory[a:b] if there else None for a, b, there in zip(ends, ends[1:], is_there, strict=False)]

    def _wav(self, column: Any, array: Any, rate: int | None) -> memoryview | None:
        """Decoded samples go on as a WAV file, and so are checked and read as any other recording is."""
        import soundfile

        if not array.is_valid or not rate:
            return None
        samples = array.values.to_numpy(zero_copy_only=False)
        if samples.dtype != np.int16 and samples.dtype.kind != "f":
            raise self._no_audio(column)
        is_float = samples.dtype.kind == "f"
        samples = samples.astype(np.float32) if is_float else samples
        soundfile.write(file := io.BytesIO(), samples, rate, "FLOAT" if is_float else "PCM_16", format="WAV")
        return file.getbuffer()

    def _no_audio(self, column: Any) -> DataError:
        wanted = "a path, bytes, {bytes, path}, or {array, sampling_rate} with one channel of floats or int16"
        return DataError(f"its column {self._names.audio} holds {column.type}, not {wanted}", where=self._shard.shown)


def _parts(kind: Any) -> set[str]:
    return {field.name for field in kind} if str(kind).startswith("struct") else set()


def _is_picture(field: Any) -> bool:
    """Hugging Face stores pictures and films as it does audio."""
    return field.name.lower() in ("image", "video")


def _text(value: Any) -> Any:
    """Some programs store text as plain bytes."""
    return value.decode("utf-8", "surrogateescape") if isinstance(value, bytes) else value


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

    def __init__(self, file: Any, shard: InputFile) -> None:
        self._file, self._shard = file, shard

    def read(self, count: int = -1) -> bytes:
        _check_size(count, self._shard)
        return self._file.read(count)


@contextlib.contextmanager
def _pyarrow(shard: InputFile) -> Iterator[Any]:
    """The library, whose errors become ours."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        advice = 'install featpipe with its extra: pip install ".[parquet]"'
        raise OptionError(f"reading {shard.shown} needs pyarrow; {advice}") from None
    try:
        yield pyarrow
    except FeatpipeError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise shard.damage(error) from None
