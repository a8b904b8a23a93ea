"""Reading a table in order. Entries are found here. A value is read later, by the thread that asks for it."""

import functools
import itertools
import os
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from featpipe.common import messages
from featpipe.errors import DataError, input_error
from featpipe.io import limits
from featpipe.io.files.input import BytesInput, Closing, FileInput, Input, PipeInput, StoreInput, open_input
from featpipe.io.files.lines import BOM, NOT_IN_KEY, Lines, decode, quoted, skip_bom
from featpipe.io.files.spool import Spool
from featpipe.io.formats.values import Opener, list_hint, reader_of
from featpipe.io.matrices.matrix import AUDIO_MARKS
from featpipe.io.rows import PartRows, Rows
from featpipe.io.tables.specifiers import parse_rspecifier

if TYPE_CHECKING:
    from featpipe.io.audio.samples import Coding

_USUAL_KEY = re.compile(rb"([!-~]{1,%d}) " % limits.MAX_KEY_BYTES)
_KEY_AND_LOCATION = re.compile(r"([^ \t\f\v\n]+)[ \t\f\v]*(.*)")
_LINES_AT_ONCE = 1024
_ONE_LINE_KINDS = ("token", "tokens")  # These have no binary form.


class Entry:
    """A key and its value, which may not have been read yet.

    `content` is the value (Rows or a scalar), a function that reads it, or the DataError of a damaged entry.
    `where` is the file with the line or byte, for messages. `location` is what an scp says of the entry. In an
    archive, `nbytes` is its size and `offset` the byte at which its value starts; elsewhere both are 0.
    """

    __slots__ = ("content", "key", "location", "nbytes", "offset", "where")

    def __init__(
        self, key: str, where: str, content: Any, location: str | None = None, nbytes: int = 0, offset: int = 0
    ) -> None:
        self.key, self.where, self.content, self.location = key, where, content, location
        self.nbytes, self.offset = nbytes, offset

    @property
    def damage(self) -> DataError | None:
        return self.content if isinstance(self.content, DataError) else None

    def open(self) -> Rows:
        """May be called again after the rows have been closed."""
        content = self.content
        return PartRows(content, 0, content.shape[0]) if isinstance(content, Rows) else self._load()

    def value(self) -> Any:
        loaded = self._load()
        if not isinstance(loaded, Rows):
            return loaded
        try:
            return loaded.read()
        except DataError as error:
            raise self.located(error) from None
        finally:
            if loaded is not self.content:
                loaded.close()

    def _load(self) -> Any:
        if isinstance(self.content, DataError):
            raise self.content
        try:
            return self.content() if callable(self.content) else self.content
        except DataError as error:
            raise self.located(error) from None

    def located(self, error: DataError) -> DataError:
        """The error as this entry's. One that lies elsewhere, as in the file that an scp names, becomes its cause."""
        is_own = error.where in ("", self.where) and error.key in ("", self.key)
        return type(error)(error.cause if is_own else error, where=self.where, key=self.key)


class TableReader(Closing):
    """The entries of an archive, an scp or a folder of .npy files, in one pass. They stay readable after `close`.

    Nothing after damage in an archive can be trusted, so it raises DataError. With `p` in the rspecifier it instead
    makes one last entry that cannot be read, and is skipped like any other.

    With `keep`, what a pipe gives is copied to a spool for `stored_at`. `whole` is as `Opener` takes it.
    """

    def __init__(
        self,
        rspecifier: str,
        kind: str,
        *,
        allow_commands: bool = True,
        raw: "Coding | None" = None,
        keep: bool = False,
        whole: bool = False,
    ) -> None:
        self.spec, self.kind = parse_rspecifier(rspecifier), kind
        self._read = reader_of(kind, in_archive=self.spec.kind == "ark", raw=raw)
        is_folder, name = self.spec.kind == "npy", self.spec.name
        self.source = BytesInput(b"", name) if is_folder else open_input(name, allow_commands=allow_commands)
        self.source.for_whole_matrices = whole
        self._lines = Lines(self.source)
        self._opener = Opener(kind, allow_commands and not is_folder, None if is_folder else raw, whole=whole)
        self._line = 1  # Of an archive with one entry on each line
        if self.spec.kind == "ark":
            self._entries = self._archive_entries()
            self._input_at = _way_back(self.source) if keep else None
        else:  # From a pipe one line is taken at a time, so that `ready` sees the others.
            self._entries = itertools.starmap(self.listed, self.lines(one_by_one=isinstance(self.source, PipeInput)))

    def __iter__(self) -> Iterator[Entry]:
        return self._entries

    def values(
        self, read: Callable[[Entry], Any] = Entry.value, skip: Callable[[str, DataError], None] | None = None
    ) -> Iterator[tuple[Entry, Any]]:
        """Each entry with its value. One that cannot be read raises or, with `p`, goes to `skip` or gets a warning."""
        for entry in self:
            try:
                value = read(entry)
            except DataError as error:
                if not self.spec.permissive:
                    raise
                if skip:
                    skip(entry.key, error)
                else:
                    messages.warn(str(error))
            else:
                yield entry, value

    def lines(self, *, one_by_one: bool = False) -> Iterator[tuple[int, str, str]]:
        """The arguments of `listed` for each line of an scp, or each file of a folder."""
        if self.spec.kind == "npy":
            yield from ((0, key, path) for key, path in _npy_files(self.spec.name))
            return
        while (columns := self.take_lines(1 if one_by_one else _LINES_AT_ONCE))[0]:
            yield from zip(*columns, strict=True)

    def take_lines(self, count: int) -> tuple[list[int], list[str], list[str]]:
        """The numbers, keys and locations of up to `count` lines of an scp, and none at its end.

        It waits only for the first line. A fault is raised once the lines before it have been taken.
        """
        numbers, lines = self._lines.take(count)
        if not lines:
            return [], [], []
        keys, locations = map(list, zip(*_KEY_AND_LOCATION.findall("\n".join(lines)), strict=True))
        if not "".join(keys).isprintable() or 4 * max(map(len, keys)) > limits.MAX_KEY_BYTES:
            for row, key in enumerate(keys):
                if problem := _key_problem(key.encode("utf-8", "surrogateescape")):
                    if not row:
                        raise DataError(problem, where=f"{self.source.name} line {numbers[0]}")
                    self._lines.give_back(len(lines) - row)
                    return numbers[:row], keys[:row], locations[:row]
        return numbers, keys, locations

    def listed(self, number: int, key: str, location: str) -> Entry:
        """The entry of a line of an scp. A file in a folder has the `number` 0."""
        where = f"{self.source.name} line {number}" if number else self.source.name
        if not location:
            cause = "nothing follows the key; a line holds a key, then a file or a command"
            return Entry(key, where, DataError(cause, where=where, key=key))
        return Entry(key, where, functools.partial(self._opener, location), location)

    def stored_at(self, key: str, offset: int) -> Entry:
        """An earlier entry of an archive again, unread."""
        start = offset - len(key.encode("utf-8", "surrogateescape")) - 1
        return Entry(
            key, f"{self.source.name} byte {start}", functools.partial(self._read_again, offset), offset=offset
        )

    def ready(self) -> bool:
        """Whether the next entry has begun to arrive, or the table has ended."""
        if isinstance(self.source, FileInput):
            return True
        try:
            if self.spec.kind == "scp":
                return self._lines.ready()
            return self.source.skip_space(wait=False) or self.source.ready()
        except DataError:  # It belongs after the entries that the caller already has, and the next read raises it.
            return True

    def close(self) -> None:
        """Raises DataError if the table's command has failed."""
        self.source.close()

    def abort(self) -> None:
        self.source.abort()

    def _read_again(self, offset: int) -> Any:
        assert self._input_at
        value = self._read(self._input_at(offset))
        return value() if callable(value) else value

    def _archive_entries(self) -> Iterator[Entry]:
        source, key, start = self.source, "", self.source.tell()
        by_line = self.kind in _ONE_LINE_KINDS
        try:
            skip_bom(source)
            while self._skip_blank_lines() if by_line else source.skip_space():
                start = source.tell()
                key = self._read_key()
                offset, value = source.tell(), self._read(source)
                where = f"{source.name} line {self._line}" if by_line else f"{source.name} byte {start}"
                self._line += 1
                yield Entry(key, where, value, None, source.tell() - start, offset)
                key, start, value = "", source.tell(), None
        except DataError as error:
            where, cause = f"{source.name} {self._line_or_byte(start)}", f"{error}{list_hint(source) if key else ''}"
            source.abort()
            if not self.spec.permissive:
                raise DataError(cause, where=where, key=key) from None
            damage = DataError(f"{cause}; the rest of the archive is not read", where=where, key=key)
            yield Entry(key or f"byte-{start}", where, damage)

    def _skip_blank_lines(self) -> bool:
        while (first := self.source.peek(1)).isspace():
            self._line += first == b"\n"
            self.source.skip(1)
        return bool(first)

    def _read_key(self) -> str:
        source = self.source
        if usual := source.match(_USUAL_KEY):
            return usual[1].decode("ascii")
        key = source.read_until(NOT_IN_KEY, limits.MAX_KEY_BYTES + 1).removeprefix(BOM)
        end = source.peek(1)
        if key and len(key) <= limits.MAX_KEY_BYTES:
            if end in (b" ", b"\t"):
                source.skip(1)
                return decode(key)
            if end in (b"\n", b"\r") or (not end and self.kind == "tokens"):
                return decode(key)
        found = key + source.read_some(24)
        if found.startswith((b"\0B", *AUDIO_MARKS)):
            raise DataError("this is a single matrix or recording, not an archive; name it without ark:, or in an scp")
        if problem := _key_problem(key):
            raise DataError(f"this is not an archive: {problem}")
        raise DataError(f"expected a key and a space, not {quoted(found)}" if end else "the data is cut off in a key")

    def _line_or_byte(self, start: int) -> str:
        """People look at text by the line. Where entries span lines, they are counted only now that it is needed."""
        if self.kind in _ONE_LINE_KINDS:
            return f"line {self._line}"
        if isinstance(self.source, FileInput) and start <= limits.MAX_LINE_BYTES:
            data = self.source.file.read(0, start + 4096)
            if b"\0" not in data:
                return f"line {data.count(10, 0, start) + 1}"
        return f"byte {start}"


def _way_back(source: Input) -> Callable[[int], Input]:
    """A function that opens the input again, at a byte that has been read."""
    if isinstance(source, FileInput):
        return functools.partial(FileInput, source.file, source.size, source.name)
    assert isinstance(source, PipeInput)
    source.copy = Spool()
    return functools.partial(StoreInput, source.copy, source.name)


def _npy_files(folder: str) -> list[tuple[str, str]]:
    """Each key and path, in the keys' order. A key is a file's stem, with the "/" that writing turned into %2F."""
    try:
        # macOS leaves a hidden ._ twin of each file on other systems' disks.
        names = [name for name in os.listdir(folder) if name.endswith(".npy") and not name.startswith("._")]
    except OSError as error:
        raise input_error(f"cannot read the folder {folder}", error) from None
    if not names:
        raise DataError(f"the folder {folder} holds no .npy files")
    limits.check_key_count(len(names), folder)
    keys = (NOT_IN_KEY.sub(b"_", os.fsencode(name)[:-4].replace(b"%2F", b"/")) or b"_" for name in names)
    return [(decode(key), os.path.join(folder, name)) for key, name in sorted(zip(keys, names, strict=True))]


def _key_problem(key: bytes) -> str | None:
    if len(key) > limits.MAX_KEY_BYTES:
        return f"the key {quoted(key)} is longer than the limit of {limits.MAX_KEY_BYTES} bytes"
    return f"the key {quoted(key)} holds a control character" if NOT_IN_KEY.search(key) else None
