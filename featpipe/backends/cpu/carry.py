from featpipe import native
from featpipe.backends.reference.carry import Carry, Utterances
from featpipe.common.arrays import Array


class Kernel:
    def __init__(self, spec: Carry) -> None:
        self.call, self.spec = native.load().carry_speakers, spec

    def __call__(self, utterances: Utterances, after: Array) -> None:
        self.call(*utterances, len(after), after.size // len(after), utterances.params.shape[1], *self.spec, after)
