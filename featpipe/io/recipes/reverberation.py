"""What Kaldi's wav-reverberate computes, for a batch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.reference.add_sounds import AddSounds
from featpipe.backends.reference.convolve import Convolve
from featpipe.backends.sound_bank import SoundBank
from featpipe.io.recipes.clips import Clips
from featpipe.io.recipes.commands import ReverberateOptions

# The early reflections, against which noise is measured, lie within these seconds of the response's peak.
BEFORE_PEAK, AFTER_PEAK = np.float32(0.001), np.float32(0.05)
LEAST_NOISE_POWER = float(np.finfo(np.float32).eps)


class Response(NamedTuple):
    samples: NDArray[Any]  # One channel, at Kaldi's scale
    rate: int


class AddedNoise(NamedTuple):
    samples: NDArray[Any]
    treatment: "Reverberation | None"  # What a wav-reverberate of its own does to the noise first
    snr: float
    start: float


class Reverberation(NamedTuple):
    """One channel of a call of wav-reverberate, with its sounds read. `rate` is the input's."""

    options: ReverberateOptions
    rate: int
    response: Response | None = None
    noises: Sequence[AddedNoise] = ()

    def length(self, size: int) -> int:
        """Of the output, for an input of that size."""
        if self.options.duration:
            return samples_in(self.options.duration, self.rate)
        return size + len(self.response.samples) - 1 if self.response and not self.options.shift_output else size


UNCHANGED = Reverberation(ReverberateOptions(normalize_output=False), 0)


def samples_in(seconds: float, rate: int) -> int:
    """In Kaldi's precision, so that a length or a start falls on the same sample."""
    return int(np.float32(seconds) * np.float32(rate))


def reverberate(clips: Clips, calls: Sequence[Reverberation]) -> Clips:
    """Each clip in its room and with its noises, then scaled, cut or repeated, and truncated to 16 bits."""
    wet, peaks = clips, np.zeros(len(calls), np.int64)
    dry_powers = speech_powers = clips.powers()
    if any(call.response for call in calls):
        wet, peaks, early_powers = _in_rooms(clips, calls)
        speech_powers = np.where([call.response is None for call in calls], dry_powers, early_powers)
    if any(call.noises for call in calls):
        wet = _with_noises(wet, calls, speech_powers)

    # The power is that of the whole convolution, although its tail is cut off.
    wet_powers = dry_powers if wet is clips else wet.powers()
    normalising = np.sqrt(np.divide(dry_powers, wet_powers, out=np.ones(len(calls)), where=wet_powers > 0))
    options = [call.options for call in calls]
    gains = [x.volume or (gain if x.normalize_output else 1) for x, gain in zip(options, normalising, strict=True)]
    lengths = np.array([call.length(size) for call, size in zip(calls, clips.sizes.tolist(), strict=True)])
    offsets = peaks * [x.shift_output for x in options]
    # Kaldi fills any further length by starting again, also that of the tail with --shift-output=false.
    periods = np.where(lengths > clips.sizes, clips.sizes, 0)
    return wet.excerpts("truncate", lengths, gains=gains, offsets=offsets, periods=periods)


def _in_rooms(clips: Clips, calls: Sequence[Reverberation]) -> tuple[Clips, NDArray[np.int64], NDArray[np.float64]]:
    """The full convolutions, the responses' peaks and, where noise is to be added, the early reflections' power."""
    peaks, start = np.zeros(len(calls), np.int64), 0
    whole, early = np.zeros((2, len(calls), 3), np.int64)  # Rows of `Convolve`
    for row, call in enumerate(calls):
        if call.response:
            samples, rate = call.response
            peaks[row] = peak = samples.argmax()
            whole[row] = start, len(samples), 0
            if call.noises:
                first = max(0, int(np.float32(peak) - BEFORE_PEAK * np.float32(rate)))
                end = min(len(samples), int(np.float32(peak) + AFTER_PEAK * np.float32(rate)))
                early[row] = start + first, end - first, 0
            start += len(samples)
    responses = Clips.of(clips.backend, [call.response.samples for call in calls if call.response])
    kernel = clips.backend.kernel(Convolve(SoundBank(responses.data, responses.sizes)))
    early_powers = np.zeros(len(calls))
    if early.any():
        early_powers = clips.through(kernel, early, np.where(early[:, 1], clips.sizes + early[:, 1] - 1, 0)).powers()
    return clips.through(kernel, whole, clips.sizes + np.maximum(whole[:, 1] - 1, 0)), peaks, early_powers


def _with_noises(clips: Clips, calls: Sequence[Reverberation], speech_powers: NDArray[np.float64]) -> Clips:
    """Each noise is added once, from its start on. Its own power is that of all of it, also what does not fit."""
    noises = [noise for call in calls for noise in call.noises]
    rows, columns = np.array([(row, column) for row, x in enumerate(calls) for column in range(len(x.noises))]).T
    sounds = Clips.of(clips.backend, _treated(clips, noises))
    bank = SoundBank(sounds.data, sounds.sizes)
    starts = np.array([samples_in(noise.start, call.rate) for call in calls for noise in call.noises])
    counts = np.clip(clips.sizes[rows] - starts, 0, sounds.sizes)
    wanted_powers = speech_powers[rows] * [10 ** (-noise.snr / 10) for noise in noises]
    gains = np.sqrt(wanted_powers / (sounds.powers() + LEAST_NOISE_POWER))
    params = np.zeros((len(calls), columns.max() + 1, 6))  # Rows of `AddSounds`
    params[rows, columns] = np.c_[bank.starts, bank.sizes, np.zeros(len(noises)), starts, counts, gains]
    return clips.through(clips.backend.kernel(AddSounds(bank)), params, clips.sizes)


def _treated(clips: Clips, noises: Sequence[AddedNoise]) -> list[NDArray[Any]]:
    """The samples of each noise. Those with a treatment get it as one batch, on the device of `clips`."""
    treatments = [noise.treatment for noise in noises if noise.treatment]
    if not treatments:
        return [noise.samples for noise in noises]
    sources = Clips.of(clips.backend, [noise.samples for noise in noises if noise.treatment])
    results = iter(reverberate(sources, treatments).arrays())
    return [next(results) if noise.treatment else noise.samples for noise in noises]
