from collections.abc import Callable, Iterator

import numpy as np

from featpipe.backends.base import Backend, Chunks, Kernel, whole_chunks
from featpipe.backends.reference import gru as operation
from featpipe.backends.reference.reverse import Reverse
from featpipe.common.arrays import Array
from featpipe.common.options import option
from featpipe.engine.step import Signal, Step, Tape
from featpipe.engine.timing import IMMEDIATE, WHOLE, Timing
from featpipe.errors import OptionError
from featpipe.stages.sources import Contents
from featpipe.stages.weights import WeightedStage


class Gru(WeightedStage):
    """Run a `torch.nn.GRU` of any number of layers. With bidirectional weights it needs whole utterances."""

    name = "gru"
    tensor_names = r"(weight|bias)_(ih|hh)_l\d{1,6}(_reverse)?"
    first_tensor = "weight_ih_l0"

    fixed_point: bool = option(False, "Keep the state as int16 and feed the gates int32, as low-power codecs do.")

    def check(self) -> None:
        if self.weights is None:
            raise OptionError("gru needs --weights")

    @property
    def bidirectional(self) -> bool:
        return isinstance(self.weights, Contents) and any(name.endswith("_reverse") for name in self.weights.value)

    @property
    def timing(self) -> Timing:
        return WHOLE if self.bidirectional else IMMEDIATE

    def check_tensors(self) -> None:
        self.layers()

    def layers(self) -> list[list[operation.Gru]]:
        """Each layer's directions."""
        names = self.weights.value
        count = 1 + max(int(name.split("_")[2][1:]) for name in names)
        biased = any(name.startswith("bias") for name in names)
        dim = self.tensor("weight_ih_l0", "3 * hidden size", "dim").shape[1]
        size = self.tensor("weight_hh_l0", "3 * hidden size", "hidden size").shape[1]

        def matrix(suffix: str, columns: int) -> Array:
            weight = self.tensor(f"weight_{suffix}", 3 * size, columns)
            bias = self.tensor(f"bias_{suffix}", 3 * size) if biased else np.zeros(3 * size, np.float32)
            return np.ascontiguousarray(np.vstack([weight.T, bias]))

        def direction(suffix: str, columns: int) -> operation.Gru:
            recurrent = matrix(f"hh_{suffix}", size)  # First, as the size was read from it.
            return operation.Gru(matrix(f"ih_{suffix}", columns), recurrent, self.fixed_point)

        ways = ["", "_reverse"] if self.bidirectional else [""]
        return [[direction(f"l{n}{way}", len(ways) * size if n else dim) for way in ways] for n in range(count)]

    def steps(self, signal: Signal, variant: None) -> list[Step]:
        layers = self.layers()
        self.check_dim(self.first_tensor, layers[0][0].dim, signal.dim)
        return [_BothWays(*layer) if self.bidirectional else _OneWay(*layer) for layer in layers]


class _OneWay(Step):
    needs_finite = True

    def __init__(self, spec: operation.Gru) -> None:
        super().__init__(spec, Signal(spec.size), fields={"hidden": ((spec.size,), spec.state_type)})


class _BothWays(Step):
    """Its utterance parameters, (items, 2, size), are the states that the directions start from and end with."""

    needs_finite = True

    def __init__(self, forward: operation.Gru, backward: operation.Gru) -> None:
        super().__init__((forward, backward), Signal(2 * forward.size), timing=WHOLE)
        self.size, self.state_type = forward.size, forward.state_type

    def bind(self, backend: Backend) -> Kernel:
        run = self._directions(backend)

        def both(chunks: Chunks, out: Array) -> None:
            for way in (0, 1):
                state = None if chunks.utterance_params is None else chunks.utterance_params[:, way]
                out[:, way * self.size : (way + 1) * self.size] = run(way, chunks, state)

        return both

    def replay(self, tape: Tape, backend: Backend) -> Iterator[tuple[Array, Array]]:
        """Find the states at the edges of each piece; then a piece needs nothing else of its utterance."""
        run, dim = self._directions(backend), self.spec[0].dim
        piece = max(1, tape.piece * dim // max(dim, self.size))
        starts = range(0, len(tape), piece)
        edges = backend.zeros((len(starts), 1, 2, self.size), self.state_type)
        for index in reversed(range(1, len(starts))):
            rows = tape[starts[index] : starts[index] + piece]
            edges[index - 1] = edges[index]
            run(1, whole_chunks(backend, rows, np.array([len(rows)])), edges[index - 1, :, 1])
        for index, start in enumerate(starts):
            if index:
                edges[index, :, 0] = edges[index - 1, :, 0]  # The piece before has run, and left its last state there.
            yield tape[start : start + piece], edges[index]

    def _directions(self, backend: Backend) -> Callable[[int, Chunks, Array | None], Array]:
        kernels, reverse = [backend.kernel(spec) for spec in self.spec], backend.kernel(Reverse())

        def apply(kernel: Kernel, like: Chunks, data: Array, dim: int, state: dict[str, Array]) -> Array:
            out = backend.empty((len(data), dim), np.float32)
            kernel(Chunks(data, 1.0, like.items, like.table, like.flags, state, None), out)
            return out

        def run(way: int, chunks: Chunks, state: Array | None) -> Array:
            kept = {} if state is None else {"hidden": state.copy()}
            data = apply(reverse, chunks, chunks.data, chunks.data.shape[1], {}) if way else chunks.data
            data = apply(kernels[way], chunks, data, self.size, kept)
            if state is not None:
                state[...] = kept["hidden"]
            return apply(reverse, chunks, data, self.size, {}) if way else data

        return run
