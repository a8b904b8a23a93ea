import numpy as np

from featpipe.backends.reference.mask import Mask
from featpipe.common.options import option
from featpipe.engine.draws import Floats, MeasuringStep, Sizes
from featpipe.engine.step import Signal, Step
from featpipe.engine.timing import WHOLE, Timing
from featpipe.stages.base import Stage


class SpecAugment(Stage):
    """Mask bands of columns and runs of frames, which are drawn for each utterance, and perhaps warp its time."""

    name = "spec-augment"
    draws = True

    frequency_masks: int = option(2, "How many bands of columns to mask.", low=0, high=100)
    frequency_width: int = option(27, "The most columns of a band. Widths are uniform from 0.", low=0, high=1 << 30)
    time_masks: int = option(10, "How many runs of frames to mask.", low=0, high=1000)
    time_width: int = option(100, "The most frames of a run.", low=0, high=1 << 30)
    time_share: float = option(0.15, "The largest share of an utterance that all runs may cover.", low=0, high=1)
    time_warp: int = option(0, "Move one frame by up to this many, and stretch both sides.", low=0, high=10_000)
    fill: str = option("mean", "Masked values become the utterance's mean, or zero.", choices=("mean", "zero"))
    probability: float = option(1.0, "The chance that an utterance is changed at all.", low=0, high=1)

    @property
    def timing(self) -> Timing:
        return WHOLE

    def steps(self, signal: Signal, variant: None) -> list[Step]:
        return [_MaskStep(self, signal)]


class _MaskStep(MeasuringStep):
    """The numbers come in pairs, as the parameters do: whether to change anything, the warp, and each mask."""

    needs_finite = True

    def __init__(self, stage: SpecAugment, signal: Signal) -> None:
        super().__init__(Mask(stage.frequency_masks, stage.time_masks, stage.fill == "mean"), signal, timing=WHOLE)
        self.stage, self.draws = stage, 4 + 2 * (stage.frequency_masks + stage.time_masks)

    def params(self, numbers: Floats, sizes: Sizes) -> Floats:
        stage, pairs, bands = self.stage, numbers.reshape(len(numbers), -1, 2), self.stage.frequency_masks
        params, is_changed = np.zeros(pairs.shape), pairs[:, 0, :1] < stage.probability
        params[:, 0, 0] = sizes
        if warp := stage.time_warp:  # Neither frame may be the first or the last, so short utterances are not warped.
            room = (sizes - 2 * warp - 2) * is_changed[:, 0]
            source = warp + 1 + np.floor(pairs[:, 1, 0] * room)
            target = source + np.floor(pairs[:, 1, 1] * (2 * warp + 1)) - warp
            params[:, 1] = (np.array([source, target]) * (room > 0)).T
        lengths, widest = np.empty((2, len(pairs), bands + stage.time_masks))
        lengths[:, :bands] = dim = self.output.dim
        # Bands that could cover every column would erase some utterances, as the defaults would with 23 bins.
        widest[:, :bands] = min(stage.frequency_width, (dim - 1) // max(1, bands))
        lengths[:, bands:] = frames = sizes[:, None]
        widest[:, bands:] = np.minimum(frames * stage.time_share // max(1, stage.time_masks), stage.time_width)
        widths = np.floor(pairs[:, 2:, 0] * (widest + 1)) * is_changed
        params[:, 2:, 0] = firsts = np.floor(pairs[:, 2:, 1] * (lengths - widths + 1))
        params[:, 2:, 1] = firsts + widths
        return params

    def margin(self, params: Floats) -> int:
        return self.stage.time_warp + 1
