import numpy as np
from numpy.typing import NDArray

from featpipe.common.options import option
from featpipe.engine.step import Step
from featpipe.errors import OptionError
from featpipe.stages.filter_bank import MelStage


def lifter(count: int, length: float) -> NDArray[np.float64]:
    """The gain of each cepstral coefficient."""
    return 1 + length / 2 * np.sin(np.pi * np.arange(count) / length) if length else np.ones(count)


class Mfcc(MelStage):
    """Mel-frequency cepstral coefficients, as `compute-mfcc-feats` gives them."""

    name = "mfcc"

    num_ceps: int = option(13, "Number of coefficients, C0 included.", low=1)
    use_energy: bool = option(True, "Replace C0 with the frame's log energy.")
    cepstral_lifter: float = option(22.0, "Length of the lifter that scales the coefficients; 0 for none.")

    def check(self) -> None:
        super().check()
        if self.num_ceps > self.num_mel_bins:
            raise OptionError(f"--num-ceps={self.num_ceps} cannot be more than --num-mel-bins={self.num_mel_bins}")

    def frame_steps(self, variant: float | None) -> list[Step]:
        bins = self.num_mel_bins
        dct = np.cos(np.pi / bins * np.outer(np.arange(self.num_ceps), np.arange(bins) + 0.5)) * np.sqrt(2 / bins)
        dct *= lifter(self.num_ceps, self.cepstral_lifter)[:, None]
        if self.use_energy:
            dct = dct[1:]
        elif self.htk_compat:
            dct = np.roll(dct, -1, 0)
        else:
            dct[0] /= np.sqrt(2)  # Orthonormal, which HTK's is not.
        bank, matrix = self.mel_bank(variant), dct.astype(np.float32)
        return [self.spectral_step(bank, use_energy=self.use_energy, energy_last=self.htk_compat, dct=matrix)]
