import functools
import os
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Backend, Chunks, Kernel
from featpipe.backends.reference.carry import Carry
from featpipe.backends.reference.gather import Gather
from featpipe.backends.reference.guard import Guard
from featpipe.backends.reference.ivector_solver import COUNT, IvectorSolver
from featpipe.backends.reference.ivector_terms import MAX_SELECTED, IvectorTerms
from featpipe.common import messages
from featpipe.common.arrays import Array, namespace
from featpipe.common.options import declared, option
from featpipe.engine.step import Join, Signal, SpeakerStep, Step, Tape
from featpipe.engine.timing import NEVER, Timing
from featpipe.errors import OptionError
from featpipe.io.formats.flags import read_options
from featpipe.io.formats.ivector_models import Model, read_diag_ubm, read_extractor
from featpipe.stages.base import Stage
from featpipe.stages.context import MAX_CONTEXT
from featpipe.stages.online_cmvn import OnlineCmvn, OnlineCmvnStep
from featpipe.stages.select import Select
from featpipe.stages.sources import Contents, matrix_file, stats_file
from featpipe.stages.splice import Splice
from featpipe.stages.transform import TransformStep

PITCH_COLUMNS = 3
GAUSSIANS_AT_A_TIME = 16  # While the tables are derived, so that their doubles stay in the cache
LARGEST_FEATURE = 1e12  # Its square leaves room in float32 for the gains of a model.
LAST_ROW = 2**30  # Past the end of any utterance, and so clamped to it


class _Settings(Contents):
    """The options of a config file, by name."""

    def digest(self) -> str:
        return repr(sorted(self.value.items()))


def _config_file(kind: type[Stage], value: Any, allow_commands: bool) -> Contents:
    name, values = (value, read_options(value, kind)) if isinstance(value, str) else ("the given options", value)
    if not isinstance(values, Mapping):
        raise OptionError(f"expected a config file or a dict of the options of {kind.name}, not {value!r}")
    if files := [key for key, field in declared(kind).items() if field.read and key in values]:
        raise OptionError(f"{name} cannot set {files[0]}, which names a file")
    return _Settings(name, kind(**values).changed())


def _model_file(read: Any, value: Any, allow_commands: bool) -> Contents:
    if not isinstance(value, str):
        raise OptionError(f"expected the name of a model's file, not {value!r}")
    return Contents(value, read(value, allow_commands=allow_commands))


class Ivector(Stage):
    """Online i-vectors of features that are not normalised, as `ivector-extract-online2` gives them.

    Give it a model's own `ivector_extractor.conf` as --config. A speaker's statistics carry over between utterances.
    """

    name = "ivector"
    follows_speakers = True
    weighted = False  # Whether the input has one more column, with the weight of each frame

    ivector_extractor: Any = option(
        None, "The extractor: final.ie.", read=functools.partial(_model_file, read_extractor)
    )
    diag_ubm: Any = option(None, "The diagonal UBM: final.dubm.", read=functools.partial(_model_file, read_diag_ubm))
    lda_matrix: Any = option(None, "The transform of the spliced features: final.mat.", read=matrix_file)
    global_cmvn_stats: Any = option(None, "Statistics of a corpus, for the online CMVN.", read=stats_file)
    cmvn_config: Any = option(None, "File of options for that CMVN.", read=functools.partial(_config_file, OnlineCmvn))
    splice_config: Any = option(None, "File of options for the splicing.", read=functools.partial(_config_file, Splice))
    online_cmvn_iextractor: bool = option(False, "Take the statistics, as well as the posteriors, after the CMVN.")
    ivector_period: int = option(10, "Frames from one i-vector to the next.", low=1, high=MAX_CONTEXT)
    repeat: bool = option(False, "Give a row for each frame, not for each period.")
    num_gselect: int = option(5, "Most Gaussians for a frame.", low=1, high=MAX_SELECTED)
    min_post: float = option(0.025, "Smaller posteriors are dropped.", low=0, high=0.5)
    posterior_scale: float = option(0.1, "Factor on the posteriors, as frames are not independent.", low=1e-9, high=1)
    max_count: float = option(0.0, "Past this sum of scaled posteriors, scale the statistics down; 0 for never.", low=0)
    max_remembered_frames: float = option(1000.0, "Most frames that a speaker's earlier utterances count for.", low=0)
    greedy_ivector_extractor: bool = option(False, "Give every row the i-vector of the whole utterance.")
    use_most_recent_ivector: bool = option(True, "It has an effect only in an online.conf.", cosmetic=True)

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], *, allow_commands: bool = False, **changes: Any) -> Self:
        """The stage of an `ivector_extractor.conf`, which may name commands only with `allow_commands`."""
        fields, values = declared(cls), read_options(os.fspath(path), cls, files=True)
        return cls(**{name: fields[name].from_file(x, trusted=allow_commands) for name, x in values.items()} | changes)

    def check(self) -> None:
        missing = [
            field.flag for field in declared(Ivector).values() if field.read and getattr(self, field.name) is None
        ]
        if missing:
            raise OptionError(f"ivector needs {', '.join(missing)}; a model has them in its ivector_extractor.conf")

    def loaded(self, allow_commands: bool) -> Self:
        loaded = super().loaded(allow_commands)
        loaded._check_sizes()
        return loaded

    @property
    def dim(self) -> int:
        """Of an i-vector, once the stage is loaded."""
        return self.ivector_extractor.value["projections"].shape[2]

    @property
    def timing(self) -> Timing:
        lookahead = self._splice.right_context if isinstance(self.splice_config, Contents) else 0
        timing = Timing.framed(1 + lookahead, self._step, first_at_end=1)
        return timing._replace(hold=NEVER) if self.greedy_ivector_extractor else timing

    def steps(self, signal: Signal, variant: None) -> list[Step]:
        scores = self.diag_ubm.derived("", None, _scores)
        projections, quadratics = self.ivector_extractor.derived("", None, _terms_of_gaussians)
        features_at = 0 if self.online_cmvn_iextractor else projections.shape[1]
        selected = min(self.num_gselect, len(projections))
        prior_offset = float(self.ivector_extractor.value["prior_offset"])
        terms = IvectorTerms(
            scores, projections, features_at, self.weighted, selected, self.min_post, self.posterior_scale
        )
        solver = IvectorSolver(
            quadratics,
            self.dim,
            selected,
            prior_offset,
            max_count=self.max_count,
            period=self.ivector_period,
            repeat=self.repeat,
            greedy=self.greedy_ivector_extractor,
        )
        steps = [
            *self._feature_steps(signal),
            Step(terms, Signal(self.dim + 2 * selected)),
            _SolverStep(solver, self._step, self.max_remembered_frames * self.posterior_scale),
        ]
        return [*steps, _LastRowStep(self.dim)] if self.greedy_ivector_extractor else steps

    @property
    def _step(self) -> int:
        return 1 if self.repeat else self.ivector_period

    @property
    def _splice(self) -> Splice:
        return Splice(**self.splice_config.value)

    @property
    def _input_dim(self) -> int:
        return self.global_cmvn_stats.value.shape[1] - 1

    def _check_sizes(self) -> None:
        lda, ubm, extractor, width = self.lda_matrix, self.diag_ubm, self.ivector_extractor, self._splice.spec.width
        if lda.value.shape[1] - width * self._input_dim not in (0, 1):
            raise OptionError(
                f"the matrix in {lda.name} has {lda.value.shape[1]} columns, but {self.splice_config.name} joins "
                f"{width} frames and {self.global_cmvn_stats.name} has dimension {self._input_dim}"
            )
        (gaussians, dim), shape = ubm.value["inv_vars"].shape, extractor.value["projections"].shape[:2]
        if shape != (gaussians, dim) or len(lda.value) != dim:
            raise OptionError(
                f"these are not of one model: {lda.name} gives dimension {len(lda.value)}, {ubm.name} has {gaussians} "
                f"Gaussians of dimension {dim}, and {extractor.name} has {shape[0]} of dimension {shape[1]}"
            )

    def _feature_steps(self, signal: Signal) -> list[Step]:
        """To the rows that `IvectorTerms` takes."""
        dim, given, splice = self._input_dim, signal.dim - self.weighted, self._splice
        if given == dim + PITCH_COLUMNS:
            text = (
                f"the features have {PITCH_COLUMNS} columns more than the extractor takes; they are left out as pitch"
            )
            messages.warn(text, topic="pitch before i-vectors")
        elif given != dim:
            raise OptionError(
                f"{self.ivector_extractor.name} takes features of dimension {dim}, but these have {given}"
            )
        matrix = np.ascontiguousarray(self.lda_matrix.value.T)

        def branch(*between: Step) -> list[Step]:
            columns = Select(columns=f"0-{dim - 1}").steps(signal, None) if signal.dim > dim else []
            return [*columns, *between, TransformStep(matrix, splice.left_context, splice.right_context)]

        [cmvn] = OnlineCmvn(**self.cmvn_config.value, global_stats=self.global_cmvn_stats).steps(Signal(dim), None)
        branches = [branch(_GuardedCmvnStep(cmvn.spec, max_count=self.max_remembered_frames))]
        if not self.online_cmvn_iextractor:
            branches.append(branch())
        if self.weighted:
            branches.append(Select(columns=str(given)).steps(signal, None))
        return [Join(branches, signal)] if len(branches) > 1 else branches[0]


def _scores(ubm: Model) -> NDArray[np.float32]:
    """As `IvectorTerms` takes them. A constant that all Gaussians share changes no posterior, and is left out."""
    means_invvars, inv_vars = ubm["means_invvars"], ubm["inv_vars"]
    with np.errstate(divide="ignore", over="ignore"):  # A Gaussian of weight 0 is never chosen.
        constants = np.log(ubm["weights"]) + 0.5 * (np.log(inv_vars) - means_invvars**2 / inv_vars).sum(1)
        return np.vstack([means_invvars.T, -0.5 * inv_vars.T, constants]).astype(np.float32, order="C")


def _terms_of_gaussians(extractor: Model) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """What a frame of each Gaussian adds: the matrix for the linear term, and the quadratic term's lower triangle."""
    matrices, inv_covars = extractor["projections"], extractor["inv_covars"]
    lower = np.flatnonzero(np.tri(matrices.shape[2]))
    projections, quadratics = np.empty(matrices.shape, np.float32), np.empty((len(matrices), len(lower)), np.float32)
    for first in range(0, len(matrices), GAUSSIANS_AT_A_TIME):
        some = slice(first, first + GAUSSIANS_AT_A_TIME)
        projections[some] = product = inv_covars[some] @ matrices[some]
        quadratics[some] = (matrices[some].transpose(0, 2, 1) @ product).reshape(len(product), -1).take(lower, axis=1)
    return projections, quadratics


class _GuardedCmvnStep(OnlineCmvnStep):
    """Fails an utterance whose likelihoods could overflow before its speaker's statistics have taken it in."""

    def bind(self, backend: Backend) -> Kernel:
        return _guarded(super().bind(backend), backend)

    def bind_measure(self, backend: Backend) -> Kernel:
        return _guarded(super().bind_measure(backend), backend)


def _guarded(kernel: Kernel, backend: Backend) -> Kernel:
    guard = backend.kernel(Guard(finite=LARGEST_FEATURE, loud=np.inf))

    def guarded(chunks: Chunks, out: Array) -> None:
        guard(chunks, chunks.flags)
        kernel(chunks, out)

    return guarded


class _SolverStep(SpeakerStep):
    flags_not_finite = True  # The step before it has done so, and gives only finite rows.
    spec: IvectorSolver

    def __init__(self, spec: IvectorSolver, step: int, max_count: float) -> None:
        timing = Timing.framed(1, step, first_at_end=1)
        if spec.greedy:
            timing = timing._replace(final_bias=timing.final_bias + step, least=1)
        sizes = {"totals": spec.totals_size, "quadratic": spec.quadratics.shape[1], "ivector": spec.dim}
        super().__init__(
            spec,
            Signal(spec.dim),
            speaker_shape=(spec.totals_size,),
            carry=Carry(COUNT, max_count),
            timing=timing,
            history=spec.period - 1,
            fields={name: ((size,), np.float64) for name, size in sizes.items()},
        )

    def bind_measure(self, backend: Backend) -> Kernel:
        return backend.kernel(self.spec._replace(totals_only=True))

    def stream_totals(self, fields: Mapping[str, NDArray[Any]], rows: NDArray[np.int64]) -> NDArray[np.float64]:
        return fields["totals"]


class _LastRowStep(Step):
    """Puts the last row in place of each of the others."""

    def __init__(self, dim: int) -> None:
        super().__init__(Gather(first=LAST_ROW, width=1), Signal(dim), timing=Timing(final_bias=-1, hold=NEVER))

    def outputs(self, tape: Tape, backend: Backend, seed: int) -> Iterator[Array]:
        last = tape[-1:]
        for start in range(1, len(tape), tape.piece):
            yield namespace(last).repeat(last, min(tape.piece, len(tape) - start), 0)
