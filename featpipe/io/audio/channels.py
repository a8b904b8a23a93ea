"""What --channel and --downmix mean, offline and live."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.io.audio.recording import UnusableAudio
from featpipe.io.audio.settings import AudioOptions
from featpipe.io.rows import FLOAT, PartRows, Rows, convert_into, piece_rows

ADVICE = "choose one with --channel, counting from 0, or take their mean with --downmix=true"
# A lossy codec gives equal channels back with differences. They count as its noise if they are this many times smaller
# than the peak of the whole recording, or than the peak of their own tenth of a second.
_LOSSY_MARGIN, _LOCAL_MARGIN = 128, 16


def are_equal(rows: Rows, *, is_lossy: bool = False) -> bool:
    if not is_lossy:
        return all((piece == piece[:, :1]).all() for piece in rows.pieces())
    peak = spread = 0.0
    for piece in rows.pieces(FLOAT):
        starts = np.arange(0, len(piece), max(1, rows.rate // 10))
        peaks = np.maximum.reduceat(np.abs(piece[:, 0]), starts)
        spreads = np.maximum.reduceat(np.abs(piece - piece[:, :1]), starts).max(1)
        peak, spread = max(peak, peaks.max()), spreads.max(initial=spread, where=spreads * _LOCAL_MARGIN > peaks)
    return spread * _LOSSY_MARGIN <= peak


def chosen(rows: Rows, options: AudioOptions) -> Rows:
    """The channel or the mean that `options` ask for, and otherwise the first channel."""
    count, channel = rows.shape[1], max(0, options.channel)
    if channel >= count:
        raise UnusableAudio(f"--channel is {channel}, and the last channel that it has is {count - 1}")
    if count == 1:
        return rows
    return _Mean(rows) if options.downmix else PartRows(rows, 0, rows.shape[0], slice(channel, channel + 1))


def chosen_live(rows: Rows, options: AudioOptions) -> Rows:
    """Channels that are equal so far may differ later, when it is too late to choose."""
    if rows.shape[1] > 1 and options.channel < 0 and not options.downmix:
        raise UnusableAudio(f"this live stream has {rows.shape[1]} channels; {ADVICE}")
    return chosen(rows, options)


class _Mean(Rows):
    """The channels are added in order as doubles, and their mean is rounded to float32."""

    def __init__(self, whole: Rows) -> None:
        self._whole, self.shape, self.dtype, self.rate = whole, (whole.shape[0], 1), FLOAT, whole.rate

    def read_into(self, out: NDArray[Any], start: int = 0) -> None:
        channels = self._whole.shape[1]
        for first in range(0, len(out), step := piece_rows(channels)):
            part = out[first : first + step]
            self._whole.read_into(wide := np.empty((len(part), channels), FLOAT), start + first)
            with np.errstate(all="ignore"):
                convert_into(part, sum(wide.T[1:], wide[:, 0].astype(np.float64)) / channels)
