"""Divide a job's utterances into rounds and groups."""

from collections.abc import Callable, Iterable, Iterator

from featpipe.errors import FeatpipeError
from featpipe.jobs.sizing import Sizing
from featpipe.jobs.work import Group, Latch, Round, Utterance
from featpipe.program import Program
from featpipe.stages.lookup import look_up

MAX_BATCHES_IN_ROUND = 32


def with_own(utterances: Iterable[Utterance], pipeline: Program) -> Iterator[Utterance]:
    """Look each up in the stages' tables, which must be asked in input order."""
    for utterance in utterances:
        if utterance.problem is None:
            [entry] = look_up(pipeline.leaves, [utterance.key], [utterance.speaker]).entries
            if isinstance(entry, str):
                utterance.problem = entry
            else:
                utterance.own = entry
        yield utterance


class Feed:
    """Its groups come in an order in which they can be done."""

    def __init__(self, utterances: Iterable[Utterance], ready: Callable[[], bool], sizing: Sizing, shards: int) -> None:
        self._utterances, self._ready, self._sizing = utterances, ready, sizing
        self._batches_in_round = min(shards, MAX_BATCHES_IN_ROUND)
        self._written: dict[int, Latch] = {}

    def rounds(self) -> Iterator[tuple[Round, list[Group]]]:
        sizing, taken, nbytes = self._sizing, [], 0
        try:
            for utterance in self._utterances:
                taken.append(utterance)
                nbytes += self._size(utterance)
                # What has come from a pipe goes out without waiting for more.
                if nbytes >= sizing.target * self._batches_in_round or not self._ready():
                    yield self._divided(taken)
                    taken, nbytes = [], 0
        except FeatpipeError:
            if taken:  # A pipe's consumer gets all that came before the damage.
                yield self._divided(taken)
            raise
        if taken:
            yield self._divided(taken)

    def _size(self, utterance: Utterance) -> int:
        return max(utterance.entry.nbytes, self._sizing.typical)

    def _divided(self, utterances: list[Utterance]) -> tuple[Round, list[Group]]:
        whole = Round(utterances)
        groups = [Group(whole, part) for part in self._parts(utterances)]
        for group in groups:
            self._link(group)
        whole.unfinished = set(groups)
        return whole, groups

    def _parts(self, utterances: list[Utterance]) -> Iterator[list[Utterance]]:
        if self._batches_in_round == 1:
            yield utterances
            return
        by_shard: dict[int, list[Utterance]] = {}
        for utterance in utterances:
            by_shard.setdefault(utterance.shard, []).append(utterance)
        for members in by_shard.values():
            count = max(1, round(sum(map(self._size, members)) / self._sizing.target))
            step = -(-len(members) // count)
            yield from (members[start : start + step] for start in range(0, len(members), step))

    def _link(self, group: Group) -> None:
        group.write_after = self._written.get(group.shard)
        self._written[group.shard] = group.written
