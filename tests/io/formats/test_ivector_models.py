import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from ivectors import unpack
from signals import assert_close

from featpipe.errors import DataError, OptionError
from featpipe.io.formats.ivector_models import read_diag_ubm, read_extractor

READERS = {"dubm": read_diag_ubm, "ie": read_extractor}
every_file = pytest.mark.parametrize("name", ["model/final.dubm", "model/final.ie", "text.dubm", "text.ie"])


@pytest.fixture(autouse=True)
def files(in_empty_folder):
    unpack()


def read_as(name, content):
    Path("changed").write_bytes(content)
    return READERS[name.rpartition(".")[2]]("changed")


@pytest.mark.parametrize("kind", READERS)
def test_text_gives_the_binary_model_also_when_saved_on_windows(kind):
    binary, text = READERS[kind](f"cat model/final.{kind} |"), Path(f"text.{kind}").read_bytes()
    for content in text, b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"):
        model = read_as(kind, content)
        assert model.keys() == binary.keys()
        for name, values in model.items():
            assert_close(values, binary[name], atol=0, rtol=1e-6)


def test_covariances_are_whole_and_positive():
    matrices = read_extractor("model/final.ie")["inv_covars"]
    assert matrices.shape == (12, 10, 10)
    assert np.array_equal(matrices, matrices.transpose(0, 2, 1)) and np.linalg.eigvalsh(matrices).min() > 0


@every_file
def test_a_model_that_is_cut_off_anywhere_is_named(name):
    content = Path(name).read_bytes().rstrip()
    for end in [*range(60), *range(60, len(content), len(content) // 40), *range(len(content) - 50, len(content))]:
        with pytest.raises(DataError, match="cannot read changed as"):
            read_as(name, content[:end])


@pytest.mark.parametrize(
    ("marker", "skipped"), [(b"<M> \4", 0), (b"<M> \4", 8), (b"<M> \4", 13), (b"<SigmaInv> DP \4", 0), (b"DV \4", 0)]
)
@pytest.mark.parametrize("size", [2**31 - 1, 16000, -1])
def test_a_false_size_takes_no_memory(marker, skipped, size):
    content = bytearray(Path("model/final.ie").read_bytes())
    struct.pack_into("<i", content, content.index(marker) + len(marker) + skipped, size)
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match="changed"):
            read_as("ie", content)
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("stiff.ie", b"<w> [ ]", b"<w> [ 1 2 ]", "--use-weights=false"),
        ("stiff.ie", b"0.0001 </", b"nan </", "NaN"),
        ("stiff.ie", b"<SigmaInv> [\n1", b"<SigmaInv> [\n1 1", "dimension, 30"),
        ("stiff.dubm", b"<INV_VARS> [ 1", b"<INV_VARS> [ 0", "positive"),
        ("stiff.dubm", b"<WEIGHTS> [ 1", b"<WEIGHTS> [ 1 1", "differ in size"),
    ],
)
def test_a_model_that_cannot_be_used_is_refused(name, old, new, words):
    with pytest.raises(DataError, match=words):
        read_as(name, Path(name).read_bytes().replace(old, new))


def test_another_kind_of_file_is_refused():
    with pytest.raises(DataError, match=r"expected <DiagGMM>, not .<IvectorExtractor>"):
        read_diag_ubm("model/final.ie")
    with pytest.raises(OptionError, match="names a table"):
        read_extractor("ark:model/final.ie")
