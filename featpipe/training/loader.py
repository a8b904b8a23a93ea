"""`pipe.loader`: its position in an epoch, and the state that it resumes from."""

import contextlib
import dataclasses
import importlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.common import messages
from featpipe.common.arrays import Origin
from featpipe.common.cores import allowed_cores
from featpipe.errors import DataError, OptionError, StateError
from featpipe.execution.executor import Executor
from featpipe.execution.program import Program
from featpipe.io.tables.speakers import speaker_map
from featpipe.jobs.run_settings import Corpus
from featpipe.jobs.runner import reading_of
from featpipe.training import sampler
from featpipe.training.batches import Batch, RankSchedule, batches
from featpipe.training.cache import cached_index, named_index
from featpipe.training.fetching import Fetcher
from featpipe.training.index import UNUSABLE, checksum_of
from featpipe.training.inputs import Inputs
from featpipe.training.options import checked_options, checked_shard
from featpipe.training.sampler import Dealing
from featpipe.training.workers import Setup, drawn

STATE_VERSION = 1
DEFAULT_THREADS = 4  # Enough to feed a GPU. The machine's other cores belong to the other ranks.
_DRAWN_AT_ONCE = 1 << 16


@dataclasses.dataclass
class _Position:
    """Where a loader is. A pass over the batches starts after the steps of `earlier`, and counts its own."""

    epoch: int
    earlier: list[tuple[Dealing, int]] = dataclasses.field(default_factory=list)
    steps: int = 0
    is_loaded: bool = False  # It came from `load_state_dict`.
    is_finished: bool = False
    schedule: RankSchedule | None = None  # It is planned when it is first needed.
    digest: int = 0  # Of what the plan depends on


class Loader:
    """Iterating gives an epoch's batches for this rank. docs/training.md describes the arguments.

    `skipped` has the reason for each key that could not be read, and `repeated` counts the utterances that came twice
    to keep the ranks in step. Both are this rank's, since its latest pass began.
    """

    def __init__(
        self,
        program: Program,
        source: Corpus,
        *,
        shard: tuple[int, int] | None = None,
        fields: Sequence[str] = (),
        **keywords: Any,
    ) -> None:
        options, flags, backend = checked_options(program, keywords)
        self._options, (self._rank, ranks) = options, checked_shard(shard)
        self._dealing = Dealing(ranks, options.batch_seconds, options.batch_size)
        self._origin = Origin(torch=options.framework == "torch", gpu=getattr(backend, "index", None))
        if options.framework:
            importlib.import_module(options.framework)
        fields = (fields,) if isinstance(fields, str) else tuple(fields)
        task = flags.task(program, source)._replace(min_duration=0.0, skip_empty=True)
        reading = reading_of(task, flags)._replace(fields=fields, threads=flags.num_threads or allowed_cores())
        inputs = Inputs(task.sources, reading, flags.segments)
        index = (
            named_index(options.index, inputs)
            if options.index
            else cached_index(inputs, ranks, progress=flags.progress)
        )
        self._fields = {name: index.field(name, options.index or inputs.shown) for name in fields}
        self._setup = Setup(
            task=task,
            executor=Executor(program, backend, keeps_audio=options.audio),
            index=index,
            fetcher=Fetcher(inputs, allow_damaged=flags.allow_damaged),
            speaker_of=speaker_map(flags.utt2spk, flags.spk2utt, flags.allow_commands),
            threads=flags.num_threads or min(DEFAULT_THREADS, allowed_cores()),
        )
        self._rows = self._wanted_rows(max(options.min_seconds, flags.min_duration), inputs.shown)
        self._position = _Position(epoch=0)
        self.skipped: dict[str, str] = {}
        self.repeated = 0

    def set_epoch(self, epoch: int) -> None:
        """Choose the shuffling and the draws. The epoch of a loaded state keeps its position."""
        if isinstance(epoch, bool) or not isinstance(epoch, int | np.integer) or epoch < 0:
            raise OptionError(f"epoch={epoch!r}: expected a whole number from 0")
        if epoch < self._position.epoch and self._position.is_loaded:
            messages.warn(
                f"set_epoch({epoch}) drops the loaded state, which is in epoch {self._position.epoch}; "
                "to go on from it, loop over range(loader.epoch, ...)"
            )
        if epoch != self._position.epoch:
            self._position = _Position(int(epoch))

    @property
    def epoch(self) -> int:
        return self._position.epoch

    def __len__(self) -> int:
        """The steps of the whole epoch, also those before a resume. It is the same on every rank."""
        return sum(steps for _, steps in self._before(self._position)) + self._planned(self._position).steps

    def __iter__(self) -> Iterator[Batch]:
        """A pass starts where the epoch does, or where a loaded state stopped until that epoch has been finished."""
        position = self._position
        if position.is_finished:
            again = dataclasses.replace(position, is_finished=False)  # It keeps the plan, which is slow to make.
            position = self._position = _Position(position.epoch) if position.earlier else again
        schedule, start = self._planned(position), self._first_step(position)
        self.skipped, self.repeated, position.steps = {}, 0, start
        index = self._setup.index
        # The ranks share out the reports of what the index found.
        unusable = index.unusable[self._rank :: self._dealing.ranks][: self._options.max_skipped + 1]
        count = self._skip(index.problems(unusable), 0)
        program, backend = self._setup.executor.program, self._setup.executor.backend
        executor = Executor(program, backend, epoch=position.epoch, keeps_audio=self._options.audio)
        steps = batches(
            dataclasses.replace(self._setup, executor=executor), schedule.after(start), self._fields, self._origin
        )
        with contextlib.closing(steps):
            for batch, problems, is_repeat in steps:
                count = self._skip(problems, count)
                self.repeated += is_repeat
                position.steps += 1
                # A caller that counts the steps may never come back after the last one.
                position.is_finished = position.steps == schedule.steps
                yield batch
        position.is_finished = True

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was handed out. It is small, fits JSON, and is equal on every rank."""
        position = self._position
        self._planned(position)
        dealt = [*self._before(position), *([(self._dealing, position.steps)] if position.steps else [])]
        return {
            "version": STATE_VERSION,
            "epoch": position.epoch,
            "steps": [[*dealing, steps] for dealing, steps in dealt],
            "corpus": self._setup.index.digest,
            "plan": position.digest,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from `state_dict`, on any number of ranks and with any bound on the batches."""
        position, corpus, digest = _parsed(state)
        restart = "to start an epoch afresh, call set_epoch and load no state"
        if corpus != self._setup.index.digest:
            raise StateError(f"the state is of a corpus with other keys or lengths; {restart}")
        schedule = self._planned(position)
        if position.earlier and digest != position.digest:
            raise StateError(
                "the state is of a loader with other shards, another seed or shuffle, other bounds on the lengths, or "
                f"stages that give other lengths; {restart}"
            )
        position.steps = self._first_step(position)
        if position.steps > schedule.steps:
            raise StateError(f"the state is after step {position.steps}, and the epoch has only {schedule.steps}")
        self._position = position

    def _first_step(self, position: _Position) -> int:
        """If the latest of the earlier steps were dealt as this loader deals, it goes on with their plan."""
        return position.earlier[-1][1] if position.earlier and position.earlier[-1][0] == self._dealing else 0

    def _before(self, position: _Position) -> list[tuple[Dealing, int]]:
        """The steps that were done under other plans, whose utterances this loader's plan leaves out."""
        return position.earlier[:-1] if self._first_step(position) else position.earlier

    def _planned(self, position: _Position) -> RankSchedule:
        if position.schedule is None:
            index, options, seconds = self._setup.index, self._options, self._seconds(position.epoch)
            seed = options.seed % 2**64 if options.shuffle else None
            corpus = sampler.Columns(seconds, index.blocks, index.nbytes)
            earlier = self._before(position)
            plan = sampler.plan_epoch(
                corpus, self._rows, self._dealing, seed=seed, epoch=position.epoch, earlier=earlier
            )
            position.digest = checksum_of(*corpus, self._rows, np.array([] if seed is None else [seed], np.uint64))
            position.schedule = RankSchedule.of(plan, self._rank, seconds, spares=self._rows)
        return position.schedule

    def _seconds(self, epoch: int) -> NDArray[np.float64]:
        """The length of each utterance after the audio stages."""
        index, program = self._setup.index, self._setup.executor.program
        seconds = np.zeros(len(index.sizes))
        for start in range(0, len(self._rows), _DRAWN_AT_ONCE):
            rows = self._rows[start : start + _DRAWN_AT_ONCE]
            seconds[rows] = drawn(program, index, rows, epoch).seconds
        return seconds

    def _wanted_rows(self, least: float, name: str) -> sampler.Rows:
        index = self._setup.index
        seconds, is_usable = index.sizes / index.rates, index.sizes != UNUSABLE
        if not is_usable.any():
            raise DataError(f"no utterance of {name} can be read: {index.problems(index.unusable[:1])[0]}")
        if not len(rows := np.flatnonzero(is_usable & (seconds >= least) & (seconds <= self._options.max_seconds))):
            span = f"{seconds[is_usable].min():g} to {seconds[is_usable].max():g} s"
            raise OptionError(f"min_seconds and max_seconds leave nothing of {name}, whose utterances last {span}")
        return rows.astype(np.uint32)

    def _skip(self, problems: list[DataError], count: int) -> int:
        """Reports them, and returns the count of all that this pass has skipped."""
        for problem in problems:
            self.skipped[problem.key] = reason = str(DataError(problem.cause, where=problem.where))
            messages.warn(f"skipped {problem.key}: {reason}")
            if (count := count + 1) > (most := self._options.max_skipped):
                raise DataError(f"more than max_skipped={most} utterances cannot be read; the latest is {problem}")
        return count


def _parsed(state: Any) -> tuple[_Position, int, int]:
    """The position, and the digests of the corpus and of the plan. Every released version must stay readable."""
    try:
        if state["version"] != STATE_VERSION:
            raise StateError(f"the state has version {state['version']}, and this featpipe reads {STATE_VERSION}")
        earlier = [
            (Dealing(int(ranks), float(seconds), int(size)), int(n)) for ranks, seconds, size, n in state["steps"]
        ]
        position = _Position(int(state["epoch"]), earlier, is_loaded=True)
        if position.epoch >= 0 and all(
            x.ranks > 0 and max(x[1:]) > 0 <= min(x[1:]) and steps > 0 for x, steps in earlier
        ):
            return position, state["corpus"], state["plan"]
    except StateError:
        raise
    except (KeyError, TypeError, ValueError, OverflowError):
        pass
    raise StateError("this is not what a loader's state_dict gives")
