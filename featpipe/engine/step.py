"""A step is one operation of a pipeline, with all sizes known and no device chosen."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from featpipe.backends.base import Backend, Kernel
from featpipe.common.arrays import Array
from featpipe.engine.timing import IMMEDIATE, NEVER, WHOLE, Counts, Timing, overall
from featpipe.errors import OptionError
from featpipe.io.files.spool import Spool

MAX_DRIFT = 1000  # The most frames of a length tolerance that a live stream keeps room for


class Signal(NamedTuple):
    """What passes between steps: audio at `rate` Hz, or else frames of `dim` values."""

    dim: int = 0
    rate: float = 0

    @property
    def row_shape(self) -> tuple[int, ...]:
        return () if self.rate else (self.dim,)


class Tape:
    """A whole utterance that is too long for memory, as float32 in a spool. A slice of it is an array on the device."""

    def __init__(self, backend: Backend, signal: Signal, spool: Spool, piece_bytes: int) -> None:
        self._backend, self._shape, self._spool = backend, signal.row_shape, spool
        self._row_bytes = 4 * math.prod(self._shape)
        self.piece_bytes = piece_bytes
        self.piece = max(1, piece_bytes // self._row_bytes)  # Rows to take at a time

    def pieces(self) -> Iterator[Array]:
        return (self[start : start + self.piece] for start in range(0, len(self), self.piece))

    def __len__(self) -> int:
        return len(self._spool) // self._row_bytes

    def __getitem__(self, rows: slice) -> Array:
        span = range(len(self))[rows]
        array = np.empty((len(span), *self._shape), np.float32)
        self._spool.read_into(array, span.start * self._row_bytes)
        return self._backend.upload(array)


class Step:
    """`spec` is an operation of `backends.reference`. The engine keeps the last `history` input rows of each stream,
    and for each of `fields` (name: shape, type) an array by slot that is zero when an utterance starts."""

    needs_finite = False  # A NaN would spread beyond its neighbours, so input with one is always refused.
    flags_not_finite = False  # The kernel finds such input itself, which saves a pass.
    drops_rows = False  # It yields fewer rows than planned, and corrects the host's items. No step can follow it.
    has_own_timings = False  # Each utterance has its own, and `timing` is the one that yields the most.
    params_key = ""  # The name of the utterance parameters that it gets. It follows from its stage's place.

    def __init__(
        self,
        spec: Any,
        output: Signal,
        *,
        timing: Timing = IMMEDIATE,
        history: int = 0,
        fields: Mapping[str, tuple[tuple[int, ...], DTypeLike]] | None = None,
    ) -> None:
        self.spec, self.output, self.timing, self.history, self.fields = spec, output, timing, history, fields or {}

    def bind(self, backend: Backend) -> Kernel:
        return backend.kernel(self.spec)

    @property
    def keeps_length(self) -> bool:
        return self.timing in (IMMEDIATE, WHOLE) and not self.has_own_timings

    def own_timings(self, seeds: Counts) -> NDArray[np.int64]:
        """With `has_own_timings`: a `Timing` in a row for each utterance."""
        raise NotImplementedError

    def rows(self, seen: Counts, ended: Any, seeds: Counts | None = None) -> Counts:
        """The output rows that `seen` input rows determine. Without `seeds` that may be only an upper bound."""
        if seeds is None or not self.has_own_timings:
            return self.timing.rows(seen, ended)
        timings = self.own_timings(seeds)
        return Timing(*(timings.T if np.ndim(seeds) else timings[0].tolist())).rows(seen, ended)

    def fused(self, previous: "Step") -> "Step | None":
        """One step that does the work of `previous` and of this one, and keeps the same state as `previous`."""
        return None

    def replay(self, tape: Tape, backend: Backend) -> Iterator[tuple[Array, Array | None]]:
        """For a step that needs the whole utterance, a way to bounded memory: inputs, each with utterance parameters
        or None, that are run one by one as if they were whole utterances, and whose outputs join to the result."""
        yield tape[:], None

    def outputs(self, tape: Tape, backend: Backend, seed: int) -> Iterator[Array] | None:
        """For such a step that cannot be cut as `replay` asks: its output, a piece at a time."""
        return None


class SpeakerStep(Step):
    """A step that adapts to a speaker, whose state is float64 of `speaker_shape`, and zero for a new speaker.

    An utterance starts from `chunks.utterance_params[slot, 0]`. When it has ended, the operation `carry` takes its
    totals into the speaker's state: `backends.reference.carry.Carry`, or another whose kernels take the same arguments.
    """

    follows_speakers = True  # If false, each utterance starts afresh.
    params_rows = 1  # Further rows of its utterance parameters are the step's to use.

    def __init__(self, spec: Any, output: Signal, speaker_shape: tuple[int, ...], carry: Any, **options: Any) -> None:
        super().__init__(spec, output, **options)
        self.speaker_shape, self.params_shape, self.carry = speaker_shape, (self.params_rows, *speaker_shape), carry

    def bind_measure(self, backend: Backend) -> Kernel:
        """A kernel that adds whole utterances' totals to zeros of (items, *speaker_shape), and flags any NaN."""
        raise NotImplementedError

    def stream_totals(self, fields: Mapping[str, NDArray[Any]], rows: NDArray[np.int64]) -> NDArray[np.float64]:
        """The same bits, from host copies of the fields of some streams that have had `rows` input rows."""
        raise NotImplementedError


class Join(Step):
    """Give the input to each of `branches`, which are steps in a row, and set their frames side by side.

    An empty branch gives the input itself. The longer branches are cut, by at most `length_tolerance` frames.
    """

    def __init__(self, branches: Sequence[Sequence[Step]], signal: Signal, *, length_tolerance: int = 0) -> None:
        self.branches, self.length_tolerance = branches, min(length_tolerance, NEVER)
        self.signals = [steps[-1].output if steps else signal for steps in branches]
        if any(signal.rate for signal in self.signals):
            raise OptionError("only frames can be pasted, and a branch gives audio")
        timings = [overall(step.timing for step in steps) for steps in branches]
        lags = [timing.final_bias // timing.step for timing in timings]
        timing = timings[0]._replace(final_bias=max(lags) * timings[0].step, hold=max(t.hold for t in timings))
        # The history holds the frames by which a branch is ahead of the slowest.
        ahead = 0 if timing.needs_whole else min(length_tolerance, MAX_DRIFT) + sum(lags)
        super().__init__(None, Signal(sum(signal.dim for signal in self.signals)), timing=timing, history=ahead)

    def mismatch(self, lengths: Sequence[int]) -> str:
        if max(lengths) - min(lengths) <= self.length_tolerance:
            return f"its pasted branches are over {MAX_DRIFT} frames apart, which is the limit for a live stream"
        return (
            f"cannot paste {' and '.join(map(str, lengths))} frames with --length-tolerance={self.length_tolerance}; "
            "raise it, or make --frame-shift and --snip-edges agree"
        )
