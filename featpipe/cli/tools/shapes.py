"""The sizes of matrices. Only their headers are read."""

from featpipe.cli.command import Call, command
from featpipe.cli.tools.matrices import TABLE_JOB, open_file
from featpipe.errors import DataError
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
            shapes = (rows.shape for _, rows in job.rows(source, "matrix"))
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
            for _, rows in job.rows(call.args[0], "matrix"):
                total += rows.shape[ROWS]
                job.done()
            job.outputs.open("-").write(b"%d\n" % total)
    return job.status


@command("INPUT", TABLE_JOB, example="lda.mat\nscp:feats.scp")
def matrix_dim(call: Call) -> int:
    """Print the rows and columns of a matrix, or the key, rows and columns of each in a table."""
    [source] = call.args
    with Job(call[JobOptions]) as job:
        out, is_table = job.outputs.open("-"), is_rspecifier(source)
        for key, rows in job.rows(source, "matrix") if is_table else [("", open_file(job, source))]:
            fields = [key, *rows.shape] if is_table else rows.shape
            out.write("\t".join(map(str, fields)).encode(errors="surrogateescape") + b"\n")
            job.done()
    return job.status


def _write_sizes(job: Job, source: str, sink: str, axis: int) -> None:
    job.may_be_idle = True
    writer = job.writer(sink, "int")
    for key, rows in job.rows(source, "matrix"):
        writer.write(key, rows.shape[axis])
        job.done()
