"""Steps bound to a back end. Offline batches, live streams and pieces of long recordings all go through `Chain.run`."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from featpipe import messages
from featpipe.arrays import Array
from featpipe.backends.base import NOT_FINITE, TOO_LOUD, Backend, Chunks
from featpipe.backends.reference.guard import Guard
from featpipe.backends.reference.history import History
from featpipe.backends.reference.statistics import Statistics
from featpipe.engine.adaptive import AdaptiveStep
from featpipe.engine.plan import Planner
from featpipe.engine.speakers import Speakers
from featpipe.engine.step import Signal, Step
from featpipe.engine.timing import Counts
from featpipe.errors import OptionError
from featpipe.inputs import TOO_LOUD_PEAK
from featpipe.ragged import Ragged, offsets_of

# Past this the power spectrum would overflow float32, so it is as bad as an infinity.
AUDIO_GUARD = Guard(finite=1e13, loud=TOO_LOUD_PEAK)
FEATURE_GUARD = Guard(finite=float(np.finfo(np.float32).max), loud=np.inf)
NOT_FINITE_REASON = "it holds a NaN or an infinity"


@dataclasses.dataclass(slots=True)
class Batch:
    """What is known of packed chunks: arrays with a value for each, or plain numbers that hold for all.

    With the defaults each chunk is a whole utterance. `sizes` is a plain number only for a batch of one.
    """

    sizes: Counts
    seeds: Counts = 0
    gain: float = 1.0  # The power of two that brings float samples to Kaldi's scale
    own: Mapping[int, Array] = dataclasses.field(default_factory=dict)  # By stage, then by slot, on the device
    speakers: tuple[Speakers, Sequence[Hashable]] | None = None  # With each whole utterance's speaker
    slots: Counts | None = None  # By default, the places in the batch
    seen: Counts = 0
    last: Any = True
    scratch: NDArray[np.int64] | None = None  # Host memory to plan in, of at least `Planner.scratch_size`


class Result(NamedTuple):
    data: Array  # On the device, complete
    sizes: Counts
    flags: NDArray[np.int32]
    offsets: NDArray[np.int64] | None = None  # Of `sizes`, if they were summed while the device worked

    @property
    def failed(self) -> NDArray[np.bool_]:
        return self.flags & NOT_FINITE != 0

    def warn_if_loud(self) -> None:
        if TOO_LOUD in self.flags:
            text = "float samples should lie between -1 and 1, and these go far past that; divide by 32768"
            messages.warn(text, topic="float samples far past full scale")

    def ragged(self, data: Any) -> Ragged:
        """For a caller, with `data` in their kind of array."""
        offsets = offsets_of(self.sizes) if self.offsets is None else self.offsets
        if not np.count_nonzero(self.flags):
            return Ragged.of_result(data, offsets, np.zeros(len(self.flags), bool))
        self.warn_if_loud()
        return Ragged.of_result(data, offsets, self.failed)


class Chain:
    """It keeps nothing between calls, so threads may share it. Use it within `backend.active()`.

    Unless `guarded`, features with a NaN fail only if a step takes statistics of them.
    """

    def __init__(self, steps: Sequence[Step], signal: Signal, backend: Backend, *, guarded: bool = True) -> None:
        self.steps, self.backend, self.guarded = list(steps), backend, guarded
        self.signals = [signal, *(step.output for step in steps)]
        self.input, self.output = signal, self.signals[-1]
        self.plan = Planner(steps)
        self._kernels = [step.bind(backend) for step in steps]
        self._remember = backend.kernel(History())
        self._guard = None
        if signal.rate:
            self._guard = backend.kernel(AUDIO_GUARD)
        elif steps and not steps[0].flags_not_finite and (guarded or any(step.needs_finite for step in steps)):
            self._guard = backend.kernel(FEATURE_GUARD)
        self.adaptive = next((step for step in steps if isinstance(step, AdaptiveStep)), None)
        self._measure = backend.kernel(Statistics(self.adaptive.spec.cmn_window)) if self.adaptive else None

    def rows(self, seen: Counts, ended: Any = True) -> Counts:
        """The output rows that `seen` input rows determine."""
        for step in self.steps:
            seen = step.rows(seen, ended)
        return seen

    def layout(self) -> list[dict[str, tuple[tuple[int, ...], DTypeLike]]]:
        """The shape and type of what each step keeps for one slot."""
        return [
            {**step.fields, **({"history": ((step.history, *signal.row_shape), np.float32)} if step.history else {})}
            for step, signal in zip(self.steps, self.signals, strict=False)
        ]

    def run(
        self, data: Array, batch: Batch, state: Sequence[dict[str, Array]] | None = None, out: Array | None = None
    ) -> Result:
        """Take packed, contiguous `data` on the device through the steps, into the first rows of `out` if given.

        `state` holds each step's arrays by slot. Without it, every chunk must be a whole utterance.
        `out` may be on any device, and is checked before anything changes.
        """
        backend, gain = self.backend, batch.gain
        plans, totals, sizes = self.plan(batch.sizes, batch.slots, batch.last, batch.seeds, batch.seen, batch.scratch)
        if out is not None:
            self.check_out(out, totals[-1])
        in_place = out is not None and backend.holds(out)
        flags = backend.zeros(1 if isinstance(sizes, int) else len(sizes), np.int32)
        if not len(flags):
            return Result(backend.empty((0, *self.output.row_shape), np.float32), sizes, np.zeros(0, np.int32))
        tables = backend.upload(plans)
        for index, step in enumerate(self.steps):
            kept = state[index] if state else {}
            chunks = Chunks(data, gain, plans[index], tables[index], flags, kept, batch.own.get(step.stage))
            if index == 0 and self._guard and data.itemsize == 4:
                self._guard(chunks, flags)
            if batch.speakers and step is self.adaptive:
                self._carry_speakers(chunks, *batch.speakers)
            if out is not None and in_place and step is self.steps[-1]:
                data = out[: totals[index]]
            else:
                data = backend.empty((totals[index], *step.output.row_shape), np.float32)
            self._kernels[index](chunks, data)
            if chunks.history is not None:
                self._remember(chunks, chunks.history)
            gain = 1.0
        offsets = None if isinstance(sizes, int) else offsets_of(sizes)
        if out is not None and not in_place:
            if isinstance(out, np.ndarray):
                backend.download(data, out[: len(data)])
            else:
                out[: len(data)].set(backend.download(data))
        return Result(data, sizes, backend.download(flags), offsets)

    def check_out(self, out: Array, rows: int) -> None:
        usable = out.flags.c_contiguous and getattr(out.flags, "writeable", True)
        if out.dtype != np.float32 or out.shape[1:] != self.output.row_shape or len(out) < rows or not usable:
            raise OptionError(
                f"out must be contiguous, writable float32 with {self.output.dim} columns and at least {rows} rows, "
                f"not {out.dtype} of shape {out.shape}"
            )

    def _carry_speakers(self, chunks: Chunks, speakers: Speakers, names: Sequence[Hashable]) -> None:
        assert self._measure
        backend, shape = self.backend, (len(chunks), 2, chunks.data.shape[1] + 1)
        statistics = backend.zeros(shape, np.float64)
        self._measure(chunks, statistics)
        own = (
            np.zeros((shape[0], 2, *shape[1:]))
            if chunks.utterance_params is None
            else backend.download(chunks.utterance_params).copy()
        )
        speakers.carry(names, own, backend.download(statistics), backend.download(chunks.flags) & NOT_FINITE != 0)
        chunks.utterance_params = backend.upload(own)
