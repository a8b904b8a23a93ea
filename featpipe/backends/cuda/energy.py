from featpipe.backends.base import Chunks
from featpipe.backends.cuda.samples import launch_runs
from featpipe.backends.reference.energy import Energy
from featpipe.common.arrays import Array


class Kernel:
    def __init__(self, spec: Energy) -> None:
        pass

    def __call__(self, chunks: Chunks, sums: Array) -> None:
        launch_runs("energy.cu", "energy", chunks, sums)
