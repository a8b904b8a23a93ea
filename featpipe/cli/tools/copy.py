"""Copying features, or some of them, or shifted in time."""

import numpy as np

from featpipe.cli.command import Call, command
from featpipe.cli.tools.listings import matrix_groups
from featpipe.cli.tools.matrices import TABLE_JOB, Binary, ComputedRows, Floats, Unusable, as_floats, combine
from featpipe.common.options import Options, option
from featpipe.errors import OptionError
from featpipe.io.files.key_map import KeyMap
from featpipe.io.files.lines import read_lines, words
from featpipe.io.rows import Rows
from featpipe.io.tables.specifiers import is_rspecifier, is_wspecifier
from featpipe.jobs.job import Job
from featpipe.jobs.settings import JobOptions


class Copy(Options):
    compress: bool = option(False, "Compress the output, which loses precision.")
    compression_method: int = option(
        1,
        "1: method 2 for more than 8 rows, else 3; 2: a byte a value, for speech; 3: two bytes; 4: 16-bit integers; "
        "5: one byte; 6: integers from 0 to 255; 7: one byte, for values from 0 to 1.",
        low=1,
        high=7,
    )
    htk_in: bool = option(False, "The input is in HTK's format.")
    sphinx_in: bool = option(False, "The input is in Sphinx's format.")
    write_num_frames: str = option("", "Wspecifier that gets each utterance's number of frames.")

    def check(self) -> None:
        if self.htk_in and self.sphinx_in:
            raise OptionError("--htk-in and --sphinx-in exclude each other")


@command(
    "INPUT OUTPUT",
    Copy,
    Binary,
    JobOptions,
    example="scp:feats.scp ark,t:-\n--compress=true ark:feats.ark ark,scp:small.ark,small.scp",
)
def copy_feats(call: Call) -> int:
    """Copy features, perhaps as text or compressed.

    INPUT and OUTPUT are both tables, or both single files.
    """
    options, (source, sink) = call[Copy], call.args
    kind = "htk" if options.htk_in else "sphinx" if options.sphinx_in else "matrix"
    if is_rspecifier(source) or is_wspecifier(sink):
        if not options.compress and call[JobOptions].threads == 1:
            return _copy_table(call, kind)
        from featpipe.cli.tools.staged import run_stages

        compression = options.compression_method if options.compress else None
        return run_stages(call, [], source_kind=kind, compression=compression, num_frames=options.write_num_frames)
    if options.compress or options.write_num_frames:
        raise OptionError("--compress and --write-num-frames are for tables, such as ark:in.ark ark:out.ark")
    return combine(call, lambda _, inputs: as_floats(inputs[0]), [kind])


def _copy_table(call: Call, kind: str) -> int:
    """With nothing to compute, entries need not be gathered into batches, and often need not be read at all."""
    (source, sink), lengths = call.args, call[Copy].write_num_frames
    with Job(call[JobOptions]) as job:
        groups, writer = matrix_groups(job, source, kind), job.writer(sink, "matrix")
        num_frames = job.writer(lengths, "int") if lengths else None
        for group in groups:
            writer.write_group([(key, as_floats(rows)) for key, rows in group])
            if num_frames:
                num_frames.write_many([key for key, _ in group], [rows.shape[0] for _, rows in group])
            job.done(len(group))
    return job.status


class Subset(Options):
    n: int = option(10, "Copy the first n utterances.", low=1)
    include: str = option("", "Copy instead those whose keys start the lines of this file.")
    exclude: str = option("", "Copy instead all but those whose keys start the lines of this file.")

    def check(self) -> None:
        if len(self.changed()) > 1:
            raise OptionError("give only one of --n, --include and --exclude")


@command("FEATS-RSPECIFIER FEATS-WSPECIFIER", Subset, TABLE_JOB, example="--n=2 scp:feats.scp ark:few.ark")
def subset_feats(call: Call) -> int:
    """Copy the first few utterances, or those of a list."""
    options, (source, sink) = call[Subset], call.args
    listing = options.include or options.exclude
    with Job(call[JobOptions]) as job:
        job.may_be_idle = not listing
        writer = job.writer(sink, "matrix")
        lines = read_lines(listing, allow_commands=job.options.allow_commands) if listing else ()
        listed = KeyMap[None]()
        for _, line in lines:
            listed.add(words(line, 1)[0], None)
        for group in matrix_groups(job, source):
            wanted = [(key, as_floats(rows)) for key, rows in group if (key in listed) == bool(options.include)]
            wanted = wanted if listing else wanted[: options.n - job.num_done]
            writer.write_group(wanted)
            job.done(len(wanted))
            if not listing and job.num_done == options.n:
                break
    return job.status


class Shift(Options):
    shift: int = option(0, "Frames by which to delay the features; negative to advance them.")


@command("INPUT OUTPUT", Shift, Binary, TABLE_JOB, example="--shift=-1 scp:feats.scp ark:shifted.ark")
def shift_feats(call: Call) -> int:
    """Shift features in time. The first or last frame is repeated, so that their number stays the same.

    INPUT and OUTPUT are both tables, or both single files.
    """
    shift = call[Shift].shift
    return combine(call, lambda _, inputs: _shifted(inputs[0], shift))


def _shifted(rows: Rows, shift: int) -> Rows:
    length = rows.shape[0]
    if not length:
        raise Unusable("it has no frames")

    def compute(start: int, count: int) -> Floats:
        out = np.empty((count, rows.shape[1]), np.float32)
        # The input rows that these show, and the first place in `out` that is no repeat.
        first, last = (min(max(row - shift, 0), length - 1) for row in (start, start + count - 1))
        begin = min(max(first + shift - start, 0), count - 1)
        end = begin + last - first + 1
        rows.read_into(out[begin:end], first)
        out[:begin], out[end:] = out[begin], out[end - 1]
        return out

    return ComputedRows(rows.shape, compute)
