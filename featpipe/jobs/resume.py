"""The finished work of an interrupted job: its archives under their hidden names, and a journal of what is in them.

The scp and the side outputs are written anew from the journal, so only the archives need to agree with it.
"""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator

from featpipe import messages
from featpipe.errors import OptionError, StateError
from featpipe.io.files.atomic import partial_name
from featpipe.io.files.output import Output
from featpipe.jobs import journal
from featpipe.jobs.identity import inputs_digest
from featpipe.jobs.sink import journal_name, shard_specs
from featpipe.jobs.source import is_file
from featpipe.jobs.task import Task
from featpipe.jobs.work import Round, Utterance


class SavedWork:
    """Of a whole job, or of one `shard` of it."""

    def __init__(self, task: Task, shard: int | None = None) -> None:
        self.path = journal_name(task, shard)
        self.device: str | None = None  # Where it was done
        specs = {n: spec for n, spec in enumerate(shard_specs(task)) if shard in (None, n)}
        self.ends = dict.fromkeys(specs, 0)  # Of the finished work in each archive
        self._archives = {n: os.path.realpath(spec.ark) for n, spec in specs.items() if spec.ark}
        # A cluster keeps a journal for each shard, and one machine one for them all, of the same hidden archives.
        self._rivals = [journal_name(task, n) for n in specs] if shard is None else [journal_name(task)]
        self._rounds = self._length = 0
        self._journal: Output | None = None
        if task.resume and any(spec.flush or (spec.ark and not _is_plain(spec.ark)) for spec in specs.values()):
            raise OptionError(f"--resume and --scheduler need plain files, without the option f, and not {task.sink}")

    def load(self, digest: str) -> None:
        """Find what was kept of the job with this digest. The work of any other job is refused."""
        if rivals := list(filter(os.path.exists, self._rivals)):
            raise _refusal("another --scheduler", " ".join(rivals))
        if (header := journal.read_header(self.path)) is None:
            return
        if header["job"] != digest:
            if next(journal.read_rounds(self.path), None):
                raise _refusal("other options or inputs", self.path)
            return
        if not all(os.path.exists(_hidden(name)) for name in self._archives.values()):
            self._take_back(header["inodes"])
        sizes = {
            n: os.path.getsize(hidden) for n, name in self._archives.items() if os.path.exists(hidden := _hidden(name))
        }
        self._rounds = 0
        for whole, _, length in journal.read_rounds(self.path):
            if any(end > sizes.get(shard, 0) for shard, end in whole.ends.items()):
                break
            self.ends.update(whole.ends)
            self.device, self._rounds, self._length = header["device"], self._rounds + 1, length

    def check_device(self, device: str) -> None:
        if self.device not in (None, device.partition(":")[0]):
            raise _refusal(f"--device={self.device}", self.path)

    def rounds(self) -> Iterator[tuple[Round, str]]:
        if self._rounds:
            for whole, inputs, _ in itertools.islice(journal.read_rounds(self.path), self._rounds):
                yield whole, inputs

    def replay(self, utterances: Iterator[Utterance], record: Callable[[Round], None]) -> None:
        """Take the finished ones from `utterances`, and `record` them."""
        count = 0
        for whole, inputs in self.rounds():
            now = list(itertools.islice(utterances, len(whole.utterances)))
            if len(now) < len(whole.utterances) or inputs != inputs_digest(now, _skipped(whole)):
                raise _refusal(f"other inputs, from {whole.utterances[0].key} on", self.path)
            record(whole)
            count += len(now)
        if count:
            messages.log(f"going on after the {count} utterances that were finished earlier")

    @contextlib.contextmanager
    def extending(self, digest: str, device: str) -> Iterator[None]:
        """`record` works within the block. Open the archives first: their locks keep other jobs away."""
        self._journal = Output(self.path, os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666))
        try:
            self._journal.truncate(self._length)
            if not self._length:
                inodes = [os.stat(_hidden(name)).st_ino for name in self._archives.values()]
                header = {"job": digest, "device": device.partition(":")[0], "inodes": inodes}
                self._journal.write(journal.header_line(header))
            yield
            self._journal.close()
        finally:
            self._journal.abandon()

    def record(self, whole: Round) -> None:
        assert self._journal
        self._journal.write(journal.round_line(whole, inputs_digest(whole.utterances, _skipped(whole))))
        self._journal.flush()

    def remove(self) -> None:
        for name in (*map(_hidden, self._archives.values()), self.path, *self._rivals):
            with contextlib.suppress(OSError):
                os.unlink(name)

    def _take_back(self, inodes: list[int]) -> None:
        """A job that died while it published has given some archives their names already."""
        ends = {shard: end for whole, *_ in journal.read_rounds(self.path) for shard, end in whole.ends.items()}
        for (shard, name), inode in zip(self._archives.items(), inodes, strict=True):
            with contextlib.suppress(FileNotFoundError):
                status = os.stat(name)
                if (status.st_ino, status.st_size) == (inode, ends.get(shard, 0)) and not os.path.exists(_hidden(name)):
                    os.rename(name, _hidden(name))


def _refusal(difference: str, path: str) -> StateError:
    return StateError(f"cannot resume: the interrupted run had {difference}; repeat it, or delete {path} to start over")


def _is_plain(wxfilename: str) -> bool:
    return is_file(wxfilename) or not (wxfilename == "-" or wxfilename[0] == "|" or os.path.exists(wxfilename))


def _skipped(whole: Round) -> list[bool]:
    return [utterance.problem is not None for utterance in whole.utterances]


def _hidden(archive: str) -> str:
    return partial_name(archive, resumable=True)
