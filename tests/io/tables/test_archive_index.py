from pathlib import Path

import numpy as np
import pytest
from signals import GOLDEN, frames

from featpipe import native, write_table
from featpipe.io.tables.archive_index import index_block, index_file
from featpipe.io.tables.reader import TableReader

pytestmark = pytest.mark.skipif(native.load() is None, reason="without the C code, nothing is indexed")


def archive(kind):
    with write_table("ark:a.ark", kind) as table:
        if kind == "audio":
            table["mono"], table["stéréo"] = (np.ones((9, 1), np.int16), 8000), (np.ones((5, 2), np.int16), 16000)
        else:
            table["plain"], table["doublé"], table["none"] = frames(3, 2), np.ones((2, 5)), np.ones((0, 0))
    return Path("a.ark").read_bytes()


def assert_like_reader(index, name, kind):
    with TableReader(f"ark:{name}", kind) as reader:
        expected = [(entry.key, entry.where, entry.nbytes, entry.open().shape) for entry in reader]
    places = zip(index.keys, index.starts, index.offsets + index.lengths, index.rows, index.columns, strict=True)
    assert [(key, f"{name} byte {start}", end - start, (*shape,)) for key, start, end, *shape in places] == expected


@pytest.mark.parametrize("kind", ["matrix", "audio"])
def test_a_file_and_a_block_give_the_entries_that_the_reader_gives(kind):
    data = archive(kind)
    with open("a.ark", "rb") as file:
        for index in (index_file(file.fileno(), 0, kind), index_block(data, kind)):
            assert_like_reader(index, "a.ark", kind)
            assert (index.end, index.wanted) == (len(data), 0)


@pytest.mark.parametrize("method", [1, 3, 5])
def test_compressed_matrices_are_indexed(method):
    path = GOLDEN / "tables" / f"method{method}.ark"
    assert_like_reader(index_block(path.read_bytes(), "matrix"), path, "matrix")


@pytest.mark.parametrize("kind", ["matrix", "audio"])
def test_a_block_cut_anywhere_gives_its_whole_entries_and_asks_for_no_byte_past_the_next(kind):
    data = archive(kind)
    ends = [0, *index_block(data, kind).starts[1:], len(data)]
    for cut in range(len(data)):
        index = index_block(data[:cut], kind)
        count = len(index.keys)
        assert index.end == ends[count] <= cut < ends[count + 1]
        assert cut < index.end + index.wanted <= ends[count + 1] if cut > index.end else not index.wanted


def test_indexing_goes_on_from_where_it_stopped():
    data = archive("matrix")
    first = index_block(data, "matrix", max_entries=2)
    rest = index_block(data, "matrix", first.end)
    assert (first.keys, rest.keys) == (["plain", "doublé"], ["none"])
    assert (rest.offsets.tolist(), rest.lengths.tolist()) == ([len(data) - 15], [15])


@pytest.mark.parametrize(
    ("kind", "odd"),
    [
        ("matrix", b"text  [ 1 2 ]\n"),
        ("matrix", b"\nblank \0BFM \4\0\0\0\0\4\0\0\0\0"),
        ("matrix", b"\xef\xbb\xbfmark \0BFM \4\0\0\0\0\4\0\0\0\0"),
        ("matrix", b"negative \0BFM \4\xff\xff\xff\xff\4\1\0\0\0"),
        ("matrix", b"hollow \0BCM " + bytes(20)),
        ("matrix", b"vector \0BFV \4\0\0\0\0"),
        ("matrix", b"x" * 600),
        ("audio", b"flac fLaC"),
        (
            "audio",
            b"piped RIFF\xff\xff\xff\xffWAVEfmt \x10\0\0\0\1\0\1\0@\x1f\0\0\x80>\0\0\2\0\x10\0data\xfe\xff\xff\xff",
        ),
    ],
    ids=range(9),
)
def test_it_stops_before_anything_else(kind, odd):
    data = archive(kind)
    index = index_block(data + odd + data, kind)
    assert (index.end, index.wanted) == (len(data), 0)
