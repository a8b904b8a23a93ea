"""Looking values up by key, reading no more of the table than that takes."""

import functools
import os
import threading
import weakref
from collections.abc import KeysView
from typing import TYPE_CHECKING, Any

from featpipe.common import messages
from featpipe.errors import DataError, FeatpipeError
from featpipe.io import limits
from featpipe.io.files.input import Closing
from featpipe.io.rows import Rows
from featpipe.io.tables.reader import Entry, TableReader
from featpipe.io.tables.specifiers import parse_rspecifier

if TYPE_CHECKING:
    from featpipe.io.audio.samples import Coding


class RandomAccess(Closing):
    """Entries read past on the way to a key are remembered by their offset: in the file, or in a copy of the pipe.

    With `s` (the archive is sorted), a search stops at the first later key. With `cs` as well (keys are asked for in
    order), no entry is remembered. With `o`, an entry may be asked for only once. `keep_all` overrides both.

    A forked process may go on using the table. If a command gives it, the process runs that command again.
    """

    def __init__(
        self,
        rspecifier: str,
        kind: str,
        *,
        allow_commands: bool = True,
        keep_all: bool = False,
        raw: "Coding | None" = None,
        whole: bool = False,
    ) -> None:
        self.name = rspecifier
        self.spec = spec = parse_rspecifier(rspecifier)
        self._sorted = spec.sorted and spec.kind == "ark"
        self._in_step = self._sorted and spec.called_sorted and not keep_all
        self._once = spec.once and spec.kind == "ark" and not keep_all
        self._open = functools.partial(
            TableReader, rspecifier, kind, allow_commands=allow_commands, raw=raw, keep=not self._in_step, whole=whole
        )
        self._lock = threading.Lock()
        self._start()
        _tables.add(self)

    def _start(self) -> None:
        self._reader = self._open()
        self._must_restart = self._has_ended = False
        self._known: dict[str, tuple[int, str | None]] = {}  # An offset in the archive, or a line and its location
        self._asked: set[str] = set()
        self._latest: Entry | None = None  # With `s` and `cs`, the last that was read
        self._last_read = self._last_asked = b""
        self._failure: FeatpipeError | None = None
        if self.spec.kind != "ark":  # Reading all of a list finds its faults before work starts.
            with self._reader:
                for number, key, location in self._reader.lines():
                    if not self._remember(key, number, location):
                        raise _stands_twice(self._reader.listed(number, key, location))

    def get(self, key: str) -> Any:
        """The value, or None if the table has none."""
        return self._load(key, Entry.value)

    def open(self, key: str) -> Rows | None:
        """The same, for a matrix, vector or recording that is to be read in pieces."""
        return self._load(key, Entry.open)

    def entry(self, key: str) -> Entry | None:
        """The entry, unread. Any thread may read it until the table is closed."""
        with self._lock:
            return self._find(key)

    def keys(self) -> KeysView[str]:
        """This reads the table to its end. It must have been opened with `keep_all`."""
        with self._lock:
            self._restart_if_forked()
            while self._next_entry():
                pass
            return self._known.keys()

    def locations(self) -> list[str]:
        """What the lines of an scp name."""
        return [location for _, location in self._known.values() if location]

    def ready(self) -> bool:
        """Whether the table has more to give without a wait."""
        return self.spec.kind != "ark" or self._must_restart or self._reader.ready()

    def close(self) -> None:
        """Raises DataError if the table was found damaged or its command has failed."""
        failure, self._failure, self._must_restart = self._failure, None, False
        _tables.discard(self)
        self._known, self._latest = {}, None
        self._reader.close()
        if failure:
            raise failure

    def abort(self) -> None:
        self._reader.abort()

    def _load(self, key: str, read: Any) -> Any:
        entry = self.entry(key)
        try:
            return entry and read(entry)
        except DataError as error:
            if not self.spec.permissive:
                raise
            messages.warn(str(error))
            return None

    def _after_fork(self) -> None:
        """Plan to reopen the table if the parent still owns its command, or if another thread was searching it."""
        is_command = self.spec.name.endswith("|")
        is_torn = self._lock.locked() and (is_command or os.path.isfile(self.spec.name) or self.spec.kind == "npy")
        self._must_restart |= is_torn or (is_command and self.spec.kind == "ark" and not self._has_ended)
        self._lock = threading.Lock()

    def _restart_if_forked(self) -> None:
        if self._must_restart:
            self._reader.abort()
            self._start()

    def _find(self, key: str) -> Entry | None:
        self._restart_if_forked()
        if self._failure:
            raise self._failure
        try:
            entry = self._search(key)
            if entry and self._once:
                if key in self._asked:
                    raise DataError(f"{key} is asked for twice; drop the option o", where=self.name)
                self._asked.add(key)
        except FeatpipeError as error:
            self._failure = error
            self._reader.abort()
            raise
        return entry

    def _search(self, key: str) -> Entry | None:
        wanted = _bytes(key)
        if self._in_step:
            if wanted < self._last_asked:
                raise DataError(f"{key} is asked for after a later key; sort the input, or drop cs", where=self.name)
            self._last_asked = wanted
        if self._latest and self._latest.key == key:
            return self._latest
        if key in self._known:
            position, location = self._known[key]
            if location is None:
                return self._reader.stored_at(key, position)
            return self._reader.listed(position, key, location)
        while not (self._sorted and wanted < self._last_read) and (entry := self._next_entry()):
            if entry.key == key:
                return entry
        return None

    def _next_entry(self) -> Entry | None:
        """Read on in an archive."""
        entry = next(iter(self._reader), None) if self.spec.kind == "ark" else None
        if entry is None or entry.damage:
            self._has_ended = True
            if entry:
                messages.warn(str(entry.damage))
            return None
        if self._sorted and _bytes(entry.key) <= self._last_read:
            raise DataError(f"{entry.key} is out of order; sort with LC_ALL=C, or drop the option s", where=entry.where)
        self._last_read = _bytes(entry.key)
        if self._in_step:
            self._latest = entry
        elif not self._remember(entry.key, entry.offset, None):
            raise _stands_twice(entry)
        return entry

    def _remember(self, key: str, position: int, location: str | None) -> bool:
        """Returns whether the key is new."""
        limits.check_key_count(count := len(self._known) + 1, self.name)
        self._known[key] = position, location
        return len(self._known) == count


def _stands_twice(entry: Entry) -> DataError:
    return DataError(f"the key {entry.key} stands twice, so looking it up has two answers", where=entry.where)


_tables: weakref.WeakSet[RandomAccess] = weakref.WeakSet()  # Those that are open


def _after_fork() -> None:
    for table in _tables:
        table._after_fork()


os.register_at_fork(after_in_child=_after_fork)


def _bytes(key: str) -> bytes:
    """Kaldi's order is that of the bytes."""
    return key.encode("utf-8", "surrogateescape")
