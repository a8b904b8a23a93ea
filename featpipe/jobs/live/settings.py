"""The options of `featpipe stream`."""

from featpipe.errors import OptionError
from featpipe.io.limits import MAX_CHANNELS, MAX_SAMPLE_RATE
from featpipe.options import Options, option
from featpipe.program import DEFAULT_KEY


class LiveOptions(Options):
    state: str = option("", "File that keeps open streams and speakers for the next call. If missing, start afresh.")
    finish: bool = option(False, "End the open streams at the end of input, as is always done without --state.")
    utt2spk: str = option("", "Rspecifier of each stream's speaker, whose statistics pass from stream to stream.")
    key: str = option(DEFAULT_KEY, "Name of the stream, if INPUT is a single one.")
    chunk_ms: float = option(100.0, "Most milliseconds of a single stream in one chunk.", low=0, high=3_600_000)
    raw: str = option("", "INPUT is bare samples of this type, s16le or f32le.")
    raw_rate: int = option(
        0, "Sample rate of bare samples, in Hz; 0 for that of the first stage.", low=0, high=MAX_SAMPLE_RATE
    )
    raw_channels: int = option(1, "Interleaved channels of bare samples.", low=1, high=MAX_CHANNELS)
    channel: int = option(-1, "The channel to take, from 0; -1 takes the first, and warns if there are more.", low=-1)

    def check(self) -> None:
        if not self.chunk_ms:
            raise OptionError("--chunk-ms must be more than 0")
        if len(self.key.split()) != 1 or self.key != self.key.strip():
            raise OptionError(f"--key='{self.key}': a key is one word, with no spaces")
        if self.raw not in ("", "s16le", "f32le"):
            raise OptionError(f"--raw={self.raw}: expected s16le or f32le")
        if not self.raw and (self.raw_rate or self.raw_channels != 1):
            raise OptionError("--raw-rate and --raw-channels describe bare samples, so they need --raw")
