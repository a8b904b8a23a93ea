from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Backend
from featpipe.backends.reference import vad as operation
from featpipe.common.arrays import Array
from featpipe.common.options import option
from featpipe.engine.graph import NOT_FINITE_REASON
from featpipe.engine.step import Signal, Step, Tape
from featpipe.engine.timing import WHOLE, Timing
from featpipe.errors import DataError, OptionError
from featpipe.stages.base import Stage
from featpipe.stages.context import MAX_CONTEXT
from featpipe.stages.select import Select


class Vad(Stage):
    """One column, 1 for speech and 0 for the rest, from the log energy in column 0, as `compute-vad` decides.

    It streams if `--vad-energy-mean-scale` is 0, and the context is at most 1,000 frames.
    """

    name = "vad"

    vad_energy_threshold: float = option(5.0, "A frame is loud if its log energy is above this.", low=-1e30, high=1e30)
    vad_energy_mean_scale: float = option(
        0.5, "Share of the utterance's mean log energy that is added to the threshold.", low=0, high=1e6
    )
    vad_frames_context: int = option(0, "Frames on each side that vote with a frame.", low=0, high=1_000_000_000)
    vad_proportion_threshold: float = option(0.6, "Share of those frames that must be loud.")

    def check(self) -> None:
        if not 0 < self.vad_proportion_threshold < 1:
            raise OptionError(f"--vad-proportion-threshold={self.vad_proportion_threshold:g} must lie between 0 and 1")

    @property
    def timing(self) -> Timing:
        if self.vad_energy_mean_scale or self.vad_frames_context > MAX_CONTEXT:
            return WHOLE
        return Timing.framed(1 + self.vad_frames_context, first_at_end=1)

    def steps(self, signal: Signal, variant: None) -> list[Step]:
        spec = operation.Vad(
            self.vad_energy_threshold,
            self.vad_energy_mean_scale,
            self.vad_frames_context,
            self.vad_proportion_threshold,
        )
        history = 0 if self.timing.needs_whole else 2 * spec.context
        return [*Select(columns="0").steps(signal, None), _Vote(spec, Signal(1), timing=self.timing, history=history)]


class _Vote(Step):
    needs_finite = True
    spec: operation.Vad

    def outputs(self, tape: Tape, backend: Backend, seed: int) -> Iterator[Array]:
        """The count of loud voters runs on from piece to piece, so the context may be longer than a piece."""
        spec, context, length, total = self.spec, self.spec.context, len(tape), np.float64(0)
        with np.errstate(invalid="ignore", over="ignore"):
            for piece in tape.pieces():
                # A running sum adds in order, as the CPU's kernel does, and so gives its bits.
                total = np.append(total, backend.download(piece)).cumsum()[-1]
            least = spec.least(total, length)
        if not np.isfinite(total):
            raise DataError(NOT_FINITE_REASON)

        def is_loud(start: int, count: int) -> NDArray[np.int8]:
            """For `count` frames from `start` on. Those outside the utterance count as quiet."""
            flags, before = np.zeros(count, np.int8), max(-start, 0)
            energy = backend.download(tape[start + before : max(start + count, 0)])[:, 0]
            flags[before : before + len(energy)] = energy > least
            return flags

        ahead = range(0, min(context, length), tape.piece)
        loud = sum(int(is_loud(start, min(tape.piece, context - start)).sum()) for start in ahead)
        for start in range(0, length, tape.piece):
            t = np.arange(start, min(start + tape.piece, length))
            counts = loud + np.cumsum(is_loud(start + context, len(t)) - is_loud(start - context - 1, len(t)))
            loud = int(counts[-1])
            yield backend.upload(spec.decided(counts, t, length).astype(np.float32)[:, None])
