"""What a command line asks for: the files that it reads, and what it does to them."""

import math
from typing import NamedTuple

from featpipe.common.options import Options, option
from featpipe.errors import OptionError


class AudioCommand(NamedTuple):
    """A recording, and the effects of the programs that it is piped through, in order."""

    file: str  # An rxfilename
    effects: "tuple[Effect, ...]" = ()

    def files(self) -> list[str]:
        """All that it reads, starting with the recording."""
        sounds = (sound for effect in self.effects if isinstance(effect, Reverberate) for sound in effect.sounds())
        return [self.file, *(file for sound in sounds for file in sound.files())]


class Channel(NamedTuple):
    """Keep one channel, counting from 0."""

    number: int


class Sox(NamedTuple):
    volume: float = 1.0
    speed: float = 1.0
    rate: int = 0  # Of the output; 0 keeps the input's
    downmix: bool = False
    to_16_bits: bool = False  # Otherwise wider samples stay wide.


class ReverberateOptions(Options):
    impulse_response: str = option("", "File or command with a room's impulse response.")
    shift_output: bool = option(True, "Take out the response's delay up to its peak, and keep the input's length.")
    additive_signals: str = option("", "Files or commands with noises to add, joined by commas.")
    snrs: str = option("", "Each noise's signal-to-noise ratio in dB, joined by commas.")
    start_times: str = option("", "The second at which each noise starts, joined by commas.")
    normalize_output: bool = option(True, "Give the output the power of the input.")
    volume: float = option(0.0, "If above 0, multiply the output by this instead of normalising it.", low=0, high=1e9)
    duration: float = option(0.0, "If above 0, cut or repeat the output to this many seconds.", low=0, high=36_000)
    input_wave_channel: int = option(0, "The channel of the input to take, from 0.", low=0)
    rir_channel: int = option(0, "The channel of the response to take, from 0.", low=0)
    noise_channel: int = option(0, "The channel of each noise to take, from 0.", low=0)
    multi_channel_output: bool = option(False, "Write a channel for each of the response's, with that of each noise.")

    def check(self) -> None:
        if self.multi_channel_output and not self.impulse_response:
            raise OptionError("--multi-channel-output takes its channels from --impulse-response, so give that too")

    def noises(self) -> list[tuple[str, float, float]]:
        """Each one's rxfilename, signal-to-noise ratio and start."""
        names = [name.strip() for name in self.additive_signals.split(",") if name]
        if not names:
            return []
        snrs = _numbers("--snrs", self.snrs, len(names), low=-300, high=300)
        starts = _numbers("--start-times", self.start_times, len(names), low=0, high=1e9)
        return list(zip(names, snrs, starts, strict=True))


def _numbers(flag: str, text: str, count: int, *, low: float, high: float) -> list[float]:
    try:
        numbers = [float(part) for part in text.split(",") if part]
    except ValueError:
        numbers = [math.nan]
    # Python reads 1_0 as 10, and Kaldi as 1.
    if "_" in text or len(numbers) != count or not all(low <= number <= high for number in numbers):
        wanted = f"a number from {low:g} to {high:g} for each of the {count} --additive-signals"
        raise OptionError(f"{flag}={text}: expected {wanted}, joined by commas")
    return numbers


class NoiseSource(NamedTuple):
    sound: AudioCommand
    snr: float  # In dB
    start: float  # In seconds


class Reverberate(NamedTuple):
    """A call of wav-reverberate, with the response and the noises that its options name."""

    options: ReverberateOptions
    response: AudioCommand | None
    noises: tuple[NoiseSource, ...]

    def sounds(self) -> list[AudioCommand]:
        return ([self.response] if self.response else []) + [noise.sound for noise in self.noises]


Effect = Channel | Sox | Reverberate


class MatrixCommand(NamedTuple):
    """Matrices that are joined end to end, and then delayed by `shift` frames."""

    parts: "tuple[MatrixCommand | str, ...]"  # A string is an rxfilename, perhaps with a range.
    shift: int | None = None

    def files(self) -> list[str]:
        return [file for part in self.parts for file in ([part] if isinstance(part, str) else part.files())]
