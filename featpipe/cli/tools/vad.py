"""Voice activity."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from featpipe import messages
from featpipe.backends.base import Backend
from featpipe.cli.command import Call, command
from featpipe.cli.tools.matrices import (
    TABLE_JOB,
    ComputedRows,
    Floats,
    Unusable,
    combine,
    floats,
    spans,
)
from featpipe.errors import DataError
from featpipe.io.rows import Rows, piece_rows
from featpipe.jobs.job import INCOMPLETE, Job
from featpipe.jobs.settings import JobOptions
from featpipe.jobs.sink import Features, Sink
from featpipe.jobs.task import Task
from featpipe.options import Options, option

UNVOICED = "no frame is voiced"


class Unvoiced(Options):
    omit_unvoiced_utts: bool = option(False, "Skip an utterance in which no frame is voiced.")


@command("FEATS-RSPECIFIER VAD-WSPECIFIER", "vad", Unvoiced, JobOptions, example="scp:feats.scp ark:vad.ark")
def compute_vad(call: Call) -> int:
    """Mark each frame as voiced (1) or not (0), by the energy in its first column."""
    from featpipe.cli.tools.staged import run_stages

    marks = _Marks(call[Unvoiced].omit_unvoiced_utts)
    status = run_stages(call, [call.stage("vad")], make_sink=marks.opened, skip_empty=True)
    messages.log(f"{marks.voiced} of {marks.frames} frames are voiced")
    return status or (0 if marks.voiced else INCOMPLETE)


class _Marks(Sink):
    """Writes the stage's one column as vectors, and counts the voiced frames."""

    def __init__(self, omit_unvoiced: bool) -> None:
        self._omit_unvoiced, self.voiced, self.frames = omit_unvoiced, 0, 0

    def opened(self, job: Job, task: Task) -> Self:
        self._writer = job.writer(task.sink, "vector")
        return self

    def encode(self, backend: Backend, features: Features, *, must_copy: bool) -> list[tuple[str, Floats, bool]]:
        found = [(row, marks.ravel(), not marks.any()) for row, marks in features.matrices(backend)]
        if self._omit_unvoiced:
            features.problems.update((row, UNVOICED) for row, _, is_unvoiced in found if is_unvoiced)
        return [(features.keys[row], marks, is_unvoiced) for row, marks, is_unvoiced in found]

    def write(self, shard: int, encoded: list[tuple[str, Floats, bool]]) -> int:
        for key, marks, is_unvoiced in encoded:
            self.voiced, self.frames = self.voiced + int(np.count_nonzero(marks)), self.frames + len(marks)
            if is_unvoiced and self._omit_unvoiced:
                continue
            if is_unvoiced:
                messages.warn(f"no frame of {key} is voiced")
            self._writer.write(key, marks)
        return 0

    def write_long(self, backend: Backend, shard: int, key: str, seconds: float, pieces: Iterator[Floats]) -> int:
        marks = np.concatenate([piece.flatten() for piece in pieces])
        self.write(shard, [(key, marks, not marks.any())])
        if self._omit_unvoiced and not marks.any():
            raise DataError(UNVOICED)
        return 0


@command(
    "FEATS-RSPECIFIER VAD-RSPECIFIER FEATS-WSPECIFIER", TABLE_JOB, example="scp:feats.scp ark:vad.ark ark:voiced.ark"
)
def select_voiced_frames(call: Call) -> int:
    """Keep the frames that compute-vad marked as voiced."""
    return combine(call, _voiced, ["matrix", "vector"])


def _voiced(_: str, inputs: list[Rows]) -> Rows:
    feats, marks = inputs
    if feats.shape[0] != marks.shape[0]:
        raise Unusable(f"it has {feats.shape[0]} frames but {marks.shape[0]} marks of voice activity")
    [kept] = marks.read().astype(bool).nonzero()
    if not len(kept):
        raise Unusable(UNVOICED)

    def compute(start: int, count: int) -> Floats:
        if feats.shape[0] <= piece_rows(feats.shape[1]):
            return floats(feats, 0, feats.shape[0]).take(kept[start : start + count], axis=0)
        wanted, out = kept[start : start + count], np.empty((count, feats.shape[1]), np.float32)
        for first, length in spans(feats, int(wanted[0]), int(wanted[-1]) + 1):
            here = slice(*wanted.searchsorted([first, first + length]))
            floats(feats, first, length).take(wanted[here] - first, axis=0, out=out[here], mode="clip")
        return out

    return ComputedRows((len(kept), feats.shape[1]), compute)
