"""Add noises to each item."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Chunks, Item
from featpipe.backends.reference.energy import Measuring
from featpipe.backends.reference.history import output_of, output_rows, samples_at
from featpipe.backends.sound_bank import SoundBank
from featpipe.common.arrays import Array


class AddSounds(NamedTuple):
    """Add `gain * bank[start + (phase + t - at) % length]` to the `count` samples from `t = at` on.

    The parameters are (items, sounds, 6), each (start, length, phase, at, count, gain). With `relative` an item has
    one sound, and its gain is the ratio of the amplitude of what is added to that of the utterance.
    """

    bank: SoundBank
    relative: bool = False


class Kernel(Measuring):
    def __init__(self, spec: AddSounds) -> None:
        self.spec = spec

    @np.errstate(invalid="ignore", over="ignore")  # What is not finite passes through.
    def __call__(self, chunks: Chunks, out: Array) -> None:
        sums = self.sums_of(chunks).sum(2) if self.spec.relative else np.ones((len(chunks), 3))
        for item, sounds, (speech, noise, _) in zip(chunks, chunks.item_params, sums, strict=True):
            added = sum(sound[5] * self.sound(item, sound) for sound in sounds)
            scale = np.sqrt(speech / noise) if noise else 0
            output_of(item, out)[...] = samples_at(chunks, item, output_rows(item)) + scale * added

    def measure(self, chunks: Chunks, sums: Array) -> None:
        """The energies of the input and of its sound."""
        for item, sounds, parts in zip(chunks, chunks.item_params, sums, strict=True):
            parts[:2, 0] += np.square([samples_at(chunks, item, output_rows(item)), self.sound(item, sounds[0])]).sum(1)

    def sound(self, item: Item, params: NDArray[np.float64]) -> NDArray[np.float64]:
        start, length, phase, at, count = params[:5].astype(int)
        t, samples = output_rows(item) - at, np.zeros(item.out_size)
        inside = (t >= 0) & (t < count)
        samples[inside] = self.spec.bank.samples[start + (phase + t[inside]) % length]
        return samples
