from collections.abc import Iterator

from featpipe.backends.base import Backend
from featpipe.backends.reference.keep_marked import KeepMarked
from featpipe.common.arrays import Array
from featpipe.engine.step import Signal, Step, Tape
from featpipe.engine.timing import WHOLE, Timing
from featpipe.errors import OptionError
from featpipe.stages.base import Stage, leaves_of
from featpipe.stages.paste import Paste
from featpipe.stages.vad import Vad

MANY_FRAMES = 1 << 40  # More than any stage waits for


class SelectVoiced(Vad):
    """Keep the voiced frames, as `compute-vad` and `select-voiced-frames` do together. It must be the last stage.

    The energy is column 0 of the raw features: those of the stage that takes audio, or else the pipeline's input.
    """

    name = "select-voiced"

    def after(self, earlier: list[Stage]) -> list[Stage]:
        takes_audio = [place for place, stage in enumerate(earlier) if stage.input_rate or stage.gives_audio]
        raw = takes_audio[-1] + 1 if takes_audio else 0  # So many stages make the raw features.
        if raw and earlier[raw - 1].gives_audio:
            return [*earlier, self]  # It is refused, as any stage is that takes frames there.
        for stage in leaves_of(earlier[raw:]):
            if stage.timing.rows(MANY_FRAMES, True) != MANY_FRAMES:
                raise OptionError(
                    f"{self.name} judges the raw features, so no stage after those may change the frame rate or the "
                    f"number of frames, and {stage.name} does"
                )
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

    def replay(self, tape: Tape, backend: Backend) -> Iterator[tuple[Array, None]]:
        return ((piece, None) for piece in tape.pieces())
