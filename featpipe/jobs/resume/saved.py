"""The finished work of an interrupted job: its outputs under their hidden names, and a journal of what is in them.

The scp and the side outputs are written anew from the journal, so only the archives need to agree with it.
"""

import contextlib
import functools
import itertools
import os
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from featpipe.common import messages
from featpipe.errors import OptionError, StateError
from featpipe.io.corpora.finished import FinishedShards
from featpipe.io.corpora.source import Source
from featpipe.io.files.atomic import force_to_disk, partial_name
from featpipe.io.files.locks import open_locked
from featpipe.io.files.output import Output, write_error
from featpipe.io.files.stamps import file_stamps, is_file, tail_checksum
from featpipe.io.listing import picked
from featpipe.io.tables.destinations import FilePerKey
from featpipe.jobs.batch.batching import THREADED_BYTES, Batcher
from featpipe.jobs.batch.rounds import FinishedRound
from featpipe.jobs.job import Job
from featpipe.jobs.outcomes import Outcomes
from featpipe.jobs.resume import journal
from featpipe.jobs.resume.digests import inputs_digest, job_digest, spellings_of
from featpipe.jobs.sink import TableSink, shard_specs
from featpipe.jobs.task import Task

if TYPE_CHECKING:
    from featpipe.engine.speakers import Speakers

CHECKPOINT_SECONDS = 30.0  # A power cut loses the work of about this long.


class SavedWork:
    """Of a whole job or, if the task has `only_shard`, of that shard."""

    def __init__(self, job: Job, task: Task) -> None:
        self._job = job
        self._task, every = task, dict(enumerate(shard_specs(task)))
        specs = every if task.only_shard is None else {task.only_shard: every[task.only_shard]}
        self.path = journal_name(task, task.only_shard)
        self.device: str | None = None  # Where it was done
        self.ends = dict.fromkeys(specs, 0)  # Of the finished work in each archive
        self._spec = every[0]
        self._archives = {n: os.path.realpath(spec.ark) for n, spec in specs.items() if spec.ark}
        # A cluster keeps a journal for each shard, and one machine one for them all, of the same hidden archives.
        self._rivals = [journal_name(task, n) for n in (specs if task.only_shard is None else [None])]
        self._rounds = self._length = 0
        self._has_unsynced = False
        if task.resume and any(spec.flush or (spec.ark and not _is_plain(spec.ark)) for spec in specs.values()):
            raise OptionError(f"--resume and --scheduler need plain files, without the option f, and not {task.sink}")

    def locked(self) -> Self:
        """Keep other jobs away from the journal until this job's outputs are published."""
        try:
            self._journal = Output(self.path, open_locked(self.path, os.O_WRONLY | os.O_CREAT, self._task.sink))
        except OSError as error:
            raise write_error(self._task.sink, error) from None
        self._job.afterwards(self._unlock, even_on_failure=True)
        return self

    def load(self, source: Source, *, just_finished: bool = False) -> None:
        """Find what was kept of this job. The work of any other job is refused.

        A shard that a worker has `just_finished` has met no power cut, and counts even if it is not on the disk yet.
        """
        if rivals := [path for path in self._rivals if next(journal.read_rounds(path), None)]:
            raise _refusal("another --scheduler", " ".join(rivals))
        self._digest = functools.cache(functools.partial(job_digest, self._task, source))
        self._digest(journal.VERSION)  # Refuses an input that cannot be read again.
        files = None if self._archives else FilePerKey(self._spec, self._job.outputs)
        self._rounds, self._remote_shards = 0, source.reading.finished or FinishedShards()
        for finished in journal.read_rounds(self.path, unsynced=just_finished):
            if finished.header.job != self._digest(finished.header.version):
                raise _refusal("other options or inputs", self.path)
            outcomes, done, tails = finished.outcomes, finished.outcomes.done, self._tails(finished.ends)
            if any(tail < 0 or tail != finished.tails.get(shard, tail) for shard, tail in tails.items()):
                break
            if files and not files.holds(self._written_keys(outcomes), outcomes.offsets[done].tolist()):
                break
            self.ends.update(finished.ends)
            self._remote_shards.remember(finished.listed)
            self.device, self._rounds, self._length = finished.header.device, self._rounds + 1, finished.length

    def check_device(self, device: str) -> None:
        if self.device not in (None, device.partition(":")[0]):
            raise _refusal(f"--device={self.device}", self.path)

    def outcomes(self) -> Iterator[Outcomes]:
        """Of each finished round."""
        return map(self._outcomes_of, self._finished_rounds())

    def replay(self, batcher: Batcher, speakers: "Speakers | None", record: Callable[[Outcomes], None]) -> None:
        """Take the finished utterances from `batcher`, check and `record` them, and restore their speakers."""
        self._remote_shards.count_taken = lambda: batcher.taken
        count = 0
        for finished in self._finished_rounds():
            outcomes, inputs = finished.outcomes, list[tuple[Any, ...]]()
            end = int(outcomes.indexes[-1]) + 1
            while batcher.taken < end and (taken := batcher.take(end - batcher.taken, THREADED_BYTES)):
                inputs += taken[0].inputs.utterances if taken[0].inputs else ()
            digests = (self._inputs_digest(x, outcomes, finished.header.version) for x in spellings_of(inputs))
            if finished.inputs not in digests:
                raise _refusal(f"other inputs, from {outcomes.keys[0]} on", self.path)
            if finished.header.version < 3 and (key := _first_uncut(inputs, outcomes)):
                raise StateError(
                    f"cannot resume: the interrupted run took all the audio of {key}, and its duration is now "
                    f"followed; delete {self.path} to start over"
                )
            names = list(finished.command_files)
            for name, stamp in zip(names, file_stamps(names).tolist(), strict=True):
                if stamp != finished.command_files[name]:
                    raise _refusal(f"another {name}, which a command of the list names", self.path)
            record(self._outcomes_of(finished))
            count += len(inputs)
            if speakers is not None and self._task.program:
                self._task.program.restore_cmvn(speakers, finished.cmvn)
                for state in finished.states:
                    speakers.restore(state)
        if count:
            messages.log(f"going on after the {count} utterances that were finished earlier")

    def extend(self, device: str, sink: TableSink) -> None:
        """Get ready to `record`, once the sink is open."""
        self.hand_over(sink)
        self._journal.truncate(self._length)
        self._header = journal.header_line(self._digest(journal.VERSION), device.partition(":")[0])
        self._has_unsynced = self._rounds > 0
        self._checkpoint()

    def hand_over(self, sink: TableSink) -> None:
        """A sink with a file for each key takes over the finished files, to publish them with its own."""
        if not self._archives:
            for outcomes in self.outcomes():
                sink.writers[0].adopt(self._written_keys(outcomes))

    def record(self, round_: FinishedRound) -> None:
        outcomes, inputs = round_.outcomes, round_.inputs
        assert inputs
        digest = self._inputs_digest(inputs.utterances, outcomes)
        used = (stamps for row, stamps in inputs.command_files.items() if row not in outcomes.problems)
        files = {name: stamp for stamps in used for name, stamp in stamps.items()}
        listed = self._remote_shards.done_before(int(outcomes.indexes[-1]) + 1)
        self._journal.write(journal.round_line(round_, digest, files, self._tails(round_.archive_sizes), listed))
        self._journal.flush()
        self._has_unsynced = True
        if time.monotonic() > self._checkpointed + CHECKPOINT_SECONDS:
            self._checkpoint()

    def finish(self) -> None:
        """All is done, so there is no need for another checkpoint. A shard's work is kept for the cluster's client."""
        self._has_unsynced = False
        if self._task.only_shard is None:
            self._job.afterwards(self.remove)

    def remove(self) -> None:
        """Delete a whole job's hidden archives and its shards' journals. Its own goes when it is unlocked."""
        self._journal.truncate(0)
        for name in (*map(_hidden, self._archives.values()), *self._rivals):
            with contextlib.suppress(OSError):
                os.unlink(name)

    def _finished_rounds(self) -> Iterator[journal.SavedRound]:
        return itertools.islice(journal.read_rounds(self.path, unsynced=True), self._rounds)

    def _outcomes_of(self, finished: journal.SavedRound) -> Outcomes:
        """Versions 1 and 2 have the durations from before the stage `speed`."""
        outcomes, program = finished.outcomes, self._task.program
        if finished.header.version < 3 and program and any(stage.name == "speed" for stage in program.audio_stages):
            sizes = np.rint(outcomes.seconds * program.sample_rate).astype(np.int64)
            outcomes.seconds = program.drawn(0, sizes, program.sample_rate).seconds
        return outcomes

    def _written_keys(self, outcomes: Outcomes) -> list[str]:
        return self._task.output_keys(picked(outcomes.keys, outcomes.done))

    def _inputs_digest(self, inputs: list[tuple[Any, ...]], outcomes: Outcomes, version: int = journal.VERSION) -> str:
        return inputs_digest(inputs, outcomes.problems, version, bool(self._task.segments))

    def _tails(self, ends: dict[int, int]) -> dict[int, int]:
        """A checksum of the bytes before each end. It shows whether an archive was cut or written anew."""
        return {n: tail_checksum(_hidden(self._archives[n]), end) for n, end in ends.items() if n in self._archives}

    def _checkpoint(self) -> None:
        """Force the work so far to the disk, and then write the header that says so."""
        if self._has_unsynced and self._archives:
            force_to_disk(list(map(_hidden, self._archives.values())))
        elif self._has_unsynced:
            os.sync()  # There is a file for each key.
        self._journal.write(self._header)
        self._journal.flush()
        if self._has_unsynced:
            force_to_disk([self.path])
        self._has_unsynced, self._checkpointed = False, time.monotonic()

    def _unlock(self) -> None:
        """Work that is kept gets a checkpoint, so that another machine can go on from it."""
        with contextlib.suppress(OSError):
            if not os.path.getsize(self.path):
                os.unlink(self.path)
            elif self._has_unsynced:
                self._checkpoint()
        self._journal.abandon()


def clear_afterwards(job: Job, task: Task) -> None:
    """For a job that does not resume: if it succeeds, the saved work of an earlier one is of no more use."""
    if any(os.path.exists(journal_name(task, shard)) for shard in (None, 0)):
        job.afterwards(SavedWork(job, task).locked().remove)


def journal_name(task: Task, shard: int | None) -> str:
    """A hidden file beside the archive of `shard`, or beside the first if it is for them all."""
    spec = shard_specs(task)[shard or 0]
    folder, name = os.path.split(os.path.realpath(spec.ark or spec.npy or spec.scp or ""))
    return os.path.join(folder, f".{name[:200]}.{'journal' if shard is None else 'shard-journal'}")


def _first_uncut(inputs: list[tuple[Any, ...]], outcomes: Outcomes) -> str | None:
    """The releases that wrote versions 1 and 2 ignored a manifest's duration, unless an offset stood beside it."""
    from featpipe.io.audio.segments import is_cut_by
    from featpipe.io.formats.segments import TO_THE_END

    for row in outcomes.done.tolist():
        key, _, _, location, _, (span, *_), _ = inputs[row]
        if span and span[1] != TO_THE_END and is_cut_by(span[1] - span[0], outcomes.seconds[row], location or ""):
            return key
    return None


def _refusal(difference: str, path: str) -> StateError:
    return StateError(f"cannot resume: the interrupted run had {difference}; repeat it, or delete {path} to start over")


def _is_plain(wxfilename: str) -> bool:
    return is_file(wxfilename) or not (wxfilename == "-" or wxfilename[0] == "|" or os.path.exists(wxfilename))


def _hidden(archive: str) -> str:
    return partial_name(archive, resumable=True)
