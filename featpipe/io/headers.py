"""Reads the headers of many values in one native call, for the tools that need little else.

It never raises. A value that is of another kind, or odd in any way, gets zeros, and the caller then reads it in Python.
"""

import sys

import numpy as np
from numpy.typing import NDArray

from featpipe import native
from featpipe.io.places import Places
from featpipe.io.stored import place_columns


def plain_shapes(places: Places) -> NDArray[np.int64]:
    """The rows and columns of each binary float32 matrix that is not compressed."""
    shapes = np.zeros((len(places), 2), np.int64)
    if kernels := native.load():
        kernels.measure_plain_matrices(*place_columns(places), len(places), shapes)
    return shapes


def wav_seconds(places: Places) -> NDArray[np.float64]:
    """The duration of each WAV file."""
    seconds = np.zeros(len(places))
    if sys.byteorder == "little" and (kernels := native.load()):
        kernels.measure_wavs(*place_columns(places), len(places), seconds)
    return seconds
