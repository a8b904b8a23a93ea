"""Take each speaker's state through that speaker's utterances of a batch, in order."""

from typing import NamedTuple

from featpipe.backends.base import FAILED
from featpipe.common.arrays import Array


class Carry(NamedTuple):
    """Each utterance starts from its speaker's state, and adds its totals unless it has failed.

    A speaker with a count of 0 is new, and starts from what the utterance's parameters hold already.
    """

    count_at: int  # The flat index of the count in a state
    max_count: float  # A state with a larger count is scaled down to this.


class Utterances(NamedTuple):
    """The kernel's input, on the device. Its output is like `before`, and gets the states after the batch."""

    order: Array  # int64: the utterances, sorted by speaker
    starts: Array  # int64 (speakers + 1,): where each speaker's begin in `order`
    params: Array  # float64 (utterances, rows, *shape). Row 0 gets the state that the utterance starts from.
    totals: Array  # float64 (utterances, *shape)
    flags: Array  # int32 (utterances,)
    before: Array  # float64 (speakers, *shape)


class Kernel:
    def __init__(self, spec: Carry) -> None:
        self.spec = spec

    def __call__(self, utterances: Utterances, after: Array) -> None:
        order, starts, params, totals, flags, before = utterances
        for speaker, state in enumerate(before):
            for index in order[starts[speaker] : starts[speaker + 1]]:
                if state.flat[self.spec.count_at] > 0:
                    params[index, 0] = state
                if not flags[index] & FAILED:
                    state = params[index, 0] + totals[index]
                    if (count := state.flat[self.spec.count_at]) > self.spec.max_count:
                        state *= self.spec.max_count / count
            after[speaker] = state
