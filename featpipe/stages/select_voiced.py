from collections.abc import Iterator

import numpy as np

from featpipe.arrays import Array
from featpipe.backends.base import Backend, Item, whole_chunks
from featpipe.backends.reference.keep_marked import KeepMarked
from featpipe.engine.graph import EMPTIED_REASON
from featpipe.engine.step import Signal, Step, Tape
from featpipe.engine.timing import WHOLE, Timing, overall
from featpipe.errors import DataError, OptionError
from featpipe.stages.base import Stage
from featpipe.stages.paste import Paste
from featpipe.stages.vad import Vad


class SelectVoiced(Vad):
    """Keep the voiced frames, as `compute-vad` and `select-voiced-frames` do together. It must be the last stage.

    The energy is column 0 of the raw features: those of the stage that takes audio, or else the pipeline's input.
    """

    name = "select-voiced"

    def after(self, earlier: list[Stage]) -> list[Stage]:
        raw = max(
            (place + 1 for place, stage in enumerate(earlier) if stage.input_rate or stage.gives_audio), default=0
        )
        if raw and earlier[raw - 1].gives_audio:
            return [*earlier, self]  # It is refused, as any stage is that takes frames there.
        timing = overall([stage.timing for stage in earlier[raw:]])
        if timing.step != timing.scale:
            raise OptionError(f"{self.name} judges the raw features, so no stage after those may change the frame rate")
        return [*earlier[:raw], WithMarks(earlier[raw:], Vad(**self.changed())), KeepVoiced()]


class WithMarks(Paste):
    name = SelectVoiced.name  # Messages use the name that was typed.
    __init__ = Paste.__init__  # Type checkers would otherwise derive one from the options.


class KeepVoiced(Stage):
    """Drop the frames whose last column is 0, and that column."""

    name = SelectVoiced.name
    must_be_last = True

    @property
    def timing(self) -> Timing:
        return WHOLE

    def steps(self, signal: Signal, variant: None) -> list[Step]:
        return [_KeepVoicedStep(KeepMarked(), Signal(signal.dim - 1), timing=WHOLE)]


class _KeepVoicedStep(Step):
    drops_rows = True

    def outputs(self, tape: Tape, backend: Backend, seed: int) -> Iterator[Array]:
        keep, kept = self.bind(backend), 0
        for start in range(0, len(tape), tape.piece):
            rows = tape[start : start + tape.piece]
            chunks = whole_chunks(backend, rows, np.array([len(rows)]))
            keep(chunks, out := backend.empty((len(rows), self.output.dim), np.float32))
            size = Item._make(chunks.items[0].tolist()).out_size
            kept += size
            yield out[:size]
        if not kept:
            raise DataError(EMPTIED_REASON)
