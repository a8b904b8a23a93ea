"""Where each chunk's rows lie, in the input and the output of each step. It follows from counts alone."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from featpipe import native
from featpipe.backends.base import Item
from featpipe.engine.step import Signal, Step
from featpipe.engine.timing import Counts, fewest

# The items (nodes, chunks, fields of Item), each node's output rows in all, and the last node's rows for each chunk
Plan: TypeAlias = tuple[NDArray[np.int64], list[int], Counts]
_FIELDS = len(Item._fields)


class Node(NamedTuple):
    """A step in its place in a graph. Edge 0 is the graph's input, and edge n + 1 the output of node n.

    A join is one node for each branch. These come in a row, and each fills its own columns of one output.
    """

    step: Step
    source: int  # The edge that it reads
    signal: Signal  # On that edge
    number: int  # Its name in saved state
    peers: range = range(0)  # The nodes of its join


class Planner:
    """Arguments are as in `Batch`. A GPU waits while this runs, so a batch of many is planned in C."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        timed = [type(node.step).rows is Step.rows for node in nodes]  # Its timing alone gives its rows.
        self._rules = [
            ((node.step.timing if plain else node.step).rows, node.source, [nodes[n].source for n in node.peers])
            for node, plain in zip(nodes, timed, strict=True)
        ]
        self._table = np.array([(*n.step.timing, n.source, n.peers.start, n.peers.stop) for n in nodes], np.int64)
        self._native: Any = native.load() if all(timed) else None

    def __call__(
        self, sizes: Counts, slots: Counts | None, last: Any, seeds: Counts, seen: Counts, scratch: Any = None
    ) -> Plan:
        if isinstance(sizes, int):
            return self._one(sizes, slots or 0, last, seeds, seen)
        items = np.ndarray((len(self._rules), len(sizes), _FIELDS), np.int64, scratch)
        if not items.size:
            return items, [0] * len(items), sizes
        slots = np.arange(len(sizes)) if slots is None else slots
        sizes = (self._in_c if self._native else self._in_numpy)(items, sizes, slots, last, seeds, seen)
        return items, [item.out_start + item.out_size for item in map(Item._make, items[:, -1].tolist())], sizes

    def edge_rows(self, seen: Counts, ended: Any) -> list[Counts]:
        """The rows that have passed each edge when the input has had `seen`."""
        edges = [seen]
        for rows, source, joined in self._rules:
            edges.append(fewest([edges[edge] for edge in joined]) if joined else rows(edges[source], ended))
        return edges

    def scratch_size(self, chunks: int) -> int:
        return len(self._rules) * chunks * _FIELDS

    def _one(self, size: int, slot: int, last: bool, seed: int, seen: int) -> Plan:
        """`edge_rows` before and after the chunk, in one loop: this is a tenth of the time of a small push."""
        before, after, totals = [seen], [seen + size], []
        fields: list[int] = []
        for rows, source, joined in self._rules:
            seen, total = before[source], after[source]
            if joined:
                done, end = min(map(before.__getitem__, joined)), min(map(after.__getitem__, joined))
            else:
                done, end = rows(seen, False), rows(total, last)
            before.append(done)
            after.append(end)
            totals.append(size := end - done)
            fields += slot, last, seed, 0, total - seen, seen, 0, size, done
        return np.array(fields, np.int64).reshape(-1, 1, _FIELDS), totals, size

    def _in_numpy(
        self, items: NDArray[np.int64], sizes: Counts, slots: Counts, last: Any, seeds: Counts, seen: Counts
    ) -> Counts:
        before, after = self.edge_rows(seen, False), self.edge_rows(seen + sizes, last)
        added = map(np.subtract, after, before)
        edges = [(size.cumsum() - size, size, done) for size, done in zip(added, before, strict=True)]
        for plan, (_, source, _), output in zip(items, self._rules, edges[1:], strict=True):
            for field, column in enumerate((slots, last, seeds, *edges[source], *output)):
                plan[:, field] = column
        return edges[-1][1]

    def _in_c(
        self, items: NDArray[np.int64], sizes: Counts, slots: Counts, last: Any, seeds: Counts, seen: Counts
    ) -> Counts:
        count, out_sizes = len(sizes), np.empty(len(sizes), np.int64)
        each = [np.ascontiguousarray(column, np.int64).reshape(count) for column in (sizes, slots)]
        columns = *_column(last, count, np.bool_), *_column(seeds, count, np.int64), *_column(seen, count, np.int64)
        self._native.plan_items(self._table, len(items), count, *each, *columns, items, out_sizes)
        return out_sizes


def _column(values: Any, count: int, dtype: DTypeLike) -> tuple[NDArray[Any], bool]:
    """The values, and whether there is one for each chunk."""
    array = np.ascontiguousarray(values, dtype)
    return (array, False) if array.size == 1 else (array.reshape(count), True)
