"""What a job has listed of shards on a server. Its journal keeps that, so that a resumed job need not fetch them again.

The resumed job gets the same utterances without their audio, and checks them against its journal as it does any others.
"""

import base64
import itertools
import json
import operator
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from featpipe.errors import shown
from featpipe.io.corpora.utterances import Utterance
from featpipe.io.files.opener import InputFile


class Listed(NamedTuple):
    """Consecutive utterances of one `Utterance.origin`. A journal has it as JSON."""

    names: list[str]
    stamps: list[list[int]]
    rows: str  # Compressed, since a resumed job holds those of all its shards


class FinishedShards:
    """The source calls `note` in one thread, while the journal calls `done_before` in another."""

    def __init__(self) -> None:
        self.count_taken: Callable[[], int] = lambda: 0  # How many utterances the job has had from its source
        self._earlier: dict[tuple[str, ...], dict[str, Listed]] = {}  # By their names, and then by their rows
        self._origin: tuple[InputFile, ...] = ()  # Of the latest utterance
        self._rows: list[tuple[Any, ...]] = []
        self._waiting: deque[tuple[int, Listed]] = deque()  # With the job's count of utterances at the end of each

    def remember(self, earlier: list[Listed]) -> None:
        """What a journal has. Every journal of a cluster has the same, which is kept only once."""
        for listed in earlier:
            self._earlier.setdefault(tuple(listed.names), {})[listed.rows] = listed

    def note(self, utterances: list[Utterance], fields: list[str]) -> None:
        """The utterances that the job is about to get, and the fields that it uses. Others may hold credentials."""
        count = self.count_taken()
        for origin, run in itertools.groupby(utterances, operator.attrgetter("origin")):
            if origin != self._origin:
                self._end_run(count)
                self._origin = origin
            count += len(own := list(run))
            if origin and origin[0].is_remote:
                self._rows += map(_row, own, itertools.repeat(fields))

    def done_before(self, count: int) -> list[Listed]:
        """The shards that lie within the job's first `count` utterances. Each is given once."""
        done = []
        while self._waiting and self._waiting[0][0] <= count:
            done.append(self._waiting.popleft()[1])
        return done

    def of_shard(self, name: str) -> Iterator[Utterance] | None:
        """None unless it was finished, and is still the same.

        URLs that differ only in their query have one name here, so each listing is given once, in the job's order.
        """
        if not (runs := self._earlier.get((shown(name),))):
            return None
        first = next(self._unchanged(shard := InputFile(name)), None)
        return _utterances(runs.pop(first.rows), shard) if first else None

    def of_lines(self, tar: InputFile, manifest: InputFile) -> dict[str, Utterance]:
        """The finished lines of a manifest whose audio is in `tar`, by their `where`."""
        return {x.where: x for listed in self._unchanged(tar, manifest) for x in _utterances(listed, tar)}

    def _unchanged(self, *origin: InputFile) -> Iterator[Listed]:
        runs = self._earlier.get(tuple(file.shown for file in origin), {}).values()
        return (listed for listed in runs if listed.stamps == [file.stamp[:2] for file in origin])

    def _end_run(self, count: int) -> None:
        """The latest shard ends with the job's utterance number `count`, so get its listing ready for the journal."""
        rows, self._rows = self._rows, []
        if not rows or not all(rows):
            return
        try:
            packed = base64.b64encode(zlib.compress(json.dumps(rows).encode(), 1)).decode()
        except TypeError:  # JSON would change a field, such as a date in Parquet, so the shard has to be read again.
            return
        self._waiting.append(
            (count, Listed([x.shown for x in self._origin], [x.stamp[:2] for x in self._origin], packed))
        )


def _row(utterance: Utterance, names: list[str]) -> tuple[Any, ...]:
    """Empty if the utterance cannot be kept: a row of Parquet that only names a file may name a signed URL."""
    if utterance.location and not utterance.container:
        return ()
    fields = utterance.fields and {name: utterance.fields.get(name) for name in names}
    return utterance.key, utterance.where, utterance.length, utterance.details[1], fields, utterance.problem


def _utterances(listed: Listed, shard: InputFile) -> Iterator[Utterance]:
    for key, where, length, offset, fields, problem in json.loads(zlib.decompress(base64.b64decode(listed.rows))):
        utterance = Utterance(key, where, length=length, fields=fields, problem=problem, details=(None, offset))
        if not problem:
            utterance.location, utterance.container, utterance.contents = shard.name, shard, b""
        yield utterance
