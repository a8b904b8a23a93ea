"""Read an utterance's best path off the search's lattice, which is held a block of frames at a time."""

from collections.abc import Iterator

import numpy as np

from featpipe.backends.reference.pitch import BEST, Floats, Kernel
from featpipe.backends.reference.pitch_schedule import Schedule
from featpipe.stages.tracker.ballasts import Ballasts, Samples

BLOCK_BYTES = 4 << 20
MAX_UNDECIDED_BYTES = 64 << 20  # Paths never meet in digital silence. Past this, the best one so far is taken.


def final_path(
    search: Kernel, schedule: Schedule, samples: Samples, block_bytes: int = BLOCK_BYTES
) -> Iterator[Floats]:
    """The best path through the utterance, in pieces."""
    ballasts, total = Ballasts(schedule, samples), schedule.frames(len(samples))
    kept = np.zeros((1, search.spec.width), np.float32)  # The undecided frames, after the frame before them
    block = -(-block_bytes // kept.nbytes)
    for first in range(0, total, block):
        end, start = min(first + block, total), schedule.start(first)
        lattice = np.empty((len(kept) + end - first, search.spec.width), np.float32)
        lattice[: len(kept)] = kept
        audio = samples[max(start, 0) : schedule.start(end - 1) + search.spec.span]
        search.advance(audio, min(start, 0), ballasts.of(first, end), lattice[len(kept) - 1 :])
        must_decide = end == total or lattice.nbytes > MAX_UNDECIDED_BYTES
        undecided = 0 if must_decide else search.undecided(lattice)
        yield search.trace(lattice, BEST)[: len(lattice) - 1 - undecided]
        kept = lattice[-undecided - 1 :]
