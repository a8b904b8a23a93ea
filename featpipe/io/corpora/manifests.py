"""Manifests: lists of paths, JSON lines and arrays, and TSV or CSV under a header."""

import csv
import functools
import io
import itertools
import json
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

from featpipe.errors import DataError, FeatpipeError, shown
from featpipe.io import limits
from featpipe.io.corpora.fields import KEY, Schema
from featpipe.io.corpora.keys import as_key, key_of
from featpipe.io.corpora.lhotse import is_in_shar, is_lhotse, lhotse_utterance
from featpipe.io.corpora.paths import find_files
from featpipe.io.corpora.settings import Reading
from featpipe.io.corpora.utterances import Utterance
from featpipe.io.files.opener import InputFile

_TARS = (".tar", ".tar.gz", ".tgz")
_AT_ONCE = 1024  # Lines whose files are looked for in one native call
_HEADER_LINES = 16  # A title may stand above the header.


def listed(name: str, reading: Reading) -> Iterator[Utterance]:
    """Each line is a JSON object, or the path of a recording or of a tar shard. A .json file may be one array."""
    manifest = InputFile(name)
    reader = _JsonReader(manifest, reading)
    utterances = _found(reader.utterances(), manifest, reading, [""])
    return utterances if reader.is_json else _with_shards(utterances, reading)


def _with_shards(utterances: Iterator[Utterance], reading: Reading) -> Iterator[Utterance]:
    """A line that names a tar stands for all of its utterances, as in WeNet."""
    for utterance in utterances:
        if not utterance.container and shown(utterance.location).lower().endswith(_TARS):
            from featpipe.io.corpora.tars import tar_utterances

            finished = reading.finished and reading.finished.of_shard(utterance.location)
            yield from finished or tar_utterances(utterance.location, reading)
        else:
            yield utterance


def tabulated(name: str, reading: Reading) -> Iterator[Utterance]:
    """Common Voice keeps its audio in clips/, beside its tables."""
    manifest = InputFile(name)
    return _found(_table_rows(manifest, reading), manifest, reading, ["", "clips/"])


def _found(
    utterances: Iterator[Utterance], manifest: InputFile, reading: Reading, subfolders: list[str]
) -> Iterator[Utterance]:
    """The same utterances, each with the location of its file. An error comes after all before it."""
    while True:
        block: list[Utterance] = []
        try:
            block.extend(itertools.islice(utterances, _AT_ONCE))
        except FeatpipeError:
            yield from find_files(block, manifest, reading, subfolders)
            raise
        if not block:
            return
        yield from find_files(block, manifest, reading, subfolders)


def _lines(manifest: InputFile) -> Iterator[str]:
    """A file that is small enough to be one JSON array may have all of it on one line."""
    limit = limits.MAX_JSON_ARRAY_BYTES if manifest.size <= limits.MAX_JSON_ARRAY_BYTES else limits.MAX_LINE_BYTES
    with manifest.open() as file:
        text = io.TextIOWrapper(file, encoding="utf-8-sig", errors="surrogateescape")
        for line in iter(functools.partial(text.readline, limit + 1), ""):
            if len(line) > limit:
                raise DataError(f"{manifest.shown} has a line past the limit of {limit} bytes; save it as JSON lines")
            if "\0" in line:
                raise DataError(f"{manifest.shown} is binary data or UTF-16; save it as UTF-8 text")
            yield line


class _JsonReader:
    """A bad line becomes an utterance with a problem, so that it is named and the others are still read."""

    def __init__(self, manifest: InputFile, reading: Reading) -> None:
        self._manifest, self._reading = manifest, reading
        self._schema: Callable[[tuple[str, ...]], Schema] = functools.lru_cache(lambda names: Schema(names, reading))
        self._tarred: Any = None
        self.is_json = ".json" in os.path.basename(manifest.shown).lower()  # Otherwise a line may be a path.

    def utterances(self) -> Iterator[Utterance]:
        name, lines = self._manifest.shown, _lines(self._manifest)
        is_first = self.is_json
        for number, line in enumerate(lines, 1):
            if not (line := line.strip().removeprefix("\ufeff")):
                continue
            if is_first and (line[0] == "[" or line == "{"):
                for count, item in enumerate(self._whole(number, line, lines), 1):
                    yield self._described(f"{name} item {count}", item)
            elif self.is_json or line[0] == "{":
                yield self._described(f"{name} line {number}", line)
            else:
                key = key_of(shown(line), whole_path=self._reading.options.path_keys)
                yield Utterance(key, f"{name} line {number}", line)
            is_first = False

    def _whole(self, number: int, first: str, lines: Iterator[str]) -> list[Any]:
        """The items of a file that is one JSON value: an array, one object, or SpeechBrain's objects by their ids."""
        name, limit, text = self._manifest.shown, limits.MAX_JSON_ARRAY_BYTES, io.StringIO()
        for line in itertools.chain(["\n" * (number - 1), first, "\n"], lines):
            if max(self._manifest.size, text.tell() + len(line)) > limit:
                raise DataError(f"{name} is one JSON value past the limit of {limit} bytes; save it as JSON lines")
            text.write(line)
        try:
            value = json.loads(text.getvalue())
        except (ValueError, RecursionError) as error:
            raise DataError(f"{name} is not valid JSON: {error}") from None
        if isinstance(value, list):
            return value
        is_by_id = all(isinstance(item, dict) for item in value.values())
        return [{"id": key, **item} for key, item in value.items()] if is_by_id else [value]

    def _described(self, where: str, item: Any) -> Utterance:
        row = None
        try:
            row = _parsed(item) if isinstance(item, str) else item
            if not isinstance(row, dict):
                raise DataError("expected a JSON object on each line")
            utterance, tar = self._utterance(row, where)
            for text in utterance.key, utterance.location, *(utterance.fields.values() if utterance.fields else ()):
                if isinstance(text, str) and not text.isascii():
                    text.encode(errors="surrogateescape")  # This raises now, rather than when an output is written.
        except UnicodeEncodeError:
            row, problem = None, "its key, its file or a field has a \\u escape that is only half of a character"
        except DataError as error:
            problem = error.cause
        except (json.JSONDecodeError, RecursionError) as error:
            problem = f"this is not a whole JSON object on one line ({getattr(error, 'msg', error)})"
        except (KeyError, TypeError, ValueError, IndexError, AttributeError, OverflowError) as error:
            problem = f"a field is missing or holds the wrong kind of value ({type(error).__name__}: {error})"
        else:
            return self._in_tar(utterance, tar) if tar else utterance
        given = next((row[name] for name in KEY if row.get(name)), None) if isinstance(row, dict) else None
        return Utterance(as_key(str(given or "-".join(where.split()[-2:]))), where, problem=problem)

    def _utterance(self, row: dict[str, Any], where: str) -> tuple[Utterance, str]:
        """With the name of the tar that holds its audio, if one does. Its location is then the member's name."""
        if is_lhotse(row):
            utterance = lhotse_utterance(row, where, self._reading)
            if not is_in_shar(row):
                return utterance, ""
            utterance.location = row["id"] + ".flac"  # Any suffix matches.
            return utterance, re.sub(r"^[^.]*(.*?)\.json.*", r"recording\1.tar", os.path.basename(self._manifest.shown))
        schema = self._schema(tuple(row))
        path = row.get(schema.audio)
        if isinstance(path, dict):  # As Hugging Face writes it
            path = path.get("path")
        if not isinstance(path, str) or not (path := path.strip()):
            raise DataError(schema.no_audio())
        is_tarred = "shard_id" in row and "/" not in path  # NeMo's
        return schema.utterance(row, where, path), f"audio_{row['shard_id']}.tar" if is_tarred else ""

    def _in_tar(self, utterance: Utterance, tar: str) -> Utterance:
        from featpipe.io.corpora.tarred import TarsBeside

        self._tarred = self._tarred or TarsBeside(self._manifest, self._reading)
        return self._tarred.located(utterance, tar)


def _parsed(line: str) -> Any:
    if len(line) > (limit := limits.MAX_JSON_CHARACTERS):
        raise DataError(f"it is longer than the limit of {limit} characters; keep only the fields of its audio")
    return json.loads(line)


def _table_rows(manifest: InputFile, reading: Reading) -> Iterator[Utterance]:
    name, lines = manifest.shown, _lines(manifest)
    first, delimiter, names = _header(name, lines, reading)
    # Beside a column `path`, as in Common Voice, the file's name is the key: an `id` there is often a sentence's.
    schema = Schema(names, reading, () if "path" in map(str.lower, names) else KEY)
    schema.require_columns(name)
    columns = {column: names.index(column) for column in (schema.audio, *schema.used())}
    # Common Voice does not quote its fields, and its sentences have quotation marks that are never closed.
    quoting: Any = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)
    cleaned = _unquoted if delimiter == "\t" else str.strip
    least = 1 + max(map(names.index, schema.span_names()), default=0)  # Editors drop empty cells at a line's end.
    try:
        for cells in reader:
            number = first + reader.line_num
            row = {column: cleaned(cells[at]) for column, at in columns.items() if at < len(cells)}
            path, where = row.get(schema.audio, ""), f"{name} line {number}"
            if _column_name(path).lower() == schema.audio.lower():  # Files that were joined have their header again.
                if any(_column_name(row.get(column, "")).lower() != column.lower() for column in columns):
                    raise DataError("a second header has other columns; keep the tables in separate files", where=where)
            elif path or any(map(str.strip, cells)):
                try:
                    if not path:
                        raise DataError(f"its {schema.audio} is empty")
                    if len(cells) < least or (any(cells[len(names) :]) and len(columns) > 1):
                        doubt = "is it cut off" if len(cells) < least else f"is a {delimiter!r} unquoted"
                        raise DataError(f"it has {len(cells)} cells and the header {len(names)}; {doubt}?")
                    yield schema.utterance(row, where, path)
                except DataError as error:
                    yield Utterance(f"line-{number}", where, problem=error.cause)
    except csv.Error as error:
        raise DataError(f"{error}; is a quotation mark open?", where=f"{name} line {first + reader.line_num}") from None


def _header(name: str, lines: Iterator[str], reading: Reading) -> tuple[int, str, list[str]]:
    """Its line's number, its delimiter and its names."""
    widest: list[str] = []
    for number, line in enumerate(itertools.islice(lines, _HEADER_LINES), 1):
        for delimiter in ",\t;|" if ".csv" in name.lower() else "\t,;|":
            try:
                names = list(map(_column_name, next(csv.reader([line], delimiter=delimiter), [])))
            except csv.Error as error:
                raise DataError(error, where=f"{name} line {number}") from None
            if Schema(names, reading).audio:
                return number, delimiter, names
            widest = max(widest, names, key=len)
    raise DataError(Schema(widest, reading).no_audio(), where=f"the header of {name}")


def _column_name(cell: str) -> str:
    return cell.removeprefix("\ufeff").strip().strip('"')


def _unquoted(cell: str) -> str:
    """Some programs quote every cell of a TSV, and spreadsheets those that hold a quotation mark or a comma."""
    cell = cell.strip()
    is_quoted = len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in cell[1:-1].replace('""', "")
    return cell[1:-1].replace('""', '"') if is_quoted else cell
