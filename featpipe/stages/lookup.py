"""What the stages' tables hold for a batch of utterances."""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from featpipe.errors import DataError
from featpipe.stages.base import Stage, UtteranceParams

Found: TypeAlias = tuple[UtteranceParams, ...] | str  # By stage, or else the reason why a table has nothing usable
Variants: TypeAlias = tuple[Hashable, ...]  # By stage


class BatchParams:
    """Utterance `i` has `entries[which[i]]`. A slice or an array of indices selects utterances."""

    def __init__(self, entries: Sequence[Found], which: NDArray[np.int64]) -> None:
        self.entries, self.which = entries, which

    def __getitem__(self, utterances: Any) -> "BatchParams":
        return BatchParams(self.entries, np.atleast_1d(self.which[utterances]))

    def runs(self) -> Iterator[tuple[slice, Variants | str]]:
        """The runs of neighbouring utterances that share their variants, or the reason why they fail."""
        starts = np.flatnonzero(np.diff(self.which, prepend=-1)).tolist()
        spans = itertools.pairwise([*starts, len(self.which)])
        for kind, group in itertools.groupby(spans, lambda span: variants_of(self.entries[self.which[span[0]]])):
            members = list(group)
            yield slice(members[0][0], members[-1][1]), kind

    def values(self) -> dict[str, NDArray[Any]]:
        """Of one run that has not failed: by `Step.params_key`, a new array with a row for each utterance."""
        used, which = np.unique(self.which, return_inverse=True)
        by_stage: Iterator[Any] = zip(*(self.entries[index] for index in used.tolist()), strict=True)
        return {
            str(stage): np.array([params.values for params in column])[which]
            for stage, column in enumerate(by_stage)
            if column[0].values is not None
        }


def variants_of(entry: Found) -> Variants | str:
    return entry if isinstance(entry, str) else tuple(params.variant for params in entry)


def look_up(stages: Sequence[Stage], keys: Sequence[str], speakers: Sequence[Hashable] | None) -> BatchParams:
    """Ask the stages about each speaker once, and about each key that has no speaker, in order of appearance."""
    names: Sequence[Hashable] = keys if speakers is None else speakers
    if speakers is not None and None in speakers:
        names = [key if speaker is None else speaker for key, speaker in zip(keys, speakers, strict=True)]
    examples = dict(zip(names, range(len(names)), strict=True))  # An utterance of each name
    entries: list[Found] = []
    for index in examples.values():
        speaker = None if speakers is None or speakers[index] is None else str(speakers[index])
        try:
            entries.append(tuple(stage.utterance_params(keys[index], speaker) for stage in stages))
        except DataError as error:
            entries.append(str(error))
    numbers = dict(zip(examples, itertools.count(), strict=False))
    return BatchParams(entries, np.fromiter(map(numbers.__getitem__, names), np.int64, len(names)))
