"""The rows of a Parquet or Arrow file as utterances. Its audio may be a path, bytes, or decoded samples."""

import io
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from featpipe.errors import DataError, OptionError, shown
from featpipe.io.corpora.fields import AUDIO, Schema
from featpipe.io.corpora.keys import key_of
from featpipe.io.corpora.paths import find_files
from featpipe.io.corpora.settings import Reading
from featpipe.io.corpora.utterances import Utterance
from featpipe.io.files.opener import InputFile

_PICTURES = ("image", "video")  # Hugging Face stores these as it does audio.


class ArrowRows:
    """`schema` is pyarrow's. `utterances` takes the file's batches in order, with at least `columns`."""

    def __init__(self, shard: InputFile, reading: Reading, schema: Any) -> None:
        self._shard, self._reading, self.count = shard, reading, 0
        self._names = names = Schema(schema.names, reading, ["id"])
        names.require_columns(shard.shown)
        # A column that holds audio comes before one of paths, whatever their names.
        holding = [x.name for x in schema if _parts(x.type) & {"bytes", "array"} and x.name.lower() not in _PICTURES]
        holding = holding or [x.name for x in schema if _is_bytes(x.type) and not names.audio and x.name != names.key]
        if not reading.options.audio_field and len(holding) == 1:
            names.audio = holding[0]
        if not names.audio:
            raise DataError(names.no_audio(), where=shard.shown)
        self.audio, self._kind = names.audio, schema.field(names.audio).type
        speaker = names.fields.get(reading.options.speaker_field)
        if speaker and schema.field(speaker).type.num_fields:
            raise OptionError(f"--speaker-field={speaker}: in {shard.shown} that column holds lists or structs")
        bulky = {self.audio, *(x.name for x in schema if _parts(x.type) & {"bytes", "array"})}
        names.fields = {name: x for name, x in names.fields.items() if x not in bulky}
        has_own_path = "path" in _parts(self._kind) or "string" in str(self._kind)
        self._path = "" if has_own_path else names.find(name for name in AUDIO if names.find([name]) not in bulky)
        self.columns = list(dict.fromkeys(filter(None, [self.audio, *names.used(), self._path])))

    def utterances(self, batch: Any, group: int, first: int = 0) -> list[Utterance]:
        """The batch is that part of the row group `group` which starts at its row `first`."""
        rows = batch.select(self.columns[1:]).to_pylist() if self.columns[1:] else itertools.repeat({})
        utterances = []
        for number, path, recording, row in zip(itertools.count(first), *self.paths_and_recordings(batch), rows):
            self.count += 1
            row = {name: _text(value) for name, value in row.items()}
            utterances.append(utterance := self._utterance(row, path or str(row.get(self._path) or ""), recording))
            utterance.origin = (self._shard,)
            if recording and not utterance.problem:
                utterance.location, utterance.container = self._shard.name, self._shard
                utterance.contents, utterance.length, utterance.group = recording, len(recording), (group, number)
        return find_files(utterances, self._shard, self._reading)

    def paths_and_recordings(self, batch: Any) -> tuple[Iterable[str | None], Iterable[memoryview | None]]:
        column, nothing = batch[self.audio], [None] * len(batch)
        if _parts(self._kind):
            parts = dict(zip((field.name for field in self._kind), column.flatten(), strict=True))
        else:
            parts = {"bytes" if _is_bytes(self._kind) else "path": column}
        paths = list(map(_text, parts["path"].to_pylist())) if "path" in parts else nothing
        if not all(isinstance(path, str | None) for path in paths):
            raise self._no_audio()
        if "array" in parts and "sampling_rate" in parts:
            return paths, map(self._wav, parts["array"], parts["sampling_rate"].to_pylist())
        if "bytes" not in parts or parts["bytes"].null_count == len(batch):
            return paths, nothing
        if not _is_bytes(parts["bytes"].type):
            raise self._no_audio()
        return paths, _views(parts["bytes"])

    def _utterance(self, row: dict[str, Any], path: str, recording: memoryview | None) -> Utterance:
        where = f"{self._shard.shown} row {self.count} {shown(path)}".rstrip()
        try:
            utterance = self._names.utterance(row, where, path, is_file=not recording)
        except DataError as error:
            utterance = Utterance("", where, problem=error.cause)
        if not utterance.key:
            utterance.key = f"{key_of(self._shard.shown, whole_path=self._reading.options.path_keys)}-{self.count}"
        if not (recording or path):
            utterance.problem = "it has no audio"
        return utterance

    def _wav(self, array: Any, rate: int | None) -> memoryview | None:
        """Decoded samples go on as a WAV file, and so are checked and read as any other recording is."""
        import soundfile

        if not array.is_valid or not rate or not 0 < rate < 1 << 30:
            return None
        samples = array.values.to_numpy(zero_copy_only=False)
        if samples.dtype.kind == "f":
            samples, subtype = samples.astype(np.float32), "FLOAT"
        elif samples.dtype == np.int16:
            subtype = "PCM_16"
        else:
            raise self._no_audio()
        soundfile.write(file := io.BytesIO(), samples, int(rate), subtype, format="WAV")
        return memoryview(file.getvalue())

    def _no_audio(self) -> DataError:
        wanted = "a path, bytes, {bytes, path}, or {array, sampling_rate} with one channel of floats or int16"
        return DataError(f"its column {self.audio} holds {self._kind}, not {wanted}", where=self._shard.shown)


def _views(column: Any) -> list[memoryview]:
    """The values of a column of bytes, where they lie: pyarrow would copy each, and hold the GIL for that."""
    if str(column.type) == "binary_view":
        column = column.cast("large_binary")
    if column.null_count:
        column = column.fill_null(b"")
    _, offsets, data = column.buffers()
    dtype = np.int32 if str(column.type) == "binary" else np.int64
    bounds = np.frombuffer(offsets, dtype, column.offset + len(column) + 1)[column.offset :].tolist()
    whole = memoryview(data or b"").cast("B")
    return [whole[start:end] for start, end in itertools.pairwise(bounds)]


def _parts(kind: Any) -> set[str]:
    return {field.name for field in kind} if str(kind).startswith("struct") else set()


def _is_bytes(kind: Any) -> bool:
    return str(kind) in ("binary", "large_binary", "binary_view")


def _text(value: Any) -> Any:
    """Some programs store text as plain bytes."""
    return value.decode("utf-8", "surrogateescape") if isinstance(value, bytes) else value
