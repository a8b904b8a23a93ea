"""Spread a job's shards over a Dask cluster whose machines share a file system.

Each shard is a resumable job of its own, so a worker that takes over from a dead one goes on from its journal. The
client then merges the journals into the scp and the side outputs, and publishes everything together.
"""

import contextlib
import heapq
import importlib
import itertools
import os
import pickle
from collections.abc import Iterator
from typing import Any

from featpipe import messages
from featpipe.errors import FeatpipeError, OptionError
from featpipe.io.tables.specifiers import is_rspecifier, parse_rspecifier
from featpipe.jobs.device import choose_device
from featpipe.jobs.identity import job_digest
from featpipe.jobs.job import Job
from featpipe.jobs.ledger import Ledger
from featpipe.jobs.resume import SavedWork
from featpipe.jobs.runner import go_on, open_pipeline, progress_of
from featpipe.jobs.settings import JobOptions
from featpipe.jobs.sink import open_shards
from featpipe.jobs.source import is_file, open_source
from featpipe.jobs.task import Task
from featpipe.jobs.work import Utterance
from featpipe.options import declared

LOCAL = "local"
RECORDED_AT_ONCE = 4096


class ClusterError(FeatpipeError):
    """The cluster cannot be reached, or cannot finish a shard."""


def compute_on_cluster(job: Job, task: Task, address: str) -> None:
    """As `runner.compute`, with the same bytes."""
    _check_shared(task)
    keep, task = task.resume, task._replace(resume=True)
    pipeline = open_pipeline(job, task)
    digest, ledger = job_digest(task, pipeline), Ledger(job, task)
    shards = [SavedWork(task, shard) for shard in range(task.shards or 1)]
    for saved in shards:
        if keep:
            saved.load(digest)
        else:
            saved.remove()
        job.afterwards(saved.remove, even_on_failure=not keep)
    device = choose_device(job.options, task, next((saved.device for saved in shards if saved.device), None))
    with _client(address, len(shards), device, job.options.threads) as (client, threads), progress_of(task) as progress:
        settings = {name: getattr(job.options, name) for name in declared(JobOptions)}
        settings |= {"device": device, "num_threads": job.options.num_threads or threads, "failed_keys": ""}
        # As bytes, or the scheduler would unpickle the stages, and so open their tables.
        order = pickle.dumps((settings, task._replace(stages=pipeline.stages if pipeline else ())))
        for shard, count in _as_finished(client, order, len(shards)):
            shards[shard].load(digest)
            if sum(1 for _ in _utterances(shards[shard])) != count:
                raise ClusterError(
                    f"shard {shard + 1} is done, but its files cannot be seen here; is the folder shared?"
                )
            if progress:
                progress.advance(list(_utterances(shards[shard])))
    merged = heapq.merge(*map(_utterances, shards), key=lambda utterance: utterance.index)
    while utterances := list(itertools.islice(merged, RECORDED_AT_ONCE)):
        ledger.record(utterances)
    ledger.close()
    open_shards(task, job.outputs, {shard: saved.ends[shard] for shard, saved in enumerate(shards)})


def _check_shared(task: Task) -> None:
    tables = [task.source, task.utt2spk, task.spk2utt]
    for name in [parse_rspecifier(table).name for table in tables if is_rspecifier(table)] + [task.segments]:
        if name and not is_file(name):
            raise OptionError(f"with --scheduler every worker reads '{name}', so it must be a file that exists")


def _utterances(saved: SavedWork) -> Iterator[Utterance]:
    return (utterance for whole, _ in saved.rounds() for utterance in whole.utterances)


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
            workers = min(shards, _gpu_count() if device == "cuda" else 1 if device.startswith("cuda") else cores)
            threads = max(1, cores // workers)
            places = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
            target = stack.enter_context(distributed.LocalCluster(n_workers=workers, threads_per_worker=1, **places))
        try:
            client = stack.enter_context(distributed.Client(target, set_as_default=False))
        except (OSError, ValueError) as error:
            raise ClusterError(f"--scheduler={address}: cannot reach a Dask scheduler there ({error})") from None
        yield client, threads


def _as_finished(client: Any, order: bytes, count: int) -> Iterator[tuple[int, int]]:
    futures = [client.submit(_do_shard, os.getcwd(), order, shard, pure=False) for shard in range(count)]
    for future in _dask().as_completed(futures, loop=client.loop):
        try:
            yield future.result()
        except Exception as error:
            # A running shard cannot be cancelled, and would go on writing after the job has cleared its files away.
            messages.log(f"shard {futures.index(future) + 1} has failed ({error}); waiting for the others to end")
            for _ in _dask().as_completed(futures, loop=client.loop):
                pass
            if isinstance(error, FeatpipeError):
                raise
            raise ClusterError(f"the cluster could not finish shard {futures.index(future) + 1}: {error}") from None


def _do_shard(folder: str, order: bytes, shard: int) -> tuple[int, int]:
    """On a worker. Returns the shard and its utterances' count. The client publishes the archive."""
    os.chdir(folder)
    settings, task = pickle.loads(order)
    if settings["device"] == "cuda":
        settings["device"] = f"cuda:{_rank_on_host() % _gpu_count()}"
    with messages.speaking_as(f"run, shard {shard + 1}"), Job(JobOptions(**settings)) as job:
        job.may_be_idle = True
        source = open_source(job, task)
        source = source._replace(utterances=(one for one in source.utterances if one.shard == shard))
        go_on(job, task, open_pipeline(job, task), source, lambda utterances: job.done(len(utterances)), shard=shard)
        job.outputs.discard()
    return shard, job.num_done


def _rank_on_host() -> int:
    workers, own = _dask().get_client().scheduler_info(n_workers=-1)["workers"], _dask().get_worker()
    return sorted(str(other["name"]) for other in workers.values() if other["host"] == own.ip).index(str(own.name))


def _gpu_count() -> int:
    from featpipe.backends import get_backend
    from featpipe.cupy_loader import load_cupy

    get_backend("cuda")  # Says what is missing.
    return int(load_cupy().cuda.runtime.getDeviceCount())
