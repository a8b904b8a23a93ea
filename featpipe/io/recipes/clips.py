"""A batch of audio on its way through the effects of its commands."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from featpipe import native
from featpipe.backends import get_backend
from featpipe.backends.base import Backend, Kernel, apply
from featpipe.backends.reference.energy import energies
from featpipe.backends.reference.excerpt import Excerpt
from featpipe.common.arrays import Array
from featpipe.errors import DataError

Sizes = NDArray[np.int64]


class Clips(NamedTuple):
    """Packed samples of one channel each, on the device of `backend`: int16, or float32 at Kaldi's scale."""

    backend: Backend
    data: Array
    sizes: Sizes

    @classmethod
    def of(cls, backend: Backend, arrays: list[NDArray[Any]]) -> "Clips":
        packed = np.concatenate(arrays) if len(arrays) > 1 else arrays[0]
        return cls(backend, backend.upload(packed), np.array([len(x) for x in arrays], np.int64))

    def arrays(self) -> list[NDArray[Any]]:
        """Each clip, on the host."""
        return np.split(self.backend.download(self.data), self.sizes.cumsum()[:-1])

    def through(self, kernel: Kernel, params: ArrayLike, sizes: Sizes, dtype: DTypeLike = np.float32) -> "Clips":
        """The output of an operation that takes a row of `params` for each clip."""
        data = apply(self.backend, kernel, self.data, self.sizes, np.asarray(params, np.float64), sizes, dtype=dtype)
        return Clips(self.backend, data, sizes)

    def excerpts(
        self,
        rounding: str,
        sizes: Sizes | None = None,
        *,
        gains: ArrayLike = 1,
        offsets: ArrayLike = 0,
        periods: ArrayLike = 0,
    ) -> "Clips":
        """See `Excerpt`. With no `sizes`, the clips keep theirs. Samples that are rounded come as int16."""
        params = np.empty((len(self.sizes), 3))
        params[:, 0], params[:, 1], params[:, 2] = gains, offsets, periods
        sizes, dtype = self.sizes if sizes is None else sizes, np.float32 if rounding in ("none", "clip") else np.int16
        return self.through(_excerpt_kernel(self.backend, rounding), params, sizes, dtype)

    def powers(self) -> NDArray[np.float64]:
        """Each clip's mean square, or 0 if it is empty."""
        return energies(self.backend, self.data, self.sizes) / np.maximum(self.sizes, 1)


@functools.cache
def _excerpt_kernel(backend: Backend, rounding: str) -> Kernel:
    return backend.kernel(Excerpt(rounding=rounding))


def check_finite(samples: NDArray[Any]) -> None:
    """Rounding to 16 bits would hide such samples from every later check."""
    if samples.dtype.kind == "f" and not np.isfinite(samples).all():
        raise DataError("a file that the command reads holds a NaN or an infinity")


def host_backend() -> Backend:
    """For a command that is read on its own, apart from a job's batches."""
    return get_backend("cpu" if native.load() else "reference")
