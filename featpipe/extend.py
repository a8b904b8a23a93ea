"""All that a stage of your own needs. docs/own-stage.md has examples."""

from featpipe.backends.base import Chunks, Item
from featpipe.backends.reference.carry import Carry
from featpipe.backends.reference.each_frame import EachFrame
from featpipe.backends.reference.gather import Gather
from featpipe.backends.reference.history import input_of, output_of, output_rows, rows_at
from featpipe.backends.reference.scale_shift import ScaleShift
from featpipe.backends.reference.select import Select
from featpipe.common.options import option
from featpipe.engine.step import Join, Signal, SpeakerStep, Step
from featpipe.engine.timing import IMMEDIATE, WHOLE, Timing
from featpipe.errors import DataError, OptionError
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
