"""Kaldi's diagonal UBM (`final.dubm`) and i-vector extractor (`final.ie`), binary or text.

Nothing is allocated from a stated size: each part is taken only once its bytes are known to be there.
"""

import re
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from featpipe.errors import DataError
from featpipe.io import limits
from featpipe.io.files.input import Input, open_input
from featpipe.io.files.lines import quoted, skip_bom
from featpipe.io.formats.objects import refuse_table
from featpipe.io.formats.scalars import parse_integer, read_binary_float, read_binary_int
from featpipe.io.matrices.matrix import is_binary, read_exactly, read_unmarked
from featpipe.io.matrices.text import parse_number

Doubles: TypeAlias = NDArray[np.float64]
Model: TypeAlias = dict[str, Doubles]

MAX_GAUSSIANS = 1 << 14
MAX_FEATURE_DIM = 256
MAX_IVECTOR_DIM = 512
MAX_MODEL_VALUES = 1 << 28  # In an extractor's file, and also in the tables that are derived from it

_SPACE, _CLOSING = re.compile(rb"\s"), re.compile(rb"\]")
_LONGEST_WORD = 64
_TRIANGLE_TYPES = {b"FP ": "<f4", b"DP ": "<f8"}


def read_diag_ubm(rxfilename: str, *, allow_commands: bool = True) -> Model:
    """`weights` (Gaussians,), and `means_invvars` and `inv_vars` (Gaussians, dim)."""
    return _read(rxfilename, allow_commands, "a diagonal UBM, such as final.dubm", _diag_ubm)


def read_extractor(rxfilename: str, *, allow_commands: bool = True) -> Model:
    """`projections` (Gaussians, dim, i-vector dim), `inv_covars` (Gaussians, dim, dim) and `prior_offset` ()."""
    return _read(rxfilename, allow_commands, "an i-vector extractor, such as final.ie", _extractor)


class _ObjectReader:
    """The parts of one Kaldi object, in the order in which they are asked for."""

    def __init__(self, source: Input) -> None:
        self.source, self.binary = source, is_binary(source)
        if not self.binary:
            skip_bom(source)

    def word(self) -> bytes:
        if not self.source.skip_space():
            raise DataError("the data is cut off")
        word = self.source.read_until(_SPACE, _LONGEST_WORD)
        self.source.read(1)
        return word

    def token(self, *allowed: bytes) -> bytes:
        if (found := self.word()) not in allowed:
            raise DataError(f"expected {allowed[0].decode()}, not {quoted(found)}")
        return found

    def integer(self) -> int:
        return read_binary_int(self.source) if self.binary else parse_integer(self.word())

    def number(self) -> float:
        return read_binary_float(self.source) if self.binary else parse_number(self.word())

    def array(self, *, vector: bool = False) -> Doubles:
        with read_unmarked(self.source, self.binary, vector=vector) as rows:
            if np.prod(rows.shape) > MAX_GAUSSIANS * MAX_IVECTOR_DIM:
                raise DataError(f"a part of {' x '.join(map(str, rows.shape))} values is too large for such a model")
            return np.asarray(rows.read(), np.float64)

    def triangle(self, dim: int) -> Doubles:
        """The lower half of a symmetric matrix, row after row."""
        count = dim * (dim + 1) // 2
        if self.binary:
            if (token := read_exactly(self.source, 3)) not in _TRIANGLE_TYPES:
                raise DataError(f"expected a symmetric matrix, but its header starts with {quoted(token)}")
            if self.integer() == dim:
                stored = np.dtype(_TRIANGLE_TYPES[token])
                return np.frombuffer(read_exactly(self.source, count * stored.itemsize), stored).astype(np.float64)
        else:
            self.token(b"[")
            words = self.source.read_until(_CLOSING, min(count * _LONGEST_WORD, limits.MAX_LINE_BYTES)).split()
            if read_exactly(self.source, 1) == b"]" and len(words) == count:
                return np.array([parse_number(word) for word in words])
        raise DataError(f"a covariance matrix does not have the features' dimension, {dim}")


def _read(rxfilename: str, allow_commands: bool, what: str, parse: Callable[[_ObjectReader], Model]) -> Model:
    refuse_table(rxfilename, "model")
    with open_input(rxfilename, allow_commands=allow_commands) as source:
        try:
            model = parse(_ObjectReader(source))
            if not all(np.isfinite(values).all() for values in model.values()):
                raise DataError("it holds a NaN or an infinity")
        except DataError as error:
            raise DataError(f"cannot read {source.name} as {what}: {error}") from None
    return model


def _check_count(count: int, limit: int, what: str) -> None:
    if not 0 < count <= limit:
        raise DataError(f"it has {count} {what}; from 1 to {limit} can be used")


def _diag_ubm(parts: _ObjectReader) -> Model:
    parts.token(b"<DiagGMM>", b"<DiagGMMBegin>")
    if parts.token(b"<WEIGHTS>", b"<GCONSTS>") == b"<GCONSTS>":
        parts.array(vector=True)  # They follow from the rest, and Kaldi computes them afresh too.
        parts.token(b"<WEIGHTS>")
    weights = parts.array(vector=True)
    _check_count(len(weights), MAX_GAUSSIANS, "Gaussians")
    parts.token(b"<MEANS_INVVARS>")
    means_invvars = parts.array()
    _check_count(means_invvars.shape[1], MAX_FEATURE_DIM, "feature dimensions")
    parts.token(b"<INV_VARS>")
    inv_vars = parts.array()
    parts.token(b"</DiagGMM>", b"<DiagGMMEnd>")
    if not means_invvars.shape == inv_vars.shape == (len(weights), means_invvars.shape[1]):
        raise DataError("its weights, means and variances differ in size")
    if (inv_vars <= 0).any() or (weights < 0).any() or not weights.any():
        raise DataError("its variances and weights must be positive")
    return {"weights": weights, "means_invvars": means_invvars, "inv_vars": inv_vars}


def _extractor(parts: _ObjectReader) -> Model:
    parts.token(b"<IvectorExtractor>")
    parts.token(b"<w>")
    if parts.array().size:
        raise DataError("its weights depend on the i-vector; online extraction needs --use-weights=false in training")
    parts.token(b"<w_vec>")
    parts.array(vector=True)
    parts.token(b"<M>")
    _check_count(gaussians := parts.integer(), MAX_GAUSSIANS, "Gaussians")
    projections = [parts.array()]
    dim, ivector_dim = projections[0].shape
    _check_count(dim, MAX_FEATURE_DIM, "feature dimensions")
    _check_count(ivector_dim, MAX_IVECTOR_DIM, "i-vector dimensions")
    if gaussians * (dim + ivector_dim) ** 2 // 2 > MAX_MODEL_VALUES:
        raise DataError(
            f"{gaussians} Gaussians of {dim} x {ivector_dim} are past the limit of {MAX_MODEL_VALUES} values"
        )
    while len(projections) < gaussians:
        projections.append(parts.array())
        if projections[-1].shape != (dim, ivector_dim):
            raise DataError("its Gaussians differ in size")
    parts.token(b"<SigmaInv>")
    triangles = np.array([parts.triangle(dim) for _ in projections])
    parts.token(b"<IvectorOffset>")
    prior_offset = np.array(parts.number())
    parts.token(b"</IvectorExtractor>")
    row, column = np.indices((dim, dim))
    later, earlier = np.maximum(row, column), np.minimum(row, column)
    inv_covars = triangles.take(later * (later + 1) // 2 + earlier, axis=1)
    return {"projections": np.array(projections), "inv_covars": inv_covars, "prior_offset": prior_offset}
