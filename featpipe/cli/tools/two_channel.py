"""Statistics of telephone calls, in which each side counts while it is the louder."""

import numpy as np
from numpy.typing import NDArray

from featpipe.cli.command import Call, command
from featpipe.cli.tools.matrices import Floats, Skip, as_floats, counting, repeat_check, warn_or_skip
from featpipe.cli.tools.stats import statistics_of
from featpipe.common import messages
from featpipe.common.options import Options, option
from featpipe.errors import DataError
from featpipe.io import limits
from featpipe.io.files.lines import read_lines, words
from featpipe.io.rows import ArrayRows
from featpipe.jobs.job import Job
from featpipe.jobs.settings import JobOptions


class Quieter(Options):
    quieter_channel_weight: float = option(
        0.01, "Weight of a frame in which the other side is louder.", low=0, high=1e6
    )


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
    call_list, source, sink = call.args
    quiet = call[Quieter].quieter_channel_weight
    with Job(call[JobOptions]) as job:
        writer, table = job.writer(sink, "matrix"), job.lookup(source, "matrix", whole=True)
        check_new = repeat_check(job, call_list)
        for name, keys in _calls(call_list, job.options.allow_commands):
            sides = [None if (feats := table.get(key)) is None else as_floats(feats) for key in keys]
            has_warned = False
            for index, (key, feats) in enumerate(zip(keys, sides, strict=True)):
                with counting(job, key):
                    check_new(key)
                    if feats is None:
                        raise Skip(f"{source} has no entry for {key}")
                    try:
                        weights = np.where(_is_louder(index, sides), np.float32(1), np.float32(quiet))
                    except Skip as reason:
                        if len(keys) == 1:  # With no other side to be louder, that is the right result.
                            messages.warn(f"the call {name} has only one side, so {key} counts in full")
                        elif not has_warned:  # Once a call, as Kaldi does
                            warn_or_skip(job, f"the call {name} {reason}", "each side counts in full")
                        weights, has_warned = None, True
                    writer.write(key, statistics_of(job, ArrayRows(feats), weights))
    return job.status


def _calls(call_list: str, allow_commands: bool) -> list[tuple[str, list[str]]]:
    """Each call and its utterances, in the byte order of the calls' names."""
    calls: dict[str, list[str]] = {}
    for number, line in read_lines(call_list, allow_commands=allow_commands):
        limits.check_key_count(number, call_list)
        if len(fields := words(line)) != 3:
            raise DataError(
                f"expected an utterance, a call and a side, not {line!r}", where=f"{call_list} line {number}"
            )
        calls.setdefault(fields[1], []).append(fields[0])
    return sorted(calls.items(), key=lambda call: call[0].encode(errors="surrogateescape"))


def _is_louder(index: int, sides: list[Floats | None]) -> NDArray[np.bool_]:
    """For each frame, whether that side is the louder. A tie goes to the second."""
    present = [side for side in sides if side is not None and len(side)]
    if len(sides) != 2 or len(present) != 2:
        raise Skip(f"has {len(sides)} sides, not 2" if len(sides) != 2 else "has a side with no features")
    first, second = present
    if first.shape != second.shape:
        raise Skip(f"has sides of the shapes {first.shape} and {second.shape}")
    if not np.isfinite([first[:, 0], second[:, 0]]).all():
        raise Skip("has a side whose loudness is a NaN or an infinity")
    return (first[:, 0] > second[:, 0]) == (index == 0)
