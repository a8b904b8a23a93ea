"""How a row is shared among threads depends on its width and type alone, so its bits do not depend on its batch."""

import functools
import math

import numpy as np

from featpipe.backends.base import Chunks
from featpipe.backends.cuda.runtime import Launcher, blocks_for, constant
from featpipe.backends.reference.layer_norm import LayerNorm
from featpipe.common.arrays import Array
from featpipe.common.cupy_loader import load_cupy

PACK_BYTES = 16
BLOCK = 128  # Threads, unless a team has more
MAX_TEAM = 1024
SEGMENT_TEAM = 256
TYPES = {2: "uint16_t", 4: "float"}


class _Layout:
    def __init__(self, width: int, value_bytes: int, parameter_bytes: int) -> None:
        pack = math.gcd(width, PACK_BYTES // value_bytes)
        most_packs = 4 if pack * value_bytes == PACK_BYTES else 8
        team = 1 << (blocks_for(width, pack * most_packs) - 1).bit_length()
        team = team if team <= MAX_TEAM else SEGMENT_TEAM
        packs = min(most_packs, blocks_for(width, pack * team))
        self.threads, self.segments = max(team, BLOCK), blocks_for(width, pack * packs * team)
        self.teams = self.threads // team
        self.alignment, self.parameter_alignment = pack * value_bytes, min(PACK_BYTES, pack * parameter_bytes)
        macros = {"VALUE": TYPES[value_bytes], "PARAMETER": TYPES[parameter_bytes], "SEGMENTED": self.segments > 1}
        macros |= {"PACK": pack, "PACKS": packs, "TEAM": team, "THREADS": self.threads}
        self.launch, self.join = (Launcher("layer_norm.cu", name, **macros) for name in ("layer_norm", "join_moments"))

    def run(self, spec: LayerNorm, x: Array, given: Array | None, found: Array | None, out: Array | None) -> None:
        weight, bias = _aligned(spec.weight, self.parameter_alignment), _aligned(spec.bias, self.parameter_alignment)
        blocks, x = blocks_for(len(x) * self.segments, self.teams), _aligned(x, self.alignment)
        result = _aligned(out, self.alignment)
        self.launch(blocks, self.threads, x, weight, bias, spec.eps, *x.shape, given, found, result)
        if out is not None and result is not out:
            out[...] = result


_layouts = functools.lru_cache(_Layout)


def _layout(spec: LayerNorm, x: Array) -> _Layout:
    parameter = spec.bias if spec.weight is None else spec.weight
    return _layouts(x.shape[1], x.itemsize, (x if parameter is None else parameter).itemsize)


def _aligned(array: Array, alignment: int) -> Array:
    return array.copy() if array is not None and array.data.ptr % alignment else array


def normalise(spec: LayerNorm, x: Array, out: Array, moments: Array | None = None) -> None:
    layout = _layout(spec, x)
    if layout.segments == 1:
        layout.run(spec, x, None, moments, out)
        return
    parts = load_cupy().empty((len(x), layout.segments, 2), np.float64)
    moments = load_cupy().empty((len(x), 2), np.float64) if moments is None else moments
    layout.run(spec, x, None, parts, None)
    layout.join(len(x), 32, parts, x.shape[1], moments)
    layout.run(spec, x, moments, None, out)


def normalise_by(spec: LayerNorm, x: Array, out: Array, moments: Array) -> None:
    _layout(spec, x).run(spec, x, moments, None, out)


class Kernel:
    def __init__(self, spec: LayerNorm) -> None:
        self.spec = LayerNorm(constant(spec.weight), constant(spec.bias), spec.eps)

    def __call__(self, chunks: Chunks, out: Array) -> None:
        normalise(self.spec, chunks.data, out)
