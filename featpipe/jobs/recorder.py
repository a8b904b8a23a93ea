"""Counts and reports utterances in input order, and writes the side outputs."""

import re

import numpy as np

from featpipe.common import messages
from featpipe.errors import DataError, OptionError
from featpipe.io.listing import picked
from featpipe.jobs.job import Job
from featpipe.jobs.outcomes import LeftOut, Outcomes
from featpipe.jobs.sink import Sink
from featpipe.jobs.task import Task

_WORD = re.compile(r"[^\x00-\x20\x7f]+")  # A label has one line, so its line breaks become spaces.


class Recorder:
    def __init__(self, job: Job, task: Task, sink: Sink) -> None:
        if task.utt2dur and task.kind != "audio":
            raise OptionError("--write-utt2dur needs audio, and the input is features")
        if task.stats and task.program and task.program.output_rate:
            raise OptionError(
                "statistics are those of features, and this pipeline ends in audio; add a stage such as fbank"
            )
        self._job, self._task, self._sink = job, task, sink
        self._num_frames = job.writer(task.num_frames, "int") if task.num_frames else None
        self._durations = job.writer(task.utt2dur, "float") if task.utt2dur else None
        self._labels = [job.writer(wspecifier, "tokens") for _, wspecifier in task.fields]
        if task.stats:
            from featpipe.engine.statistics import Totals

            self._totals, self._stats_file = Totals(), job.outputs.open(task.stats)

    def record(self, outcomes: Outcomes) -> None:
        done = outcomes.done
        self._job.done(len(done))
        for row in sorted(outcomes.problems):
            self._report(outcomes.keys[row], outcomes.problems[row])
        self._sink.record(outcomes)
        keys = self._task.output_keys(picked(outcomes.keys, done) if outcomes.problems else outcomes.keys)
        for writer, column in (self._num_frames, outcomes.frames), (self._durations, outcomes.seconds):
            if writer:
                writer.write_batch(writer.encode(keys, column[done].tolist()))
        for writer, labels in zip(self._labels, outcomes.labels, strict=True):
            writer.write_batch(writer.encode(keys, map(_WORD.findall, picked(labels, done))))
        if self._task.stats:
            self._add_statistics(outcomes, done[outcomes.frames[done] > 0].tolist())

    def close(self) -> None:
        if self._task.stats and not self._job.has_lost_all:
            from featpipe.io.formats.stats import encode_stats

            total = np.zeros((0, 0)) if self._totals.total is None else self._totals.total
            self._stats_file.write(*encode_stats(self._task.stats, total))

    def _report(self, key: str, problem: DataError) -> None:
        if not isinstance(problem, LeftOut):
            self._job.skip(key, problem)
            return
        self._job.num_left_out += 1
        if self._task.as_kaldi:
            messages.warn(f"left out {key}: {problem.cause}", topic="left out by --min-duration")

    def _add_statistics(self, outcomes: Outcomes, rows: list[int]) -> None:
        stats = list(map(outcomes.stats.__getitem__, rows))
        if not stats:
            return
        shape = (stats[0] if self._totals.total is None else self._totals.total).shape
        for row, own in zip(rows, stats, strict=True):
            if own.shape != shape:
                raise DataError(
                    f"{self._task.stats}: {outcomes.keys[row]} has the dimension {own.shape[1] - 1}, "
                    f"and those before it {shape[1] - 1}"
                )
        self._totals.add(np.array(stats))
