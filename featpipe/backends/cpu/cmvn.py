from featpipe.backends.cpu import scale_shift, statistics
from featpipe.backends.reference import cmvn
from featpipe.backends.reference.statistics import Statistics


class Kernel(cmvn.Kernel):
    def __init__(self, spec: cmvn.Cmvn) -> None:
        self.spec, self.measure, self.apply = spec, statistics.Kernel(Statistics()), scale_shift.Kernel(spec.unchanged)
