import numpy as np

from featpipe.backends.reference import plp as operation
from featpipe.common.options import option
from featpipe.engine.step import Signal, Step
from featpipe.errors import OptionError
from featpipe.stages.filter_bank import MelStage, hertz_scale
from featpipe.stages.mfcc import lifter

SILENCE = 1e-30  # The least energy of a band. It gives digital silence a flat spectrum, where Kaldi divides 0 by 0.


class Plp(MelStage):
    """Perceptual linear prediction coefficients, as `compute-plp-feats` gives them."""

    name = "plp"

    lpc_order: int = option(12, "Order of the linear predictor.", low=1, high=100)
    num_ceps: int = option(13, "Number of coefficients, C0 included.", low=1)
    use_energy: bool = option(True, "Replace C0 with the frame's log energy.")
    compress_factor: float = option(0.33333, "Power that turns a band's energy into loudness.", low=0, high=1)
    cepstral_lifter: int = option(22, "Length of the lifter that scales the coefficients; 0 for none.")
    cepstral_scale: float = option(1.0, "Factor on the coefficients, but not on the energy.", low=-1e6, high=1e6)

    def check(self) -> None:
        super().check()
        if self.num_ceps > self.lpc_order + 1:
            raise OptionError(f"--num-ceps={self.num_ceps} can be at most one more than --lpc-order={self.lpc_order}")

    def frame_steps(self, variant: float | None) -> list[Step]:
        square = hertz_scale(self.mel_corners(variant)[1:-1]) ** 2
        equal_loudness = (square / (square + 1.6e5)) ** 2 * (square + 1.44e6) / (square + 9.61e6)
        bands = self.spectral_step(self.mel_bank(variant, equal_loudness), use_energy=self.use_energy, energy_last=True)
        bands.spec = bands.spec._replace(log_floor=SILENCE)

        # An inverse cosine transform over the bands, with the outermost ones standing for 0 Hz and Nyquist as well.
        points = self.num_mel_bins + 1
        cosines = np.cos(np.pi / points * np.outer(np.arange(self.lpc_order + 1), np.arange(points + 1))) / points
        cosines[:, [1, -2]] += cosines[:, [0, -1]] / 2
        spec = operation.Plp(
            compress_factor=self.compress_factor,
            idft=cosines[:, 1:-1].astype(np.float32),
            gains=(lifter(self.num_ceps, self.cepstral_lifter) * self.cepstral_scale).astype(np.float32),
            use_energy=self.use_energy,
            c0_last=self.htk_compat,
        )
        return [bands, Step(spec, Signal(self.num_ceps))]
