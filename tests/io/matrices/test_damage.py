"""Native code takes from a damaged archive only what the reader takes, and gives the same values."""

import contextlib
from pathlib import Path

import numpy as np
import pytest
from signals import frames

from featpipe import native, write_table
from featpipe.backends import get_backend
from featpipe.errors import DataError
from featpipe.io.listing import Listing
from featpipe.io.matrices.loader import MatrixLoader
from featpipe.io.tables.archive_index import index_block
from featpipe.io.tables.reader import TableReader

pytestmark = [
    pytest.mark.skipif(native.load() is None, reason="without the C code, everything is declined"),
    pytest.mark.filterwarnings("ignore"),
]


def damaged_archives(rng, kind, values, method=0, tries=150):
    """The index of each, with the shape and the values of the entries that the reader gets through."""
    with write_table("ark:valid", kind, compress=method) as table:
        table["a"], table["bb"], table["c"] = values
    valid = np.fromfile("valid", np.uint8)
    starts = index_block(valid, kind).starts
    for attempt in range(tries):
        data = valid.copy()
        at = min(rng.choice(starts) + rng.integers(48), len(data) - 1)
        data[at] = rng.choice([0, 1, 255, data[at] ^ 1, rng.integers(256)])
        data = data[: rng.integers(len(data)) if attempt % 4 == 0 else None].copy()
        Path(name := f"damaged{attempt}").write_bytes(data)
        read = []
        with contextlib.suppress(DataError), TableReader(f"ark:{name}", kind) as reader:
            read.extend((entry.key, entry.open()) for entry in reader)
        index = index_block(data, kind)
        assert index.keys[: len(read)] == [key for key, _ in read][: len(index.keys)]
        yield index, name, [rows for _, rows in read]


@pytest.mark.parametrize("method", [0, 2, 3, 5])
def test_matrices(device, rng, method):
    backend, compared = get_backend(device), 0
    loader = MatrixLoader(backend, max_values=1000)
    for index, name, expected in damaged_archives(rng, "matrix", [frames(rows, 3) for rows in (9, 2, 20)], method):
        assert len(index.keys) <= len(expected)
        listing = Listing(index.keys, [name] * len(index.keys), index.offsets, index.lengths)
        with backend.active():
            loaded = loader.read(listing)()
            matrices = np.split(backend.download(loaded.data), loaded.sizes.cumsum())
        for row in np.flatnonzero(~loaded.declined):
            np.testing.assert_array_equal(matrices[row], expected[row].read())
            compared += 1
    assert compared > 100


def test_recordings(rng):
    compared, recordings = 0, [(np.ones(shape, np.int16), 8000) for shape in ((9, 1), (4, 2), (30, 1))]
    for index, _, expected in damaged_archives(rng, "audio", recordings, tries=400):
        for samples, channels, rate, rows in zip(index.rows, index.columns, index.rates, expected, strict=False):
            assert (samples, channels) == rows.shape and rate in (0, rows.rate)
            compared += rate > 0
    assert compared > 100
