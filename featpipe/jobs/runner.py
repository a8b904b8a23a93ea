"""The one job runner, behind `run`, `fp.run`, `pipe.read` and the Kaldi tools that compute: source to sink."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from featpipe.backends import get_backend
from featpipe.common import messages
from featpipe.errors import FeatpipeError
from featpipe.io.corpora.layouts import is_data_directory, open_corpus, open_table
from featpipe.io.corpora.settings import Reading
from featpipe.io.corpora.source import Estimate, Source
from featpipe.io.tables.speakers import speaker_map
from featpipe.io.tables.specifiers import is_rspecifier, parse_wspecifier
from featpipe.jobs.batch.batching import Batcher, Sizing
from featpipe.jobs.batch.placement import choose_device, is_heavy, threads_for
from featpipe.jobs.batch.rounds import FinishedRound
from featpipe.jobs.batch.scheduler import Scheduler, Stop
from featpipe.jobs.batch.worker import Shared, worker
from featpipe.jobs.job import Job
from featpipe.jobs.outcomes import Outcomes
from featpipe.jobs.progress import progress_bar
from featpipe.jobs.recorder import Recorder
from featpipe.jobs.settings import JobOptions
from featpipe.jobs.sink import Sink, TableSink, shard_specs
from featpipe.jobs.task import Task

if TYPE_CHECKING:
    from featpipe.backends.base import Backend
    from featpipe.engine.speakers import Speakers
    from featpipe.execution.program import Program
    from featpipe.stages.base import Stage


def open_program(
    job: Job, stages: "Sequence[Stage]", *, copies_audio: bool = False, **settings: Any
) -> "Program | None":
    """With no stages there is none, and the job copies matrices, unless it `copies_audio`."""
    if not stages and not copies_audio:
        return None
    from featpipe.execution.program import Program

    settings |= {name: getattr(job.options, name) for name in ("device", "seed", "allow_commands")}
    return job.hold(contextlib.closing(Program(stages, **settings)))


def compute(job: Job, task: Task, sink: Sink | None = None, source: Source | None = None) -> None:
    """Do `task`, and tell `job` of each utterance. A caller's own `sink` or `source` replaces the task's."""
    run = Run(job, task, source)
    if sink is None:
        sink = TableSink(task, job.outputs)
        sink.writes_in_order = not sink.specs[0].npy
    if isinstance(sink, TableSink):
        sink.claim(job)
    recorder = Recorder(job, task, sink)
    if task.resume and isinstance(sink, TableSink):
        run.resume(sink, recorder.record)
    else:
        run.start(sink, recorder.record)
    recorder.close()


class Run:
    """A task's source, and the ways to take it to a sink."""

    def __init__(self, job: Job, task: Task, source: Source | None = None) -> None:
        task = task._replace(as_kaldi=task.as_kaldi and not job.options.is_strict)
        self._job, self._task = job, task
        _protect_inputs(job, task)
        speaker_of = speaker_map(task.utt2spk, task.spk2utt, job.options.allow_commands)
        self._has_speakers = speaker_of is not None or bool(task.reading.speaker_field)
        if self._has_speakers and task.program:
            task.program.check_speakers()
        elif task.program and task.program.follows_speakers and not task.only_shard:
            _mention_unused_speakers(task.source)
        self.source = job.hold(source or open_source(task, job.options, speaker_of))
        self._batcher = Batcher(task, self.source, speaker_of)
        self.estimate = functools.cache(self._estimate)

    def start(self, sink: Sink, record: Callable[[Outcomes], None]) -> None:
        task = self._task
        device = choose_device(self._job.options, task, self.estimate)
        if isinstance(sink, TableSink):
            if task.clear_saved_work:
                from featpipe.jobs.resume.saved import clear_afterwards

                clear_afterwards(self._job, task)
            sink.open()
        backend = get_backend(device)
        self._drive(backend, sink, self._speaker_states(backend), lambda round_: record(round_.outcomes))

    def resume(self, sink: TableSink, record: Callable[[Outcomes], None]) -> None:
        """Do what is left of the task, and keep a journal. `record` gets the earlier work too."""
        from featpipe.jobs.resume.saved import SavedWork

        saved = SavedWork(self._job, self._task).locked()
        saved.load(self.source)
        device = choose_device(self._job.options, self._task, self.estimate, saved.device)
        saved.check_device(device)
        speakers = self._speaker_states(backend := get_backend(device))
        with backend.active():
            saved.replay(self._batcher, speakers, record)
        sink.open(saved.ends)
        saved.extend(device, sink)

        def record_both(round_: FinishedRound) -> None:
            record(round_.outcomes)
            saved.record(round_)

        self._drive(backend, sink, speakers, record_both)
        saved.finish()

    def _drive(
        self, backend: "Backend", sink: Sink, speakers: "Speakers | None", record: Callable[[FinishedRound], None]
    ) -> None:
        task, threads, executor = self._task, threads_for(self._job.options, backend.name), None
        if task.program:
            from featpipe.execution.executor import Executor

            executor = Executor(task.program, backend, guarded=task.guarded, epoch=task.epoch)
        sizing = Sizing(threads, on_gpu=not backend.on_host, is_heavy=is_heavy(task))
        shared = Shared(task, backend, executor, sink, sizing, lanes=backend.lanes(sizing.capacity), stop=Stop())
        with progress_bar(task.progress, self.estimate, done=self._batcher.taken) as advance:

            def record_and_show(round_: FinishedRound) -> None:
                record(round_)
                advance(round_.outcomes)

            rounds = self._batcher.rounds(sizing, speakers)
            Scheduler(rounds, lambda: worker(shared), record_and_show, shared.stop).run(threads)

    def _speaker_states(self, backend: "Backend") -> "Speakers | None":
        if not (self._has_speakers and self._task.program and self._task.program.follows_speakers):
            return None
        from featpipe.engine.speakers import Speakers

        return Speakers(backend)

    def _estimate(self) -> Estimate:
        try:
            return self.source.estimate()
        except (OSError, FeatpipeError):  # Reading the input will report it.
            return Estimate()


def _protect_inputs(job: Job, task: Task) -> None:
    """Only a table may be replaced by the job that reads it, and only by one with the same keys."""
    of_stages = [source.name for stage in (task.program.stages if task.program else ()) for source in stage.sources]
    fields = reading_of(task, job.options).named_fields
    job.reads(*task.sources, kind=task.kind, fields=fields)
    job.reads(task.segments, task.utt2spk, task.spk2utt, *of_stages)
    if task.any_corpus and (task.key_prefix or task.segments or not all(map(is_rspecifier, task.sources))):
        tables = filter(None, (task.sink, task.num_frames, task.utt2dur, *(table for _, table in task.fields)))
        specs = [*map(parse_wspecifier, tables), *(shard_specs(task) if task.sink else ())]
        files = [task.stats, *(name for spec in specs if spec.ark for name in (spec.ark, spec.scp))]
        job.refuse_inputs(files, "the output would destroy it")


def _mention_unused_speakers(source: str) -> None:
    if is_data_directory(source) and os.path.isfile(name := os.path.join(source, "utt2spk")):
        messages.log(f"{name} is not used, so each utterance starts afresh; --speaker-field=speaker uses it")


def reading_of(task: Task, options: JobOptions) -> Reading:
    return Reading(
        kind=task.kind,
        allow_commands=options.allow_commands,
        raw=task.audio.coding(task.sample_rate) if task.audio else None,
        options=task.reading,
        fields=tuple(name for name, _ in task.fields),
        trusts_commands=options.allow_commands and "allow_commands" in vars(options),
        any_channels=True,
        threads=options.threads,
    )


def open_source(task: Task, options: JobOptions, speaker_of: Iterable[str] | None = None) -> Source:
    reading = reading_of(task, options)
    if task.any_corpus and task.resume and not task.segments:
        from featpipe.io.corpora.finished import FinishedShards

        reading = reading._replace(finished=FinishedShards())
    if task.any_corpus:
        return open_corpus(task.sources, reading, task.segments)
    if task.speaker_order and speaker_of is not None:
        from featpipe.io.corpora.kaldi import ReorderedSource

        return ReorderedSource(task.source, reading, speaker_of)
    return open_table(task.source, reading)
