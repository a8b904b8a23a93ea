"""Any NumPy function of single frames. It runs on the host, whatever the device."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from featpipe.backends.base import Chunks
from featpipe.errors import OptionError


class EachFrame(NamedTuple):
    """The operation of a step that makes each frame from that frame alone.

    `function` takes a read-only NumPy matrix of frames, which may be of several utterances, and gives a row for each.
    """

    function: Callable[[NDArray[np.float32]], ArrayLike]

    def __call__(self, chunks: Chunks, out: NDArray[np.float32]) -> None:
        if not len(out):
            return
        frames = chunks.data.view()
        frames.flags.writeable = False  # They may be the caller's, or another branch's too.
        if (result := np.asarray(self.function(frames))).shape != out.shape:
            raise OptionError(f"a stage's function gave the shape {result.shape}, and its step declares {out.shape}")
        out[...] = result


def Kernel(spec: EachFrame) -> EachFrame:
    return spec
