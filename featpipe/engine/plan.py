"""Where each chunk's rows lie, in the input and the output of each step. It follows from counts alone."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe import native
from featpipe.backends.base import Item
from featpipe.backends.reference.paste import Paste
from featpipe.engine.step import Join, Signal, Step
from featpipe.engine.timing import IMMEDIATE, Counts

FIELDS = len(Item._fields)
SEED, SIZE, OUT_START, OUT_SIZE = map(Item._fields.index, ("seed", "size", "out_start", "out_size"))


class Node(NamedTuple):
    """A step in its place in a graph. Edge 0 is the graph's input, and edge n + 1 the output of node n.

    A join is one node for each branch. These come in a row, and each fills its own columns of one output.
    """

    step: Step
    source: int  # The edge that it reads
    signal: Signal  # On that edge
    number: int  # Its name in saved state
    peers: range = range(0)  # The nodes of its join
    join: Join | None = None


def nodes_of(steps: Sequence[Step], signal: Signal) -> list[Node]:
    """The graph of steps in a row, with each node after those that it reads."""
    nodes: list[Node] = []
    numbers = itertools.count()

    def add(steps: Sequence[Step], source: int, signal: Signal) -> int:
        previous = None
        for step in steps:
            if isinstance(step, Join):
                ends = [add(branch, source, signal) for branch in step.branches]
                peers, column = range(len(nodes), len(nodes) + len(ends)), 0
                for end, part in zip(ends, step.signals, strict=True):
                    paste = Step(Paste(column), step.output, history=step.history)
                    nodes.append(Node(paste, end, part, next(numbers), peers, step))
                    column += part.dim
            else:
                nodes.append(Node(step, source, signal, next(numbers)))
                if previous and (fused := step.fused(previous)):
                    fused.params_key = step.params_key
                    nodes[-2:] = [nodes[-2]._replace(step=fused)]
            source, signal, previous = len(nodes), step.output, None if nodes[-1].join else nodes[-1].step
        return source

    add(steps, 0, signal)
    return nodes


def totals_of(items: NDArray[np.int64]) -> list[int]:
    """Each table's output rows in all."""
    if items.shape[1] == 1:  # A push to one stream is so quick that the sum below would show.
        return items[:, 0, OUT_SIZE].tolist()
    return (items[:, -1, OUT_START] + items[:, -1, OUT_SIZE]).tolist() if items.size else [0] * len(items)


class Planner:
    """Plans a batch as tables, with an `Item` for each chunk. A GPU waits while this runs, so it is done in C.

    Nodes whose rows lie alike share a table, and `table_of` gives each node's.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes, self._native = nodes, native.load()
        self.table_of: list[int] = []
        self._with_own_timings = [node.step for node in nodes if node.step.has_own_timings]
        rules: list[tuple[int, ...]] = []  # For each table, a Rule of plan.c
        origins = [0]  # Of each edge's rows: 0 for the graph's input, and n + 1 for the output of table n
        for index, (step, source, signal, _, peers, join) in enumerate(nodes):
            waiting = 0, 0, 0, 0
            if waits_for_peers := len({origins[nodes[peer].source] for peer in peers}) > 1:
                first = len(rules) - peers.index(index)
                waiting = first, first + len(peers), step.history, join.length_tolerance if join else 0
            own = self._with_own_timings.index(step) if step.has_own_timings else -1
            rule = (*step.timing, own, origins[source], *waiting)
            if rule in rules and not waits_for_peers and index < len(nodes) - 1:  # The last table is the result's.
                self.table_of.append(rules.index(rule))
            else:
                self.table_of.append(len(rules))
                rules.append(rule)
            may_have_gaps = source == 0 and signal.rate
            keeps_rows = step.timing == IMMEDIATE and not (waits_for_peers or step.has_own_timings or may_have_gaps)
            origins.append(origins[source] if keeps_rows else self.table_of[-1] + 1)
        self._rules = np.array(rules, np.int64)

    def __call__(
        self,
        sizes: Counts,
        slots: Counts | None,
        last: Any,
        seeds: Counts,
        seen: Counts,
        scratch: Any = None,
        stride: int = 0,
    ) -> tuple[NDArray[np.int64], bool]:
        """An array of (tables, chunks, fields), and whether a branch may be too far ahead. See `BatchInfo`."""
        if isinstance(sizes, int):
            count, columns = 1, np.array((slots or 0, last, seeds, sizes, seen), np.int64)
        else:
            count, columns = len(sizes), np.empty((5, len(sizes)), np.int64)
            columns[0] = np.arange(count) if slots is None else slots
            columns[1], columns[2], columns[3], columns[4] = last, seeds, sizes, seen
        items = np.ndarray((len(self._rules), count, FIELDS), np.int64, scratch)
        if self._native:
            steps = self._with_own_timings
            own = np.array([step.own_timings(columns[2]) for step in steps]) if steps else None
            return items, self._native.plan_items(self._rules, len(items), own, columns, count, stride, items)
        slots, last, seeds, sizes, seen = columns.reshape(5, count)
        before = np.array(self.edge_rows(seen, False, seeds))
        after = np.array(self.edge_rows(seen + sizes, last != 0, seeds))
        edges = np.stack([(after - before).cumsum(1) - (after - before), after - before, before], 1)
        if stride:
            edges[0, 0] = np.arange(count) * stride
        for table, node, output in zip(self.table_of, self._nodes, edges[1:], strict=True):
            items[table].T[:] = slots, last, seeds, *edges[node.source], *output
        return items, True

    def edge_rows(self, seen: Counts, ended: Any, seeds: Counts | None = None) -> list[Counts]:
        """The rows that have passed each edge when the input has had `seen`. See `Step.rows` for `seeds`."""
        edges = [seen]
        for node in self._nodes:
            branches = [edges[self._nodes[peer].source] for peer in node.peers]
            edges.append(np.min(branches, 0) if branches else node.step.rows(edges[node.source], ended, seeds))
        return edges
