from featpipe.backends.cuda.runtime import launcher
from featpipe.backends.reference.carry import Carry, Utterances
from featpipe.common.arrays import Array


class Kernel:
    def __init__(self, spec: Carry) -> None:
        self.spec = spec

    def __call__(self, utterances: Utterances, after: Array) -> None:
        shape = len(after), after.size // len(after), utterances.params.shape[1]
        launcher("carry.cu", "carry_speakers").threads(after.size, *utterances, *shape, *self.spec, after)
