from typing import Any

import numpy as np

from featpipe.backends.reference.convolve import Convolve
from featpipe.backends.sound_bank import SoundBank
from featpipe.common.options import option
from featpipe.engine.draws import LARGEST_BLOCK, Floats, MeasuringStep, Sizes
from featpipe.engine.step import Signal, Step
from featpipe.engine.timing import WHOLE
from featpipe.errors import OptionError
from featpipe.stages.sounds import SoundStage, read_responses


class Reverb(SoundStage):
    """Convolve with a room's response that is drawn for each utterance, as `wav-reverberate` does.

    The result is shifted to the response's peak, and has the length and the power of the input.
    """

    name = "reverb"

    rirs: Any = option(None, "The responses: a folder, or any other INPUT of `run`.", read=read_responses)
    probability: float = option(1.0, "The chance that an utterance gets a room.", low=0, high=1)

    def check(self) -> None:
        if self.rirs is None:
            raise OptionError("--rirs must name the responses of rooms, such as a folder of them")

    def steps(self, signal: Signal, variant: None) -> list[Step]:
        return [_ReverbStep(self.bank(self.rirs, signal), self.probability, signal)]


class _ReverbStep(MeasuringStep):
    draws = 2

    def __init__(self, bank: SoundBank, probability: float, signal: Signal) -> None:
        super().__init__(Convolve(bank, keep_power=True), signal, timing=WHOLE)
        peaks = [response.argmax() for response in np.split(bank.samples, bank.starts[1:])]
        self.responses, self.probability = np.array([bank.starts, bank.sizes, peaks], float).T.copy(), probability

    def params(self, numbers: Floats, sizes: Sizes) -> Floats:
        chosen = (numbers[:, 1] * len(self.responses)).astype(np.int64)
        return self.responses.take(chosen, 0) * (numbers[:, :1] < self.probability)

    def margin(self, params: Floats) -> int:
        return int(params[1]) + 3 * LARGEST_BLOCK
