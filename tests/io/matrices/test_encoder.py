import numpy as np
import pytest
from signals import GOLDEN, frames

from featpipe import native, read_table
from featpipe.backends import get_backend
from featpipe.errors import DataError, FeatpipeWarning
from featpipe.io.files.transaction import Outputs
from featpipe.io.matrices.encoder import ArchiveEncoder
from featpipe.io.tables.writer import TableWriter

TABLES = GOLDEN / "tables"
METHODS = [None, *range(1, 8)]
pytestmark = [
    pytest.mark.skipif(native.load() is None, reason="without the C code, the writer encodes each matrix by itself"),
    pytest.mark.filterwarnings("ignore:values from .* are clipped"),
]


def encoded(device, method, matrices, keys, encoder=None):
    backend = get_backend(device)
    with backend.active():
        rows, sizes = backend.upload(np.concatenate(matrices)), np.array(list(map(len, matrices)))
        return (encoder or ArchiveEncoder(backend, method, clips=True)).encode(keys, rows, sizes)


def by_writer(device, method, matrices, keep=None, strict=False):
    """The bytes, the offsets of the matrices that are among them, and the problems."""
    backend, keys = get_backend(device), [f"u{'é' * (n % 2)}{'x' * (n % 5)}{n}" for n in range(len(matrices))]
    with backend.active(), Outputs(strict=strict) as outputs:
        rows, sizes = backend.upload(np.concatenate(matrices)), np.array(list(map(len, matrices)))
        writer = TableWriter("ark:/dev/null", "matrix", outputs, compression=method)
        batch = writer.encode_packed(backend, keys, rows, sizes, keep, copy=True)
    return b"".join(batch.buffers), dict(zip(map(keys.index, batch.keys), batch.offsets, strict=True)), batch.problems


@pytest.fixture
def assert_like_numpy(device, monkeypatch):
    def check(method, matrices, keep=None, strict=False):
        with monkeypatch.context() as patch:
            patch.setattr(native, "load", lambda: None)
            expected = by_writer("reference", method, matrices, keep, strict)
        for kernels in [*map(native.load, native.instruction_sets() if device == "cpu" else [None]), None]:
            with monkeypatch.context() as patch:
                patch.setattr(native, "load", lambda kernels=kernels: kernels)
                assert by_writer(device, method, matrices, keep, strict) == expected
        return expected

    return check


@pytest.mark.parametrize("method", METHODS)
def test_entries_have_kaldis_bytes(device, method):
    table, encoder = read_table(f"ark:{TABLES}/plain.ark"), ArchiveEncoder(get_backend(device), method, clips=True)
    ours = b"".join(bytes(encoded(device, method, [x], keys=[key], encoder=encoder).data) for key, x in table)
    assert ours == (TABLES / (f"method{method}.ark" if method else "plain.ark")).read_bytes()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("columns", [1, 13, 17])
def test_a_batch_of_awkward_sizes_has_the_bytes_of_the_reference(assert_like_numpy, method, columns):
    sizes = [0, 1, 2, 3, 4, 5, 8, 9, 0, 31, 64, 256, 257, 4096 // columns, 4096 // columns + 1, 0]
    assert_like_numpy(method, [frames(size + 1, columns)[1:] for size in sizes])


def test_a_long_matrix_has_the_bytes_of_the_reference(assert_like_numpy):
    assert_like_numpy(1, [frames(70_001, 2)])


@pytest.mark.parametrize("method", [None, 2, 3, 5, 7])
def test_odd_values_give_the_bytes_of_the_reference(assert_like_numpy, rng, method):
    noise, largest = rng.normal(size=(70, 3)), np.finfo(np.float32).max
    constants = [np.full((12, 3), value) for value in (0, -0.0, 1, -1e-20, -1e20, 1e-44, largest, -largest)]
    scaled = [noise * scale + offset for scale in (1e-43, 1e-36, 1e-6, 3e37) for offset in (0, 1)]
    ties, zeros = np.round(noise), [np.where(noise > 0, 0.0, -0.0), np.where(noise > 0, noise, 0.0) * np.sign(noise)]
    outlier, halves = np.vstack([noise, [1e9] * 3]), np.arange(513.0).repeat(3).reshape(-1, 3)
    assert_like_numpy(method, [np.float32(x) for x in (*constants, *scaled, ties, *zeros, outlier, halves)])


@pytest.mark.parametrize("method", [1, 3, 6])
def test_what_fails_or_is_not_kept_leaves_no_bytes(assert_like_numpy, method):
    matrices = [frames(20, 2) for _ in range(8)]
    matrices[0][3, 1], matrices[2][0, 0], matrices[3][19, 1], matrices[5][7] = np.nan, -np.inf, -np.nan, [3e38, -3e38]
    _, offsets, problems = assert_like_numpy(method, matrices, np.array([1, 1, 1, 0, 0, 1, 1, 1], bool))
    assert (sorted(problems), list(offsets)) == ([0, 2, 5], [1, 6, 7])


@pytest.mark.parametrize("shape", [(0, 5), (4, 0)])
def test_a_batch_with_no_values_gives_empty_matrices(device, shape):
    result = encoded(device, 1, [np.empty(shape, np.float32)] * 2, keys=["a", "b"])
    assert bytes(result.data) == b"a \0BFM \4\0\0\0\0\4\0\0\0\0b \0BFM \4\0\0\0\0\4\0\0\0\0"


def test_what_a_fixed_range_would_clip_is_refused(assert_like_numpy):
    _, offsets, problems = assert_like_numpy(7, [np.float32([[0.5, 2]]), np.float32([[0, 1]])], strict=True)
    assert list(offsets) == [1] and "from 0.5 to 2 would be clipped to 0 .. 1" in problems[0]


def test_a_fixed_range_that_may_clip_warns(device):
    with pytest.warns(FeatpipeWarning, match="from 0.5 to 2 are clipped to 0 .. 1"):
        by_writer(device, 7, [np.float32([[0, 1]]), np.float32([[0.5, 2]])])


@pytest.mark.parametrize("key", ["", "two words", "tab\t", "\ud800", "x" * 4097], ids=range(5))
def test_an_illegal_key_is_named(key):
    with pytest.raises(DataError, match="cannot be a key"):
        encoded("cpu", None, [frames(2, 2)] * 2, keys=[key, "good"])
