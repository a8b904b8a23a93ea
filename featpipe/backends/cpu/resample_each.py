from featpipe.backends.cpu import excerpt, resample
from featpipe.backends.reference import resample_each
from featpipe.backends.reference.excerpt import Excerpt


class Kernel(resample_each.Kernel):
    def __init__(self, spec: resample_each.ResampleEach) -> None:
        self.kernels = [resample.Kernel(x) if x else excerpt.Kernel(Excerpt()) for x in spec.filters]
