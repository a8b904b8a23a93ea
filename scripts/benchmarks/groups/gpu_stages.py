"""The stages after the features, on batches that are already on the GPU."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import featpipe as fp
from benchmarks.agreement import arrays_agree
from benchmarks.bench import Bench
from benchmarks.corpus import FBANK
from benchmarks.gpu import require_gpu, time_on_gpu
from benchmarks.groups import Group
from benchmarks.groups.gpu import resident
from benchmarks.results import Result

group = Group("GPU, the stages after the features", place=11)

CHECKED_UTTERANCES = 20


@group.row
def stages(bench: Bench) -> Iterator[Result]:
    cupy = require_gpu()
    features = fp.Pipeline([FBANK], device="cuda")(resident(bench.corpus))
    narrow, copy = fp.Ragged(cupy.ascontiguousarray(features.data[:, ::2]), features.offsets), features.data.copy()
    lda = np.random.default_rng(0).normal(0, 0.02, (40, 281))
    rows: list[tuple[str, list[Any], fp.Ragged, float]] = [
        ("`cmvn --norm-vars=true`", [fp.Cmvn(norm_vars=True)], features, 2.5),
        ("`cmvn-sliding --center=true`", [fp.SlidingCmvn(center=True)], features, 3),
        ("`deltas`", [fp.Deltas()], features, 3.5),
        (
            "`splice` of 7 x 40 and `transform` to 40",
            [fp.Splice(left_context=3, right_context=3), fp.Transform(matrix=lda)],
            narrow,
            6,
        ),
    ]

    def memcpy() -> None:
        copy.data.copy_from_device_async(features.data.data, copy.nbytes)

    for name, chosen, batch, bound in rows:
        ours = fp.Pipeline(chosen, device="cuda")
        taken, copied = time_on_gpu(lambda ours=ours, batch=batch: ours(batch), memcpy)  # type: ignore[misc]
        work, peer = f"{name}, {bench.corpus.duration}", "`cudaMemcpy` of the 80-bin features"
        yield Result(work, taken, peer, copied, at_most=bound, difference=_from_reference(ours, batch))


def _from_reference(pipeline: fp.Pipeline, batch: fp.Ragged) -> float:
    """The largest difference, over utterances from all through the batch."""
    result, chosen = pipeline(batch), range(0, len(batch), -(-len(batch) // CHECKED_UTTERANCES))
    expected = fp.Pipeline(pipeline.stages, device="reference")([batch[index].get() for index in chosen])
    return arrays_agree([result[index].get() for index in chosen], expected, 1e-4)
