"""The sizes of matrices. Only their headers are read."""

from collections.abc import Iterable, Iterator

from featpipe.cli.command import Call, command
from featpipe.cli.tools.matrices import TABLE_JOB, read_entries
from featpipe.errors import DataError
from featpipe.io.formats.objects import open_object
from featpipe.io.tables.reader import Entry
from featpipe.io.tables.specifiers import is_rspecifier, is_wspecifier
from featpipe.jobs.job import Job
from featpipe.jobs.settings import JobOptions

ROWS, COLUMNS = 0, 1


@command("FEATS-RSPECIFIER OUTPUT", TABLE_JOB, example="scp:feats.scp -")
def feat_to_dim(call: Call) -> int:
    """Give the dimension of features.

    If OUTPUT is a wspecifier, it gets that of each utterance. A file, or -, gets that of the first.
    """
    source, sink = call.args
    with Job(call[JobOptions]) as job:
        if is_wspecifier(sink):
            _write_sizes(job, source, sink, COLUMNS)
        else:
            shapes = (shape for _, shape in _shapes(job, source))
            first = next(shapes, None)
            if first is None:
                raise DataError(f"{source} holds no features")
            if not first[ROWS]:  # Audio shorter than a frame leaves a 0 x 0 matrix, which says nothing of the rest.
                first = next((shape for shape in shapes if shape[ROWS]), first)
            job.outputs.open(sink).write(b"%d\n" % first[COLUMNS])
            job.done()
    return job.status


@command("FEATS-RSPECIFIER [WSPECIFIER]", TABLE_JOB, example="scp:feats.scp ark,t:utt2num_frames\nscp:feats.scp")
def feat_to_len(call: Call) -> int:
    """Give the number of frames of each utterance, or print their total."""
    with Job(call[JobOptions]) as job:
        if len(call.args) == 2:
            _write_sizes(job, call.args[0], call.args[1], ROWS)
        else:
            job.may_be_idle, total = True, 0
            for _, shape in _shapes(job, call.args[0]):
                total += shape[ROWS]
                job.done()
            job.outputs.open("-").write(b"%d\n" % total)
    return job.status


@command("INPUT", TABLE_JOB, example="lda.mat\nscp:feats.scp")
def matrix_dim(call: Call) -> int:
    """Print the rows and columns of a matrix, or the key, rows and columns of each in a table."""
    [source] = call.args
    with Job(call[JobOptions]) as job:
        out = job.outputs.open("-")
        if is_rspecifier(source):
            lines: Iterable[Iterable[object]] = ((key, *shape) for key, shape in _shapes(job, source))
        else:
            lines = [job.hold(open_object(source, "matrix", allow_commands=job.options.allow_commands)).shape]
        for fields in lines:
            out.write("\t".join(map(str, fields)).encode(errors="surrogateescape") + b"\n")
            job.done()
    return job.status


def _shapes(job: Job, rspecifier: str) -> Iterator[tuple[str, tuple[int, ...]]]:
    return ((key, rows.shape) for key, rows in read_entries(job, rspecifier, read=Entry.open))


def _write_sizes(job: Job, source: str, sink: str, axis: int) -> None:
    job.may_be_idle = True
    writer = job.writer(sink, "int")
    for key, shape in _shapes(job, source):
        writer.write(key, shape[axis])
        job.done()
