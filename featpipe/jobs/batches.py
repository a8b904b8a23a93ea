"""Take a packed batch to the device, through the stages and back."""

import numpy as np
from numpy.typing import NDArray

from featpipe import messages
from featpipe.backends.base import NOT_FINITE, TOO_LOUD
from featpipe.engine.chain import NOT_FINITE_REASON, Batch
from featpipe.jobs.packer import Packed, view
from featpipe.jobs.relay import Relay
from featpipe.jobs.shop import Shop
from featpipe.pipeline import own_values


def compute_batch(
    shop: Shop, batch: Packed, speakers: Relay, outbox: NDArray[np.uint8] | None
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """The packed output and each utterance's rows, in `outbox` or else in new memory. Marks those that fail."""
    if shop.lanes is None:
        return _compute(shop, batch, speakers, outbox)
    speakers.inherit()  # To wait for them in a lane could keep them from ever getting one.
    with shop.lanes:
        return _compute(shop, batch, speakers, outbox)


def _compute(
    shop: Shop, batch: Packed, speakers: Relay, outbox: NDArray[np.uint8] | None
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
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
    facts = Batch(sizes, np.array([pipeline.seed_of(utterance.key) for utterance in utterances], np.int64))
    if pipeline.has_utterance_params:
        values = own_values([utterance.own for utterance in utterances])
        facts.own = {stage: backend.upload(array) for stage, array in values.items()}
    if utterances[0].speaker is not None:
        facts.speakers = speakers, [utterance.speaker for utterance in utterances]
    result = chain.run(backend.upload(batch.data), facts, out=out if backend.on_host else None)
    sizes = np.asarray(result.sizes)
    for index in np.flatnonzero(result.flags):
        if result.flags[index] & NOT_FINITE:
            utterances[index].fail(NOT_FINITE_REASON)
        elif result.flags[index] & TOO_LOUD:
            text = f"the float samples of {utterances[index].key} go far past the range from -1 to 1"
            messages.warn(text, topic="float samples out of range")
    _measure(shop, batch, result.data, sizes)
    return out if backend.on_host or not total else backend.download(result.data, out), sizes


def _measure(shop: Shop, batch: Packed, rows: NDArray[np.float32], sizes: NDArray[np.int64]) -> None:
    if not shop.task.stats or not len(rows):
        return
    from featpipe.engine.measure import add_statistics

    backend = shop.routes.backend
    stats = backend.zeros((len(sizes), 2, rows.shape[1] + 1), np.float64)
    failed = add_statistics(backend, backend.upload(rows), sizes, stats)
    for utterance, own, has_failed in zip(batch.utterances, backend.download(stats), failed, strict=True):
        utterance.stats = own
        if has_failed:
            utterance.fail(NOT_FINITE_REASON)
