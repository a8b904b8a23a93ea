from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.arrays import Array
from featpipe.backends.base import Backend, Chunks, Kernel
from featpipe.backends.reference.online_cmvn import VARIANCE_FLOOR
from featpipe.backends.reference.scale_shift import ScaleShift
from featpipe.backends.reference.statistics import Statistics
from featpipe.engine.measure import add_statistics
from featpipe.engine.step import Signal, Step, Tape
from featpipe.engine.timing import IMMEDIATE, WHOLE, Timing
from featpipe.options import option
from featpipe.stages.base import UtteranceParams
from featpipe.stages.normalisation import CmvnStage, check_dim
from featpipe.stages.sources import stats_file_or_table


class Cmvn(CmvnStage):
    """Normalise by fixed statistics, as `apply-cmvn` does; with none, by each utterance's own."""

    name = "cmvn"

    stats: Any = option(None, "A file, or an rspecifier by speaker or else by utterance.", read=stats_file_or_table)
    reverse: bool = option(False, "Undo the normalisation: give unit features the statistics' mean and variance.")

    @property
    def timing(self) -> Timing:
        return WHOLE if self.stats is None else IMMEDIATE

    def utterance_params(self, key: str, speaker: str | None) -> UtteranceParams:
        return self.stats.derived(key, speaker, self._params_of) if self.has_utterance_params else UtteranceParams()

    def _params_of(self, stats: NDArray[np.float64]) -> UtteranceParams:
        return UtteranceParams(variant=stats.shape[1] - 1, values=self.scale_and_shift(stats))

    def steps(self, signal: Signal, variant: int | None) -> list[Step]:
        unchanged = ScaleShift(self.scale_and_shift(np.zeros((2, signal.dim + 1))))
        if self.stats is None:
            return [_ByOwnStatistics(unchanged, signal, self.scale_and_shift)]
        check_dim(self.stats.name, self.stats.value.shape[1] - 1 if variant is None else variant, signal.dim)
        return [
            Step(unchanged if self.has_utterance_params else ScaleShift(self.scale_and_shift(self.stats.value)), signal)
        ]

    def scale_and_shift(self, stats: NDArray[np.float64]) -> NDArray[np.float64]:
        """From statistics (..., 2, dim + 1) to (..., 2, dim)."""
        count = stats[..., 0, -1:]
        means = stats[..., :-1] / np.where(count > 0, count, 1)[..., None]
        mean, spread = means[..., 0, :], np.ones_like(means[..., 0, :])
        if self.norm_vars:
            spread = np.sqrt(np.maximum(means[..., 1, :] - mean**2, VARIANCE_FLOOR))
        values = np.stack([spread, mean] if self.reverse else [1 / spread, -mean / spread], -2)
        return np.where(self.skipped(mean.shape[-1]), [[1.0], [0.0]], values)


class _ByOwnStatistics(Step):
    needs_finite = flags_not_finite = True

    def __init__(self, spec: ScaleShift, signal: Signal, convert: Callable[[Any], NDArray[np.float64]]) -> None:
        super().__init__(spec, signal, timing=WHOLE)
        self.convert = convert

    def bind(self, backend: Backend) -> Kernel:
        measure, apply = backend.kernel(Statistics()), backend.kernel(self.spec)

        def normalise(chunks: Chunks, out: Array) -> None:
            stats = backend.zeros((len(chunks), 2, self.output.dim + 1), np.float64)
            measure(chunks, stats)
            if chunks.utterance_params is None:
                with np.errstate(invalid="ignore"):  # Such items are flagged.
                    chunks.utterance_params = backend.upload(self.convert(backend.download(stats)))
            apply(chunks, out)

        return normalise

    def replay(self, tape: Tape, backend: Backend) -> Iterator[tuple[Array, Array | None]]:
        block = Statistics().block
        piece = -(-tape.piece // block) * block
        starts, stats = range(0, len(tape), piece), backend.zeros((1, 2, self.output.dim + 1), np.float64)
        for start in starts:
            rows = tape[start : start + piece]
            add_statistics(backend, rows, np.array([len(rows)]), stats)
        with np.errstate(invalid="ignore"):
            values = backend.upload(self.convert(backend.download(stats)))
        for start in starts:
            yield tape[start : start + piece], values
