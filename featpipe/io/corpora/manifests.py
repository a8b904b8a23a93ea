"""Manifests: lists of paths, the JSON lines of NeMo, WeNet and lhotse, and TSV or CSV as Common Voice has them."""

import contextlib
import csv
import functools
import gzip
import itertools
import json
import math
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from featpipe.errors import DataError, OptionError, input_error
from featpipe.io import limits
from featpipe.io.corpora.folders import as_key, key_of
from featpipe.io.corpora.records import Record, RecordSource
from featpipe.io.corpora.source import Reading
from featpipe.io.formats.json_array import array_items

_SAME_SECONDS = 1e-3
_SAMPLED_BYTES = 1 << 18


class Manifest(RecordSource):
    """A text file, perhaps gzipped, with about one utterance on each line."""

    has_fields = True

    def __init__(self, name: str, reading: Reading) -> None:
        super().__init__(name, reading)
        self.folders = [os.path.join(os.path.dirname(name), "")]
        self._is_zipped = name.lower().endswith(".gz")

    def lines(self) -> Iterator[str]:
        opener: Any = gzip.open if self._is_zipped else open
        try:
            with opener(self.name, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
                for line in iter(functools.partial(file.readline, limits.MAX_LINE_BYTES), ""):
                    if len(line) == limits.MAX_LINE_BYTES:
                        raise DataError(f"{self.name} has a line longer than the limit of {len(line)} bytes")
                    if "\0" in line:
                        raise DataError(f"{self.name} is binary data or UTF-16; save it as UTF-8 text")
                    yield line
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise DataError(f"{self.name} is damaged or cut off: {error}") from None
        except OSError as error:
            raise input_error(f"cannot read {self.name}", error) from None

    def count(self, sample: Sequence[Record]) -> int:
        with open(self.name, "rb") as file, contextlib.suppress(zlib.error):
            start = file.read(_SAMPLED_BYTES)
            text = zlib.decompressobj(31).decompress(start, 64 * len(start)) if self._is_zipped else start
            return max(len(sample), text.count(b"\n") * os.path.getsize(self.name) // max(1, len(start)))
        return 0

    def file_record(self, where: str, path: str, fields: Mapping[str, Any]) -> Record:
        speaker = fields.get(self.reading.speaker_field)
        key = key_of(path, whole_path=self.reading.path_keys)
        return Record(key, where, path, None, None if speaker in (None, "") else str(speaker))


class Lines(Manifest):
    """Each line is the path of a recording or a tar shard, or a JSON object. A JSON array of objects will do too."""

    def records(self) -> Iterator[Record]:
        numbered = ((number, line.strip().removeprefix("\ufeff")) for number, line in enumerate(self.lines(), 1))
        is_json = ".json" in os.path.basename(self.name).lower()
        for number, line in filter(lambda pair: pair[1], numbered):
            where = f"{self.name} line {number}"
            if is_json and line[0] == "[":
                yield from self._array(where, line, (rest for _, rest in numbered))
            elif is_json or line[0] == "{":
                yield self._described(where, line)
            elif line.endswith((".tar", ".tar.gz", ".tgz")):  # WeNet's list of shards
                from featpipe.io.corpora.tars import Tar

                yield from Tar(self.found([line])[0], self.reading).records()
            else:
                yield self.file_record(where, line, {})

    def _array(self, where: str, first: str, lines: Iterator[str]) -> Iterator[Record]:
        number = 0
        try:
            for number, item in enumerate(array_items(itertools.chain([first], lines)), 1):
                yield self._described(f"{self.name} item {number}", item)
        except DataError:
            raise
        except (ValueError, RecursionError) as error:
            reason = f"{getattr(error, 'msg', error)}, after {number} items"
            raise DataError(f"{where}: the JSON array that starts here is not valid ({reason})") from None

    def _described(self, where: str, item: Any) -> Record:
        key = None
        try:
            if isinstance(item, str) and len(item) > (limit := limits.MAX_JSON_CHARACTERS):
                raise DataError(f"it is longer than the limit of {limit} characters; keep only the fields of its audio")
            fields = json.loads(item) if isinstance(item, str) else item
            if not isinstance(fields, dict):
                raise DataError("expected a JSON object on each line")
            given = fields.get("key", fields.get("id"))
            key = None if given in (None, "") else as_key(str(given))
            record = self._record(where, key, fields)
            f"{record.key}{record.file}{record.speaker}".encode(errors="surrogateescape")  # They must be writable.
            return record
        except UnicodeEncodeError:
            key, problem = None, "its key, file or speaker has a \\u escape that is only half of a character"
        except DataError as error:
            problem = str(error)
        except (json.JSONDecodeError, RecursionError) as error:
            problem = f"this is not a whole JSON object on one line ({getattr(error, 'msg', error)})"
        except (KeyError, TypeError, ValueError, IndexError, AttributeError, OverflowError) as error:
            problem = f"a field is missing or holds the wrong kind of value ({type(error).__name__}: {error})"
        return Record(key or "-".join(where.split()[-2:]), where, problem=problem)

    def _record(self, where: str, key: str | None, fields: dict[str, Any]) -> Record:
        path: Any
        if fields.keys() & {"recording", "sources", "tracks", "supervisions"}:
            path, segment = _lhotse_audio(fields)
            if (name := self.reading.speaker_field) and name not in fields:
                fields = {name: _lhotse_speaker(fields, name)}
        else:
            path, segment = fields.get("audio_filepath", fields.get("wav")), None
            if fields.get("offset") is not None:
                start, length = _seconds(fields["offset"]), _seconds(fields.get("duration") or 0)
                segment = start, start + length if length else -1.0, -1
            elif "wav" in fields and "end" in fields:
                segment = _seconds(fields.get("start", 0)), _seconds(fields["end"]), -1
        if not isinstance(path, str) or not path.strip():
            raise DataError("it names no file in audio_filepath (NeMo), wav (WeNet) or sources (lhotse)")
        record = self.file_record(where, path.strip(), fields)
        if key is None and segment:
            key = f"{record.key}-{round(1000 * segment[0])}"
        return record._replace(key=key or record.key, segment=segment) if key or segment else record


def _lhotse_audio(fields: dict[str, Any]) -> tuple[str, tuple[float, float, int] | None]:
    """The file of a recording or a mono cut, and the cut's span in it."""
    is_cut, kind = "sources" not in fields, fields.get("type", "MixedCut" if "tracks" in fields else "MonoCut")
    if is_cut and kind not in ("MonoCut", "Cut"):
        raise DataError(f"lhotse's {kind} cannot be read; only its recordings and mono cuts can")
    if not (recording := fields.get("recording") if is_cut else fields):
        raise DataError("this cut has no recording")
    if transforms := recording.get("transforms"):
        raise DataError(f"its recording has the transform {transforms[0]['name']}, which featpipe does not apply")
    sources = [source for source in recording["sources"] if not is_cut or fields["channel"] in source["channels"]]
    if len(sources) != 1:
        raise DataError(f"its audio lies in {len(sources)} files, and featpipe reads one; list mono cuts of it")
    [source] = sources
    if source["type"] != "file":
        raise DataError(f"its audio source is of the type {source['type']}, and a manifest may only name files")
    if not is_cut:
        return source["source"], None
    start, length = _seconds(fields["start"]), _seconds(fields["duration"])
    if not start and length == recording.get("duration") and len(source["channels"]) == 1:
        return source["source"], None
    return source["source"], (start, start + length, source["channels"].index(fields["channel"]))


def _lhotse_speaker(cut: dict[str, Any], field: str) -> Any:
    """A cut that was trimmed to a supervision keeps the others that overlap it, so the one of its span decides."""
    every = cut.get("supervisions") or []
    own = [x for x in every if abs(x["start"]) < _SAME_SECONDS and abs(x["duration"] - cut["duration"]) < _SAME_SECONDS]
    names = {supervision.get(field) for supervision in own or every}
    if len(names) > 1:
        raise DataError(f"its supervisions differ in {field}; trim the cuts to their supervisions")
    return next(iter(names), None)


def _seconds(value: Any) -> float:
    if isinstance(value, bool) or not 0 <= float(value) < math.inf:
        raise DataError(f"{value!r} is not a time in seconds")
    return float(value)


class Columns(Manifest):
    """A table with the column `path`, under a header."""

    def __init__(self, name: str, reading: Reading) -> None:
        super().__init__(name, reading)
        self.folders = [*self.folders, os.path.join(self.folders[0], "clips", "")]

    def records(self) -> Iterator[Record]:
        lines, wanted = self.lines(), self.reading.speaker_field
        first, delimiter, names = self._header(lines)
        if wanted and wanted.lower() not in names:
            raise OptionError(f"--speaker-field={wanted}: {self.name} has only the columns {', '.join(names)}")
        columns = [names.index(name) for name in ("path", wanted.lower() or "path")]
        # Common Voice does not quote its fields, and its sentences have quotation marks that are never closed.
        quoting: Any = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
        reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                number = first + reader.line_num
                path, speaker = (_cell(row[column]) if column < len(row) else "" for column in columns)
                if path and path.lower() != "path":  # Files that were joined have their header again.
                    yield self.file_record(f"{self.name} line {number}", path, {wanted: speaker})
                elif not path and any(map(str.strip, row)):
                    yield Record(f"line-{number}", f"{self.name} line {number}", problem="its path is empty")
        except csv.Error as error:
            raise DataError(f"{self.name} line {first + reader.line_num}: {error}; is a quotation mark open?") from None

    def _header(self, lines: Iterator[str]) -> tuple[int, str, list[str]]:
        """Its line's number, its delimiter and its names. A title may stand above it."""
        for number, line in enumerate(itertools.islice(lines, 16), 1):
            for delimiter in ",\t;|" if ".csv" in self.name.lower() else "\t,;|":
                try:
                    cells = next(csv.reader([line], delimiter=delimiter), [])
                except csv.Error as error:
                    raise DataError(f"{self.name} line {number}: {error}") from None
                if "path" in (names := [_cell(cell).lower() for cell in cells]):
                    return number, delimiter, names
        raise DataError(f"{self.name} has no header with the column path")


def _cell(text: str) -> str:
    return text.strip().strip('"')
