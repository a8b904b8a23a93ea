from featpipe.backends.cuda.runtime import constant, record
from featpipe.backends.reference.pitch import Pitch

WARPS = 4  # As in pitch_search.cuh


class Search:
    """The `record` for pitch_search.cuh, and the tables that it points to."""

    def __init__(self, spec: Pitch) -> None:
        names = "damping", "pitches", "first_lags", "offsets", "weights"
        self._tables = dict(zip(names, map(constant, (spec.damping, spec.pitches, *spec.bands())), strict=True))
        sizes = {"states": spec.states, "padded": spec.padded, "width": spec.width}
        self.record = record("pitch_search.cuh", "Search", **spec._asdict() | sizes | self._tables)
