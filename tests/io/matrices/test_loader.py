import os
from pathlib import Path

import numpy as np
import pytest
from signals import GOLDEN, frames

from featpipe import native, read_table
from featpipe.backends import get_backend
from featpipe.io.files.input import BytesInput
from featpipe.io.formats.forms import compressed, encode
from featpipe.io.listing import Listing
from featpipe.io.matrices.loader import MatrixLoader
from featpipe.io.matrices.matrix import read_matrix_rows
from featpipe.io.tables.archive_index import index_block

TABLES = GOLDEN / "tables"
pytestmark = pytest.mark.skipif(native.load() is None, reason="without the C code, everything is declined")


def stored(matrix, method=None):
    return b"".join(compressed(matrix, method) if method else encode(matrix, "matrix", True))


def in_files(*names):
    return Listing(list(names), list(names), np.full(len(names), -1), np.full(len(names), -1))


@pytest.fixture(params=["files", "archive", "memory"])
def listing_of(request):
    def listing(values):
        count, lengths = len(values), np.array(list(map(len, values)))
        if request.param == "memory":
            return Listing([""] * count, [""] * count, np.full(count, -1), lengths, contents=values)
        if request.param == "archive":
            Path("all").write_bytes(b"".join(values))
            return Listing([""] * count, ["all"] * count, lengths.cumsum() - lengths, lengths)
        for index, value in enumerate(values):
            Path(str(index)).write_bytes(value)
        return in_files(*map(str, range(count)))

    return listing


def batches(device, listing, max_values=1 << 16):
    """The matrices of each batch, with None for those that are declined."""
    backend, result = get_backend(device), []
    loader = MatrixLoader(backend, max_values=max_values)
    while len(listing):
        with backend.active():
            loaded = loader.read(listing)()
            *parts, rest = np.split(backend.download(loaded.data).copy(), loaded.sizes.cumsum())
        assert not len(rest)
        result.append([None if declined else x for x, declined in zip(parts, loaded.declined, strict=True)])
        listing = listing[loaded.count :]
    return result


def shapes(result):
    return [[x if x is None else x.shape for x in batch] for batch in result]


@pytest.mark.parametrize("method", range(1, 8))
def test_kaldis_archives_give_kaldis_values(device, method):
    name = str(TABLES / f"method{method}.ark")
    index = index_block(Path(name).read_bytes(), "matrix")
    listing = Listing(index.keys, [name] * len(index.keys), index.offsets, index.lengths)
    ours = [x for batch in batches(device, listing) for x in batch]
    expected = [x for _, x in read_table(f"ark:{TABLES}/from-method{method}.ark")]
    assert [x if x is None else x.tobytes() for x in ours] == [x.tobytes() or None for x in expected]


@pytest.mark.parametrize("columns", [1, 13, 17])
def test_mixed_forms_load_in_one_batch_with_the_bits_of_the_reference(device, listing_of, columns, monkeypatch):
    kinds = [(1, 1), (9, 1e-42), (67, 1e30), (4096 // columns + 1, 1)]
    values = [stored(frames(rows, columns) * np.float32(by), way) for rows, by in kinds for way in (2, None, 5, 3)]
    [ours] = batches(device, listing_of(values))
    monkeypatch.setattr(native, "load", lambda: None)
    assert [x.tobytes() for x in ours] == [read_matrix_rows(BytesInput(x, "x")).read().tobytes() for x in values]


@pytest.mark.parametrize("method", [None, 2])
def test_a_batch_ends_where_the_room_or_the_width_does(device, listing_of, method):
    sizes = [(30, 2), (20, 2), (10, 2), (51, 2), (10, 3), (10, 3)]
    result = batches(device, listing_of([stored(frames(*shape), method) for shape in sizes]), max_values=100)
    assert shapes(result) == [[(30, 2), (20, 2)], [(10, 2), None], [(10, 3), (10, 3)]]


def test_a_large_batch_is_loaded_whole(device, listing_of):
    matrices = [frames(20_000, 40, seed=seed) for seed in range(4)]
    [loaded] = batches(device, listing_of(list(map(stored, matrices))), max_values=1 << 22)
    np.testing.assert_array_equal(loaded, matrices)


def test_whatever_is_odd_is_declined_and_costs_no_other(device, listing_of):
    matrix = frames(12, 3)
    good, small = stored(matrix), stored(matrix, 2)
    negative, huge = good[:6] + b"\xff" * 4 + good[10:], small[:13] + b"\xff\xff\xff\x7f" * 2
    odd = [b"", b"[ 1 2 3 ]", stored(np.float64(matrix)), stored(matrix[:0]), good[:-1], small[:-1], small[:20]]
    [ours] = batches(device, listing_of([small, *odd, negative, huge, good]))
    assert shapes([ours]) == [[(12, 3), *[None] * 9, (12, 3)]]
    np.testing.assert_array_equal(ours[-1], matrix)


def test_what_is_no_regular_file_is_declined_without_being_opened(device):
    os.mkfifo("fifo")
    Path("good").write_bytes(stored(frames(2, 2)))
    result = batches(device, in_files("fifo", "", ".", "missing", "good\0x", "\ud800", "good"))
    assert shapes(result) == [[*[None] * 6, (2, 2)]]
    assert batches(device, in_files("missing")) == [[None]]
