from typing import Any

from featpipe.common.options import option
from featpipe.engine.step import Signal, Step
from featpipe.engine.timing import Timing
from featpipe.stages.base import Stage
from featpipe.stages.mel import Mel

DECADES = 8  # From the peak down to the floor
MAX_PEAK = 30


def whisper_options(peak: float | None) -> dict[str, Any]:
    """What makes `Mel` Whisper's. Without a fixed peak, the floor follows each utterance's."""
    sizes = {"sample_frequency": 16000, "n_fft": 400, "hop_length": 160, "pad_mode": "reflect", "drop_last": True}
    floor = {"dynamic_range": DECADES} if peak is None else {"log_floor": max(10 ** (peak - DECADES), 1e-10)}
    return sizes | {"log": "log10", **floor, "log_scale": 0.25, "log_shift": 1}


class Whisper(Stage):
    """Whisper's log-mel spectrogram. Its floor follows the loudest value, so it streams only if --peak fixes that."""

    name = "whisper"

    num_mel_bins: int = option(80, "Number of mel filters: 128 for large-v3 and turbo.", low=3, high=200)
    peak: float = option(0.0, "If not 0, the log10 that stands in for the loudest value.", low=-MAX_PEAK, high=MAX_PEAK)
    allow_downsample: bool = option(False, "Resample audio whose rate is above 16 kHz.")
    allow_upsample: bool = option(False, "Resample audio whose rate is below 16 kHz.")

    @property
    def mel(self) -> Mel:
        return Mel(
            n_mels=self.num_mel_bins,
            allow_downsample=self.allow_downsample,
            allow_upsample=self.allow_upsample,
            **whisper_options(self.peak or None),
        )

    @property
    def input_rate(self) -> float:
        return 16000

    @property
    def timing(self) -> Timing:
        return self.mel.timing

    def steps(self, signal: Signal, variant: None) -> list[Step]:
        return self.mel.steps(signal, variant)
