import numpy as np

from featpipe.backends.reference.excerpt import Excerpt
from featpipe.common.options import option
from featpipe.engine.draws import DrawingStep, Floats, Sizes
from featpipe.engine.step import Signal, Step
from featpipe.errors import OptionError
from featpipe.stages.base import Stage


class Volume(Stage):
    """Multiply the audio by a factor that is drawn for each utterance. Nothing is clipped."""

    name = "volume"
    gives_audio = draws = True

    low: float = option(0.125, "The least factor; it is not in decibels.", low=0, high=1000)
    high: float = option(2.0, "The greatest factor.", low=0, high=1000)

    def check(self) -> None:
        if self.low > self.high:
            raise OptionError(f"--low={self.low:g} is above --high={self.high:g}")

    def steps(self, signal: Signal, variant: None) -> list[Step]:
        return [_VolumeStep(self, signal)]


class _VolumeStep(DrawingStep):
    def __init__(self, stage: Volume, signal: Signal) -> None:
        super().__init__(Excerpt(), signal)
        self.stage = stage

    def params(self, numbers: Floats, sizes: Sizes) -> Floats:
        params = np.zeros((len(numbers), 3))
        params[:, :1] = self.stage.low + numbers * (self.stage.high - self.stage.low)
        return params
