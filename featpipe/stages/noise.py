import dataclasses
import functools
from typing import Any, Self

import numpy as np

from featpipe.backends.reference.add_sounds import AddSounds
from featpipe.backends.sound_bank import SoundBank
from featpipe.common.options import declared, option
from featpipe.engine.draws import Floats, MeasuringStep, Sizes
from featpipe.engine.step import Signal, Step
from featpipe.engine.timing import WHOLE
from featpipe.errors import OptionError
from featpipe.stages.sounds import Sounds, SoundStage, read_noises


class Noise(SoundStage):
    """Add a noise that is drawn for each utterance, from a random place in it and in a loop."""

    name = "noise"

    noises: Any = option(None, "The noises: a folder, or any other INPUT of `run`.", read=read_noises)
    snr_low: float = option(10.0, "The least ratio of the speech's power to the noise's, in dB.", low=-60, high=200)
    snr_high: float = option(20.0, "The greatest ratio.", low=-60, high=200)
    probability: float = option(1.0, "The chance that an utterance gets a noise.", low=0, high=1)
    hours: float = option(10.0, "Of more noise than this, each file gives an equal share.", low=1e-6, high=1000)

    def check(self) -> None:
        if self.noises is None:
            raise OptionError("--noises must name the noises to add, such as a folder of them")
        if self.snr_low > self.snr_high:
            raise OptionError(f"--snr-low={self.snr_low:g} is above --snr-high={self.snr_high:g}; give both")

    def loaded(self, allow_commands: bool) -> Self:
        if isinstance(self.noises, Sounds):
            return self
        field = declared(Noise)["noises"]._replace(read=functools.partial(read_noises, hours=self.hours))
        return dataclasses.replace(self, noises=field.load(self.noises, allow_commands))

    def steps(self, signal: Signal, variant: None) -> list[Step]:
        return [_NoiseStep(self.bank(self.noises, signal), self, signal)]


class _NoiseStep(MeasuringStep):
    draws = 4

    def __init__(self, bank: SoundBank, stage: Noise, signal: Signal) -> None:
        super().__init__(AddSounds(bank, relative=True), signal, timing=WHOLE)
        self.stage, self.sounds = stage, np.zeros((len(bank.sizes), 6))
        self.sounds[:, 0], self.sounds[:, 1] = bank.starts, bank.sizes

    def params(self, numbers: Floats, sizes: Sizes) -> Floats:
        stage, (chance, which, phase, level) = self.stage, numbers.T
        params = self.sounds.take((which * len(self.sounds)).astype(np.int64), 0)
        params[:, 2], params[:, 4] = np.floor(phase * params[:, 1]), sizes * (chance < stage.probability)
        params[:, 5] = 10 ** ((stage.snr_low + level * (stage.snr_high - stage.snr_low)) / -20)
        return params[:, None]
