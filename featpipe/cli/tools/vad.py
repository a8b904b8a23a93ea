"""Voice activity."""

from collections.abc import Iterator
from typing import Self

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Backend
from featpipe.cli.command import Call, command
from featpipe.cli.tools.matrices import (
    TABLE_JOB,
    ComputedRows,
    Floats,
    Unusable,
    combine,
    end_to_end,
    floats,
    spans,
)
from featpipe.common import messages
from featpipe.common.options import Options, option
from featpipe.errors import DataError
from featpipe.io.rows import PartRows, Rows, piece_rows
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

        return self._writer.write_pieces(key, counted())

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
    return combine(call, _voiced, ["matrix", "vector"])


def _voiced(_: str, inputs: list[Rows]) -> Rows:
    feats, marks = inputs
    if feats.shape[0] != marks.shape[0]:
        raise Unusable(f"it has {feats.shape[0]} frames but {marks.shape[0]} marks of voice activity")
    if feats.shape[0] <= piece_rows(feats.shape[1]):
        voiced = _voiced_piece(feats, marks, hold_marks=True)
    else:
        voiced = end_to_end([_voiced_piece(PartRows(feats, *span), PartRows(marks, *span)) for span in spans(feats)])
    if not voiced.shape[0]:
        raise Unusable(UNVOICED)
    return voiced


def _voiced_piece(feats: Rows, marks: Rows, *, hold_marks: bool = False) -> Rows:
    """The voiced frames of one piece. Unless it holds its marks, it reads them again with the frames."""
    kept = _marked(marks)
    held = kept if hold_marks else None

    def compute(start: int, count: int) -> Floats:
        places = _marked(marks) if held is None else held
        return floats(feats, 0, feats.shape[0]).take(places[start : start + count], axis=0)

    return ComputedRows((len(kept), feats.shape[1]), compute)


def _marked(marks: Rows) -> NDArray[np.intp]:
    return marks.read().astype(bool).nonzero()[0]
