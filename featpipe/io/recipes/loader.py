"""Reads a batch in which some utterances are commands: their files natively, and then each effect once for all."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Backend
from featpipe.errors import DataError
from featpipe.io.audio.loader import AudioLoader, Loaded
from featpipe.io.audio.segments import SegmentRules
from featpipe.io.audio.settings import AudioOptions
from featpipe.io.formats.segments import KALDI_SEGMENT
from featpipe.io.formats.values import Opener
from featpipe.io.listing import Listing
from featpipe.io.recipes.audio import SoundReader
from featpipe.io.recipes.clips import Clips, host_backend
from featpipe.io.recipes.commands import Channel, Effect, Reverberate, Sox
from featpipe.io.recipes.parsing import parse_audio
from featpipe.io.recipes.reverberation import UNCHANGED, Reverberation, reverberate
from featpipe.io.recipes.sox import Conversion, conversion, ratio_of, sox

SoxStep = tuple[float, float]  # A volume, and a ratio of input to output samples
END_MARGIN = 0.01  # In seconds. A segment that comes closer to the end may have to be trimmed, which is left to Python.
# A job's device takes a command of up to so many samples, and `host_backend` a longer one. Their results differ by
# rounding, so this must not follow the size of batches.
DEVICE_SAMPLES = 9 << 20


class _Prepared(NamedTuple):
    """The effects of a command, made ready for the rate of its file."""

    steps: list[SoxStep | Reverberation]
    rate: int  # Of the output


class _Cut(NamedTuple):
    """A segment of a command's output is computed from a slightly longer part of its file."""

    read: int  # The samples of that part
    start: int  # Where the segment lies in the output for that part
    size: int


class CommandLoader:
    """Gives what `AudioLoader` gives, and declines as it does. What it declines is read through `open_audio`."""

    def __init__(self, files: AudioLoader, backend: Backend, options: AudioOptions, min_seconds: float) -> None:
        self._files, self._backend, self._options, self._min_seconds = files, backend, options, min_seconds
        self._open_file = Opener("audio", allow_commands=False)
        self._most_samples = files.max_samples if backend is host_backend() else DEVICE_SAMPLES
        files.max_samples = max(files.max_samples, self._most_samples)

    def read(self, listing: Listing) -> Callable[[], Loaded]:
        """This does the host's work, and the function that it returns does the device's."""
        names, chains = [], []
        for location in listing.locations or ():
            command = parse_audio(location) if location and location[-1] == "|" else None
            name, effects = command if command and all(map(self._can_batch, command.effects)) else (location or "", ())
            names.append(name)
            chains.append(effects)
        sources, cuts = Listing.of(names), dict[int, _Cut]()
        if listing.segments is not None:
            sources.segments, cuts = self._widened(sources, chains, listing.segments)
        upload = self._files.read(sources)
        return lambda: self._with_effects(upload(), chains, cuts)

    def _can_batch(self, effect: Effect) -> bool:
        """A file is read as one channel, which must give what choosing among the command's channels would."""
        if isinstance(effect, Channel) or self._options.downmix:
            return False
        if isinstance(effect, Sox):
            return not effect.downmix or self._options.channel < 0
        flags = effect.options
        return self._options.channel < 0 and not (flags.input_wave_channel or flags.multi_channel_output)

    def _widened(
        self, sources: Listing, chains: list[tuple[Effect, ...]], segments: NDArray[np.float64]
    ) -> tuple[NDArray[np.float64], dict[int, _Cut]]:
        """The segments to read from the files, and the cuts. A row with effects that gets no cut is declined."""
        segments, cuts, least = segments.copy(), {}, SegmentRules().min_segment_length + END_MARGIN
        measures = self._files.measure(sources).tolist()
        for row, (start, end, channel, kind) in enumerate(segments.tolist()):
            if not chains[row]:
                continue
            segments[row, :2] = 0  # Native code declines an empty segment.
            length, rate, first_sample = measures[row]
            is_plain = kind == KALDI_SEGMENT and channel < 0 and end - start > least and length and not first_sample
            if is_plain and (found := _sox_conversion(chains[row], rate)):
                change, new_rate = found
                if (end + END_MARGIN) * new_rate * change.inputs < length * change.outputs:
                    start, end = int(start * new_rate + 0.5), int(end * new_rate + 0.5)
                    first, last, dropped = change.window(start, end, length)
                    segments[row, :2], cuts[row] = (first / rate, last / rate), _Cut(last - first, dropped, end - start)
        return segments, cuts

    def _with_effects(self, loaded: Loaded, chains: list[tuple[Effect, ...]], cuts: dict[int, _Cut]) -> Loaded:
        if not (loaded.rate and any(chains)):
            return loaded
        is_wide = loaded.data.dtype != np.int16  # Then each command decides whether it rounds, so they are declined.
        plans, rate, sounds = list[_Prepared | None](), 0, SoundReader(self._open_file)
        for row, size in enumerate(loaded.sizes.tolist()):
            is_usable = size and not (chains[row] and is_wide) and (row not in cuts or cuts[row].read == size)
            plan = self._plan(chains[row], size, loaded.rate, sounds) if is_usable else None
            if plan and plan.rate != (rate := rate or plan.rate):
                break
            plans.append(plan)
        clips = _carried_out(Clips(self._backend, loaded.data, loaded.sizes[: len(plans)]), plans)

        starts, sizes = np.zeros(len(plans), np.int64), clips.sizes.copy()
        for row, cut in cuts.items():
            if row < len(plans):
                starts[row], sizes[row] = cut.start, cut.size
        sizes *= np.array([plan is not None for plan in plans]) & (sizes / max(rate, 1) >= self._min_seconds)
        if sizes.sum() != len(clips.data):
            clips = clips.excerpts("none" if is_wide else "truncate", sizes, offsets=starts)
        return Loaded(len(sizes), clips.data, sizes, rate if len(clips.data) else 0)

    def _plan(self, effects: tuple[Effect, ...], size: float, rate: int, sounds: SoundReader) -> _Prepared | None:
        """None if something is wrong, or if the audio grows too long for a batch."""
        steps: list[SoxStep | Reverberation] = []
        sounds.flaws.clear()
        if effects and size > self._most_samples:
            return None
        try:
            for effect in effects:
                if isinstance(effect, Sox):
                    conversion(ratio := ratio_of(effect, rate))  # It refuses a ratio that is out of reach.
                    steps.append((effect.volume, ratio))
                    size, rate = size / ratio, effect.rate or rate
                elif isinstance(effect, Reverberate):
                    steps.append(call := sounds.reverberation(effect, rate))
                    size = call.length(int(size))
                if not 1 <= size <= self._most_samples:
                    return None
        except DataError:
            return None
        return None if sounds.flaws else _Prepared(steps, rate)


def _sox_conversion(effects: tuple[Effect, ...], rate: int) -> tuple[Conversion, int] | None:
    """Their filters and the rate of their output, if all the effects are those of sox and can be done."""
    ratios = []
    for effect in effects:
        if not isinstance(effect, Sox):
            return None
        ratios.append(ratio_of(effect, rate))
        rate = effect.rate or rate
    try:
        return conversion(*ratios), rate
    except DataError:
        return None


def _carried_out(clips: Clips, plans: list[_Prepared | None]) -> Clips:
    """The nth steps of all the plans go together. Each operation copies the clips that it has nothing to do for."""
    for steps in itertools.zip_longest(*(plan.steps if plan else () for plan in plans)):
        calls = [step if isinstance(step, Reverberation) else UNCHANGED for step in steps]
        changes = [step if step and call is UNCHANGED else (1, 1) for step, call in zip(steps, calls, strict=True)]
        if set(changes) != {(1, 1)}:
            clips = sox(clips, *zip(*changes, strict=True))
        if any(call is not UNCHANGED for call in calls):
            clips = reverberate(clips, calls)
    return clips
