"""Take a packed batch to the device, through the stages and back."""

import numpy as np
from numpy.typing import NDArray

from featpipe import messages
from featpipe.engine.graph import NOT_FINITE_REASON
from featpipe.engine.speakers import Turn
from featpipe.jobs.packer import Packed, view
from featpipe.jobs.shop import Shop
from featpipe.program import Executor
from featpipe.stages.lookup import Lookup


def compute_batch(
    shop: Shop, batch: Packed, turn: Turn, outbox: NDArray[np.uint8] | None
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """The packed output and each utterance's rows, in `outbox` or else in new memory. Marks those that fail."""
    backend, pipeline, chain = shop.routes.backend, shop.routes.pipeline, batch.route.chain
    utterances, sizes = batch.utterances, batch.sizes
    if chain is None or pipeline is None:
        rows = batch.data.copy() if outbox is None else batch.data
        _measure(shop, batch, rows, sizes)
        return rows, sizes

    total = int(np.sum(chain.rows(sizes)))
    if outbox is not None and 4 * total * chain.output.dim <= len(outbox):
        out = view(outbox, total, chain.output, np.float32)
    else:
        out = np.empty((total, chain.output.dim), np.float32)
    result = Executor(pipeline, backend, guarded=chain.guarded).run(
        backend.upload(batch.data),
        sizes,
        chain.input,
        keys=[utterance.key for utterance in utterances],
        speakers=[utterance.speaker for utterance in utterances] if turn.names else None,
        params=Lookup([u.own for u in utterances], np.arange(len(sizes))) if pipeline.has_utterance_params else None,
        turn=turn,
        ends_turn=batch.is_last,
        out=out,
    )
    for index in np.flatnonzero(result.flags).tolist():
        if result.failed[index]:
            utterances[index].fail(result.reason(index))
        else:
            text = f"the float samples of {utterances[index].key} go far past the range from -1 to 1"
            messages.warn(text, topic="float samples out of range")
    _measure(shop, batch, result.data, result.sizes)
    return out, result.sizes


def _measure(shop: Shop, batch: Packed, rows: NDArray[np.float32], sizes: NDArray[np.int64]) -> None:
    if not shop.task.stats or not len(rows):
        return
    from featpipe.engine.statistics import measure

    stats, failed = measure(shop.routes.backend, rows, sizes)
    for utterance, own, has_failed in zip(batch.utterances, stats, failed, strict=True):
        utterance.stats = own
        if has_failed:
            utterance.fail(NOT_FINITE_REASON)
