"""Composing feature transforms."""

import numpy as np

from featpipe.cli.command import Call, command
from featpipe.cli.tools.listings import matrix_stacks
from featpipe.cli.tools.matrices import (
    TABLE_JOB,
    Binary,
    Counted,
    Floats,
    Lookup,
    Unusable,
    as_floats,
    open_file,
    write_result,
)
from featpipe.common.options import Options, option
from featpipe.errors import DataError, OptionError
from featpipe.io.rows import Rows
from featpipe.io.tables.speakers import read_utt2spk
from featpipe.io.tables.specifiers import is_rspecifier, is_wspecifier
from featpipe.jobs.job import Job
from featpipe.jobs.settings import JobOptions


class Composing(Options):
    b_is_affine: bool = option(False, "The last column of B is an offset. This matters only if A has one too.")
    utt2spk: str = option("", "Rspecifier of each utterance's speaker, where A is by utterance and B by speaker.")

    def composed(self, name: str, a: Floats, b: Floats) -> Floats:
        """Either may be a stack of matrices."""
        if not a.size or not b.size:
            raise Unusable("a transform is empty")
        dim = b.shape[-2]
        if a.shape[-1] - dim not in (0, 1):
            wanted = f"{dim}, or one more for an offset"
            raise DataError(f"{name}: A has {a.shape[-1]} columns, but to follow B it needs {wanted}")
        product, offset = a[..., :dim] @ b, a[..., dim:]
        if not offset.size:
            return product
        if self.b_is_affine:
            product[..., -1:] += offset
            return product
        return np.concatenate([product, np.broadcast_to(offset, (*product.shape[:-1], 1))], -1)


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
    with Job(call[JobOptions]) as job, np.errstate(all="ignore"):
        if is_wspecifier(sink):
            _compose_tables(job, options, a, b, sink)
        else:
            with Counted(job, a):
                pair = (_read(open_file(job, name)) for name in (a, b))
                write_result(call, job, options.composed(f"{a} and {b}", *pair))
    return job.status


def _compose_tables(job: Job, options: Composing, a: str, b: str, sink: str) -> None:
    """The first of the two that is a table sets the order."""
    job.may_be_idle = True
    a_leads = is_rspecifier(a)
    leading, other = (a, b) if a_leads else (b, a)
    writer, table = job.writer(sink, "matrix"), Lookup(job, other) if is_rspecifier(other) else None
    single = None if table else _read(open_file(job, other))
    speakers = read_utt2spk(options.utt2spk, allow_commands=job.options.allow_commands) if options.utt2spk else None

    def composed(key: str, own: Floats, partner: Floats) -> Floats:
        return options.composed(key, own, partner) if a_leads else options.composed(key, partner, own)

    for stored in matrix_stacks(job, leading):
        keys, stack = stored.keys, stored.read().astype(np.float32, copy=False)
        if single is not None and single.size and stack.size:
            products = composed(keys[0], stack, single)
            writer.write_batch(keys, products.reshape(-1, products.shape[2]), [products.shape[1]] * len(keys))
            job.done(len(keys))
            continue
        kept, results = [], []
        for key, own in zip(keys, stack, strict=True):
            with Counted(job, key):
                if speakers is not None and key not in speakers:
                    raise Unusable(f"{options.utt2spk} does not name its speaker")
                partner = _read(table.find(speakers[key] if speakers else key)) if table else single
                assert partner is not None
                results.append(composed(key, own, partner))
                kept.append(key)
        writer.write_many(kept, results)


def _read(rows: Rows) -> Floats:
    return as_floats(rows).read()
