from collections.abc import Sequence

from featpipe.engine.step import Signal, Step
from featpipe.stages.base import Stage
from featpipe.stages.resampling import clean_resampling_steps


class Resample(Stage):
    """Bring audio of any rate to that of the features, by a clean filter. `--resample=true` puts this stage first.

    Audio that `--allow-downsample` or `--allow-upsample` covers is left to Kaldi's filter.
    """

    name = "resample"
    gives_audio = True

    def before(self, later: Sequence[Stage]) -> Stage:
        bound = Resample()
        vars(bound)["_features"] = next(stage for stage in later if stage.input_rate)
        return bound

    def steps(self, signal: Signal, variant: None) -> list[Step]:
        features: Stage = vars(self)["_features"]
        if features.accepts_rate(signal.rate):
            return []
        return clean_resampling_steps(signal.rate, features.input_rate, Signal(rate=features.input_rate))
