"""Lists that may have an item for each of millions of utterances, and so lie in a temporary file."""

import array
import heapq
import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from featpipe.io import limits
from featpipe.io.files.spool import Spool

T = TypeVar("T")


class Pages(Generic[T]):
    """Numbered objects, which are kept pickled."""

    def __init__(self) -> None:
        self._spool, self._starts, self._sizes = Spool(memory_bytes=1 << 20), array.array("q"), array.array("q")

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, number: int) -> T:
        self._spool.read_into(pickled := bytearray(self._sizes[number]), self._starts[number])
        return pickle.loads(pickled)

    def __setitem__(self, number: int, page: T) -> None:
        self._starts[number], self._sizes[number] = self._write(page)

    def __iter__(self) -> Iterator[T]:
        return map(self.__getitem__, range(len(self)))

    def append(self, page: T) -> None:
        start, size = self._write(page)
        self._starts.append(start)
        self._sizes.append(size)

    def _write(self, page: T) -> tuple[int, int]:
        self._spool.write(pickled := pickle.dumps(page))
        return len(self._spool) - len(pickled), len(pickled)


class SpooledList(Generic[T]):
    """A list that only grows, and is only read from its start."""

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._pages, self._newest = Pages[list[T]](), list[T]()
        self.extend(items)

    def __len__(self) -> int:
        return limits.PAGE_ITEMS * len(self._pages) + len(self._newest)

    def __iter__(self) -> Iterator[T]:
        return itertools.chain(itertools.chain.from_iterable(self._pages), self._newest)

    def append(self, item: T) -> None:
        self._newest.append(item)
        if len(self._newest) == limits.PAGE_ITEMS:
            self._pages.append(self._newest)
            self._newest = []

    def extend(self, items: Iterable[T]) -> None:
        for item in items:
            self.append(item)


def in_order(items: Iterable[T], key: Callable[[T], Any] = lambda item: item) -> Iterator[T]:
    """`sorted`, for more items than memory should hold. It takes them all now."""
    pages, runs = Pages[list[T]](), list[Iterator[T]]()
    for run in groups_of(items, limits.SORTED_ITEMS):
        run.sort(key=key)
        if not runs and len(run) < limits.SORTED_ITEMS:
            return iter(run)
        first = len(pages)
        for page in groups_of(run, limits.PAGE_ITEMS):
            pages.append(page)
        runs.append(itertools.chain.from_iterable(map(pages.__getitem__, range(first, len(pages)))))
    return heapq.merge(*runs, key=key)


def groups_of(items: Iterable[T], count: int) -> Iterator[list[T]]:
    rest = iter(items)
    return iter(lambda: list(itertools.islice(rest, count)), [])
