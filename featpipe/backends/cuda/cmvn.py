import numpy as np

from featpipe.backends.cuda import scale_shift, statistics
from featpipe.backends.cuda.runtime import constant, launcher
from featpipe.backends.reference import cmvn
from featpipe.backends.reference.online_cmvn import VARIANCE_FLOOR
from featpipe.backends.reference.statistics import Statistics
from featpipe.common.arrays import Array
from featpipe.common.cupy_loader import load_cupy


class Kernel(cmvn.Kernel):
    """The statistics never leave the device, so nothing waits between the two passes."""

    def __init__(self, spec: cmvn.Cmvn) -> None:
        self.measure, self.apply = statistics.Kernel(Statistics()), scale_shift.Kernel(spec.unchanged)
        self.options = *spec._replace(skip=constant(spec.skip)), VARIANCE_FLOOR

    def scale_and_shift(self, stats: Array) -> Array:
        count, dim = len(stats), stats.shape[2] - 1
        values = load_cupy().empty((count, 2, dim), np.float64)
        launcher("cmvn.cu", "scale_and_shift").threads(count * dim, stats, count, dim, *self.options, values)
        return values
