"""All that a stage of your own needs. docs/python.md has examples."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from featpipe.backends.base import Chunks, Item
from featpipe.backends.reference.carry import Carry
from featpipe.backends.reference.gather import Gather
from featpipe.backends.reference.history import input_of, output_of, output_rows, rows_at
from featpipe.backends.reference.scale_shift import ScaleShift
from featpipe.backends.reference.select import Select
from featpipe.engine.step import Join, Signal, SpeakerStep, Step
from featpipe.engine.timing import IMMEDIATE, WHOLE, Timing
from featpipe.errors import DataError, OptionError
from featpipe.options import option
from featpipe.stages.base import Stage, UtteranceParams

__all__ = [
    "IMMEDIATE",
    "WHOLE",
    "Carry",
    "Chunks",
    "DataError",
    "EachFrame",
    "Gather",
    "Item",
    "Join",
    "OptionError",
    "ScaleShift",
    "Select",
    "Signal",
    "SpeakerStep",
    "Stage",
    "Step",
    "Timing",
    "UtteranceParams",
    "input_of",
    "option",
    "output_of",
    "output_rows",
    "rows_at",
]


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
