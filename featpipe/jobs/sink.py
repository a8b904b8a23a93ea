"""Where a job's features go: the `Sink` protocol, and the usual sink, a table in one or more shards."""

import glob
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Backend
from featpipe.common.arrays import Array
from featpipe.errors import OptionError
from featpipe.io.files.transaction import Outputs
from featpipe.io.formats.forms import EncodedBatch
from featpipe.io.listing import picked
from featpipe.io.tables.destinations import ScpWriter, npy_path
from featpipe.io.tables.specifiers import Wspecifier, parse_wspecifier
from featpipe.io.tables.writer import TableWriter
from featpipe.jobs.job import Job
from featpipe.jobs.outcomes import Outcomes, RepeatedKey
from featpipe.jobs.task import Task

SHARD_MARK = "JOB"


class Features(NamedTuple):
    """The output of some utterances."""

    keys: list[str]
    rows: Array  # Packed, on the device
    sizes: NDArray[np.int64]
    seconds: NDArray[np.float64]  # Of audio, after the stages that change its length
    problems: dict[int, str]  # Those that must not be written, and why. A sink may add to them.
    input_seconds: NDArray[np.float64] | None = None  # Of audio, before those stages
    audio: tuple[Array, NDArray[np.int64]] | None = None  # Their output and its sizes, for a training loader

    def fail(self, which: NDArray[np.bool_], reason: str) -> None:
        for row in np.flatnonzero(which).tolist():
            self.problems.setdefault(row, reason)

    def kept(self) -> NDArray[np.bool_]:
        kept = np.ones(len(self.keys), bool)
        kept[list(self.problems)] = False
        return kept

    def matrices(self, backend: Backend) -> Iterator[tuple[int, NDArray[np.float32]]]:
        """The number and the rows, on the host, of each that has no problem."""
        parts = np.split(backend.download(self.rows), self.sizes.cumsum()[:-1])
        return ((row, matrix) for row, matrix in enumerate(parts) if row not in self.problems)


class Sink:
    """The base of all sinks. By itself it discards the features, for a job that wants only their statistics."""

    writes_in_order = True  # Otherwise threads write side by side, and do not wait for the batches before theirs.
    needs_seconds = True  # Otherwise `Features.seconds` may be those of the input, which spares working them out.

    def encode(self, backend: Backend, features: Features, *, must_copy: bool) -> Any:
        """Do what threads can do side by side. Unless `must_copy`, the result is written before this thread's next
        call, and may share memory with `features` or with that call's result."""

    def write(self, shard: int, encoded: Any) -> NDArray[np.int64] | int:
        """Called in input order within a shard. Returns the offsets for `Outcomes`."""
        return 0

    def write_long(
        self, backend: Backend, shard: int, key: str, seconds: float, pieces: Iterator[NDArray[np.float32]]
    ) -> int:
        """As `write`, for one utterance in pieces. If taking them raises, it leaves nothing of the utterance."""
        for _ in pieces:
            pass
        return 0

    def flush(self, shard: int) -> int:
        """For a resume journal: make what is written survive the process, and return the size of the archive."""
        return 0

    def record(self, outcomes: Outcomes) -> None:
        """Called for all utterances, in input order, once they are written."""


class TableSink(Sink):
    """Call `open` before it writes."""

    def __init__(self, task: Task, outputs: Outputs) -> None:
        self.specs, self._task, self._outputs = shard_specs(task), task, outputs
        self.writers: dict[int, TableWriter] = {}
        self._scp: ScpWriter | None = None
        first, scp = self.specs[0], parse_wspecifier(task.sink).scp
        if first.ark and scp and not first.scp and task.only_shard is None:
            self._scp = ScpWriter(scp, outputs, in_place=first.flush)

    def claim(self, job: Job) -> None:
        """Refuse, before any work, an output that would be mixed with that of another job."""
        _refuse_left_over_shards(self._task)
        program = self._task.program
        for spec in self.specs:
            job.claim(spec, program.fingerprint if program and spec.npy else None)

    def open(self, ends: Mapping[int, int] | None = None) -> None:
        """With `ends`, only those shards are opened. Each goes on from there, and is kept if the job fails."""
        task = self._task
        for shard in range(len(self.specs)) if ends is None else ends:
            settings: Any = {"compression": task.compression, "resume_at": None if ends is None else ends[shard]}
            self.writers[shard] = TableWriter(self.specs[shard], task.sink_kind, self._outputs, **settings)

    def encode(self, backend: Backend, features: Features, *, must_copy: bool) -> Any:
        writer, keys = next(iter(self.writers.values())), self._task.output_keys(features.keys)
        batch = writer.encode_packed(backend, keys, features.rows, features.sizes, features.kept(), copy=must_copy)
        features.problems.update(batch.problems)
        return features.kept(), batch

    def write(self, shard: int, encoded: tuple[NDArray[np.bool_], EncodedBatch]) -> NDArray[np.int64]:
        kept, batch = encoded
        offsets = np.zeros(len(kept), np.int64)
        offsets[kept] = self.writers[shard].write_batch(batch)
        return offsets

    def write_long(
        self, backend: Backend, shard: int, key: str, seconds: float, pieces: Iterator[NDArray[np.float32]]
    ) -> int:
        return self.writers[shard].write_chunks(self._task.key_prefix + key, pieces)

    def flush(self, shard: int) -> int:
        self.writers[shard].flush()
        return self.writers[shard].position()

    def record(self, outcomes: Outcomes) -> None:
        if self._scp:
            done, archives = outcomes.done, [spec.ark or "" for spec in self.specs]
            names = picked(archives, outcomes.shards[done])
            keys = self._task.output_keys(picked(outcomes.keys, done))
            self._scp.write(keys, names, outcomes.offsets[done].tolist())
        if folder := self.specs[0].npy:  # A key that an archive would now lack must not keep an earlier job's file.
            lacking = [outcomes.keys[row] for row, x in outcomes.problems.items() if not isinstance(x, RepeatedKey)]
            for key in self._task.output_keys(lacking):
                self._outputs.remove_obsolete(npy_path(folder, key))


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


def _refuse_left_over_shards(task: Task) -> None:
    """A pattern such as feats.*.ark would take them for part of this job's output."""
    pieces = (parse_wspecifier(task.sink).ark or "").split(SHARD_MARK)
    if not task.shards or len(pieces) == 1:
        return
    shape = re.compile(r"([1-9]\d*)".join(map(re.escape, pieces)))
    found = filter(None, map(shape.fullmatch, glob.glob("*".join(map(glob.escape, pieces)))))
    if beyond := sorted((int(match[1]), match[0]) for match in found if int(match[1]) > task.shards):
        names = beyond[0][1] if len(beyond) == 1 else f"{beyond[0][1]} to {beyond[-1][1]}"
        raise OptionError(f"a job with more shards has left {names}; delete that first, or choose another name")
