"""Lays the decoded stretches of a file's tracks out in time, as one recording."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.io.audio.samples import check_format
from featpipe.io.rows import Rows


class Stretch(NamedTuple):
    """Samples of one track that follow each other without a gap."""

    start: float  # Seconds from the start of the recording
    samples: Rows


def laid_out(tracks: Sequence[Sequence[Stretch]]) -> Rows:
    """Each track adds its channels, and is silent between its stretches. All of those have one sample rate."""
    if len(tracks) == 1 and len(tracks[0]) == 1 and not tracks[0][0].start:
        return tracks[0][0].samples
    return _Timeline(tracks)


class _Timeline(Rows):
    def __init__(self, tracks: Sequence[Sequence[Stretch]]) -> None:
        self.rate = tracks[0][0].samples.rate
        self.dtype = np.result_type(*{samples.dtype for track in tracks for _, samples in track})
        self._parts: list[tuple[int, slice, Rows]] = []  # The first row and the columns that each stretch fills
        length = channels = 0
        for track in tracks:
            end, width = 0, max(samples.shape[1] for _, samples in track)
            for start, samples in track:
                first, columns = max(end, round(start * self.rate)), samples.shape[1]
                # A mono stretch of a stereo track goes into both channels.
                self._parts.append((first, slice(channels, channels + (width if columns == 1 else columns)), samples))
                end = first + samples.shape[0]
            length, channels = max(length, end), channels + width
        check_format(channels, self.rate)
        self.shape = length, channels

    def read_into(self, out: NDArray[Any], start: int = 0) -> None:
        self.check_span(out, start)
        out = out.reshape(len(out), self.shape[1])
        out[...] = 0
        for first, columns, samples in self._parts:
            low, high = max(start, first), min(start + len(out), first + samples.shape[0])
            if low < high:
                samples.read_into(values := np.empty((high - low, samples.shape[1]), out.dtype), low - first)
                out[low - start : high - start, columns] = values
