"""Lay out the tables of the two spectral kernels, and choose between them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Chunks
from featpipe.backends.cuda import runtime
from featpipe.backends.cuda.runtime import blocks_for, constant, input_of, launcher, multiprocessors, sample_type
from featpipe.backends.reference.spectral import Bank, Spectral
from featpipe.common.arrays import Array
from featpipe.common.cupy_loader import load_cupy

BANK_UNROLL = 4
WARP = 32
THREADS = 128
MAX_TURNS = 16  # Frames that a group of threads takes in a row, to repay its search for their item
MAX_POINTS = 64  # The complex numbers that a thread's registers can hold
MAX_SPACING = 4  # A transform is padded to at most this many times its size, or to 128 points.
MAX_WORKSPACE_BYTES = 128 << 20


class Shape(NamedTuple):
    """How spectral_fast.cu shares out a frame: `lanes` threads, each with `points` pairs of samples."""

    lanes: int
    points: int

    @property
    def size(self) -> int:
        return 2 * self.lanes * self.points

    @property
    def bins(self) -> int:
        """What a thread holds after the transpose: whole rows of `lanes`."""
        return blocks_for(self.points, self.lanes) * self.lanes

    @property
    def usable(self) -> bool:
        """The rows come out even, fit in registers, and have a length that fft.cuh can transform."""
        even = self.lanes * self.points % self.bins == 0
        return even and self.bins <= MAX_POINTS and max(_factors(self.points)) <= 5

    @property
    def warps(self) -> int:
        """Of a block. Their transposes must fit in its shared memory."""
        return 4 if self.points <= 40 else 2

    @property
    def resident_blocks(self) -> int:
        """As many as leave each thread the registers for its points and its other work."""
        return 65536 // (self.warps * WARP * min(255, max(72, 4 * self.bins)))


def shape_for(spec: Spectral) -> Shape | None:
    """The quickest shape for the transform, or for a multiple of it, among whose bins are all of its own."""
    sizes = range(spec.fft_size, max(128, MAX_SPACING * spec.fft_size) + 1, spec.fft_size)
    room = 0 if spec.dct is None else 2 * (len(spec.bank.first) + BANK_UNROLL + 1)  # Filters wait behind the spectrum.
    shapes = [
        shape
        for size in sizes
        for lanes in (8, 10, 16, 20, 32)
        if size % (2 * lanes) == 0
        and size >= max(room, 8 * lanes)
        and (shape := Shape(lanes, size // (2 * lanes))).usable
    ]
    return min(
        shapes, key=lambda shape: ((shape.points + shape.bins) / (WARP // shape.lanes), shape.bins), default=None
    )


class Kernel:
    def __init__(self, spec: Spectral) -> None:
        size, filters = spec.fft_size, len(spec.bank.first)
        self.shape = shape_for(spec)
        self.macros: dict[str, int] = {
            "DITHER": bool(spec.dither),
            "FRAME_PREEMPHASIS": bool(spec.preemphasis),
            "SIGNAL_PREEMPHASIS": bool(spec.signal_preemphasis),
            "USE_POWER": spec.use_power,
        }
        window: NDArray[Any]
        if shape := self.shape:
            lanes, points = shape
            turns = np.append(2 * np.outer(range(points), range(lanes)), range(shape.size // 4 + lanes)) / shape.size
            window = np.pad(spec.window / 2, (0, shape.size - len(spec.window)))
            bank = _dealt(spec.bank, lanes=lanes, bins=shape.size // 2 + 1, spacing=shape.size // size)
            self.macros |= {"FRAME_LANES": lanes, "POINTS": points, "FRAME_LENGTH": len(spec.window)}
            self.macros |= {"WARPS": shape.warps, "RESIDENT_BLOCKS": shape.resident_blocks}
        else:
            turns, window = np.arange(size) / size, spec.window
            bank = _dealt(spec.bank, lanes=WARP, bins=size // 2 + 1, spacing=1)
            self.radices = constant(np.array([*_factors(size), 0], np.int32))
            self.room = 2 * max(size + BANK_UNROLL, blocks_for(filters, 2))
        roots = np.exp(-2j * np.pi * turns).astype(np.complex64).view(np.float32)
        # A DCT with no rows must still be a pointer.
        dct = None if spec.dct is None else np.append(spec.dct.T, np.float32(0))
        self.tables = {name: constant(x) for name, x in dict(window=window, roots=roots, dct=dct, **bank).items()}
        features = 0 if spec.dct is None else len(spec.dct)
        sizes = {"frame_length": len(spec.window), "filters": filters, "features": features}
        self.record = runtime.record("frames.cuh", "Spectral", **spec._asdict() | sizes | self.tables)

    def __call__(self, chunks: Chunks, out: Array) -> None:
        rows, file = len(out), "spectral_fast.cu" if self.shape else "spectral_any.cu"
        launch = launcher(file, "spectral", SAMPLE=sample_type(chunks), **self.macros)
        shared = chunks.table, len(chunks), *out.shape, self.record, *input_of(chunks), chunks.gain
        if self.shape:
            warps = self.macros["WARPS"]
            frames = warps * (WARP // self.shape.lanes)
            turns = min(MAX_TURNS, 1 + rows // (frames * 32 * multiprocessors()))
            launch(blocks_for(rows, turns * frames), warps * WARP, *shared, turns, out)
            return
        warps, workspace = THREADS // WARP, None
        blocks, block_bytes = min(blocks_for(rows, warps), 16 * multiprocessors()), warps * 8 * self.room
        if block_bytes > runtime.PLAIN_SHARED_BYTES:
            blocks = min(blocks, MAX_WORKSPACE_BYTES // block_bytes)
            block_bytes, workspace = 0, load_cupy().empty(blocks * block_bytes // 4, np.float32)
        launch(blocks, THREADS, *shared, self.radices, workspace, self.room, out, shared_bytes=block_bytes)


def _dealt(bank: Bank, *, lanes: int, bins: int, spacing: int) -> dict[str, NDArray[Any]]:
    """As frames.cuh reads it, with `spacing` bins to each of its own. Padding passes `bins` by under BANK_UNROLL."""
    spare, counts = -len(bank.first) % lanes, np.diff(bank.offsets)
    first = np.pad(bank.first * spacing * (counts > 0), (0, spare))
    spans = np.pad(np.maximum((counts - 1) * spacing + 1, 1), (0, spare))
    rounds = -(-spans.reshape(-1, lanes).max(1) // BANK_UNROLL) * BANK_UNROLL
    padded_first = np.minimum(first, np.maximum(bins - rounds.repeat(lanes), 0))
    owner = np.arange(len(counts)).repeat(counts)
    row = (first - padded_first)[owner] + (np.arange(len(owner)) - bank.offsets[owner]) * spacing
    weights = np.zeros((rounds.sum(), lanes), np.float32)
    weights[(rounds.cumsum() - rounds)[owner // lanes] + row, owner % lanes] = bank.weights
    weights = weights.reshape(-1, BANK_UNROLL, lanes).transpose(0, 2, 1)
    return {"rounds": rounds.astype(np.int32), "first_bins": padded_first.astype(np.int32), "weights": weights}


def _factors(size: int) -> list[int]:
    factors = []
    for factor in (4, *range(2, size + 1)):
        while size % factor == 0:
            factors.append(factor)
            size //= factor
    return factors
