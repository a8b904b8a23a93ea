"""A job's main output: a table for each shard."""

import os
from collections.abc import Mapping

from featpipe.errors import OptionError
from featpipe.io.files.transaction import Outputs
from featpipe.io.tables.specifiers import Wspecifier, parse_wspecifier
from featpipe.io.tables.writer import TableWriter
from featpipe.jobs.task import Task

SHARD_MARK = "JOB"


def shard_specs(task: Task) -> list[Wspecifier]:
    """Where each shard goes. The scp is left out where it lists several archives or may have to be written anew."""
    spec = parse_wspecifier(task.sink)
    if spec.ark is None:
        if task.shards > 1:
            raise OptionError(f"--shards divides an archive, and {task.sink} is none")
        return [spec]
    if not task.shards:
        return [spec._replace(scp=None) if task.resume else spec]
    if task.shards > 1 and SHARD_MARK not in spec.ark:
        raise OptionError(f"--shards={task.shards} needs {SHARD_MARK} in the archive's name, as in ark:feats.JOB.ark")
    return [spec._replace(ark=spec.ark.replace(SHARD_MARK, str(n + 1)), scp=None) for n in range(task.shards)]


def open_shards(task: Task, outputs: Outputs, ends: Mapping[int, int] | None = None) -> dict[int, TableWriter]:
    """With `ends`, only those shards, each going on from there and kept if the job fails."""
    kind, starts = task.sink_kind, ends or {}
    return {
        shard: TableWriter(spec, kind, outputs, compression=task.compression, resume_at=starts.get(shard))
        for shard, spec in enumerate(shard_specs(task))
        if ends is None or shard in ends
    }


def journal_name(task: Task, shard: int | None = None) -> str:
    """A hidden file beside the archive of `shard`, or beside the first if it is for them all."""
    spec = shard_specs(task)[shard or 0]
    folder, name = os.path.split(os.path.realpath(spec.ark or spec.npy or spec.scp or ""))
    return os.path.join(folder, f".{name[:200]}.{'journal' if shard is None else 'shard-journal'}")
