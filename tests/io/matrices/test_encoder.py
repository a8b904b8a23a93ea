import numpy as np
import pytest
from signals import GOLDEN, frames

from featpipe import native, read_table
from featpipe.backends import get_backend
from featpipe.errors import DataError, FeatpipeWarning
from featpipe.io.matrices.encoder import ArchiveEncoder

TABLES = GOLDEN / "tables"
METHODS = [None, *range(1, 8)]
pytestmark = pytest.mark.filterwarnings("ignore:values from .* are clipped")


def encoded(device, method, matrices, keep=None, keys=None, encoder=None):
    backend = get_backend(device)
    keys = keys or [f"u{'é' * (index % 2)}{'x' * (index % 5)}{index}" for index in range(len(matrices))]
    with backend.active():
        rows, sizes = backend.upload(np.concatenate(matrices)), np.array(list(map(len, matrices)))
        return (encoder or ArchiveEncoder(backend, method, clips=True)).encode(keys, rows, sizes, keep)


@pytest.fixture
def assert_like_numpy(device, monkeypatch):
    def check(method, matrices, keep=None):
        with monkeypatch.context() as patch:
            patch.setattr(native, "load", lambda: None)
            expected = encoded("reference", method, matrices, keep)
        for kernels in map(native.load, native.instruction_sets() if device == "cpu" else [None]):
            with monkeypatch.context() as patch:
                patch.setattr(native, "load", lambda kernels=kernels: kernels)
                for ours, theirs in zip(encoded(device, method, matrices, keep), expected, strict=True):
                    np.testing.assert_array_equal(ours, theirs)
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
    result = assert_like_numpy(method, matrices, np.array([1, 1, 1, 0, 0, 1, 1, 1], bool))
    assert sorted(result.problems) == [0, 2, 5]
    assert np.flatnonzero(result.offsets >= 0).tolist() == [1, 6, 7]


@pytest.mark.parametrize("shape", [(0, 5), (4, 0)])
def test_a_batch_with_no_values_gives_empty_matrices(device, shape):
    result = encoded(device, 1, [np.empty(shape, np.float32)] * 2, keys=["a", "b"])
    assert bytes(result.data) == b"a \0BFM \4\0\0\0\0\4\0\0\0\0b \0BFM \4\0\0\0\0\4\0\0\0\0"


@pytest.mark.parametrize("native_code", [True, False])
def test_what_a_fixed_range_would_clip_is_refused(device, native_code, monkeypatch):
    encoder = ArchiveEncoder(get_backend(device), 7)
    if not native_code:
        monkeypatch.setattr(native, "load", lambda: None)
    result = encoded(device, 7, [np.float32([[0.5, 2]]), np.float32([[0, 1]])], keys=["a", "b"], encoder=encoder)
    assert result.offsets.tolist() == [-1, 2] and "from 0.5 to 2 would be clipped to 0 .. 1" in result.problems[0]


def test_a_fixed_range_that_may_clip_warns(device):
    with pytest.warns(FeatpipeWarning, match="from 0.5 to 2 are clipped to 0 .. 1"):
        encoded(device, 7, [np.float32([[0, 1]]), np.float32([[0.5, 2]])])


@pytest.mark.parametrize("key", ["", "two words", "tab\t", "\ud800", "x" * 4097], ids=range(5))
def test_an_illegal_key_is_named(key):
    with pytest.raises(DataError, match="cannot be a key"):
        encoded("cpu", None, [frames(2, 2)] * 2, keys=[key, "good"])
