"""What is told of each utterance in input order: the count, the reasons for skipping, the scp and the side outputs."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from featpipe.errors import DataError, OptionError
from featpipe.io.tables.destinations import Index
from featpipe.io.tables.specifiers import parse_wspecifier
from featpipe.jobs.job import Job
from featpipe.jobs.sink import shard_specs
from featpipe.jobs.task import Task
from featpipe.jobs.work import Utterance


class Ledger:
    def __init__(self, job: Job, task: Task) -> None:
        if task.utt2dur and not (task.stages and task.stages[0].input_rate):
            raise OptionError("--write-utt2dur needs audio, and the input is features")
        self._job, self._task = job, task
        specs = shard_specs(task)
        self._archives = [spec.ark or "" for spec in specs]
        self._index: Index | None = None
        if specs[0].ark and not specs[0].scp and (scp := parse_wspecifier(task.sink).scp):
            self._index = Index(scp, job.outputs, in_place=specs[0].flush)
        self._num_frames = job.writer(task.num_frames, "int") if task.num_frames else None
        self._durations = job.writer(task.utt2dur, "float") if task.utt2dur else None
        self._stats_file = job.outputs.open(task.stats) if task.stats else None
        self._stats: NDArray[np.float64] | None = None

    def record(self, utterances: Sequence[Utterance]) -> None:
        done = [utterance for utterance in utterances if utterance.problem is None]
        self._job.done(len(done))
        if len(done) < len(utterances):
            for utterance in utterances:
                if utterance.problem is not None:
                    self._job.skip(utterance.key, utterance.problem)
        if self._index:
            archives = [self._archives[utterance.shard] for utterance in done]
            self._index.write([utterance.key for utterance in done], archives, [utterance.offset for utterance in done])
        if self._num_frames or self._durations or self._stats_file:
            for utterance in done:
                self._describe(utterance)

    def close(self) -> None:
        if self._stats_file:
            from featpipe.io.formats.encoding import encode

            stats = np.zeros((0, 0)) if self._stats is None else self._stats
            self._stats_file.write(*encode(stats, "matrix", True))

    def _describe(self, utterance: Utterance) -> None:
        if self._num_frames:
            self._num_frames.write(utterance.key, utterance.frames)
        if self._durations:
            self._durations.write(utterance.key, utterance.seconds)
        if (stats := utterance.stats) is None:
            return
        if self._stats is None:
            self._stats = np.zeros_like(stats)
        if stats.shape != self._stats.shape:
            raise DataError(
                f"{self._task.stats}: {utterance.key} has the dimension {stats.shape[1] - 1}, "
                f"and those before it {self._stats.shape[1] - 1}"
            )
        self._stats += stats
