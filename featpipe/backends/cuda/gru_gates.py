from featpipe.backends.cuda.runtime import launcher
from featpipe.backends.reference.gru_gates import GruGates, kernel_arguments
from featpipe.common.arrays import Array


def step(spec: GruGates, state: Array) -> None:
    launcher("gru_gates.cu", "gru_gates").threads(len(state) * len(spec.rows), *kernel_arguments(spec, state))
