from featpipe.common.options import option
from featpipe.engine.step import Signal, Step
from featpipe.errors import OptionError
from featpipe.stages.base import Stage
from featpipe.stages.framing import FramedStage
from featpipe.stages.paste import Paste
from featpipe.stages.processed_pitch import ProcessedPitch

INHERITED = ("sample_frequency", "frame_shift", "snip_edges", "allow_downsample", "allow_upsample")
MISPLACED = "append-pitch must come straight after fbank, mfcc, plp or spectrogram"


class AppendPitch(ProcessedPitch):
    """Add pitch features to those of the stage before, as Kaldi's `make_*_pitch.sh` scripts do.

    Unless they are given, the sample rate, the frame shift and `--snip-edges` are those of that stage.
    """

    name = "append-pitch"

    length_tolerance: int = option(2, "Frames by which the two may differ; the longer is cut.", low=0)

    def steps(self, signal: Signal, variant: None) -> list[Step]:
        raise OptionError(MISPLACED)  # It was first in its pipeline, and so was never joined.

    def joined(self, previous: Stage) -> list[Stage]:
        if not isinstance(previous, FramedStage):
            raise OptionError(MISPLACED)
        options = {name: getattr(previous, name) for name in INHERITED} | vars(self)
        options.pop("length_tolerance", None)
        return [WithPitch(previous, ProcessedPitch(**options), length_tolerance=self.length_tolerance)]


class WithPitch(Paste):
    name = AppendPitch.name  # Messages use the name that was typed.
    __init__ = Paste.__init__  # Type checkers would otherwise derive one from the options.
