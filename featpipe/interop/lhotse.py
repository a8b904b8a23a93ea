"""Feature extractors for lhotse. Importing this module registers them, so that lhotse can read their manifests."""

import dataclasses
import math
import zlib
from typing import Any, Self

import numpy as np
import torch
from lhotse import Fbank as LhotseFbank
from lhotse.features.base import FeatureExtractor, register_extractor
from lhotse.utils import compute_num_frames_from_samples
from numpy.typing import NDArray

from featpipe.common.arrays import to_numpy
from featpipe.errors import DataError, OptionError
from featpipe.execution.program import program_of
from featpipe.interop.padded import from_padded
from featpipe.pipeline import Pipeline
from featpipe.stages.fbank import Fbank

HASHED_SAMPLES = 4096  # About this many of a cut's samples make its key.


@dataclasses.dataclass
class FeatpipeConfig:
    """The arguments of `Pipeline.load`."""

    pipeline: str = "icefall"
    changes: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    device: str | None = None
    seed: int = 0

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls(**data)


class FeatpipeExtractor(FeatureExtractor):  # type: ignore[misc]
    """Any pipeline that takes audio.

    lhotse demands duration / frame_shift frames, rounded. Where a pipeline gives fewer, as with snip_edges=true, the
    last frame is repeated; where it gives one more, that one is dropped.
    """

    name = "featpipe"
    config_type = FeatpipeConfig

    def __init__(self, config: FeatpipeConfig | None = None) -> None:
        super().__init__(config)
        config = self.config
        self.pipeline = Pipeline.load(config.pipeline, config.changes, device=config.device, seed=config.seed)
        if not self.pipeline.sample_rate:
            raise OptionError(f"{config.pipeline} takes frames, but lhotse gives an extractor audio")
        if (program := program_of(self.pipeline)).draws or program.output_rate or program.gives_vector:
            raise OptionError(
                f"{config.pipeline} augments or gives audio, but lhotse wants the features of a cut as it is; "
                "use Frontend or pipeline.loader"
            )

    @property
    def device(self) -> str:
        """As PyTorch names it."""
        return self.pipeline.device if self.pipeline.device.startswith("cuda") else "cpu"

    def to(self, device: str | torch.device) -> Self:
        self.pipeline = Pipeline(self.pipeline.stages, device=device, seed=self.pipeline.seed)
        self.config: FeatpipeConfig = dataclasses.replace(self.config, device=str(device))
        return self

    @property
    def frame_shift(self) -> float:
        samples = math.prod(stage.timing.step / stage.timing.scale for stage in self.pipeline.stages)
        return samples / self.pipeline.sample_rate

    def feature_dim(self, sampling_rate: int) -> int:
        return self.pipeline(np.zeros(0, np.float32), keys="", sample_rate=self.pipeline.sample_rate).shape[1]

    def extract(self, samples: Any, sampling_rate: int) -> Any:
        """(frames, dim), from samples of shape (samples,) or (channels, samples)."""
        return self.extract_batch([samples], sampling_rate)[0]

    def extract_batch(self, samples: Any, sampling_rate: int, lengths: Any = None) -> Any:
        """One call of the pipeline. As with lhotse's own, the rows of an array give an array, and a list a list."""
        if lengths is not None:
            waves = list(from_padded(_only_channel(samples) if samples.ndim == 3 else samples, lengths))
        else:
            cuts = [samples] if getattr(samples, "ndim", 0) == 1 else samples
            waves = [_only_channel(cut) if cut.ndim == 2 else cut for cut in cuts]
        results = self.pipeline(waves, keys=list(map(_key_of, waves)), sample_rate=sampling_rate)
        features = [self._fitted(rows, len(wave), sampling_rate) for rows, wave in zip(results, waves, strict=True)]
        if lengths is not None or isinstance(samples, list | tuple):
            return features
        stack = torch.stack if isinstance(samples, torch.Tensor) else np.stack
        return features[0] if len(features) == 1 else stack(features)

    def _fitted(self, rows: Any, samples: int, rate: int) -> Any:
        wanted = compute_num_frames_from_samples(samples, self.frame_shift, rate)
        if len(rows) >= wanted:
            return rows[:wanted]
        if not len(rows):
            raise DataError(f"{samples} samples are too few for a frame, but lhotse expects {wanted}")
        return rows[np.minimum(np.arange(wanted), len(rows) - 1)]


def _only_channel(samples: Any) -> Any:
    """lhotse stores one matrix for a cut. Equal channels count as one."""
    if (channels := samples.shape[-2]) > 1 and (samples != samples[..., :1, :]).any():
        raise DataError(f"a cut has {channels} channels that differ; cut.to_mono() gives each, or their mean")
    return samples[..., 0, :]


def _key_of(wave: Any) -> str:
    """lhotse gives no id, so the samples choose the dither: it differs between cuts, and is the same in any batch."""
    some = to_numpy(wave[:: len(wave) // HASHED_SAMPLES + 1])
    return f"{len(wave)}-{zlib.crc32(some.tobytes())}"


class FeatpipeFbank(FeatpipeExtractor):
    """A pipeline of log filter-bank energies alone, which lhotse can also mix, to add noise to stored cuts."""

    name = "featpipe-fbank"

    def __init__(self, config: FeatpipeConfig | None = None) -> None:
        super().__init__(config)
        stage, *others = self.pipeline.stages
        plain = isinstance(stage, Fbank) and stage.use_log_fbank and not (stage.subtract_mean or stage.use_energy)
        if others or not plain:
            raise OptionError(f"{self.config.pipeline} is more than a log filter bank; use FeatpipeExtractor")

    @staticmethod
    def mix(features_a: NDArray[Any], features_b: NDArray[Any], energy_scaling_factor_b: float) -> NDArray[Any]:
        return LhotseFbank.mix(features_a, features_b, energy_scaling_factor_b)

    @staticmethod
    def compute_energy(features: NDArray[Any]) -> float:
        return LhotseFbank.compute_energy(features)

    @staticmethod
    def scale(features: NDArray[Any], energy_scaling_factor: float) -> NDArray[Any]:
        return LhotseFbank.scale(features, energy_scaling_factor)


register_extractor(FeatpipeExtractor)
register_extractor(FeatpipeFbank)
