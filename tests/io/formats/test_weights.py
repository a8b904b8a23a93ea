import contextlib
import zipfile
from pathlib import Path

import numpy as np
import pytest
from neural import GOLDEN

from featpipe.errors import DataError
from featpipe.io.formats.weights import read_weights

MATRIX = np.arange(6).reshape(2, 3) / 4 - 1


def test_safetensors_of_every_float_type_are_read():
    tensors = read_weights(str(GOLDEN / "types.safetensors"))
    assert set(tensors) == {"float64", "float32", "float16", "bfloat16", "int64"}
    for name in tensors.keys() - {"int64"}:
        np.testing.assert_array_equal(tensors[name], MATRIX)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_npz_is_recognised_by_content_even_from_a_pipe(save):
    save("model.npz", plain=MATRIX, transposed=MATRIX.T, big_endian=MATRIX.astype(">f4"))
    tensors = read_weights("cat model.npz |")
    for found in (tensors["plain"], tensors["transposed"].T, tensors["big_endian"]):
        np.testing.assert_array_equal(found, MATRIX)
    with pytest.raises(ValueError, match="command"):
        read_weights("cat model.npz |", allow_commands=False)


def test_pickles_are_refused_with_a_hint():
    with zipfile.ZipFile("model.pt", "w") as archive:
        archive.writestr("model/data.pkl", b"")
    Path("old.pt").write_bytes(b"\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19.")
    np.savez("dict.npz", {"weight": MATRIX})
    for name, hint in [("model.pt", "save_file"), ("old.pt", "save_file"), ("dict.npz", "one by one")]:
        with pytest.raises(DataError, match=f"{name}.*{hint}"):
            read_weights(name)


def test_a_file_that_unpacks_past_the_limit_is_refused():
    with zipfile.ZipFile("model.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("weight.npy", bytes(100))
        archive.getinfo("weight.npy").file_size = (1 << 30) + 1  # The directory at its end then states this size.
    with pytest.raises(DataError, match=f"more than {1 << 30} bytes"):
        read_weights("model.npz")


@pytest.mark.parametrize("kind", ["npz", "safetensors"])
def test_a_damaged_file_raises_only_data_errors_and_a_short_one_always_does(rng, kind):
    np.savez_compressed("model.npz", weight=MATRIX)
    content = Path("model.npz" if kind == "npz" else GOLDEN / "types.safetensors").read_bytes()
    for place in range(len(content)):
        Path("short").write_bytes(content[:place])
        with pytest.raises(DataError, match="short"):
            read_weights("short")
        Path("damaged").write_bytes(content[:place] + rng.bytes(1) + content[place + 1 :])
        with contextlib.suppress(DataError):
            read_weights("damaged")
