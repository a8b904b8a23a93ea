"""A map in bounded memory, for what a job must know of each of millions of utterances or speakers."""

import itertools
import os
import pickle
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from featpipe.io import limits
from featpipe.io.files.spool import no_room
from featpipe.io.files.spooled_list import Pages, groups_of

_ENTRY_BYTES = 150  # About what a dict's entry and its objects take, besides their contents

V = TypeVar("V")


class KeyMap(Mapping[str, V]):
    """Keeps its keys in the order in which they came. One thread at a time may use it.

    The first are held in a dict, of a size that grows with the job's `threads`, and the rest lie in pages in a
    temporary file. Kaldi's lists are sorted and are asked for in order, so a new key is past all the others, and a
    wanted one is on the same page as the last or on the next. Any other use builds an index.
    """

    def __init__(self, threads: int = 1) -> None:
        self._held: dict[str, V] = {}
        self._room = threads * limits.MAP_MEMORY_BYTES
        self._pages, self._paged, self._greatest = Pages[dict[str, V]](), 0, ""
        self._newest: dict[str, V] = {}  # Those that do not fill a page yet
        self._number, self._page = -1, dict[str, V]()  # The page that was read last
        self._index: _Index | None = None

    def __len__(self) -> int:
        return len(self._held) + self._paged + len(self._newest)

    def __iter__(self) -> Iterator[str]:
        return itertools.chain.from_iterable(self._parts())

    def __contains__(self, key: Any) -> bool:
        return self._part_with(key) is not None

    def __getitem__(self, key: str) -> V:
        return (self._part_with(key) or {})[key]

    def __setitem__(self, key: str, value: V) -> None:
        if (part := self._part_with(key)) is None:
            self._add(key, value)
        else:
            part[key] = value
            if part is self._page:
                self._pages[self._number] = part

    def get(self, key: str, default: Any = None) -> Any:
        return part[key] if (part := self._part_with(key)) else default

    def get_many(self, keys: Sequence[str]) -> list[V | None]:
        if self._pages:
            return list(map(self.get, keys))
        return list(map(self._held.get, keys, map(self._newest.get, keys)))

    def pairs(self) -> Iterator[tuple[str, V]]:
        """`items`, with no search for each key."""
        return itertools.chain.from_iterable(part.items() for part in self._parts())

    def add(self, key: str, value: V) -> bool:
        """Adds the key if it is new, and returns whether it was."""
        if is_new := self._part_with(key) is None:
            self._add(key, value)
        return is_new

    def setdefault(self, key: str, value: V) -> V:
        if part := self._part_with(key):
            return part[key]
        self._add(key, value)
        return value

    def add_many(self, keys: Sequence[str], values: Sequence[V]) -> str | None:
        """Adds the keys as far as they are new, and returns the first that is not."""
        new = dict(zip(keys, values, strict=True))
        is_apart = all(new.keys().isdisjoint(part.keys()) for part in (self._held, self._newest))
        if is_apart and len(new) == len(keys) and not (self._pages and min(new, default="") <= self._greatest):
            self._newest |= new
            self._settle()
            return None
        return next((key for key, value in zip(keys, values, strict=True) if not self.add(key, value)), None)

    def _add(self, key: str, value: V) -> None:
        self._newest[key] = value
        self._settle()

    def _settle(self) -> None:
        if len(newest := self._newest) < limits.PAGE_ITEMS:
            return
        if self._room > 0:
            self._room -= len(pickle.dumps(newest)) + _ENTRY_BYTES * len(newest)
            self._held |= newest
        else:
            for page in groups_of(newest.items(), limits.PAGE_ITEMS):
                self._pages.append(dict(page))
            self._paged, self._greatest = self._paged + len(newest), max(self._greatest, *newest)
        self._newest = {}

    def _parts(self) -> Iterator[dict[str, V]]:
        return itertools.chain([self._held], self._pages, [self._newest])

    def _part_with(self, key: str) -> dict[str, V] | None:
        for part in self._page, self._newest, self._held:
            if key in part:
                return part
        if not self._pages or key > self._greatest:
            return None
        if self._index is None and self._number + 1 < len(self._pages) and key in self._turn_to(self._number + 1):
            return self._page
        index, self._index = self._index, None  # One whose making is interrupted must not be used again.
        if index is None or index.process != os.getpid():
            index = _Index(self._pages)
        number, self._index = index.page_of(key), index
        return None if number is None else self._turn_to(number)

    def _turn_to(self, number: int) -> dict[str, V]:
        self._number, self._page = number, self._pages[number]
        return self._page


class _Index:
    """Each key's page, in a temporary file of SQLite's. A forked process must make its own."""

    def __init__(self, pages: Pages[Any]) -> None:
        import sqlite3

        self.process, self._pages, self._indexed = os.getpid(), pages, 0
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA cache_size = -16000;"
            "CREATE TABLE pages (key BLOB PRIMARY KEY, number INTEGER) WITHOUT ROWID"
        )

    def page_of(self, key: str) -> int | None:
        try:
            if self._indexed < len(self._pages):
                numbers, self._indexed = range(self._indexed, len(self._pages)), len(self._pages)
                rows = ((_bytes(own), number) for number in numbers for own in self._pages[number])
                with self._database:
                    self._database.executemany("INSERT INTO pages VALUES (?, ?)", rows)
            row = self._database.execute("SELECT number FROM pages WHERE key = ?", [_bytes(key)]).fetchone()
        except self._database.OperationalError as error:
            raise no_room(str(error)) from None
        return row[0] if row else None

    def __del__(self) -> None:
        self._database.close()


def _bytes(key: str) -> bytes:
    return key.encode("utf-8", "surrogatepass")
