from featpipe.backends.cuda import resample_each
from featpipe.backends.reference.resample import Resample
from featpipe.backends.reference.resample_each import ResampleEach


class Kernel(resample_each.Kernel):
    def __init__(self, spec: Resample) -> None:
        super().__init__(ResampleEach((spec,)))
