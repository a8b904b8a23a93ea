"""Composing feature transforms."""

from collections.abc import Callable

import numpy as np

from featpipe.cli.command import Call, command
from featpipe.cli.tools.matrices import (
    TABLE_JOB,
    Binary,
    Floats,
    Skip,
    counting,
    find,
    map_matrices,
    read_file,
    read_floats,
)
from featpipe.common.options import Options, option
from featpipe.errors import DataError, OptionError
from featpipe.io import limits
from featpipe.io.tables.speakers import read_utt2spk
from featpipe.io.tables.specifiers import is_rspecifier, is_wspecifier
from featpipe.jobs.job import Job
from featpipe.jobs.settings import JobOptions


class Composing(Options):
    b_is_affine: bool = option(False, "The last column of B is an offset. This matters only if A has one too.")
    utt2spk: str = option("", "Rspecifier of each utterance's speaker, where A is by utterance and B by speaker.")

    def composed(self, a: Floats, b: Floats) -> Floats:
        if not a.size or not b.size:
            raise Skip("a transform is empty")
        if a.shape[1] - len(b) not in (0, 1):
            raise DataError(f"A has {a.shape[1]} columns, but to follow B it needs {len(b)}, or one more for an offset")
        limits.check_matrix_bytes(a.itemsize * len(a) * b.shape[1])
        product, offset = a[:, : len(b)] @ b, a[:, len(b) :]
        if offset.size and self.b_is_affine:
            product[:, -1:] += offset
            return product
        return np.concatenate([product, offset], axis=1)


@command(
    "A B OUTPUT",
    Composing,
    Binary,
    TABLE_JOB,
    example="mllt.mat lda.mat final.mat\n--b-is-affine=true ark:second.trans ark:first.trans ark:both.trans",
)
def compose_transforms(call: Call) -> int:
    """Make one transform that applies B and then A.

    A and B are each a file or a table, and OUTPUT is a table if either is. One extra column in A is an offset.
    """
    options, (a, b, sink) = call[Composing], call.args
    if options.utt2spk and not (is_rspecifier(a) and is_rspecifier(b)):
        raise OptionError(f"--utt2spk needs two tables, but {b if is_rspecifier(a) else a} names one matrix")
    if (is_rspecifier(a) or is_rspecifier(b)) != is_wspecifier(sink):
        raise OptionError(f"{sink} must be a table, such as ark:FILE, if and only if {a} or {b} is one")
    if not is_wspecifier(sink):
        return map_matrices(call, options.composed)
    a_leads = is_rspecifier(a)  # The first of the two that is a table sets the order.
    leading, other = (a, b) if a_leads else (b, a)
    with Job(call[JobOptions]) as job, np.errstate(all="ignore"):
        job.may_be_idle = True
        writer, partner_of = job.writer(sink, "matrix"), _partners(job, other, options.utt2spk)
        for key, own in read_floats(job, leading):
            with counting(job, key):
                pair = (own, partner_of(key)) if a_leads else (partner_of(key), own)
                writer.write(key, options.composed(*pair))
    return job.status


def _partners(job: Job, name: str, utt2spk: str) -> Callable[[str], Floats]:
    """A function from a key to the other transform: the one in a file, or the key's or its speaker's in a table."""
    if not is_rspecifier(name):
        single = read_file(job, name)
        return lambda _: single
    table = job.lookup(name, "matrix", whole=True)
    if not utt2spk:
        return lambda key: find(table, key)
    speakers = read_utt2spk(utt2spk, allow_commands=job.options.allow_commands)

    def by_speaker(key: str) -> Floats:
        if key not in speakers:
            raise Skip(f"{utt2spk} does not name its speaker")
        return find(table, speakers[key])

    return by_speaker
