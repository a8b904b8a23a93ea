import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from signals import GOLDEN, assert_close, frames

from featpipe import native, read_table, write_table
from featpipe.errors import DataError, FeatpipeWarning
from featpipe.io.files.input import BytesInput
from featpipe.io.files.spool import Spool
from featpipe.io.formats.alignments import kaldi_io
from featpipe.io.formats.forms import compressed, encode
from featpipe.io.formats.objects import open_object, read_matrix
from featpipe.io.matrices.compressed import compress
from featpipe.io.matrices.matrix import read_matrix_rows, read_vector_rows
from featpipe.io.matrices.text import text_rows
from featpipe.io.rows import FLOAT, ArrayRows, StoredRows

TABLES = GOLDEN / "tables"
clipping = pytest.mark.filterwarnings("ignore:values from .* are clipped")


def golden(name, kind="matrix"):
    return dict(read_table(f"ark:{TABLES / name}.ark", kind))


def joined(buffers):
    return b"".join(map(bytes, buffers))


def archive_of(table, encoder):
    return b"".join(key.encode() + b" " + joined(encoder(value)) for key, value in table.items())


def decoded(data):
    return read_matrix_rows(BytesInput(data, "data"))


def spooled(matrix):
    spool = Spool()
    spool.write(matrix)
    return StoredRows(spool, matrix.shape, FLOAT)


@clipping
@pytest.mark.parametrize("method", range(1, 8))
@pytest.mark.parametrize("given", [np.asarray, spooled])
def test_compression_gives_kaldis_bytes(codec, method, given):
    ours = archive_of(golden("plain"), lambda matrix: compressed(given(matrix), method, clips=True))
    assert ours == (TABLES / f"method{method}.ark").read_bytes()


@pytest.mark.parametrize("form", ["text", *(f"method{method}" for method in range(1, 8))])
def test_decoding_gives_kaldis_values(codec, form):
    ours = archive_of(golden(form), lambda matrix: encode(matrix.astype(np.float32), "matrix", True))
    assert ours == (TABLES / f"from-{form}.ark").read_bytes()


def test_text_has_kaldis_bytes(codec):
    assert archive_of(golden("plain"), lambda x: encode(x, "matrix", False)) == (TABLES / "text.ark").read_bytes()


@pytest.mark.parametrize("shape", [(40_000, 2), (33, 17), (64, 16), (1023, 5)])
def test_c_and_numpy_compress_and_expand_alike_at_awkward_sizes(codec, shape, monkeypatch):
    matrix = frames(*shape)
    ours = joined(compressed(matrix, 2))
    values = decoded(ours).read()
    monkeypatch.setattr(native, "load", lambda: None)
    assert ours == joined(compressed(matrix, 2))
    assert_close(values, decoded(ours).read(), atol=0)


@pytest.mark.parametrize("method", [2, 3])
def test_a_long_matrix_compressed_in_pieces_has_the_bytes_of_the_whole(method):
    matrix = frames(110_003, 83)
    assert joined(compress(ArrayRows(matrix), method)) == joined(compress(matrix, method))


def test_every_size_of_float_prints_and_parses_as_in_python(codec, rng):
    near_powers = np.float32(10.0 ** np.arange(-6, 9)).view(np.int32)[:, None] + np.arange(-8, 9, dtype=np.int32)
    usual = np.float32(rng.normal(size=3000) * 10 ** rng.uniform(-5, 8, 3000))
    odd = np.float32([0, -0.0, np.inf, -np.inf, np.nan, 0.5, 1234567.5, 1234568.5])
    row = np.concatenate([near_powers.view(np.float32).ravel(), usual, odd, np.frombuffer(rng.bytes(4000), "f")])
    expected = [b"%.7g" % value for value in row.tolist()]
    assert text_rows(row[None]).split() == expected
    np.testing.assert_array_equal(decoded(b"[" + b" ".join(expected) + b"]").read(), [list(map(float, expected))])


def test_doubles_survive_text_exactly(codec, rng):
    matrix = rng.normal(size=(4, 50)) * 10.0 ** rng.integers(-20, 20, 50)
    assert_close(decoded(joined(encode(matrix, "matrix", False))).read(), matrix, atol=0)


@pytest.mark.parametrize(
    "text", [b"[1 2;3 4]", b"\r\n [\r\n\t1. +2\r\n\r\n 3e0 .4E1 \r\n]", b"\xef\xbb\xbf[ 1 2\n3 4]"]
)
def test_text_written_by_hand_is_read(codec, text):
    assert decoded(text).read().tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"[ 1 2\n 3 ]", "row 2 has 1 numbers"),
        (b"[\r 1.5 2\r 3 4 ]\r", "carriage return"),
        (b"[ 1 2\n 3 4", "before the closing"),
        *(
            (b"[ 1 %s ]" % word, "not a number")
            for word in (b"two", b"1,5", b"0x10", b"1_0", b"-", b".", b"1e", b"1\0", b"#", b"\xa0")
        ),
    ],
)
def test_bad_text_is_explained(codec, text, message):
    with pytest.raises(DataError, match=message):
        decoded(text)


def outcome(text, read):
    try:
        return read(BytesInput(text, "data")).read().tolist()
    except DataError as error:
        return str(error)


@pytest.mark.parametrize("read", [read_matrix_rows, read_vector_rows])
@pytest.mark.parametrize(
    "text",
    [
        b"12.5 -3e2   4\r\n\r\n 5 6.25 7;8 9 10 \n]",
        b"12.5 -3e2\t4 5 6.25 7 \n  \n]",
        b"12.5 3\n 4 5\n 6 7 8\n 9 10 ]",
        b"12.5 3\n 4 5\n 6]",
        b"12.5 3\r   4 5 ]",
        b"12.5 3 4x5 6 ]",
        b"12.5 3\n 4  ",
        b"      ]",
    ],
)
def test_text_gives_the_same_values_or_message_wherever_its_pieces_end(codec, text, read):
    whole = outcome(b"[\n" + text, read)
    for size in range(1, len(text), 2):
        assert outcome(b"[\n" + b" " * ((1 << 19) - size) + text, read) == whole, size


def test_a_long_text_vector_is_a_matrix_too(codec):
    text, values = b"[ " + b"1 0 " * 600_000 + b"]", [1, 0] * 600_000
    assert outcome(text, read_vector_rows) == values and outcome(text, read_matrix_rows) == [values]


def test_an_endless_row_is_refused():
    with pytest.raises(DataError, match="a row is longer than the limit"):
        read_matrix("echo [; yes '1 1 1 1 1 1 1 1' | tr '\\n' ' ' |")


FORMS = {
    "float": lambda matrix: encode(matrix, "matrix", True),
    "double": lambda matrix: encode(matrix.astype(np.float64), "matrix", True),
    "text": lambda matrix: encode(matrix, "matrix", False),
    "CM": lambda matrix: compressed(matrix, 2),
    "CM2": lambda matrix: compressed(matrix, 3),
    "CM3": lambda matrix: compressed(matrix, 5),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_any_piece_equals_that_part_of_the_whole(codec, form, dtype):
    matrix = frames(300, 5)
    rows = decoded(joined(FORMS[form](matrix)))
    whole = rows.read()
    assert_close(whole, matrix, atol=0.1)
    for start, count in ((0, 1), (7, 200), (299, 1), (300, 0)):
        rows.read_into(piece := np.empty((count, 5), dtype), start)
        assert_close(piece, whole[start : start + count].astype(dtype), atol=0)
    with pytest.raises(IndexError):
        rows.read_into(np.empty((2, 5), dtype), 299)


@pytest.fixture(scope="module")
def matrix():
    """96 MB of whole numbers, which are short as text."""
    return np.tile(frames(1000, 40).round(), (600, 1))


@pytest.mark.parametrize(
    ("form", "name"), [("float", "cat long.mat |"), ("text", "long.mat"), ("CM", "long.mat"), ("CM2", "cat long.mat |")]
)
def test_long_entry_is_read_in_bounded_memory(matrix, form, name):
    Path("long.mat").write_bytes(joined(FORMS[form](matrix)))
    tracemalloc.start()
    with open_object(name, "matrix") as rows:
        total = sum(piece.sum(dtype=np.float64) for piece in rows.pieces())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == pytest.approx(matrix.sum(dtype=np.float64), rel=1e-3)
    assert peak < matrix.nbytes * 0.6


@pytest.mark.parametrize("values", [[1, np.nan], [1, np.inf], [3e38, -3e38]])
@pytest.mark.parametrize("given", [np.asarray, spooled])
def test_what_cannot_be_compressed_is_refused_before_any_byte(values, given):
    matrix = frames(100, 2)
    matrix[70] = values
    with pytest.raises(DataError, match="cannot be compressed"):
        compressed(given(matrix), 1)


def test_a_fixed_range_clips_only_if_that_is_allowed():
    with pytest.warns(FeatpipeWarning, match="clipped to 0 .. 1"):
        compressed(np.float32([[0.5, 2]]), 7, clips=True)
    with pytest.raises(DataError, match="would be clipped"):
        compressed(np.float32([[0.5, 2]]), 7)


def test_entries_after_kaldis_overlong_empty_compressed_matrix_are_read():
    assert {key: value.tolist() for key, value in golden("hollow").items()} == {"empty": [], "after": [[0, 1]]}


@pytest.mark.parametrize("form", ["", "-text"])
@pytest.mark.parametrize(("kind", "first"), [("vector", [1.5, -2]), ("ints", [7, 7, -1, 70000])])
def test_vectors_and_alignments_are_read_and_written_as_kaldi_does(form, kind, first):
    table = golden(kind + form, kind)
    assert {key: value.tolist() for key, value in table.items()} == {"a": first, "b": []}
    assert archive_of(table, lambda value: encode(value, kind, not form)) == (TABLES / f"{kind}{form}.ark").read_bytes()


@pytest.mark.parametrize("name", ["posterior", "posterior-text"])
def test_posteriors_are_read(name):
    assert golden(name, "posterior") == {"a": [[(3, 0.75), (9, 0.25)], [], [(4, 1)]], "b": []}


@pytest.mark.parametrize(
    ("kind", "value", "write", "read"),
    [
        ("matrix", frames(5, 3), "write_mat", "read_mat_ark"),
        ("matrix", frames(5, 3).astype(np.float64) / 3, "write_mat", "read_mat_ark"),
        ("vector", frames(1, 9)[0], "write_vec_flt", "read_vec_flt_ark"),
        ("ints", np.int32([4, 4, 9]), "write_vec_int", "read_vec_int_ark"),
    ],
)
def test_kaldi_io_and_we_read_each_other(kind, value, write, read):
    with open("theirs.ark", "wb") as file:
        for key in "ab":
            getattr(kaldi_io(), write)(file, value, key)
    with write_table("ark:ours.ark", kind) as table:
        table["a"] = table["b"] = value
    for entries in (read_table("ark:theirs.ark", kind), getattr(kaldi_io(), read)("ours.ark")):
        assert [(k, x.dtype, x.tolist()) for k, x in entries] == [(k, value.dtype, value.tolist()) for k in "ab"]


@pytest.mark.parametrize("options", ["ark,scp", "ark,t,scp"])
def test_kaldi_io_follows_our_scp(options):
    with write_table(f"{options}:a.ark,a.scp") as table:
        table["a"], table["b"] = frames(5, 3), frames(7, 2)
    assert_close(dict(kaldi_io().read_mat_scp("a.scp"))["b"], frames(7, 2), atol=1e-5)
