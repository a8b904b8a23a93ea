"""Opens the recording of a command with its effects, and reads the noises and responses that those need."""

import math
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.errors import DataError
from featpipe.io.audio import channels
from featpipe.io.audio.recording import DamagedAudio, Recording
from featpipe.io.audio.samples import INT16
from featpipe.io.audio.settings import AudioOptions
from featpipe.io.files.stamps import file_stamps, files_at
from featpipe.io.recipes.clips import Clips, check_finite, host_backend
from featpipe.io.recipes.commands import AudioCommand, Channel, NoiseSource, Reverberate, Sox
from featpipe.io.recipes.reverberation import AddedNoise, Response, Reverberation, reverberate, samples_in
from featpipe.io.recipes.sox import SoxRows
from featpipe.io.rows import PartRows, Rows, convert_into

MAX_REVERBERATED_SAMPLES = 1 << 29  # Over all channels: 9 hours at 16 kHz. As in Kaldi, they are all held at once.
KEPT_BYTES = 256 << 20  # Of noises and responses, in the whole process
LEAST_SECONDS = 32  # Read at least this much of a long noise, so that most later lines can use the same read.

OpenFile = Callable[[str], Rows]


def open_audio(command: AudioCommand, open_file: OpenFile) -> Recording:
    """The samples are computed when they are read. A flaw in any of the command's files is a flaw of the result."""
    source, sounds = Recording.of(open_file(command.file)), SoundReader(open_file)
    rows: Rows = Recording(source.samples)
    try:
        for effect in command.effects:
            if isinstance(effect, Channel) and effect.number and rows.shape[1] == 1:  # sph2pipe gives the only one.
                sounds.flaws[f"the command asks for the second channel, and {command.file} has only one"] = True
            elif isinstance(effect, Channel):
                rows = _channel(rows, effect.number, command.file)
            elif isinstance(effect, Sox):
                rows = _sox(rows, effect)
            else:
                rows = _reverberated(rows, effect, sounds, command.file)
    except BaseException:
        source.close()
        raise
    flaws = ({source.flaw: source.kaldi_reads} if source.flaw else {}) | sounds.flaws
    return Recording(rows, "; ".join(flaws), kaldi_reads=all(flaws.values()) and rows.dtype == INT16)


def with_effects(rows: Rows, effects: Iterable[Sox]) -> Recording:
    """For a manifest that asks for such changes with no command. Nothing is rounded or clipped."""
    source = Recording.of(rows)
    rows = Recording(source.samples)
    for effect in effects:
        rows = SoxRows(rows, effect, "none")
    return Recording(rows, source.flaw, is_lossy=source.is_lossy)


def _channel(rows: Rows, number: int, name: str) -> Rows:
    _check_channel(number, rows.shape[1], name)
    return PartRows(rows, 0, rows.shape[0], slice(number, number + 1), owned=True) if rows.shape[1] > 1 else rows


def _check_channel(number: int, count: int, name: str) -> None:
    if number >= count:
        raise DataError(
            f"the command asks for channel {number}, counting from 0, and the last of {name} is {count - 1}"
        )


def _sox(rows: Rows, effect: Sox) -> Rows:
    rounding = "nearest" if effect.to_16_bits or rows.dtype == INT16 else "clip"
    if effect.downmix and rows.shape[1] > 1:  # Each channel is scaled and clipped before they are mixed.
        rows = channels.chosen(SoxRows(rows, Sox(volume=effect.volume), "clip"), AudioOptions(downmix=True))
        effect = effect._replace(volume=1.0)
    is_copy = rows.dtype == INT16 and effect.volume == effect.speed == 1 and effect.rate in (0, rows.rate)
    return rows if is_copy else SoxRows(rows, effect, rounding)


def _reverberated(rows: Rows, effect: Reverberate, sounds: "SoundReader", name: str) -> Rows:
    options = effect.options
    if rows.shape[1] > 1 and "input_wave_channel" not in vars(options) and not channels.are_equal(rows):
        problem = f"{name} has {rows.shape[1]} channels that differ, and wav-reverberate takes only the first"
        sounds.flaws[f"{problem}; choose one with --input-wave-channel"] = True
    rows = _channel(rows, options.input_wave_channel, name)
    if not rows.shape[0]:
        raise DataError(f"{name} has no samples to reverberate")
    if not (effect.response and options.multi_channel_output):
        return _ReverberatedRows(rows, [sounds.reverberation(effect, rows.rate)])
    count = sounds.read(effect.response).samples.shape[1]
    return _ReverberatedRows(rows, [sounds.reverberation(effect, rows.rate, channel) for channel in range(count)])


class _ReverberatedRows(Rows):
    """Every sample depends on the power of the whole, so all are computed at the first read, by whichever thread."""

    def __init__(self, source: Rows, calls: list[Reverberation]) -> None:
        self._source, self._calls, self._lock = source, calls, threading.Lock()
        self.shape, self.dtype, self.rate = (calls[0].length(source.shape[0]), len(calls)), INT16, source.rate
        self._result: NDArray[Any] | None = None
        _check_size(max(self.shape[0], source.shape[0]) * len(calls))

    def read_into(self, out: NDArray[Any], start: int = 0) -> None:
        self.check_span(out, start)
        with self._lock:
            if self._result is None:
                clips = Clips.of(host_backend(), [_whole(self._source)[:, 0]] * len(self._calls))
                self._result = reverberate(clips, self._calls).data.reshape(len(self._calls), -1).T
        convert_into(out, self._result[start : start + len(out)])

    def close(self) -> None:
        self._source.close()


def _check_size(samples: int) -> None:
    if samples > MAX_REVERBERATED_SAMPLES:
        raise DataError(f"wav-reverberate takes and gives at most {MAX_REVERBERATED_SAMPLES:,} samples")


def _whole(rows: Rows) -> NDArray[Any]:
    try:
        samples = rows.read()
    except DamagedAudio as error:  # No part of the output can be had without all of this.
        raise DataError(error.cause) from None
    check_finite(samples)
    return samples


class Sound(NamedTuple):
    samples: NDArray[Any]  # (samples, channels)
    rate: int
    flaws: dict[str, bool]


class _Kept:
    """The sounds that any thread has read. When they take too much memory, it starts again with none."""

    def __init__(self) -> None:
        self.sounds: dict[object, Sound] = {}
        self._nbytes = 0

    def add(self, key: object, sound: Sound) -> None:
        if self._nbytes + sound.samples.nbytes > KEPT_BYTES:
            self.sounds, self._nbytes = {}, 0
        if sound.samples.nbytes <= KEPT_BYTES:
            self.sounds[key] = sound
            self._nbytes += sound.samples.nbytes


_kept = _Kept()


class SoundReader:
    """Reads noises and responses, for an utterance or a batch."""

    def __init__(self, open_file: OpenFile) -> None:
        self._open_file = open_file
        self._sounds: dict[tuple[AudioCommand, float], Sound] = {}
        self.flaws: dict[str, bool] = {}  # What is wrong with those that it gave, and whether Kaldi would go on

    def reverberation(self, effect: Reverberate, rate: int, channel: int | None = None) -> Reverberation:
        """For input at `rate`. With a `channel`, the response and each noise give that one."""
        options, response = effect.options, None
        if effect.response:
            response = Response(*self._mono(effect.response, options.rir_channel if channel is None else channel))
            if not response.samples.any():
                raise DataError(f"the response {effect.response.file} is silent, and so the speech would be")
            if response.rate != rate:  # Kaldi takes its samples as they are, which makes it another room.
                self.flaws[_other_rate(f"the response {effect.response.file}", response.rate, rate)] = True
        channel = options.noise_channel if channel is None else channel
        return Reverberation(options, rate, response, [self._noise(noise, rate, channel) for noise in effect.noises])

    def _noise(self, noise: NoiseSource, rate: int, channel: int) -> AddedNoise:
        """A noise's own last wav-reverberate differs from line to line, so only what comes before that is kept."""
        (file, effects), treatment = noise.sound, None
        last = effects[-1] if effects else None
        if not isinstance(last, Reverberate) or last.options.multi_channel_output:
            samples, own_rate = self._mono(noise.sound, channel)
        else:
            _check_channel(channel, 1, f"what wav-reverberate makes of {file}")
            options, only_fits = last.options, not (last.response or last.noises or last.options.volume)
            seconds = options.duration if only_fits else 0
            samples, own_rate = self._mono(AudioCommand(file, effects[:-1]), options.input_wave_channel, seconds)
            _check_size(size := samples_in(options.duration, own_rate))
            if seconds and samples.dtype == INT16:  # Normalising changes nothing, so the samples need no arithmetic.
                samples = samples[:size] if size <= len(samples) else np.resize(samples, size)
            else:
                treatment = self.reverberation(last, own_rate)
        if own_rate != rate:
            raise DataError(_other_rate(f"the noise {file}", own_rate, rate))
        return AddedNoise(samples, treatment, noise.snr, noise.start)

    def _mono(self, command: AudioCommand, channel: int, seconds: float = 0) -> tuple[NDArray[Any], int]:
        samples, rate, _ = self.read(command, seconds)
        _check_channel(channel, samples.shape[1], command.file)
        return np.ascontiguousarray(samples[:, channel]), rate

    def read(self, command: AudioCommand, seconds: float = 0) -> Sound:
        """All of it or, with `seconds`, at least so much of its start."""
        seconds = seconds and max(LEAST_SECONDS, 2 ** math.ceil(math.log2(seconds + 1)))
        if (sound := self._sounds.get((command, seconds))) is None:
            stamps = file_stamps(files_at(command.files()))  # So a file that has changed is read again.
            key = command, seconds, stamps.tobytes()
            if (sound := _kept.sounds.get(key)) is None:
                sound = self._from_file(command, seconds)
                if stamps.min() >= 0:
                    _kept.add(key, sound)
            self._sounds[command, seconds] = sound
        self.flaws |= sound.flaws
        return sound

    def _from_file(self, command: AudioCommand, seconds: float) -> Sound:
        recording = open_audio(command, self._open_file)
        with recording:
            length, rate = recording.shape[0], recording.rate
            if not length:
                raise DataError(f"{command.file} has no samples")
            start = PartRows(recording.samples, 0, min(length, int(seconds * rate) or length))
            _check_size(math.prod(start.shape))
            return Sound(_whole(start), rate, {recording.flaw: recording.kaldi_reads} if recording.flaw else {})


def _other_rate(name: str, rate: int, speech_rate: int) -> str:
    return f"{name} is {rate} Hz and the speech {speech_rate} Hz; give it as 'sox FILE -r {speech_rate} -t wav - |'"
