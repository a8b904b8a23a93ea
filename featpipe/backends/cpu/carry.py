from featpipe import native
from featpipe.arrays import Array
from featpipe.backends.reference.carry import Carry, Utterances


class Kernel:
    def __init__(self, spec: Carry) -> None:
        self.call, self.spec = native.load().carry_speakers, spec

    def __call__(self, utterances: Utterances, after: Array) -> None:
        self.call(*utterances, len(after), after.size // len(after), utterances.params.shape[1], *self.spec, after)
