import numpy as np
import pytest

from featpipe import native
from featpipe.backends.base import Item
from featpipe.engine.plan import Node, Planner, nodes_of, totals_of
from featpipe.engine.step import Join, Signal, Step
from featpipe.engine.timing import IMMEDIATE, WHOLE, Timing

TIMINGS = [IMMEDIATE, WHOLE, Timing(scale=2), Timing(441, 160, -900, 440), Timing.framed(9, 4, first_at_end=2)]


def test_nodes_share_a_table_only_where_their_rows_lie_alike():
    frame, late = Signal(1), Timing.framed(3, first_at_end=1)
    still, lagging = Step(None, frame), Step(None, frame, timing=late)
    nodes = nodes_of([still, Join([[], [Join([[still, lagging], [lagging]], frame), still]], frame), still], frame)
    planner, sizes, seen = Planner(nodes), np.array([5, 1, 0]), np.array([0, 1, 9])
    assert planner.table_of == [0, 0, 1, 1, 2, 2, 2, 3, 4, 5]
    items, _ = planner(sizes, None, False, 0, seen)
    before, after = planner.edge_rows(seen, False), planner.edge_rows(seen + sizes, False)
    for index, (node, table) in enumerate(zip(nodes, planner.table_of, strict=True)):
        item = Item._make(items[table].T)
        np.testing.assert_equal([item.seen, item.seen + item.size], [before[node.source], after[node.source]])
        np.testing.assert_equal([item.done, item.done + item.out_size], [before[index + 1], after[index + 1]])


@pytest.mark.parametrize("seed", range(20))
def test_c_numpy_and_the_path_of_one_chunk_agree(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    timings = [TIMINGS[index] for index in rng.integers(len(TIMINGS), size=3)] + [Timing(hold=seed, least=seed // 2)]
    frame = Signal(1)
    steps = [Node(Step(None, frame, timing=t), rng.integers(n + 1), frame, n) for n, t in enumerate(timings)]
    steps += [Node(Step(None, frame), source, frame, 0, range(4, 7)) for source in (4, 0, 2)]  # A join
    sizes, seen, seeds = rng.integers(50, size=(3, 9))
    columns = sizes, rng.permutation(9), rng.random(9) < 0.5, seeds, seen << (seed % 3 * 20)
    arguments = columns if seed % 2 else (sizes, None, True, 7, 0)
    items, _ = Planner(steps)(*arguments)
    assert totals_of(items) == items[:, :, 7].sum(1).tolist()
    if seed % 2:
        np.testing.assert_equal(Planner(steps)(*(column.item(0) for column in columns))[0], items[:, :1])
    monkeypatch.setattr(native, "load", lambda: None)
    np.testing.assert_equal(Planner(steps)(*arguments)[0], items)
    if seed % 2:
        np.testing.assert_equal(Planner(steps)(*(column.item(0) for column in columns))[0], items[:, :1])
