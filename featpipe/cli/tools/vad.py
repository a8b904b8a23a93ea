"""Voice activity."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from featpipe.backends.base import Backend
from featpipe.cli.command import Call, command
from featpipe.cli.tools.matrices import TABLE_JOB, Floats, Skip, map_matrices
from featpipe.common import messages
from featpipe.common.options import Options, option
from featpipe.errors import DataError
from featpipe.jobs.job import INCOMPLETE, Job
from featpipe.jobs.settings import JobOptions
from featpipe.jobs.sink import Features, Sink
from featpipe.jobs.task import Task

UNVOICED = "no frame is voiced"


class Unvoiced(Options):
    omit_unvoiced_utts: bool = option(False, "Skip an utterance in which no frame is voiced.")


@command("FEATS-RSPECIFIER VAD-WSPECIFIER", "vad", Unvoiced, JobOptions, example="scp:feats.scp ark:vad.ark")
def compute_vad(call: Call) -> int:
    """Mark each frame as voiced (1) or not (0), by the energy in its first column."""
    from featpipe.cli.tools.staged import run_stages

    marks = _VadSink(call[Unvoiced].omit_unvoiced_utts)
    status = run_stages(call, [call.stage("vad")], make_sink=marks.opened, skip_empty=True)
    messages.log(f"{marks.voiced} of {marks.frames} frames are voiced")
    return status or (0 if marks.voiced else INCOMPLETE)


class _VadSink(Sink):
    """Writes the stage's one column as vectors, and counts the voiced frames."""

    def __init__(self, omit_unvoiced: bool) -> None:
        self._omit_unvoiced, self.voiced, self.frames = omit_unvoiced, 0, 0

    def opened(self, job: Job, task: Task) -> Self:
        self._writer = job.writer(task.sink, "vector")
        return self

    def encode(self, backend: Backend, features: Features, *, must_copy: bool) -> list[tuple[str, Floats]]:
        found = [(row, marks.ravel()) for row, marks in features.matrices(backend)]
        if self._omit_unvoiced:
            features.problems.update((row, UNVOICED) for row, marks in found if not marks.any())
        return [(features.keys[row], marks) for row, marks in found]

    def write(self, shard: int, encoded: list[tuple[str, Floats]]) -> int:
        for key, marks in encoded:
            if self._keeps(key, int(np.count_nonzero(marks)), len(marks)):
                self._writer.write(key, marks)
        return 0

    def write_long(self, backend: Backend, shard: int, key: str, seconds: float, pieces: Iterator[Floats]) -> int:
        def counted() -> Iterator[Floats]:
            voiced = frames = 0
            for marks in pieces:
                voiced, frames = voiced + int(np.count_nonzero(marks)), frames + len(marks)
                yield marks
            if not self._keeps(key, voiced, frames):
                raise DataError(UNVOICED)

        return self._writer.write_chunks(key, counted())

    def _keeps(self, key: str, voiced: int, frames: int) -> bool:
        """Counts an utterance's frames, and says whether it is to be written."""
        self.voiced, self.frames = self.voiced + voiced, self.frames + frames
        if not voiced and not self._omit_unvoiced:
            messages.warn(f"no frame of {key} is voiced")
        return voiced > 0 or not self._omit_unvoiced


@command(
    "FEATS-RSPECIFIER VAD-RSPECIFIER FEATS-WSPECIFIER", TABLE_JOB, example="scp:feats.scp ark:vad.ark ark:voiced.ark"
)
def select_voiced_frames(call: Call) -> int:
    """Keep the frames that compute-vad marked as voiced."""
    return map_matrices(call, _voiced, ["matrix", "vector"])


def _voiced(feats: Floats, marks: Floats) -> Floats:
    if len(feats) != len(marks):
        raise Skip(f"it has {len(feats)} frames but {len(marks)} marks of voice activity")
    [voiced] = (marks != 0).nonzero()
    if not len(voiced):
        raise Skip(UNVOICED)
    return feats.take(voiced, axis=0)
