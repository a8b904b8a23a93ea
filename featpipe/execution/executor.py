"""Runs a program on whole utterances, for Python calls and jobs alike."""

from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import EMPTIED, REFUSED, Backend
from featpipe.backends.padding import unpadded
from featpipe.common.arrays import Array
from featpipe.engine.graph import EMPTIED_REASON, BatchInfo, Graph, Result
from featpipe.engine.speakers import Turn
from featpipe.engine.step import Signal
from featpipe.engine.timing import Counts
from featpipe.errors import DataError
from featpipe.execution.program import DEFAULT_KEY, Program
from featpipe.ragged import offsets_of
from featpipe.stages.lookup import BatchParams, Variants

Sizes = NDArray[np.int64]


class NothingVoiced(DataError):
    """A long utterance has no voiced frame. It has counted for its speaker all the same, as it would in a batch."""


class Executor:
    """Computes whole utterances on one back end. Threads may share it. Use it within `backend.active()`.

    Unless `guarded`, features with a NaN fail only if a step takes statistics of them. With `keeps_audio`, a result
    of `run` also has the audio that the audio stages gave.
    """

    def __init__(
        self, program: Program, backend: Backend, *, guarded: bool = True, epoch: int = 0, keeps_audio: bool = False
    ) -> None:
        self.program, self.backend, self.guarded = program, backend, guarded
        self.epoch, self.keeps_audio = epoch, keeps_audio

    def seeds(self, keys: Sequence[str] | None) -> Counts:
        return self.program.seeds(keys, self.epoch)

    def run(
        self,
        data: Array,
        sizes: Sizes,
        signal: Signal,
        *,
        keys: Sequence[str] | None = None,
        speakers: Sequence[Hashable] | None = None,
        params: BatchParams | None = None,
        turn: Turn | None = None,
        ends_turn: bool = False,
        gain: float = 1.0,
        stride: int = 0,
        seeds: Counts | None = None,
        waits: bool = True,
    ) -> Result:
        """Compute utterances on the device. They are packed, or with `stride` each starts so many rows after the last.

        `params` is what `Program.look_up` gave for them. `turn` carries the state of their `speakers`, and with
        `ends_turn` hands it on as early as it can. An utterance that cannot be used is marked in the result.
        `seeds` stand in for those that the keys and the epoch would give. See `BatchInfo` for `waits`.
        """
        if params is None and self.program.has_utterance_params and any(signal):
            params = self.program.look_up([DEFAULT_KEY] * len(sizes) if keys is None else keys, speakers)
        batch = BatchInfo(sizes, self.seeds(keys) if seeds is None else seeds, gain)
        parts = self._parts(signal, params, len(sizes))
        if len(parts) == 1 and isinstance(graph := parts[0][1], Graph) and graph.takes_gaps:
            batch.stride, batch.waits = stride, waits or graph.steps[-1].drops_rows
        elif stride:
            data = unpadded(data.reshape(len(sizes), stride, *data.shape[1:]), offsets_of(sizes))
        if turn and speakers is not None:
            batch.turn, batch.speakers, batch.ends_turn = turn, speakers, ends_turn
        result = self._compute(data, batch, parts, params)
        if self.keeps_audio and signal.rate:  # Few jobs want it, so the audio stages simply run again.
            audio = self.program.audio_graph(self.backend, signal).run(data, batch)
            return result._replace(audio=(audio.data, audio.sizes))
        return result

    def run_long(
        self,
        pieces: Iterable[Array],
        signal: Signal,
        *,
        key: str = DEFAULT_KEY,
        speaker: Hashable = None,
        params: BatchParams | None = None,
        turn: Turn | None = None,
        piece_bytes: int | None = None,
    ) -> Iterator[Array]:
        """The same for one utterance of any length, in pieces on the device. If it cannot be used, that is a DataError.

        Float samples are at Kaldi's scale. The speaker is committed once all of the output has been taken. A step
        that needs the whole utterance reads it back `piece_bytes` at a time, by default a few megabytes.
        """
        from featpipe.engine.pieces import LongUtterance

        params = params or self.program.look_up([key], [speaker])
        [(_, graph)] = self._parts(signal, params, 1)
        if isinstance(graph, str):
            raise DataError(graph)
        if graph is None:
            return
        seed, rows = np.asarray(self.seeds([key])).item(), 0
        values = params.values() if params else {}
        utterance = LongUtterance(graph, seed, values, None if speaker is None else turn, speaker, piece_bytes)
        for piece in utterance.run(pieces):
            rows += len(piece)
            yield piece
        if graph.steps[-1].drops_rows and not rows:
            raise NothingVoiced(EMPTIED_REASON)

    def seconds(self, sizes: Sizes, signal: Signal, seeds: Counts) -> NDArray[np.float64]:
        """How long the utterances are after the audio stages; 0 if they are frames."""
        program = self.program
        if not signal.rate or all(stage.name == "resample" for stage in program.audio_stages):
            return sizes / (signal.rate or np.inf)
        return program.drawn(seeds, sizes, signal.rate).seconds

    def batch_bytes(self, sizes: Sizes, signal: Signal, params: BatchParams | None = None) -> float:
        """Of the largest output of a step, for all of these utterances. Padding can make them far longer."""
        graphs = [graph for _, graph in self._parts(signal, params, len(sizes)) if isinstance(graph, Graph)]
        return max((graph.batch_bytes(sizes) for graph in set(graphs)), default=0)

    def row_bytes(self, signal: Signal, params: BatchParams | None = None) -> float:
        """The bytes of the input or of the largest array between two steps, for each input row.

        Working memory is about twice that.
        """
        graphs = [graph for _, graph in self._parts(signal, params, 1) if isinstance(graph, Graph)]
        return max([4.0 * signal.dim or 2.0, *(graph.row_bytes for graph in graphs)])

    def _parts(self, signal: Signal, params: BatchParams | None, count: int) -> "list[Part]":
        runs = [(slice(0, count), ())] if params is None else params.runs()
        return [(span, kind if isinstance(kind, str) else self._graph(signal, kind)) for span, kind in runs]

    def _graph(self, signal: Signal, variants: Variants) -> Graph | str | None:
        if not any(signal) or (self.program.has_utterance_params and not variants):
            return None
        try:
            return self.program.graph(self.backend, signal, variants, self.guarded)
        except DataError as error:
            return str(error)

    def _compute(self, data: Array, batch: BatchInfo, parts: "list[Part]", params: BatchParams | None) -> Result:
        if len(parts) == 1 and isinstance(graph := parts[0][1], Graph):
            return self._run_graph(graph, data, batch, params)
        sizes, row_shape = _shape(batch.sizes, parts)
        starts, filled = offsets_of(batch.sizes), 0
        output = self.backend.empty((sizes.sum(), *row_shape), np.float32)
        flags = np.zeros(len(sizes), np.int32)
        refusals: dict[int, str] = {}
        for span, graph in parts:
            if isinstance(graph, str):
                flags[span] = REFUSED
                refusals |= dict.fromkeys(range(span.start, span.stop), graph)
            elif graph:
                assert params
                part = BatchInfo(
                    batch.sizes[span], batch.seeds[span] if np.ndim(batch.seeds) else batch.seeds, batch.gain
                )
                part.turn, part.speakers = batch.turn, batch.speakers[span]
                part.ends_turn = batch.ends_turn and span.stop == len(sizes)
                rows = data[starts[span.start] : starts[span.stop]]
                result = self._run_graph(graph, rows, part, params[span], output[filled:])
                flags[span], sizes[span], filled = result.flags, result.sizes, filled + len(result.data)
                refusals |= {span.start + index: reason for index, reason in result.refusals.items()}
        return Result(output[:filled], sizes, flags, None, refusals)

    def _run_graph(
        self, graph: Graph, data: Array, batch: BatchInfo, params: BatchParams | None, out: Array | None = None
    ) -> Result:
        if params:
            batch.utterance_params = {key: self.backend.upload(values) for key, values in params.values().items()}
        result = graph.run(data, batch, None, out)
        if graph.steps[-1].drops_rows:
            result.flags[result.sizes == 0] |= EMPTIED
        return result


# Neighbouring utterances, and their graph; or why they fail; or None for empty matrices, which have no dimension
Part = tuple[slice, Graph | str | None]


def _shape(sizes: Sizes, parts: list[Part]) -> tuple[Sizes, tuple[int, ...]]:
    """The most rows that each utterance gives, and their shape."""
    rows, shapes = np.zeros(len(sizes), np.int64), set()
    for span, graph in parts:
        if isinstance(graph, Graph):
            rows[span] = graph.rows(sizes[span])
            shapes.add(graph.output.row_shape)
    if len(shapes) > 1:
        raise DataError(
            f"the utterances' matrices give features that differ in dimension: {sorted(dim for (dim,) in shapes)}"
        )
    return rows, max(shapes, default=(0,))
