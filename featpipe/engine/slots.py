"""The state of utterances that are under way, in arrays indexed by slot."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from featpipe.backends.base import FAILED, Backend
from featpipe.common.arrays import Array
from featpipe.engine.graph import BatchInfo, Graph, Result
from featpipe.engine.plan import FIELDS, Node
from featpipe.engine.speakers import Turn
from featpipe.engine.timing import Counts
from featpipe.errors import OptionError

Indices = NDArray[np.int64]
MANY_SLOTS = 256


def layout_of(node: Node) -> dict[str, tuple[tuple[int, ...], DTypeLike]]:
    """The shape and type of each array that a node keeps for one slot."""
    rows = node.step.history
    return {**node.step.fields, **({"history": ((rows, *node.signal.row_shape), np.float32)} if rows else {})}


class Slots:
    """Positions stay on the host, where output is sized, and all else on the device. Use it within `backend.active()`.

    Slots may be opened before `attach`, since the dimension of features is known only when the first ones come.
    """

    def __init__(self, backend: Backend, capacity: int) -> None:
        self.backend, self.capacity = backend, capacity
        self.graph: Graph | None = None
        self.is_open = np.zeros(capacity, bool)
        self.seen = np.zeros(capacity, np.int64)
        self.seeds = np.zeros(capacity, np.int64)
        self.flags = np.zeros(capacity, np.int32)  # A failure lasts until the slot is opened again.
        self.utterance_params: dict[str, Array] = {}  # By `Step.params_key`
        self.state: list[dict[str, Array]] = []  # By node
        self.scratch: NDArray[np.int64] | None = None

    def attach(self, graph: Graph) -> None:
        self.check_params(graph, self.utterance_params)
        self.state = [
            {name: self.backend.zeros((self.capacity, *shape), dtype) for name, (shape, dtype) in fields.items()}
            for fields in map(layout_of, graph.nodes)
        ]
        self.graph = graph
        self._make_scratch()

    def check_params(self, graph: Graph | None, params: Mapping[str, Array]) -> None:
        shapes = {key: values.shape[1:] for key, values in self.utterance_params.items()}
        shapes |= {step.params_key: step.params_shape for step in (graph.speaker_steps.values() if graph else ())}
        for key, values in params.items():
            if shapes.get(key, values.shape[1:]) != values.shape[1:]:
                raise OptionError(
                    f"statistics or a matrix with {values.shape[-1]} columns do not fit these streams, "
                    f"which need {shapes[key][-1]}"
                )

    def params(self, key: str, shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> Array:
        """All slots' utterance parameters of this key. They take no memory until a stream needs them."""
        if key not in self.utterance_params:
            self.utterance_params[key] = self.backend.zeros((self.capacity, *shape), dtype)
        return self.utterance_params[key]

    def open(self, slots: Indices, seeds: Counts, params: Mapping[str, NDArray[Any]]) -> None:
        """Start an utterance in each slot. `params` holds, by key, a row for each slot or one for all."""
        self.check_params(self.graph, params)
        where = self.backend.upload(slots)
        fields = [array for kept in self.state for name, array in kept.items() if name != "history"]
        for array in [*self.utterance_params.values(), *fields]:
            array[where] = 0
        for key, values in params.items():
            self.params(key, values.shape[1:], values.dtype)[where] = self.backend.upload(values)
        self.backend.wait()
        self.is_open[slots], self.seen[slots], self.seeds[slots], self.flags[slots] = True, 0, seeds, 0

    def advance(
        self, data: Array, gain: float, slots: Counts, sizes: Counts, last: Any, out: Array | None = None
    ) -> Result:
        """Run a chunk for each of some open slots. The arguments are arrays, or plain values for a single slot."""
        assert self.graph
        pick: Any = np.ndarray.item if isinstance(slots, int) else np.ndarray.take
        seen, seeds = pick(self.seen, slots), pick(self.seeds, slots)
        batch = BatchInfo(sizes, seeds, gain, self.utterance_params, slots, seen, last, self.scratch)
        result = self.graph.run(data, batch, self.state, out)
        self.seen[slots] = seen + sizes
        if last is not False:
            self.is_open[slots] = np.logical_not(last)
        if np.count_nonzero(result.flags) or np.count_nonzero(self.flags):
            result.flags[:] |= self.flags[slots]
            self.flags[np.atleast_1d(slots)] = result.flags
        return result

    def grow(self, capacity: int) -> None:
        def longer(array: Array) -> Array:
            zeros = np.zeros if isinstance(array, np.ndarray) else self.backend.zeros
            grown = zeros((capacity, *array.shape[1:]), array.dtype)
            grown[: len(array)] = array
            return grown

        params = {key: longer(values) for key, values in self.utterance_params.items()}
        state = [{name: longer(array) for name, array in kept.items()} for kept in self.state]
        self.utterance_params, self.state, self.capacity = params, state, capacity
        self.is_open, self.seen, self.seeds, self.flags = map(longer, (self.is_open, self.seen, self.seeds, self.flags))
        self._make_scratch()
        self.backend.wait()

    def progress(self, node: int, slots: Indices) -> tuple[dict[str, NDArray[Any]], NDArray[np.int64]]:
        """Host copies of a node's fields, and the input rows that it has had. A failed stream counts as empty."""
        assert self.graph
        step, source, *_ = self.graph.nodes[node]
        where, failed = self.backend.upload(slots), self.flags[slots] != 0
        fields = {name: self.backend.download(self.state[node][name][where]) for name in step.fields}
        for array in fields.values():
            array[failed] = 0
        edges = self.graph.plan.edge_rows(self.seen[slots], ~self.is_open[slots], self.seeds[slots])
        return fields, edges[source] * ~failed

    def carry_speakers(self, turn: Turn, slots: Indices, names: Sequence[Hashable], *, commit: bool) -> None:
        """Start streams that were just opened from their speakers' states, or `commit` ended ones to those."""
        assert self.graph
        backend, where = self.backend, self.backend.upload(slots)
        flags = backend.upload(np.full(len(slots), 0 if commit else FAILED, np.int32))  # What has failed adds nothing.
        for node, carrier in self.graph.carriers.items():
            step, stored = carrier.step, self.params(carrier.step.params_key, carrier.step.params_shape)
            params, totals = stored[where], np.zeros((len(slots), *step.speaker_shape))
            if commit:
                totals = step.stream_totals(*self.progress(node, slots))
            carrier.carry(turn, names, params, backend.upload(totals), flags)
            if not commit:
                stored[where] = params
            backend.wait()

    def _make_scratch(self) -> None:
        """Planning many streams in fresh memory would cost more in page faults than in arithmetic."""
        if self.graph and self.capacity >= MANY_SLOTS:
            self.scratch = self.backend.transfer_buffer(len(self.state) * self.capacity * FIELDS, np.int64)
            # Once it has freed a block this large, glibc keeps a step's smaller arrays instead of mapping each anew.
            np.empty((self.capacity, 16), np.int64)
