"""The options of `featpipe stream`."""

from featpipe.common.options import option
from featpipe.errors import OptionError
from featpipe.execution.program import DEFAULT_KEY
from featpipe.io.audio.settings import AudioOptions


class LiveOptions(AudioOptions):
    state: str = option("", "File that keeps open streams and speakers for the next call. If missing, start afresh.")
    finish: bool = option(False, "End the open streams at the end of input, as is always done without --state.")
    utt2spk: str = option("", "Rspecifier of each stream's speaker, whose statistics pass from stream to stream.")
    key: str = option(DEFAULT_KEY, "Name of the stream, if INPUT is a single one.")
    chunk_ms: float = option(100.0, "Most milliseconds of a single stream in one chunk.", low=0, high=3_600_000)
    max_streams: int = option(16384, "Most streams that are open at once; one more is skipped.", low=1, high=1 << 24)

    def check(self) -> None:
        super().check()
        if not self.chunk_ms:
            raise OptionError("--chunk-ms must be more than 0")
        if self.key.split() != [self.key]:
            raise OptionError(f"--key='{self.key}': a key is one word, with no spaces")
