"""Voice activity."""

from collections.abc import Iterator

import numpy as np

from featpipe import messages
from featpipe.cli.command import Call, command
from featpipe.cli.tools.matrices import (
    TABLE_JOB,
    ComputedRows,
    Counted,
    Floats,
    Unusable,
    combine,
    first_column,
    floats,
    spans,
)
from featpipe.io.rows import Rows, piece_rows
from featpipe.io.tables.reader import Entry
from featpipe.jobs.job import INCOMPLETE, Job
from featpipe.jobs.settings import JobOptions
from featpipe.options import Options, option
from featpipe.ragged import Ragged, offsets_of

BATCH_FRAMES = 1 << 16


class Unvoiced(Options):
    omit_unvoiced_utts: bool = option(False, "Skip an utterance in which no frame is voiced.")


@command("FEATS-RSPECIFIER VAD-WSPECIFIER", "vad", Unvoiced, JobOptions, example="scp:feats.scp ark:vad.ark")
def compute_vad(call: Call) -> int:
    """Mark each frame as voiced (1) or not (0), by the energy in its first column."""
    from featpipe.pipeline import Pipeline

    omit, voiced, frames = call[Unvoiced].omit_unvoiced_utts, 0, 0
    with Job(call[JobOptions]) as job:
        detect, writer = Pipeline([call.stage("vad")], device=job.options.device), job.writer(call.args[1], "vector")
        for keys, energies in _batches(job, call.args[0]):
            decided = detect(energies)
            for key, marks, failed in zip(keys, decided, decided.failed.tolist(), strict=True):
                with Counted(job, key):
                    if failed or not len(marks):
                        raise Unusable("its energy holds a NaN or an infinity" if failed else "it has no frames")
                    count = int(np.count_nonzero(marks))
                    voiced, frames = voiced + count, frames + len(marks)
                    if not count and omit:
                        raise Unusable("no frame is voiced")
                    if not count:
                        messages.warn(f"no frame of {key} is voiced")
                    writer.write(key, marks.ravel())
        messages.log(f"{voiced} of {frames} frames are voiced")
    return job.status or (0 if voiced else INCOMPLETE)


def _batches(job: Job, rspecifier: str) -> Iterator[tuple[list[str], Ragged]]:
    """The energies of a few utterances at a time, or of those that a pipe has given so far."""

    def energy_of(entry: Entry) -> Floats:
        with entry.open() as rows:
            return first_column(rows)

    reader = job.reader(rspecifier, "matrix")
    entries = job.readable(reader, energy_of)
    for first in entries:
        batch, frames = [first], len(first[1])
        while frames < BATCH_FRAMES and reader.ready() and (entry := next(entries, None)):
            batch.append(entry)
            frames += len(entry[1]) + 1
        keys, energies = zip(*batch, strict=True)
        yield list(keys), Ragged(np.concatenate(energies)[:, None], offsets_of(list(map(len, energies))))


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
        raise Unusable("no frame is voiced")

    def compute(start: int, count: int) -> Floats:
        if feats.shape[0] <= piece_rows(feats.shape[1]):
            return floats(feats, 0, feats.shape[0]).take(kept[start : start + count], axis=0)
        wanted, out = kept[start : start + count], np.empty((count, feats.shape[1]), np.float32)
        for first, length in spans(feats, int(wanted[0]), int(wanted[-1]) + 1):
            here = slice(*wanted.searchsorted([first, first + length]))
            floats(feats, first, length).take(wanted[here] - first, axis=0, out=out[here], mode="clip")
        return out

    return ComputedRows((len(kept), feats.shape[1]), compute)
