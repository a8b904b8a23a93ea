"""The options for reading audio, which jobs and live streams share."""

from featpipe.common.options import option
from featpipe.errors import OptionError
from featpipe.io.audio.raw import RawOptions


class AudioOptions(RawOptions):
    channel: int = option(-1, "The channel to take, from 0; -1 takes the first, and warns if there are more.", low=-1)
    downmix: bool = option(False, "Take the mean of the channels.")

    def check(self) -> None:
        super().check()
        if self.downmix and self.channel >= 0:
            raise OptionError("--downmix takes all the channels, and --channel one; give one of them")
