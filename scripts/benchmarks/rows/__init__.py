"""What is measured. A row is a generator of two sides: featpipe's, and then that of a peer or a limit.

It asks for its peer only after the first side, since a comparison of two versions of featpipe stops there.
"""

import importlib
import pkgutil
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

from benchmarks.bench import Bench, Side

# A row's name starts with its group, which says what machine it needs.
GROUPS = {"jobs": "Whole jobs", "gpu": "On a GPU, from Python", "one-core": "One core", "limits": "Memory and scale"}

Sides = Generator[Side, None, None]


class Tolerance(NamedTuple):
    difference: float
    outliers: float = 0  # The share of values that may differ by more


ROUNDING = Tolerance(1e-4)
LOG_MEL = Tolerance(0.02, 1e-4)  # Two float32 FFTs differ most in a bin far below its frame's loudest.
COMPRESSED = Tolerance(0.1, 1e-3)  # Kaldi's compression keeps a byte of each value.
OTHER_FILTER = Tolerance(0.5, 0.05)  # sox dithers, and resamplers and lossy decoders differ at the top of the band.


class Row(NamedTuple):
    sides: Callable[[Bench], Sides]
    tolerance: Tolerance = Tolerance(0)
    faster: float | None = None  # The target, as the least `theirs / ours` ...
    at_most: float | None = None  # ... or the most `ours / theirs`
    unit: str = "s"
    headline: str = ""  # Its label in the chart, if it belongs there
    guarded: bool = False  # It is compared with another version when no rows are named.


_ROWS: dict[str, Row] = {}


def row(name: str, *arguments: Any, **fields: Any) -> Callable[[Any], Any]:
    """Add a row, whose function takes the bench and then `arguments`."""

    def add(function: Callable[..., Sides]) -> Any:
        _ROWS[name] = Row(lambda bench: function(bench, *arguments), **fields)
        return function

    return add


def all_rows() -> dict[str, Row]:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return {name: _ROWS[name] for group in GROUPS for name in sorted(_ROWS) if name.startswith(group)}
