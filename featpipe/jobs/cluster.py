"""Spreads a job's shards over a Dask cluster whose machines share a file system.

Each shard is a resumable job of its own, so a worker that takes over from a dead or retired one goes on from its
journal. The client then merges the journals into the scp and the side outputs, and publishes everything together.
"""

import contextlib
import heapq
import importlib
import itertools
import operator
import os
import pickle
import threading
import time
from collections.abc import Iterator
from typing import Any

from featpipe.backends import gpu_count
from featpipe.common import messages
from featpipe.common.options import declared
from featpipe.errors import FeatpipeError, OptionError
from featpipe.io.files.locks import BusyError
from featpipe.io.files.stamps import file_stamps, is_file
from featpipe.io.files.transaction import Outputs
from featpipe.io.tables.specifiers import is_rspecifier, parse_rspecifier
from featpipe.jobs.batch.placement import choose_device
from featpipe.jobs.job import Job
from featpipe.jobs.outcomes import Outcomes
from featpipe.jobs.progress import progress_bar
from featpipe.jobs.recorder import Recorder
from featpipe.jobs.resume.saved import SavedWork
from featpipe.jobs.runner import Run
from featpipe.jobs.settings import JobOptions
from featpipe.jobs.sink import TableSink
from featpipe.jobs.task import Task

LOCAL = "local"
RECORDED_AT_ONCE = 4096
LOOKING_SECONDS = 5.0  # How often the client looks whether there are workers
RETRYING_SECONDS = 0.2
HEADER_BYTES = 1024  # A journal that has grown by more than this has new rounds.


class ClusterError(FeatpipeError):
    """The cluster cannot be reached, or cannot finish a shard."""


class _WorkingFolder:
    """The threads of a worker share one working directory, so the shards of jobs from different folders take turns."""

    def __init__(self) -> None:
        self._changed, self._folder, self._users = threading.Condition(), "", 0

    @contextlib.contextmanager
    def entered(self, folder: str) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._users or self._folder == folder)
            os.chdir(folder)
            self._folder, self._users = folder, self._users + 1
        try:
            yield
        finally:
            with self._changed:
                self._users -= 1
                self._changed.notify_all()


_working_folder = _WorkingFolder()


def compute_on_cluster(job: Job, task: Task, address: str) -> None:
    """As `runner.compute`, with the same bytes."""
    _check_shared(task)
    keep, task = task.resume, task._replace(resume=True)
    run, sink, whole = Run(job, task), TableSink(task, job.outputs), SavedWork(job, task).locked()
    sink.claim(job)
    recorder = Recorder(job, task, sink)
    shards = [SavedWork(job, task._replace(only_shard=shard)) for shard in range(task.shards or 1)]
    with Outputs() as trial:  # Refuses archives that another job is writing, or that cannot be written.
        for name in filter(None, (spec.ark for spec in sink.specs)):
            trial.open(name)
            trial.discard()
    if keep:
        for saved in shards:
            saved.load(run.source)
    else:
        whole.remove()
    job.afterwards(whole.remove, even_on_failure=not keep)
    device = choose_device(job.options, task, run.estimate, next((s.device for s in shards if s.device), None))
    cluster = _client(address, len(shards), device, job.options.threads)
    with cluster as (client, threads), progress_bar(task.progress, run.estimate) as advance:
        settings = {name: value for name, value in vars(job.options).items() if name in declared(JobOptions)}
        settings |= {"device": device, "num_threads": job.options.num_threads or threads, "failed_keys": ""}
        # As bytes, or the scheduler would unpickle the stages, and so open their tables.
        for shard, count in _as_finished(client, pickle.dumps((settings, task)), [saved.path for saved in shards]):
            shards[shard].load(run.source, just_finished=True)
            for outcomes in shards[shard].outcomes():
                count -= len(outcomes.keys)
                advance(outcomes)
            if count:
                raise ClusterError(
                    f"shard {shard + 1} is done, but its files cannot be seen here; is the folder shared?"
                )
    each = [(row for outcomes in saved.outcomes() for row in outcomes.rows()) for saved in shards]
    merged = heapq.merge(*each, key=operator.itemgetter(1))
    while rows := list(itertools.islice(merged, RECORDED_AT_ONCE)):
        recorder.record(Outcomes.from_rows(rows))
    recorder.close()
    sink.open({shard: saved.ends[shard] for shard, saved in enumerate(shards)})
    shards[0].hand_over(sink)


def _check_shared(task: Task) -> None:
    tables = [*task.sources, task.utt2spk, task.spk2utt]
    for name in [parse_rspecifier(table).name for table in tables if is_rspecifier(table)] + [task.segments]:
        if name and not is_file(name):
            raise OptionError(f"with --scheduler every worker reads '{name}', so it must be a file that exists")


def _dask() -> Any:
    try:
        return importlib.import_module("distributed")
    except ImportError:
        raise OptionError('--scheduler needs Dask; install featpipe with its extra: pip install ".[dask]"') from None


@contextlib.contextmanager
def _client(address: str, shards: int, device: str, cores: int) -> Iterator[tuple[Any, int]]:
    """With the threads that a shard gets by default."""
    distributed = _dask()
    with contextlib.ExitStack() as stack:
        target: Any = address
        threads = 1
        if address == LOCAL:
            workers = min(shards, gpu_count() if device == "cuda" else 1 if device.startswith("cuda") else cores)
            threads = max(1, cores // workers)
            addresses = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
            target = stack.enter_context(distributed.LocalCluster(n_workers=workers, threads_per_worker=1, **addresses))
        try:
            client = stack.enter_context(distributed.Client(target, set_as_default=False))
        except (OSError, ValueError) as error:
            raise ClusterError(f"--scheduler={address}: cannot reach a Dask scheduler there ({error})") from None
        yield client, threads


def _as_finished(client: Any, order: bytes, journals: list[str]) -> Iterator[tuple[int, int]]:
    """Each shard with the count of its utterances."""
    running: dict[Any, tuple[int, int]] = {}  # Each future's shard, and the size of its journal when it was submitted
    failure, had_workers = None, True

    def submit(shard: int) -> None:
        size = int(file_stamps([journals[shard]])[0, 0])
        running[client.submit(_do_shard, os.getcwd(), order, shard, pure=False)] = shard, size

    for shard in range(len(journals)):
        submit(shard)
    while running:
        with contextlib.suppress(TimeoutError), client.as_current():
            _dask().wait(list(running), LOOKING_SECONDS, "FIRST_COMPLETED")
        if had_workers and not client.nthreads():
            messages.warn(f"the cluster has no workers; {len(running)} shards wait for one to join")
        had_workers = bool(client.nthreads())
        for future in [future for future in running if future.done()]:
            shard, size = running.pop(future)
            try:
                yield shard, future.result()
            except Exception as error:
                # Dask gives a task up after a few workers have died under it, even if each got further.
                if (
                    isinstance(error, _dask().KilledWorker)
                    and file_stamps([journals[shard]])[0, 0] > size + HEADER_BYTES
                ):
                    submit(shard)
                elif failure is None:
                    # A running shard cannot be cancelled, and would go on writing after the job has cleared up.
                    messages.log(f"shard {shard + 1} has failed ({error}); waiting for the others to end")
                    other = ClusterError(f"the cluster could not finish shard {shard + 1}: {error}")
                    failure = error if isinstance(error, FeatpipeError) else other
    if failure:
        raise failure


def _do_shard(folder: str, order: bytes, shard: int) -> int:
    """On a worker. Returns the count of the shard's utterances. The client publishes the archive."""
    with _working_folder.entered(folder):
        return _do_shard_here(order, shard)


def _do_shard_here(order: bytes, shard: int) -> int:
    here, worker = os.getcwd(), _dask().get_worker()

    def leave_if_retiring() -> None:
        if worker.status.name not in ("running", "paused"):
            raise _dask().Reschedule

    def record(outcomes: Outcomes) -> None:
        leave_if_retiring()  # Before the journal gets them: commands that die with their worker are not at fault.
        if os.getcwd() != here:
            raise ClusterError(f"another task has moved the worker from {here}; give each worker one Dask thread")
        job.done(len(outcomes.keys))

    while True:
        settings, task = pickle.loads(order)
        if settings["device"] == "cuda":
            settings["device"] = f"cuda:{_rank_on_host(worker) % gpu_count()}"
        task = task._replace(only_shard=shard, progress=False)
        with contextlib.suppress(BusyError):
            with messages.speaking_as(f"run, shard {shard + 1}"), Job(JobOptions(**settings)) as job:
                job.may_be_idle = True
                job.hold(contextlib.closing(task.program))
                Run(job, task).resume(TableSink(task, job.outputs), record)
                job.outputs.discard()
            return job.num_done
        leave_if_retiring()
        time.sleep(RETRYING_SECONDS)  # The worker that had the shard is retiring, and has not let go of it yet.


def _rank_on_host(own: Any) -> int:
    workers = _dask().get_client().scheduler_info(n_workers=-1)["workers"]
    return sorted(str(other["name"]) for other in workers.values() if other["host"] == own.ip).index(str(own.name))
