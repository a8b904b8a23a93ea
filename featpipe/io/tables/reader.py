"""Reading a table in order. Entries are found here. A value is read later, by the thread that asks for it."""

import functools
import itertools
import os
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from featpipe.common import messages
from featpipe.errors import DataError, FeatpipeError, input_error
from featpipe.io import limits
from featpipe.io.files.closing import Closing
from featpipe.io.files.input import BytesInput, FileInput, Input, PipeInput, SpoolInput, open_input
from featpipe.io.files.lines import BOM, NOT_IN_KEY, Lines, decode, shown, skip_bom, words
from featpipe.io.files.spool import Spool
from featpipe.io.files.spooled_list import in_order
from featpipe.io.formats.values import Opener, list_hint, reader_of
from featpipe.io.matrices.matrix import AUDIO_MARKS
from featpipe.io.rows import PartRows, Rows, Undecoded
from featpipe.io.tables.specifiers import parse_rspecifier

if TYPE_CHECKING:
    from featpipe.io.audio.samples import Coding

_USUAL_KEY = re.compile(rb"([!-~]{1,%d}) " % limits.MAX_KEY_BYTES)
_ONE_LINE_KINDS = ("token", "tokens")  # These have no binary form.
Place = tuple[str, str | None, int, int]  # What it takes to find an entry again


class Entry:
    """`content` is the value (Rows or a scalar), a function that reads it, or the DataError of a damaged entry.

    `where` is the file with the line or byte. `location` is what an scp says of the entry. In an archive,
    `nbytes` is its size and `offset` the byte at which its value starts; elsewhere both are 0.
    """

    __slots__ = ("content", "key", "location", "nbytes", "offset", "where")

    def __init__(
        self, key: str, where: str, content: Any, location: str | None = None, nbytes: int = 0, offset: int = 0
    ) -> None:
        self.key, self.where, self.content, self.location = key, where, content, location
        self.nbytes, self.offset = nbytes, offset

    @property
    def place(self) -> Place:
        return self.where, self.location, self.nbytes, self.offset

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
            raise self._fault(error) from None
        finally:
            if loaded is not self.content:
                loaded.close()

    def _load(self) -> Any:
        if isinstance(self.content, DataError):
            raise self.content
        try:
            return self.content() if callable(self.content) else self.content
        except DataError as error:
            raise self._fault(error) from None

    def _fault(self, error: DataError) -> DataError:
        place = f"{self.where}, {self.key}: "
        return type(error)(place + str(error).removeprefix(place).removeprefix(f"{self.where}: "))


class TableReader(Closing):
    """The entries of an archive, an scp or a folder of .npy files, in one pass. They stay readable after `close`.

    Nothing after damage in an archive can be trusted, so it raises DataError. With `p` in the rspecifier it instead
    makes one last entry that cannot be read, and is skipped like any other.

    With `keep`, what a pipe gives is copied to a spool for `entry_at`. `read` replaces the kind's way of reading a
    value in an archive.
    """

    def __init__(
        self,
        rspecifier: str,
        kind: str,
        *,
        allow_commands: bool = True,
        raw: "Coding | None" = None,
        keep: bool = False,
        read: Callable[[Input], Any] | None = None,
    ) -> None:
        self.spec, self.kind = parse_rspecifier(rspecifier), kind
        self._read = read or reader_of(kind, in_archive=self.spec.kind == "ark", raw=raw)
        is_folder, name = self.spec.kind == "npy", self.spec.name
        self.source = BytesInput(b"", name) if is_folder else open_input(name, allow_commands=allow_commands)
        self._lines = Lines(self.source) if self.spec.kind == "scp" else None
        self._opener = Opener(kind, allow_commands and not is_folder, None if is_folder else raw)
        if is_folder:
            self._entries = _npy_entries(name, self._opener)
        elif self._lines is None:
            self._entries = self._archive_entries()
            self._input_at = _way_back(self.source) if keep else None
        else:
            self._entries = self._script_entries(self._lines)
        self._line = 1
        self._pending_error: DataError | None = None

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

    def entry_at(self, key: str, place: Place) -> Entry:
        """An earlier entry again, unread."""
        where, location, nbytes, offset = place
        if self.spec.kind == "ark":
            return Entry(key, where, functools.partial(self._read_again, offset), None, nbytes, offset)
        if location is None:
            return script_entry(where, key, self._opener)
        return Entry(key, where, functools.partial(self._opener, location), location)

    def ready(self) -> bool:
        """Whether the next entry has begun to arrive, or the table has ended."""
        if isinstance(self.source, FileInput):
            return True
        try:
            if self._lines is not None:
                return self._lines.ready()
            return self.source.skip_space(wait=False) or self.source.ready()
        except DataError as error:  # It belongs after the entries that the caller already has.
            self._pending_error = error
            return True

    def close(self) -> None:
        """Raises DataError if the table's command has failed."""
        self.source.close()
        self._raise_pending()

    def abort(self) -> None:
        self.source.abort()

    def _raise_pending(self) -> None:
        """What `ready` ran into is raised once: by the end of the entries, or else by `close`."""
        error, self._pending_error = self._pending_error, None
        if error:
            raise error

    def _read_again(self, offset: int) -> Any:
        assert self._input_at
        value = self._read(self._input_at(offset))
        return value() if isinstance(value, Undecoded) else value

    def _script_entries(self, lines: Lines) -> Iterator[Entry]:
        for number, line in lines:
            yield script_entry(f"{self.source.name} line {number}", line, self._opener)
        self._raise_pending()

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
            self._raise_pending()
        except DataError as error:
            where = f"{source.name} {self._place(start)}"
            damage = DataError(f"{where}, {key}: {error}{list_hint(source)}" if key else f"{where}: {error}")
            source.abort()
            if not self.spec.permissive:
                raise damage from None
            yield Entry(key or f"byte-{start}", where, DataError(f"{damage}; the rest of the archive is not read"))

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
        _check_key(key, "this is not an archive")
        raise DataError(f"expected a key and a space, not {shown(found)}" if end else "the data is cut off in a key")

    def _place(self, start: int) -> str:
        """People look at text by the line. Where entries span lines, they are counted only now that it is needed."""
        if self.kind in _ONE_LINE_KINDS:
            return f"line {self._line}"
        if isinstance(self.source, FileInput) and start <= limits.MAX_LINE_BYTES:
            data = bytearray(start + 4096)
            del data[self.source.file.read_into(memoryview(data), 0) :]
            if b"\0" not in data:
                return f"line {data.count(10, 0, start) + 1}"
        return f"byte {start}"


def script_entry(where: str, line: str, opener: Opener) -> Entry:
    """For one line of an scp."""
    key, *rest = words(line, 1)
    _check_key(key.encode("utf-8", "surrogateescape"), where)
    if not rest:
        hint = "a line holds a key, then a file or a command"
        return Entry(key, where, DataError(f"{where}, {key}: nothing follows the key; {hint}"))
    return Entry(key, where, functools.partial(opener, rest[0]), rest[0])


def _way_back(source: Input) -> Callable[[int], Input]:
    """A function that opens the input again, at a byte that has been read."""
    if isinstance(source, FileInput):
        return functools.partial(FileInput, source.file, source.size, source.name)
    assert isinstance(source, PipeInput)
    source.copy = Spool()
    return functools.partial(SpoolInput, source.copy, source.name)


def _npy_entries(folder: str, opener: Opener) -> Iterator[Entry]:
    """In the order of their keys, which are the files' stems, with the "/" that writing turned into %2F."""
    try:
        with os.scandir(folder) as items:
            # macOS leaves a hidden ._ twin of each file on other systems' disks.
            names = (item.name for item in items if item.name.endswith(".npy") and not item.name.startswith("._"))
            named = in_order((_npy_key(name), name) for name in names)
    except FeatpipeError:  # Of the temporary file
        raise
    except OSError as error:
        raise input_error(f"cannot read the folder {folder}", error) from None
    if not (first := next(named, None)):
        raise DataError(f"the folder {folder} holds no .npy files")
    paths = ((decode(key), os.path.join(folder, name)) for key, name in itertools.chain([first], named))
    return (Entry(key, folder, functools.partial(opener, path), path) for key, path in paths)


def _npy_key(name: str) -> bytes:
    return NOT_IN_KEY.sub(b"_", os.fsencode(name)[:-4].replace(b"%2F", b"/")) or b"_"


def _check_key(key: bytes, where: str) -> None:
    if len(key) > limits.MAX_KEY_BYTES:
        raise DataError(f"{where}: the key {shown(key)} is longer than the limit of {limits.MAX_KEY_BYTES} bytes")
    if NOT_IN_KEY.search(key):
        raise DataError(f"{where}: the key {shown(key)} holds a control character")
