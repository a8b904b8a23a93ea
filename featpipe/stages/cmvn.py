from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Backend
from featpipe.backends.reference import cmvn as operation
from featpipe.backends.reference.scale_shift import ScaleShift
from featpipe.common.arrays import Array
from featpipe.common.options import option
from featpipe.engine.statistics import Measurement
from featpipe.engine.step import Signal, Step, Tape
from featpipe.engine.timing import IMMEDIATE, WHOLE, Timing
from featpipe.errors import OptionError
from featpipe.stages.base import UtteranceParams
from featpipe.stages.normalisation import CmvnStage, check_dim
from featpipe.stages.sources import stats_file_or_table


class Cmvn(CmvnStage):
    """Normalise by fixed statistics, as `apply-cmvn` does; with none, by each utterance's own."""

    name = "cmvn"

    stats: Any = option(None, "A file, or an rspecifier by speaker or else by utterance.", read=stats_file_or_table)
    reverse: bool = option(False, "Undo the normalisation: give unit features the statistics' mean and variance.")
    unbiased: bool = option(False, "Divide the squared deviations of n frames by n - 1, not by n.")
    variance_epsilon: float = option(0.0, "Added to the variance before its root is taken.", low=0, high=1e30)
    deviation_epsilon: float = option(0.0, "Added to the standard deviation.", low=0, high=1e30)
    per_utterance: bool = option(
        False, "With no --stats, use each utterance's own even if speakers are given.", cosmetic=True
    )

    def check_speakers(self) -> None:
        if self.stats is None and not self.per_utterance:
            raise OptionError(
                "speakers are given, but cmvn has no --stats and would normalise each utterance by itself; "
                "give it the table that `compute-cmvn-stats --spk2utt` writes, or use cmvn-online, "
                "or say that this is meant with `cmvn --per-utterance=true`"
            )

    @property
    def timing(self) -> Timing:
        return WHOLE if self.stats is None else IMMEDIATE

    def utterance_params(self, key: str, speaker: str | None) -> UtteranceParams:
        return self.stats.derived(key, speaker, self._params_of) if self.has_utterance_params else UtteranceParams()

    def _params_of(self, stats: NDArray[np.float64]) -> UtteranceParams:
        dim = stats.shape[1] - 1
        return UtteranceParams(variant=dim, values=self.spec(dim).scale_and_shift(stats))

    def spec(self, dim: int) -> operation.Cmvn:
        epsilons = self.variance_epsilon, self.deviation_epsilon
        return operation.Cmvn(self.norm_vars, self.reverse, self.skipped(dim), self.unbiased, *epsilons)

    def steps(self, signal: Signal, variant: int | None) -> list[Step]:
        spec = self.spec(signal.dim)
        if self.stats is None:
            return [_ByOwnStatistics(spec, signal, timing=WHOLE)]
        check_dim(self.stats.name, self.stats.value.shape[1] - 1 if variant is None else variant, signal.dim)
        if self.has_utterance_params:  # Each utterance brings its own scale and shift.
            return [Step(spec.unchanged, signal)]
        return [Step(ScaleShift(spec.scale_and_shift(self.stats.value)), signal)]


class _ByOwnStatistics(Step):
    needs_finite = flags_not_finite = True
    spec: operation.Cmvn

    def replay(self, tape: Tape, backend: Backend) -> Iterator[tuple[Array, Array | None]]:
        measurement = Measurement(backend)
        for piece in tape.pieces():
            measurement.add(piece)
        if (stats := measurement.result()) is not None:
            values = backend.upload(self.spec.scale_and_shift(stats[None]))
            yield from ((piece, values) for piece in tape.pieces())
