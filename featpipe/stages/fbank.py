from featpipe.common.options import option
from featpipe.engine.step import Step
from featpipe.stages.filter_bank import MelStage


class Fbank(MelStage):
    """Mel filter-bank energies, as `compute-fbank-feats` gives them."""

    name = "fbank"

    use_energy: bool = option(False, "Add a column with the frame's log energy.")
    use_log_fbank: bool = option(True, "Take the logarithm of each filter's output.")
    use_power: bool = option(True, "Filter the power spectrum; if false, the magnitude.")

    def frame_steps(self, variant: float | None) -> list[Step]:
        step = self.spectral_step(
            self.mel_bank(variant),
            use_energy=self.use_energy,
            energy_last=self.htk_compat,
            use_power=self.use_power,
            use_log=self.use_log_fbank,
        )
        return [step]
