"""The noises or room responses that a stage's option names, read once and held in memory."""

import contextlib
import functools
import numbers
import os
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends import get_backend
from featpipe.backends.base import apply
from featpipe.backends.filters import clean_filters
from featpipe.backends.sound_bank import SoundBank
from featpipe.common.arrays import to_numpy, without_gradient
from featpipe.common.samples import TOO_LOUD_PEAK, as_samples
from featpipe.engine.graph import NOT_FINITE_REASON, TOO_LOUD_REASON
from featpipe.engine.step import Signal
from featpipe.engine.timing import WHOLE, Timing
from featpipe.errors import DataError, OptionError
from featpipe.io.rows import ArrayRows, Rows
from featpipe.stages.base import USUAL_RATE, Stage, input_rate_of
from featpipe.stages.sources import Contents

MAX_RESPONSE_SECONDS = 20
MAX_RESPONSE_HOURS = 50


class Sounds(Contents):
    """`value` is the packed samples, at Kaldi's scale, and each sound's size and rate. An array's rate is 0."""

    def __init__(self, name: str, value: tuple[NDArray[Any], NDArray[np.int64], NDArray[np.float64]]) -> None:
        super().__init__(name, value)
        self._banks: dict[tuple[float, float], SoundBank] = {}

    def bank(self, rate: float, rate_of_arrays: float) -> SoundBank:
        """All of them at `rate`. Every pipeline that has them shares it, and its copy on a GPU."""
        if (rate, rate_of_arrays) not in self._banks:
            samples, sizes, rates = self.value
            rates, bank = np.where(rates, rates, rate_of_arrays), SoundBank(samples, sizes)
            self._banks[rate, rate_of_arrays] = bank if (rates == rate).all() else _resampled(bank, rates, rate)
        return self._banks[rate, rate_of_arrays]

    def digest(self) -> str:
        return self._digest

    @functools.cached_property
    def _digest(self) -> str:
        import hashlib

        digest = hashlib.sha256()
        for array in self.value:
            digest.update(f"{array.dtype}{array.shape}".encode())
            digest.update(array)
        return digest.hexdigest()

    def __reduce__(self) -> tuple[Any, ...]:
        return Sounds, (self.name, self.value)


class SoundStage(Stage):
    """A stage that draws from `Sounds`. It needs the whole utterance, for its power."""

    gives_audio = draws = True

    @property
    def timing(self) -> Timing:
        return WHOLE

    def before(self, later: Sequence[Stage]) -> Stage:
        vars(bound := object.__new__(type(self))).update(vars(self), _rate_of_arrays=input_rate_of(later))
        return bound

    def bank(self, sounds: Sounds, signal: Signal) -> SoundBank:
        return sounds.bank(signal.rate, vars(self).get("_rate_of_arrays") or signal.rate)


class _ListedSound(NamedTuple):
    key: str
    rows: Rows  # One channel. Its rate is 0 if it was given as an array alone.

    @property
    def seconds(self) -> float:
        return self.rows.shape[0] / (self.rows.rate or USUAL_RATE)


def read_responses(given: Any, allow_commands: bool) -> Sounds:
    read, total = [], 0.0
    for sound in _each_sound(given, allow_commands, "--rirs"):
        if sound.seconds > MAX_RESPONSE_SECONDS:
            raise DataError(
                f"it lasts {sound.seconds:.1f} s, and a response may last {MAX_RESPONSE_SECONDS} s; is it a noise?",
                where=f"--rirs={_name_of(given)}",
                key=sound.key,
            )
        if (total := total + sound.seconds) > MAX_RESPONSE_HOURS * 3600:
            raise DataError(f"--rirs={_name_of(given)} has over {MAX_RESPONSE_HOURS} hours of responses; name fewer")
        read.append(_samples_of(sound, np.inf, f"--rirs={_name_of(given)}"))
    return _packed(given, read, "--rirs")


def read_noises(given: Any, allow_commands: bool, hours: float = np.inf) -> Sounds:
    """If they last longer than `hours`, the longest are cut to one length, so that they fit."""
    read, lengths, total, where = [], [], 0.0, f"--noises={_name_of(given)}"
    for sound in _each_sound(given, allow_commands, "--noises"):
        lengths.append(sound.seconds)
        if (total := total + sound.seconds) <= hours * 3600:
            read.append(_samples_of(sound, np.inf, where))
    if len(read) < len(lengths):
        read.clear()
        rising = np.sort(lengths)  # The share is what the shorter ones leave, divided among the rest.
        share = ((hours * 3600 - (rising.cumsum() - rising)) / np.arange(len(rising), 0, -1)).max()
        read = [_samples_of(sound, share, where) for sound in _each_sound(given, allow_commands, "--noises")]
    return _packed(given, [sound for sound in read if sound[0].any()], "--noises")


def _name_of(given: Any) -> str:
    return given if isinstance(given, str) else "(a list)"


def _each_sound(given: Any, allow_commands: bool, flag: str) -> Iterator[_ListedSound]:
    """Each is open until the next is taken."""
    for number, part in enumerate(given if isinstance(given, list | tuple) and not _is_pair(given) else [given]):
        if isinstance(part, str | os.PathLike):
            # A list runs no command: it may come from a pipeline file, and only single names are marked untrusted.
            yield from _each_recording(os.fspath(part), allow_commands and part is given)
            continue
        array, rate = part if _is_pair(part) else (part, 0)
        try:
            samples = _mixed_down(to_numpy(without_gradient(array)))
        except DataError as error:
            raise error.located(flag, f"array {number}") from None
        yield _ListedSound(f"array {number}", ArrayRows(samples[:, None], rate))


def _mixed_down(array: NDArray[Any]) -> NDArray[Any]:
    """At Kaldi's scale. Of two axes, the shorter has the channels."""
    if array.ndim == 2 and array.size:
        channels = array if len(array) <= array.shape[1] else array.T
        return np.array([_mixed_down(channel) for channel in channels], np.float32).mean(0)
    samples, gain = as_samples(array)
    return samples if gain == 1 else samples * gain


def _is_pair(value: Any) -> bool:
    """Samples and their rate, as `read_audio` gives them."""
    return isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], numbers.Real) and float(value[1]) >= 1


def _each_recording(name: str, allow_commands: bool) -> Iterator[_ListedSound]:
    from featpipe.io.audio.checks import checked_mono
    from featpipe.io.audio.settings import AudioOptions
    from featpipe.io.corpora.layouts import open_corpus
    from featpipe.io.corpora.settings import Reading, ReadingOptions

    # Corpora of rooms have the same file names in many folders.
    reading = Reading(allow_commands=allow_commands, options=ReadingOptions(path_keys=True), any_channels=True)
    with open_corpus(name, reading) as source:
        while listing := source.take(256, 16 << 20):
            for entry in map(listing.entry, range(len(listing))):
                with _located(entry.where, entry.key), entry.open() as rows:
                    yield _ListedSound(entry.key, checked_mono(rows, entry.key, AudioOptions(downmix=True)))


@contextlib.contextmanager
def _located(where: str, key: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise error.located(where, key) from None


def _samples_of(sound: _ListedSound, most_seconds: float, where: str) -> tuple[NDArray[Any], float]:
    """A longer sound gives that much from a place that its key decides. Only such a part may be silent."""
    rows, whole = sound.rows, sound.rows.shape[0]
    size = whole if sound.seconds <= most_seconds else max(1, int(whole * most_seconds / sound.seconds))
    samples = np.empty(size, np.int16 if rows.dtype == np.int16 else np.float32)
    with _located(where, sound.key):
        if not size:
            raise DataError("it has no samples")
        rows.read_into(samples, zlib.crc32(os.fsencode(os.path.basename(sound.key))) % (whole - size + 1))
        if not np.isfinite(peak := max(float(samples.max()), -float(samples.min()))):
            raise DataError(NOT_FINITE_REASON)
        if peak > TOO_LOUD_PEAK:
            raise DataError(TOO_LOUD_REASON)
        if not peak and size == whole:
            raise DataError("it is silent")
    return samples, rows.rate


def _packed(given: Any, sounds: list[tuple[NDArray[Any], float]], flag: str) -> Sounds:
    if not sounds:
        raise (DataError if isinstance(given, str) else OptionError)(f"{flag}={_name_of(given)} has no sound in it")
    arrays, rates = zip(*sounds, strict=True)
    return Sounds(_name_of(given), (np.concatenate(arrays), np.array(list(map(len, arrays))), np.array(rates, float)))


def _resampled(bank: SoundBank, rates: NDArray[np.float64], rate: float) -> SoundBank:
    """On the host, whatever the pipeline's device, so that all devices get the same sounds."""
    backend, sounds = get_backend("cpu"), np.split(bank.samples, bank.starts[1:])
    for own in np.unique(rates).tolist():
        for spec in clean_filters(own, rate):
            kernel = backend.kernel(spec)
            for index in np.flatnonzero(rates == own).tolist():
                sizes = np.array([len(sounds[index])])
                sounds[index] = apply(
                    backend, kernel, sounds[index], sizes, None, -(-sizes * len(spec.taps) // spec.period)
                )
    return SoundBank(np.concatenate(sounds, dtype=np.float32), np.array(list(map(len, sounds))))
