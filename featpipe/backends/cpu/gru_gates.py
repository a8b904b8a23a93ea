from featpipe import native
from featpipe.backends.reference.gru_gates import GruGates, kernel_arguments
from featpipe.common.arrays import Array


def step(spec: GruGates, state: Array) -> None:
    native.load().gru_gates(*kernel_arguments(spec, state))
