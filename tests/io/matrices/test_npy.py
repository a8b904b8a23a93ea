import io
import os
from pathlib import Path

import numpy as np
import pytest
from commands import featpipe
from signals import frames

import featpipe as fp
from featpipe.errors import DataError, FeatpipeWarning
from featpipe.io.formats.objects import open_object

ROWS = frames(40, 3)


def saved(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("kind", "value"), [("matrix", ROWS), ("vector", ROWS[0]), ("ints", np.int32([3, 1])), ("int", 7), ("float", 0.5)]
)
def test_a_folder_that_was_written_is_read_back_in_the_order_of_its_keys(kind, value):
    with fp.write_table("npy:feats", kind) as table:
        for key in ("a-1", "spk/b", "a", "é"):
            table[key] = value
    Path("feats/._a.npy").write_text("left by macOS")
    found = list(fp.read_table("npy:feats", kind))
    assert [key for key, _ in found] == ["a", "a-1", "spk/b", "é"]
    for _, got in found:
        np.testing.assert_array_equal(got, value)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["<f4", "<f8", "<f2", ">f4", "<i2"])
def test_any_type_and_order_is_read_whole_and_in_ranges(order, dtype):
    np.save("a.npy", array := np.asarray(ROWS, dtype, order))
    with open_object("a.npy", "matrix") as rows:
        assert rows.dtype == (np.float64 if dtype == "<f8" else np.float32)
        np.testing.assert_array_equal(np.concatenate(list(rows.pieces())), array)
    Path("a.scp").write_text("a a.npy[5:30,1:2]\nb cat a.npy |\n")
    table = dict(fp.read_table("scp:a.scp"))
    np.testing.assert_array_equal(table["a"], array[5:31, 1:])
    np.testing.assert_array_equal(table["b"], array)


def test_espnets_npy_entries_are_read_among_kaldis(archive):
    body = saved(ROWS)
    Path("a.ark").write_bytes(b"a NPY\2" + len(body).to_bytes(2, "little") + body + b"b [ 1 2 ]\n")
    table = dict(fp.read_table(archive("a.ark")))
    assert (table["a"].tolist(), table["b"].tolist()) == (ROWS.tolist(), [[1, 2]])


def test_tools_take_a_folder_as_a_table():
    with fp.write_table("ark:a.ark") as table:
        table["a"], table["b"] = ROWS, ROWS[:7]
    featpipe("copy-feats ark:a.ark npy:feats")
    assert featpipe("copy-feats npy:feats ark:-").stdout == Path("a.ark").read_bytes()
    assert featpipe("feat-to-len npy:feats ark,t:-").stdout.split() == [b"a", b"40", b"b", b"7"]
    featpipe("diff ark:a.ark npy:feats")
    featpipe("diff npy:feats ark:a.ark")
    featpipe("diff feats/a.npy a.ark:2")
    featpipe("diff feats/b.npy a.ark:2", status=1)
    pytest.importorskip("matplotlib")
    featpipe("plot npy:feats a.png")
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (saved(ROWS[None]), r"float32 of shape \(1, 40, 3\)"),
        (saved(np.array([[None]])), "Python objects"),
        (saved(ROWS)[:-1], "cut off: 40 x 3 values take 480 bytes, but only 479 follow"),
        (saved(ROWS).replace(b"(40, 3)", b"(40, 3("), "header .* is damaged"),
        (saved(ROWS).replace(b"(40, 3)", b"(-4, 3)"), "negative"),
    ],
    ids=range(5),
)
def test_a_bad_file_is_named_and_can_be_skipped(content, message):
    os.mkdir("feats")
    Path("feats/a.npy").write_bytes(content)
    np.save("feats/b.npy", ROWS)
    with pytest.raises(DataError, match=rf"a\.npy.*{message}"):
        list(fp.read_table("npy:feats"))
    with pytest.warns(FeatpipeWarning, match=message):
        assert list(dict(fp.read_table("npy,p:feats"))) == ["b"]


@pytest.mark.parametrize(("kind", "value"), [("int", 1.5), ("ints", [1.5]), ("int", 1 << 40)])
def test_integers_are_never_made_of_other_numbers(kind, value):
    os.mkdir("feats")
    np.save("feats/a.npy", value)
    with pytest.raises(DataError, match="integers of 32 bits"):
        list(fp.read_table("npy:feats", kind))


@pytest.mark.parametrize(("folder", "message"), [("absent", "No such file"), (".", "holds no .npy files")])
def test_a_wrong_folder_does_not_pass_for_an_empty_table(folder, message):
    with pytest.raises(DataError, match=message):
        list(fp.read_table(f"npy:{folder}"))
