"""Statistics of telephone calls, in which each side counts while it is the louder."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from featpipe.backends import device_name, get_backend
from featpipe.backends.base import Backend
from featpipe.cli.command import Call, command
from featpipe.cli.tools.matrices import Counted, Floats, Lookup, Unusable, floats, spans
from featpipe.common import messages
from featpipe.common.options import Options, option
from featpipe.engine.graph import NOT_FINITE_REASON
from featpipe.engine.statistics import Stats, measure
from featpipe.errors import DataError
from featpipe.io.files.lines import read_lines, words
from featpipe.io.files.spool import Spool
from featpipe.io.files.spooled_list import in_order
from featpipe.io.rows import Rows, piece_rows
from featpipe.jobs.job import Job
from featpipe.jobs.settings import JobOptions


class Quieter(Options):
    quieter_channel_weight: float = option(
        0.01, "Weight of a frame in which the other side is louder.", low=0, high=1e6
    )


class Side:
    """The frames of one side. A short side is read only once. `weigh` takes a first frame and a count."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._held = floats(rows, 0, rows.shape[0]) if 0 < rows.shape[0] <= piece_rows(rows.shape[1]) else None
        self.weigh: Callable[[int, int], Floats] | None = None

    def measured(self, backend: Backend) -> Stats:
        stats = None
        for start, piece in self.pieces():
            weights = self.weigh(start, len(piece)) if self.weigh else None
            stats, failed = measure(backend, piece, np.array([len(piece)]), weights, stats)
            if failed[0]:
                raise Unusable(NOT_FINITE_REASON)
        if stats is None:
            raise Unusable("it has no frames")
        return stats[0]

    def pieces(self) -> Iterable[tuple[int, Floats]]:
        if self._held is not None:
            return [(0, self._held)]
        return ((start, floats(self._rows, start, count)) for start, count in spans(self._rows))


@command(
    "RECO2FILE-AND-CHANNEL FEATS-RSPECIFIER STATS-WSPECIFIER",
    Quieter,
    JobOptions,
    example="reco2file_and_channel scp:feats.scp ark:sides.ark",
)
def compute_cmvn_stats_two_channel(call: Call) -> int:
    """Sum statistics for each side of a call, mostly from where it is the louder.

    Each line of the first file is an utterance, its call and its side. Loudness is the first column, as in MFCC.
    """
    listing, source, sink = call.args
    quiet = call[Quieter].quieter_channel_weight
    with Job(call[JobOptions]) as job:
        # Adding up is quicker than sending to a GPU.
        backend = get_backend("reference" if device_name(job.options.device) == "reference" else "cpu")
        writer, feats = job.writer(sink, "matrix"), Lookup(job, source, keep=2)
        for name, keys in _calls(listing, job.options.allow_commands):
            sides = _weighted(keys, [feats.get(key) for key in keys], quiet) if len(keys) == 2 else {}
            if len(keys) != 2:
                messages.warn(f"the call {name} has {len(keys)} sides, not 2, so each counts in full")
            for key in keys:
                with Counted(job, key):
                    writer.write(key, (sides.get(key) or Side(feats.find(key))).measured(backend))
    return job.status


def _calls(listing: str, allow_commands: bool) -> Iterator[tuple[str, list[str]]]:
    """Each call and its utterances, in the byte order of the calls' names."""
    sides = in_order(_sides(listing, allow_commands), lambda side: side[1].encode(errors="surrogateescape"))
    return ((name, [key for key, _ in own]) for name, own in itertools.groupby(sides, lambda side: side[1]))


def _sides(listing: str, allow_commands: bool) -> Iterator[tuple[str, str]]:
    for number, line in read_lines(listing, allow_commands=allow_commands):
        fields = words(line)
        if len(fields) != 3:
            raise DataError(f"{listing} line {number}: expected an utterance, a call and a side, not {line!r}")
        yield fields[0], fields[1]


def _weighted(keys: list[str], rows: list[Rows | None], quiet: float) -> dict[str, Side]:
    """The two sides of a call with their weights, or nothing if they cannot be compared."""
    first, second = rows
    if first is None or second is None:
        return {}
    if first.shape != second.shape:
        messages.warn(f"{keys[0]} has the shape {first.shape} and {keys[1]} {second.shape}, so each counts in full")
        return {}
    one, other, first_is_louder = Side(first), Side(second), Spool()
    for (_, a), (_, b) in zip(one.pieces(), other.pieces(), strict=True):
        energy = np.array([a[:, 0], b[:, 0]])  # MFCC and PLP keep it in the first column.
        if not np.isfinite(energy).all():
            return {}
        first_is_louder.write(energy[0] > energy[1])

    def weigh(start: int, count: int, *, if_first_louder: float, otherwise: float) -> Floats:
        first_is_louder.read_into(flags := np.empty(count, np.uint8), start)
        return np.array([otherwise, if_first_louder], np.float32).take(flags)

    one.weigh = functools.partial(weigh, if_first_louder=1, otherwise=quiet)
    other.weigh = functools.partial(weigh, if_first_louder=quiet, otherwise=1)
    return {keys[0]: one, keys[1]: other}
