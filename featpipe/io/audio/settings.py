"""The options for reading audio, which jobs, tools and live streams share."""

from featpipe.common.options import Options, option
from featpipe.errors import OptionError
from featpipe.io.audio.raw import RawOptions


class DamageOptions(Options):
    allow_damaged: bool = option(False, "Use what there is of audio that is cut off, damaged or joined.")


class AudioOptions(DamageOptions, RawOptions):
    channel: int = option(-1, "The channel to take, from 0. With -1, all the channels must be equal.", low=-1)
    downmix: bool = option(False, "Take the mean of the channels.")

    def check(self) -> None:
        super().check()
        if self.downmix and self.channel >= 0:
            raise OptionError("--downmix takes all the channels, and --channel one; give one of them")
