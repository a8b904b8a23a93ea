"""Copying features, or some of them, or shifted in time."""

from featpipe.cli.command import Call, command
from featpipe.cli.tools.matrices import (
    TABLE_JOB,
    Binary,
    Floats,
    Skip,
    as_floats,
    map_matrices,
    read_entries,
    read_floats,
)
from featpipe.common.options import Options, option
from featpipe.errors import DataError, OptionError
from featpipe.io import limits
from featpipe.io.files.lines import read_lines, words
from featpipe.io.tables.reader import Entry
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
    if not (is_rspecifier(source) or is_wspecifier(sink)):
        if options.compress or options.write_num_frames:
            raise OptionError("--compress and --write-num-frames are for tables, such as ark:in.ark ark:out.ark")
        return map_matrices(call, lambda matrix: matrix, [kind])
    with Job(call[JobOptions]) as job:
        matrices = read_floats(job, source, kind)
        writer = job.writer(sink, "matrix", compression=options.compression_method if options.compress else None)
        num_frames = job.writer(options.write_num_frames, "int") if options.write_num_frames else None
        for key, matrix in matrices:
            try:
                writer.write(key, matrix)
            except DataError as error:  # It cannot be compressed.
                job.skip(key, error)
                continue
            if num_frames:
                num_frames.write(key, len(matrix))
            job.done()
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
    key_list = options.include or options.exclude
    with Job(call[JobOptions]) as job:
        job.may_be_idle = not key_list
        writer = job.writer(sink, "matrix")
        listed = _first_words(key_list, job.options.allow_commands) if key_list else set()

        def read_if_wanted(entry: Entry) -> Floats | None:
            is_wanted = (entry.key in listed) == bool(options.include)
            return as_floats(entry.value()) if is_wanted or entry.damage else None

        for key, matrix in read_entries(job, source, read=read_if_wanted):
            if matrix is not None:
                writer.write(key, matrix)
                job.done()
            if not key_list and job.num_done == options.n:
                break
    return job.status


def _first_words(rxfilename: str, allow_commands: bool) -> set[str]:
    keys = set()
    for _, line in read_lines(rxfilename, allow_commands=allow_commands):
        keys.add(words(line, 1)[0])
        limits.check_key_count(len(keys), rxfilename)
    return keys


class Shift(Options):
    shift: int = option(0, "Frames by which to delay the features; negative to advance them.")


@command("INPUT OUTPUT", Shift, Binary, TABLE_JOB, example="--shift=-1 scp:feats.scp ark:shifted.ark")
def shift_feats(call: Call) -> int:
    """Shift features in time. The first or last frame is repeated, so that their number stays the same.

    INPUT and OUTPUT are both tables, or both single files.
    """
    from featpipe.io.recipes.features import shifted

    shift = call[Shift].shift

    def shift_frames(matrix: Floats) -> Floats:
        if not len(matrix):
            raise Skip("it has no frames")
        return shifted(matrix, shift)

    return map_matrices(call, shift_frames)
