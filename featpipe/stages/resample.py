from collections.abc import Sequence

from featpipe.common.options import option
from featpipe.engine.step import Signal, Step
from featpipe.errors import OptionError
from featpipe.stages.base import USUAL_RATE, Stage
from featpipe.stages.resampling import clean_resampling_steps


class Resample(Stage):
    """Bring audio of any rate to that of the features, by a clean filter. `--resample=true` puts this stage first.

    Audio that `--allow-downsample` or `--allow-upsample` covers is left to Kaldi's filter.
    """

    name = "resample"
    gives_audio = True

    sample_frequency: float = option(
        0.0, "The rate to give, in Hz; 0 for that of the features, or 16000 if none follow.", low=0, high=1_000_000
    )

    def check(self) -> None:
        if self.sample_frequency != int(self.sample_frequency):
            raise OptionError(f"--sample-frequency={self.sample_frequency:g}: expected a whole number of Hz")

    @property
    def output_rate(self) -> float:
        return self.sample_frequency or USUAL_RATE

    def before(self, later: Sequence[Stage]) -> Stage:
        following = next((x for x in later if x.input_rate or (isinstance(x, Resample) and x.sample_frequency)), None)
        if self.sample_frequency or following is None:
            return self
        bound = Resample()
        vars(bound).update(sample_frequency=following.input_rate or following.output_rate, _following=following)
        return bound

    def steps(self, signal: Signal, variant: None) -> list[Step]:
        following: Stage | None = vars(self).get("_following")
        if following and following.accepts_rate(signal.rate):
            return []
        return clean_resampling_steps(signal.rate, self.output_rate, Signal(rate=self.output_rate))
