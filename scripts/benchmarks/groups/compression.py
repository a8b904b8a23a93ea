"""Kaldi's compression of features that are already on the GPU, with their way back to the host."""

from collections.abc import Iterator

import numpy as np

import featpipe as fp
from benchmarks.bench import Bench
from benchmarks.corpus import FBANK
from benchmarks.gpu import require_gpu, time_on_gpu
from benchmarks.groups import Group
from benchmarks.groups.gpu import resident
from benchmarks.results import Result
from benchmarks.shell import Failure
from featpipe.backends import get_backend
from featpipe.io.matrices.encoder import ArchiveEncoder

group = Group("GPU, compression", place=11)


@group.row
def compress(bench: Bench) -> Iterator[Result]:
    require_gpu()
    features, keys = fp.Pipeline([FBANK], device="cuda")(resident(bench.corpus)), bench.corpus.keys
    backend, sizes = get_backend("cuda"), features.lengths
    encoder = ArchiveEncoder(backend, 1)
    archive = encoder.encode(keys, features.data, sizes).data
    if not np.array_equal(archive, ArchiveEncoder(get_backend("cpu"), 1).encode(keys, features.data.get(), sizes).data):
        raise Failure("the GPU's bytes are not the CPU's")
    on_device = backend.upload(archive)
    taken, copied = time_on_gpu(
        lambda: encoder.encode(keys, features.data, sizes), lambda: backend.download(on_device, archive)
    )
    work = f"compressing {bench.corpus.duration} of 80 bins into an archive's bytes on the host"
    yield Result(work, taken, "the copy of those bytes alone", copied, at_most=2, difference=0)
