from collections.abc import Iterator

from featpipe.backends.base import Backend
from featpipe.backends.reference import reverse as operation
from featpipe.common.arrays import Array
from featpipe.engine.step import Signal, Step, Tape
from featpipe.engine.timing import WHOLE, Timing
from featpipe.stages.base import Stage


class Reverse(Stage):
    """Put the frames of each utterance in the opposite order, as `reverse-feats` does."""

    name = "reverse"

    @property
    def timing(self) -> Timing:
        return WHOLE

    def steps(self, signal: Signal, variant: None) -> list[Step]:
        return [_FromTheEnd(operation.Reverse(), signal, timing=WHOLE)]


class _FromTheEnd(Step):
    def replay(self, tape: Tape, backend: Backend) -> Iterator[tuple[Array, None]]:
        for start in reversed(range(0, len(tape), tape.piece)):
            yield tape[start : start + tape.piece], None
