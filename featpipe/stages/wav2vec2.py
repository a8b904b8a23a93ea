from featpipe.backends.reference.excerpt import Excerpt
from featpipe.common.options import option
from featpipe.common.samples import FULL_SCALE
from featpipe.engine.step import Signal, Step
from featpipe.engine.timing import IMMEDIATE, WHOLE, Timing
from featpipe.errors import SampleRateError
from featpipe.stages.base import Stage
from featpipe.stages.cmvn import Cmvn

VARIANCE_EPSILON = 1e-7


class Wav2Vec2(Stage):
    """The samples themselves as features, with zero mean and unit variance, as Wav2Vec2, HuBERT and WavLM take them.

    They are one column, which Python gives as the shape (samples,).
    """

    name = "wav2vec2"
    gives_vector = True

    sample_frequency: float = option(16000.0, "Sample rate of the audio, in Hz.", low=1, high=1_000_000)
    normalize: bool = option(True, "If false, the samples stay as they are, with a full scale of 1, as for Moonshine.")

    @property
    def input_rate(self) -> float:
        return self.sample_frequency

    @property
    def timing(self) -> Timing:
        return WHOLE if self.normalize else IMMEDIATE

    def steps(self, signal: Signal, variant: None) -> list[Step]:
        if signal.rate != self.sample_frequency:
            raise SampleRateError(
                f"the audio is {signal.rate:g} Hz but --sample-frequency is {self.sample_frequency:g}"
            )
        normalising = Cmvn(norm_vars=True, variance_epsilon=VARIANCE_EPSILON).steps(Signal(1), None)
        return [Step(Excerpt(1 / FULL_SCALE), Signal(1)), *(normalising if self.normalize else [])]
