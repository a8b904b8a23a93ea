import numpy as np

from featpipe.backends.base import Chunks, Item
from featpipe.backends.cuda.pitch_search import WARPS, Search
from featpipe.backends.cuda.runtime import PLAIN_SHARED_BYTES, launcher, record
from featpipe.backends.reference.pitch_schedule import TOLERANCE, Schedule
from featpipe.common.arrays import Array
from featpipe.common.cupy_loader import load_cupy

SEARCH_WARPS = 16  # As in best_path.cu
SCRATCH_BYTES = 128 << 20  # For the frames that are searched at once: about 15 minutes, with the usual options


def most_frames(schedule: Schedule) -> int:
    """The frames that fit on the device at once. None do if a frame is too long for a block's shared memory."""
    search, lags = schedule.search, len(schedule.search.interpolation)
    return SCRATCH_BYTES // (2 * search.padded + 8 * lags + 20) * (_shared_bytes(schedule) <= PLAIN_SHARED_BYTES)


def _shared_bytes(schedule: Schedule) -> int:
    return 4 * (2 * schedule.search.span + len(schedule.search.interpolation))


class BestPaths:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._search, self._most = schedule, Search(schedule.search), most_frames(schedule)
        rest = {"first_start": schedule.start(0), "shift": schedule.search.shift, "tolerance": TOLERANCE}
        self._hearing = record("best_path.cu", "Hearing", **schedule._asdict(), **rest)

    def __call__(self, chunks: Chunks, out: Array) -> list[Item]:
        """Track the utterances, as many at once as fit. Returns those that are too long even alone."""
        starts, sizes = (chunks.items[:, Item._fields.index(name)] for name in ("out_start", "out_size"))
        ends, first, too_long = starts + sizes, 0, []
        while first < len(chunks):
            end = int(ends.searchsorted(starts[first] + self._most, "right"))
            if end == first:
                too_long.append(Item._make(chunks.items[first].tolist()))
            elif frames := int(ends[end - 1] - starts[first]):
                self._track(chunks.table[first:end], chunks.data, frames, out)
            first = max(end, first + 1)
        return too_long

    def _track(self, items: Array, data: Array, frames: int, out: Array) -> None:
        empty, search, count = load_cupy().empty, self._schedule.search, len(items)
        variances = empty((frames, 2), np.float64)
        correlations = empty((frames, 2 * len(search.interpolation) + 1), np.float32)
        predecessors = empty((frames, search.padded), np.int16)
        find_variances, correlate_frames, search_frames = (
            launcher("best_path.cu", name, PADDED=search.padded)
            for name in ("find_variances", "correlate_frames", "search_frames")
        )
        specs, shared = (self._search.record, self._hearing), _shared_bytes(self._schedule)
        find_variances(count, 32, items, data, *specs, variances)
        correlate_frames(frames, 32 * WARPS, items, count, data, *specs, variances, correlations, shared_bytes=shared)
        search_frames(count, 32 * SEARCH_WARPS, items, self._search.record, correlations, predecessors, out)
