import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Backend, Kernel
from featpipe.backends.reference import online_cmvn as operation
from featpipe.backends.reference.carry import Carry
from featpipe.backends.reference.statistics import Statistics
from featpipe.common.options import option
from featpipe.engine.step import Signal, SpeakerStep, Step
from featpipe.stages.base import UtteranceParams
from featpipe.stages.normalisation import CmvnStage, check_dim
from featpipe.stages.sources import stats_file, stats_file_or_table

MAX_WINDOW = 10_000_000


class OnlineCmvn(CmvnStage):
    """Normalise each frame by the frames up to it, as `apply-cmvn-online` does.

    While the window is not full, the speaker's statistics fill it up, and then the global ones.
    """

    name = "cmvn-online"
    follows_speakers = True

    global_stats: Any = option(None, "File with the statistics of a corpus.", read=stats_file)
    speaker_stats: Any = option(
        None,
        "What is known of the speaker at the start: a file, or an rspecifier by speaker or else by utterance.",
        read=stats_file_or_table,
    )
    cmn_window: int = option(600, "Frames in the window.", low=1, high=MAX_WINDOW)
    speaker_frames: int = option(600, "Most frames that the speaker's statistics count for.", low=0, high=MAX_WINDOW)
    global_frames: int = option(200, "Most frames that the global statistics count for.", low=0, high=MAX_WINDOW)

    @property
    def has_utterance_params(self) -> bool:
        return self.speaker_stats is not None

    def utterance_params(self, key: str, speaker: str | None) -> UtteranceParams:
        if self.speaker_stats is None:
            return UtteranceParams()
        stats = self.speaker_stats.find(key, speaker)
        return UtteranceParams(variant=stats.shape[1] - 1, values=np.stack([stats, np.zeros_like(stats)]))

    def steps(self, signal: Signal, variant: int | None) -> list[Step]:
        if variant is not None:
            check_dim(self.speaker_stats.name, variant, signal.dim)
        means, frames = np.zeros((2, signal.dim)), 0
        if self.global_stats is not None:
            stats = self.global_stats.value
            check_dim(self.global_stats.name, stats.shape[1] - 1, signal.dim)
            means, frames = stats[:, :-1] / stats[0, -1], self.global_frames
        skip = self.skipped(signal.dim)
        spec = operation.OnlineCmvn(self.cmn_window, self.speaker_frames, frames, means, self.norm_vars, skip)
        return [OnlineCmvnStep(spec)]


class OnlineCmvnStep(SpeakerStep):
    """A speaker's state is Kaldi's statistics, of at most `max_count` frames."""

    needs_finite = flags_not_finite = True
    params_rows = 2  # The speaker's statistics, and the frozen ones
    spec: operation.OnlineCmvn

    def __init__(self, spec: operation.OnlineCmvn, max_count: float = math.inf) -> None:
        dim = len(spec.skip)
        super().__init__(
            spec,
            Signal(dim),
            speaker_shape=(2, dim + 1),
            carry=Carry(count_at=dim, max_count=max_count),
            history=spec.cmn_window,
            fields={"sums": ((3, 2, dim), np.float64)},
        )

    def bind_measure(self, backend: Backend) -> Kernel:
        return backend.kernel(Statistics(self.spec.cmn_window))

    def stream_totals(self, fields: Mapping[str, NDArray[Any]], rows: NDArray[np.int64]) -> NDArray[np.float64]:
        return _with_counts(fields["sums"][:, operation.TOTAL] + fields["sums"][:, operation.FRESH], rows)

    def present_stats(
        self, fields: Mapping[str, NDArray[Any]], rows: NDArray[np.int64], params: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """The statistics that normalised each stream's latest frame."""
        in_window = np.minimum(rows, self.spec.cmn_window)[:, None, None]
        filled, count = operation.smoothed(self.spec, fields["sums"][:, operation.WINDOW], in_window, params)
        return _with_counts(filled, count[:, 0, 0])


def _with_counts(sums: NDArray[np.float64], counts: NDArray[np.generic]) -> NDArray[np.float64]:
    stats = np.pad(sums, [(0, 0), (0, 0), (0, 1)])
    stats[:, 0, -1] = counts
    return stats
