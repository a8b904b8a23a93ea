"""Bare samples, with no header, as a microphone or a telephone line gives them."""

import re

from featpipe.common.options import Options, option
from featpipe.errors import DataError, OptionError
from featpipe.io.audio.recording import Recording
from featpipe.io.audio.samples import Coding, check_format
from featpipe.io.files.input import Input
from featpipe.io.limits import MAX_CHANNELS, MAX_SAMPLE_RATE

ENCODINGS = {"s16le": ("int", 2), "f32le": ("float", 4), "mulaw": ("ulaw", 1), "alaw": ("alaw", 1)}
MID_SAMPLE = "ends in the middle of a sample, so it is cut off, or --raw or --raw-channels is wrong"
_NAMES = "s16le, f32le, mulaw or alaw"
_HEADERS = re.compile(
    rb"RIFF....WAVE|NIST_1A|fLaC.\0\0\x22|OggS\0\x02|FORM....AIF|\.snd\0\0|caff\0\x01|"
    rb"ID3[\x02-\x04]\0\0|\0\0\0.ftyp|\x1aE\xdf\xa3.{1,8}B\x86",
    re.DOTALL,
)


class RawOptions(Options):
    raw: str = option("", f"The audio is bare samples of this type: {_NAMES}.")
    raw_rate: int = option(
        0, "Sample rate of bare samples, in Hz; 0 for that of the first stage.", low=0, high=MAX_SAMPLE_RATE
    )
    raw_channels: int = option(1, "Interleaved channels of bare samples.", low=1, high=MAX_CHANNELS)

    def check(self) -> None:
        if self.raw and self.raw not in ENCODINGS:
            raise OptionError(f"--raw={self.raw}: expected {_NAMES}")
        if not self.raw and (self.raw_rate or self.raw_channels != 1):
            raise OptionError("--raw-rate and --raw-channels describe bare samples, so they need --raw")

    def coding(self, stage_rate: float) -> Coding | None:
        """None without --raw. `stage_rate` is the first stage's sample rate, which is 0 if it takes features."""
        if not self.raw:
            return None
        if not stage_rate:
            raise OptionError("--raw describes audio, and the first stage takes features")
        return raw_coding(self.raw, self.raw_rate or stage_rate, self.raw_channels)


def raw_coding(encoding: str, rate: float, channels: int = 1) -> Coding:
    if encoding not in ENCODINGS:
        raise OptionError(f"{encoding!r} is not an encoding of bare samples; expected {_NAMES}")
    check_format(channels, rate)
    return Coding(*ENCODINGS[encoding], "<", channels, int(rate))


def read_raw(source: Input, coding: Coding) -> Recording:
    """Take the rest of `source` as samples."""
    refuse_header(source.peek(16), source.name)
    store = source.take()
    return Recording(coding.rows(store), f"{source.name} {MID_SAMPLE}" if len(store) % coding.block else "")


def refuse_header(start: bytes | bytearray, name: str) -> None:
    if _HEADERS.match(start):
        raise DataError(f"{name} starts with an audio header, so it is not bare samples; drop --raw")
