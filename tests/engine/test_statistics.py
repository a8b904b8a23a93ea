import numpy as np
import pytest
from pipelines import cut
from signals import assert_close, frames, pack, stats_of

from featpipe.backends import get_backend
from featpipe.engine.statistics import Measurement, Totals, measure
from featpipe.errors import DataError

ITEMS = [frames(size, 3, size) for size in (1300, 0, 7, 512)]


def test_pieces_give_the_bits_of_a_batch(device, rng):
    backend, batch = get_backend(device), pack([*ITEMS, ITEMS[2] * np.nan])
    with backend.active():
        stats, failed = measure(backend, backend.upload(batch.data), batch.lengths)
        assert failed.tolist() == [False] * 4 + [True]
        for item, wanted in zip(ITEMS, stats, strict=False):
            measurement = Measurement(backend)
            for piece in cut(item, rng):
                measurement.add(backend.upload(piece))
            np.testing.assert_equal(measurement.result(), wanted if len(item) else None)
            assert_close(wanted, stats_of(item), atol=1e-9, rtol=1e-12)
        with pytest.raises(DataError, match="NaN"):
            Measurement(backend).add(backend.upload(ITEMS[0] * np.nan))


def test_a_weight_counts_a_frame_that_many_times(device, rng):
    backend, rows, weights = get_backend(device), ITEMS[0], rng.integers(3, size=1300).astype(np.float32)
    with backend.active():
        measurement = Measurement(backend)
        for part in slice(500), slice(500, None):
            measurement.add(backend.upload(rows[part]), weights[part])
        assert_close(measurement.result(), stats_of(rows.repeat(weights.astype(int), 0)), atol=1e-9, rtol=1e-12)


@pytest.mark.parametrize("size", [1, 37, 500])
def test_totals_add_utterances_in_order_whatever_the_batches(size, rng):
    stats, totals = rng.standard_normal((500, 2, 2)) * 1e9, Totals()
    for start in range(0, 500, size):
        totals.add(stats[start : start + size])
    np.testing.assert_array_equal(totals.total, sum(stats))
    with pytest.raises(DataError, match="dimension 4, but the utterances before it have 1"):
        totals.add(np.zeros((1, 2, 5)))
