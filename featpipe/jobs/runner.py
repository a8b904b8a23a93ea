"""The one job runner, behind `run` and every Kaldi tool that turns utterances into matrices."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from featpipe.backends import get_backend
from featpipe.engine.speakers import Speakers
from featpipe.io.tables.writer import TableWriter
from featpipe.jobs.device import choose_device, threads_for
from featpipe.jobs.feed import Feed, with_own
from featpipe.jobs.job import Job
from featpipe.jobs.ledger import Ledger
from featpipe.jobs.routes import Routes
from featpipe.jobs.shop import Shop
from featpipe.jobs.sink import journal_name, open_shards
from featpipe.jobs.source import Source, open_source
from featpipe.jobs.task import Task
from featpipe.jobs.work import Round, Utterance
from featpipe.jobs.worker import work
from featpipe.program import Program

if TYPE_CHECKING:
    from featpipe.jobs.progress import Progress
    from featpipe.jobs.reservation import Reservation

Record = Callable[[Sequence[Utterance]], None]


def compute(job: Job, task: Task) -> None:
    """Do `task`, and tell `job` of each utterance that was done or skipped."""
    pipeline = open_pipeline(job, task)
    source = open_source(job, task)
    ledger = Ledger(job, task)
    with progress_of(task) as progress:

        def record(utterances: Sequence[Utterance]) -> None:
            ledger.record(utterances)
            if progress:
                progress.advance(utterances)

        if task.resume:
            go_on(job, task, pipeline, source, record, started=progress.restart_clock if progress else None)
        else:
            _do_all(job, task, pipeline, source, record)
    ledger.close()
    if task.lenient and any(os.path.exists(journal_name(task, shard)) for shard in (None, 0)):
        from featpipe.jobs.resume import SavedWork

        job.afterwards(SavedWork(task).remove)


def _do_all(job: Job, task: Task, pipeline: Program | None, source: Source, record: Record) -> None:
    device, writers = choose_device(job.options, task), open_shards(task, job.outputs)
    reservation = _reservation(task, writers[0]) if device.startswith("cuda") and len(writers) == 1 else None
    with reservation.growing() if reservation else contextlib.nullcontext():
        routes = Routes(pipeline, get_backend(device), guarded=task.guarded)
    threads = threads_for(job.options, device)
    _drive(
        Shop(task, routes, writers, [lambda whole: record(whole.utterances)], Speakers(routes.backend), threads), source
    )
    if reservation:
        reservation.trim()


def _reservation(task: Task, writer: TableWriter) -> "Reservation | None":
    if not writer.spec.ark or writer.spec.flush or task.compression:
        return None
    from featpipe.jobs.reservation import Reservation
    from featpipe.jobs.survey import HOUR_BYTES, survey

    return Reservation(writer, int(survey(task).hours * HOUR_BYTES))  # Features are about as large as their input.


def go_on(
    job: Job,
    task: Task,
    pipeline: Program | None,
    source: Source,
    record: Record,
    *,
    shard: int | None = None,
    started: Callable[[], None] | None = None,
) -> None:
    """Do what is left of a task, or of one `shard` of it, and keep a journal. `record` gets the earlier work too."""
    from featpipe.jobs.identity import job_digest
    from featpipe.jobs.resume import SavedWork

    saved, digest = SavedWork(task, shard), job_digest(task, pipeline)
    saved.load(digest)
    device = choose_device(job.options, task, saved.device)
    saved.check_device(device)
    routes = Routes(pipeline, get_backend(device), guarded=task.guarded)
    speakers = Speakers(routes.backend)

    def replay(whole: Round) -> None:
        record(whole.utterances)
        if pipeline:
            pipeline.restore_cmvn(speakers, whole.speakers)
        for turn in whole.saved_turns:
            speakers.restore(turn)

    saved.replay(source.utterances, replay)
    writers = open_shards(task, job.outputs, saved.ends)
    if started:
        started()
    with saved.extending(digest, device):
        recorders: list[Callable[[Round], None]] = [saved.record, lambda whole: record(whole.utterances)]
        _drive(Shop(task, routes, writers, recorders, speakers, threads_for(job.options, device)), source)


def open_pipeline(job: Job, task: Task) -> Program | None:
    if not task.stages:
        return None
    options = job.options
    pipeline = Program(task.stages, device=options.device, seed=options.seed, allow_commands=options.allow_commands)
    job.hold(contextlib.closing(pipeline))
    return pipeline


@contextlib.contextmanager
def progress_of(task: Task) -> "Iterator[Progress | None]":
    if not task.progress or not os.isatty(2):
        yield None
        return
    from featpipe.jobs.progress import Progress
    from featpipe.jobs.survey import survey

    with Progress(survey(task).utterances) as progress:
        yield progress


def _drive(shop: Shop, source: Source) -> None:
    pipeline, utterances = shop.routes.pipeline, source.utterances
    if pipeline and pipeline.has_utterance_params:
        utterances = with_own(utterances, pipeline)
    groups = shop.groups(Feed(utterances, source.ready, shop.sizing, len(shop.writers)))
    if shop.threads == 1:
        work(shop, itertools.chain.from_iterable(groups))
    else:
        from featpipe.jobs.crew import Crew

        Crew(groups, functools.partial(work, shop), shop.threads).run(shop.stop)
