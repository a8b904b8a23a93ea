"""One utterance of any length, a piece at a time, in bounded memory and with the bits that it would get whole."""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.common.arrays import Array, namespace
from featpipe.engine.graph import BatchInfo, Graph, Result
from featpipe.engine.plan import Planner, nodes_of
from featpipe.engine.slots import Slots
from featpipe.engine.speakers import Turn
from featpipe.engine.step import MAX_DRIFT, Join, Signal, Step, Tape
from featpipe.errors import DataError
from featpipe.io.files.spool import Spool

PIECE_BYTES = 4 << 20
_SLOT = np.array([0])


class LongUtterance:
    """Steps that can stream do so. The input of any other step waits on a tape until all of it has come."""

    def __init__(
        self,
        graph: Graph,
        seed: int,
        params: Mapping[str, NDArray[Any]],
        turn: Turn | None,
        speaker: Hashable,
        piece_bytes: int | None,
    ) -> None:
        self._graph, self._backend, self._seed, self._params = graph, graph.backend, seed, params
        self._turn, self._speakers, self._piece_bytes = turn, [speaker], piece_bytes or PIECE_BYTES
        self._streams: list[Slots] = []

    def run(self, pieces: Iterable[Array]) -> Iterator[Array]:
        """The pieces are contiguous, on the device and at Kaldi's scale. The speaker is committed after the last."""
        if not all(map(_can_stream, self._graph.steps)):  # Then no graph of some of the steps checks the audio.
            pieces = map(self._graph.checked, pieces)
        yield from self._through(self._graph.steps, self._graph.input, iter(pieces))
        for slots in self._streams:
            if self._turn:
                slots.carry_speakers(self._turn, _SLOT, self._speakers, commit=True)

    def _through(self, steps: Sequence[Step], signal: Signal, pieces: Iterator[Array]) -> Iterator[Array]:
        for streams, group in itertools.groupby(steps, _can_stream):
            for part in [list(group)] if streams else [[step] for step in group]:
                pieces = self._streamed(part, signal, pieces) if streams else self._taped(part[0], signal, pieces)
                signal = part[-1].output
        return pieces

    def _graph_of(self, steps: list[Step], signal: Signal) -> Graph:
        whole = self._graph
        return (
            whole if steps == whole.steps else Graph(steps, signal, self._backend, guarded=whole.guarded, trusted=True)
        )

    def _streamed(self, steps: list[Step], signal: Signal, pieces: Iterator[Array]) -> Iterator[Array]:
        self._streams.append(slots := Slots(self._backend, 1))
        slots.attach(self._graph_of(steps, signal))
        slots.open(_SLOT, self._seed, self._params)
        if self._turn:
            slots.carry_speakers(self._turn, _SLOT, self._speakers, commit=False)
        for piece in pieces:
            yield _checked(slots.advance(piece, 1.0, 0, len(piece), False))
        yield _checked(slots.advance(self._backend.empty((0, *signal.row_shape), np.float32), 1.0, 0, 0, True))

    def _taped(self, step: Step, signal: Signal, pieces: Iterator[Array]) -> Iterator[Array]:
        backend, key = self._backend, step.params_key
        with Spool() as spool:
            for piece in pieces:
                spool.write(backend.download(piece).astype(np.float32, copy=False))
            tape = Tape(backend, signal, spool, self._piece_bytes)
            if isinstance(step, Join):
                yield from self._joined(step, signal, tape)
            elif (outputs := step.outputs(tape, backend, self._seed)) is not None:
                yield from outputs
            else:
                graph = self._graph_of([step], signal)
                given = {key: backend.upload(self._params[key])} if key in self._params else {}
                for data, params in step.replay(tape, backend):
                    batch = BatchInfo(len(data), self._seed, 1.0, given if params is None else {key: params})
                    batch.turn, batch.speakers = self._turn, self._speakers
                    yield _checked(graph.run(data, batch))

    def _joined(self, join: Join, signal: Signal, tape: Tape) -> Iterator[Array]:
        planner = Planner(nodes := nodes_of([join], signal))
        edges = planner.edge_rows(len(tape), True, self._seed)
        lengths = [edges[nodes[peer].source] for peer in nodes[-1].peers]
        if max(lengths) - (remaining := min(lengths)) > join.length_tolerance:
            raise DataError(join.mismatch(lengths))
        branches = [self._through(steps, signal, tape.pieces()) for steps in join.branches]
        held = [self._backend.empty((0, part.dim), np.float32) for part in join.signals]
        while remaining:
            held = [rows if len(rows) else next(branch) for rows, branch in zip(held, branches, strict=True)]
            count = min(remaining, *map(len, held))
            yield namespace(held[0]).concatenate([rows[:count] for rows in held], 1)
            held, remaining = [rows[count:] for rows in held], remaining - count
        for _ in itertools.chain(*branches):  # What is cut off still counts for the speaker, and may hold a NaN.
            pass


def _can_stream(step: Step) -> bool:
    if isinstance(step, Join):
        return step.length_tolerance <= MAX_DRIFT and all(map(_can_stream, itertools.chain(*step.branches)))
    return not step.timing.needs_whole


def _checked(result: Result) -> Array:
    if result.failed[0]:
        raise DataError(result.reason(0))
    return result.data
