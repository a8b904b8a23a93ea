"""The stages that give audio a length: `crop` and `pad`."""

from collections.abc import Iterator

import numpy as np

from featpipe.backends.base import Backend
from featpipe.backends.reference.excerpt import Excerpt
from featpipe.common.arrays import Array
from featpipe.common.options import option
from featpipe.engine.draws import DrawingStep, Floats, Sizes
from featpipe.engine.step import Signal, Step, Tape
from featpipe.engine.timing import NEVER, WHOLE, Timing
from featpipe.errors import OptionError
from featpipe.stages.base import Stage

MAX_SECONDS = 3600


class _LengthStage(Stage):
    gives_audio = True

    seconds: float = option(0.0, "The length. It must be given.", low=0, high=MAX_SECONDS)

    def check(self) -> None:
        if not self.seconds:
            raise OptionError("--seconds must give the length, as in --seconds=3")

    def size(self, rate: float) -> int:
        """In samples."""
        return max(1, round(self.seconds * rate))


class Pad(_LengthStage):
    """Add zeros to audio that is shorter than a length, as Whisper needs. Longer audio is not cut."""

    name = "pad"

    def steps(self, signal: Signal, variant: None) -> list[Step]:
        return [Step(Excerpt(), signal, timing=Timing(padded=self.size(signal.rate)))]


class Crop(_LengthStage):
    """Take a stretch of the audio, from a place that is drawn for each utterance."""

    name = "crop"
    draws = True

    pad: str = option("wrap", "Shorter audio is repeated, or followed by zeros.", choices=("wrap", "zeros"))

    @property
    def timing(self) -> Timing:
        return WHOLE

    def steps(self, signal: Signal, variant: None) -> list[Step]:
        return [CropStep(self.size(signal.rate), self.pad == "wrap", signal)]


class CropStep(DrawingStep):
    def __init__(self, size: int, wraps: bool, signal: Signal) -> None:
        # Empty audio cannot be repeated, so it stays empty.
        super().__init__(Excerpt(), signal, timing=Timing(scale=0, final_bias=size, hold=NEVER, least=int(wraps)))
        self.size, self.wraps = size, wraps

    def params(self, numbers: Floats, sizes: Sizes) -> Floats:
        params = np.ones((len(numbers), 3))
        params[:, 1] = np.floor(numbers[:, 0] * np.maximum(sizes - self.size + 1, 0))
        params[:, 2] = sizes * self.wraps
        return params

    def starts(self, seeds: Sizes, sizes: Sizes) -> Floats:
        """In samples."""
        return self.drawn(seeds, sizes)[:, 1]

    def outputs(self, tape: Tape, backend: Backend, seed: int) -> Iterator[Array] | None:
        if len(tape) < self.size:
            return None
        start = int(self.starts(np.array([seed]), np.array([len(tape)]))[0])
        end = start + self.size
        return (tape[at : min(at + tape.piece, end)] for at in range(start, end, tape.piece))
