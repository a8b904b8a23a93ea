import numpy as np

from featpipe.backends.reference.raw_fft import RawFft
from featpipe.backends.reference.spectral import Bank
from featpipe.common.options import option
from featpipe.engine.step import Signal, Step
from featpipe.errors import OptionError
from featpipe.stages.framing import FramedStage


class Spectrogram(FramedStage):
    """Log power of each FFT bin, with the log energy in place of bin 0, as `compute-spectrogram-feats` gives them."""

    name = "spectrogram"

    return_raw_fft: bool = option(False, "Give the FFT itself: bin 0, Nyquist, then real and imaginary parts in turn.")

    def check(self) -> None:
        super().check()
        if self.return_raw_fft and self.fft_size % 2:
            raise OptionError(f"--return-raw-fft needs an even number of samples in a frame, not {self.fft_size}")

    def frame_steps(self, variant: None) -> list[Step]:
        edges = np.arange(self.fft_size // 2 + 1, dtype=np.int32)
        one_bin_each = Bank(first=edges[1:], offsets=edges, weights=np.ones(len(edges) - 1, np.float32))
        step = self.spectral_step(one_bin_each, use_energy=True)
        if self.return_raw_fft:
            return [Step(RawFft(step.spec), Signal(self.fft_size), timing=step.timing, history=step.history)]
        return [step]
