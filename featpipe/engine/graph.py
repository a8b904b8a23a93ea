"""Steps bound to a back end. Offline batches, live streams and pieces of long recordings all go through `Graph.run`."""

import dataclasses
import functools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import EMPTIED, NOT_FINITE, REFUSED, TOO_LOUD, Backend, Chunks, Item, whole_chunks
from featpipe.backends.reference.guard import Guard
from featpipe.backends.reference.history import History
from featpipe.common.arrays import Array
from featpipe.common.samples import TOO_LOUD_PEAK
from featpipe.engine.draws import DrawingStep, Draws
from featpipe.engine.plan import OUT_SIZE, SEED, SIZE, Planner, nodes_of, totals_of
from featpipe.engine.speakers import Carrier, Turn
from featpipe.engine.step import Signal, SpeakerStep, Step
from featpipe.engine.timing import Counts
from featpipe.errors import DataError, OptionError
from featpipe.ragged import Ragged, offsets_of

# Past this the power spectrum would overflow float32, so it is as bad as an infinity.
AUDIO_GUARD = Guard(finite=1e13, loud=TOO_LOUD_PEAK)
FEATURE_GUARD = Guard(finite=float(np.finfo(np.float32).max), loud=np.inf)
NOT_FINITE_REASON = "it holds a NaN or an infinity"
EMPTIED_REASON = "no frame is voiced"
TOO_LOUD_REASON = "float samples should lie from -1 to 1, and these go far past that; divide them by 32768"
_REASONS = {
    NOT_FINITE: NOT_FINITE_REASON,
    TOO_LOUD: TOO_LOUD_REASON,
    REFUSED: "its pasted branches differ in length",
    EMPTIED: EMPTIED_REASON,
}


@dataclasses.dataclass(slots=True)
class BatchInfo:
    """What is known of packed chunks: arrays with a value for each, or plain numbers that hold for all.

    With the defaults each chunk is a whole utterance. `sizes` is a plain number only for a batch of one.
    """

    sizes: Counts
    seeds: Counts = 0
    gain: float = 1.0  # The power of two that brings float samples to Kaldi's scale
    utterance_params: Mapping[str, Array] = dataclasses.field(default_factory=dict)  # By key and slot, on the device
    slots: Counts | None = None  # By default, the indices in the batch
    seen: Counts = 0
    last: Any = True
    scratch: NDArray[np.int64] | None = None  # Host memory to plan in, of at least as many values as the plan
    turn: Turn | None = None  # It carries the state of `speakers` from one whole utterance to the next.
    speakers: Sequence[Hashable] = ()
    ends_turn: bool = False
    stride: int = 0  # If not 0, the rows from one chunk's start to the next, for a graph that `takes_gaps`
    waits: bool = True  # If not, the device may still be working on the result, whose `flags` are there too.


class Result(NamedTuple):
    data: Array  # On the device, complete
    sizes: NDArray[np.int64]
    flags: NDArray[np.int32]
    offsets: NDArray[np.int64] | None = None  # Of `sizes`, if they were summed while the device worked
    refusals: Mapping[int, str] = {}  # The reasons of the items that this call flagged as REFUSED
    audio: "tuple[Array, NDArray[np.int64]] | None" = None  # If asked for: what the audio stages gave, and its sizes

    @property
    def failed(self) -> NDArray[np.bool_]:
        return self.flags != 0

    def reason(self, index: int) -> str:
        """Why an item has failed."""
        return self.refusals.get(index) or next(text for flag, text in _REASONS.items() if self.flags[index] & flag)

    def check(self, keys: Sequence[str] | None) -> None:
        """Raise DataError for the first item that has failed."""
        if np.count_nonzero(self.flags):
            index = int(self.failed.argmax())
            raise DataError(f"utterance {index if keys is None else keys[index]} cannot be used: {self.reason(index)}")

    def ragged(self, data: Any) -> Ragged:
        """For a caller, with `data` in their kind of array."""
        offsets = offsets_of(self.sizes) if self.offsets is None else self.offsets
        return Ragged.of_result(data, offsets, self.failed)


class Graph:
    """Steps with their kernels. It keeps nothing between calls, so threads may share it.

    Use it within `backend.active()`. Unless `guarded`, features with a NaN fail only if a step takes their statistics.
    Audio is always checked, unless it is `trusted`: it has been checked already, or earlier steps have made it.
    """

    def __init__(
        self, steps: Sequence[Step], signal: Signal, backend: Backend, *, guarded: bool = True, trusted: bool = False
    ) -> None:
        self.steps, self.backend, self.guarded = list(steps), backend, guarded
        self.input, self.output = signal, steps[-1].output
        self.nodes = nodes_of(steps, signal)
        self.plan = Planner(self.nodes)
        self.speaker_steps = {n: node.step for n, node in enumerate(self.nodes) if isinstance(node.step, SpeakerStep)}
        self._draws = Draws({n: node.step for n, node in enumerate(self.nodes) if isinstance(node.step, DrawingStep)})
        # A user's function may take the input for one packed array.
        self.takes_gaps = bool(signal.rate) and not any(callable(n.step.spec) for n in self.nodes if not n.source)
        self._sets_lengths = any(node.step.timing.padded or not node.step.timing.scale for node in self.nodes)
        self._work = [(n.step.bind(backend), n.source, n.step.params_key, n.step.output.row_shape) for n in self.nodes]
        self._last_readers = {node.source: index for index, node in enumerate(self.nodes)}
        self._later_branches = {index for node in self.nodes for index in node.peers[1:]}  # They share an output.
        self._first_writer = min(self.nodes[-1].peers, default=len(self.nodes) - 1)  # Of the graph's output
        self._remember = backend.kernel(History())
        self._guard = backend.kernel(AUDIO_GUARD) if signal.rate and not trusted else None
        checked = guarded or any(node.step.needs_finite for node in self.nodes)
        if checked and not signal.rate and not self.nodes[0].step.flags_not_finite:
            self._guard = backend.kernel(FEATURE_GUARD)

    @functools.cached_property
    def carriers(self) -> dict[int, Carrier]:
        """By node, for the steps that follow speakers."""
        return {n: Carrier(step, self.backend) for n, step in self.speaker_steps.items() if step.follows_speakers}

    @functools.cached_property
    def row_bytes(self) -> float:
        """Of the largest output of a step, for each input row."""
        many = 1 << 36  # So many that padding to a length counts for nothing
        return self._widest(np.array([many])) / many

    def batch_bytes(self, sizes: NDArray[np.int64]) -> float:
        """Of the largest output of a step, for these whole utterances."""
        return self._widest(sizes) if self._sets_lengths else self.row_bytes * int(sizes.sum())

    def _widest(self, sizes: NDArray[np.int64]) -> int:
        # A job on a GPU is bound by the host's time for each batch. Audio counts there as 16 bits, as the input does,
        # so that stages on audio do not double the number of batches.
        sample_bytes, edges = 4 if self.backend.on_host else 2, self.plan.edge_rows(sizes, True)[1:]
        widths = [4 * node.step.output.dim or sample_bytes for node in self.nodes]
        return max(width * int(rows.sum()) for width, rows in zip(widths, edges, strict=True))

    def rows(self, seen: Counts, ended: Any = True, seeds: Counts | None = None) -> Counts:
        """The output rows that `seen` input rows determine. See `Step.rows` for `seeds`."""
        return self.plan.edge_rows(seen, ended, seeds)[-1]

    def checked(self, data: Array) -> Array:
        """`data`, which is some input of one utterance. Raises DataError if `run` would refuse it."""
        if self._guard and data.itemsize == 4:
            chunks = whole_chunks(self.backend, data, np.array([len(data)]))
            self._guard(chunks, chunks.flags)
            if (flags := self.backend.download(chunks.flags)).any():
                raise DataError(Result(data, chunks.sizes, flags).reason(0))
        return data

    def run(
        self, data: Array, batch: BatchInfo, state: Sequence[dict[str, Array]] | None = None, out: Array | None = None
    ) -> Result:
        """Take packed, contiguous `data` on the device through the steps, into the first rows of `out` if given.

        `state` holds each node's arrays by slot. Without it, every chunk must be a whole utterance.
        `out` may be on any device, and is checked before anything changes.
        """
        backend, params = self.backend, batch.utterance_params
        plans, may_overrun = self.plan(
            batch.sizes, batch.slots, batch.last, batch.seeds, batch.seen, batch.scratch, batch.stride
        )
        totals = totals_of(plans)
        if out is not None:
            self.check_out(out, totals[-1])
        flags = np.zeros(plans.shape[1], np.int32)
        if not len(flags):
            return Result(backend.empty((0, *self.output.row_shape), np.float32), batch.sizes, np.zeros(0, np.int32))
        if refusals := self._mismatches(plans) if may_overrun else {}:
            flags[list(refusals)] = REFUSED
        in_place = out is not None and backend.holds(out)
        items, drawing = [*map(plans.__getitem__, range(len(plans)))], self._draws.steps  # `list` takes longer.
        tables = backend.upload_all([*items, *self._drawn(plans), flags] if drawing else [*items, flags])
        flags, edges, turn = tables[-1], [data], batch.turn
        for index, (kernel, source, params_key, row_shape) in enumerate(self._work):
            gain = batch.gain if source == 0 else 1.0
            table, kept = self.plan.table_of[index], state[index] if state else {}
            chunks = Chunks(edges[source], gain, items[table], tables[table], flags, kept, params.get(params_key))
            if index in drawing:
                chunks.item_params = tables[len(items) + list(drawing).index(index)]
            if index == 0 and self._guard and data.itemsize == 4:  # Samples of 16 bits need no check.
                self._guard(chunks, flags)
            if turn and index in self.carriers:
                self.carriers[index].carry_whole(chunks, turn, batch.speakers, batch.ends_turn)
            if out is not None and in_place and index >= self._first_writer:
                data = out[: totals[table]]
            elif index not in self._later_branches:
                data = backend.empty((totals[table], *row_shape), np.float32)
            kernel(chunks, data)
            edges.append(data)
            if self._last_readers[source] == index:  # Its memory can go.
                edges[source] = None
            if chunks.history is not None:
                self._remember(chunks, chunks.history)
        sizes = plans[-1, :, OUT_SIZE]
        offsets = None if isinstance(batch.sizes, int) else offsets_of(sizes := sizes.copy())
        if self.steps[-1].drops_rows:
            data = data[: sizes.sum()]
        if out is not None and not in_place:
            backend.copy_into(out[: len(data)], data)
        return Result(data, sizes, backend.download(flags) if batch.waits else flags, offsets, refusals)

    def _drawn(self, plans: NDArray[np.int64]) -> Iterable[NDArray[np.float64]]:
        sizes = [plans[self.plan.table_of[index], :, SIZE] for index in self._draws.steps]
        return self._draws(plans[0, :, SEED], sizes)

    def check_out(self, out: Array, rows: int) -> None:
        usable = out.flags.c_contiguous and getattr(out.flags, "writeable", True)
        if out.dtype != np.float32 or out.shape[1:] != self.output.row_shape or len(out) < rows or not usable:
            raise OptionError(
                f"out must be contiguous, writable float32 with {self.output.dim} columns and at least {rows} rows, "
                f"not {out.dtype} of shape {out.shape}"
            )

    def _mismatches(self, plans: NDArray[np.int64]) -> dict[int, str]:
        """The items with a branch that ends too long, or that is further ahead than its history can hold."""
        reasons = {}
        for peers, join in {node.peers: node.join for node in reversed(self.nodes) if node.join}.items():
            tables = self.plan.table_of[peers.start : peers.stop]
            items: Any = Item._make(plans[tables].transpose(2, 0, 1))  # Each field is (branches, items).
            lengths = items.seen + items.size
            ahead = lengths.max(0) - (items.done[0] + items.out_size[0])
            for index in np.flatnonzero(ahead > np.where(items.last[0], join.length_tolerance, join.history)).tolist():
                reasons[index] = join.mismatch(lengths[:, index])
        return reasons
