import os
from pathlib import Path

import numpy as np
import pytest
from signals import frames

from featpipe import native
from featpipe.errors import DataError
from featpipe.io.corpora.kaldi import ArchiveSource
from featpipe.io.corpora.settings import Reading
from featpipe.io.formats.forms import compressed, encode
from featpipe.io.tables.reader import TableReader


def stored(key, rows, form="plain"):
    x = frames(rows, 4)
    return b"%s %s" % (key, b"".join(compressed(x, 1) if form == "small" else encode(x, "matrix", form == "plain")))


def until_the_end(entries):
    """What each entry holds and where it is, and then any error."""
    found = []
    try:
        for entry in entries:
            found.append((entry.key, entry.where, str(entry.damage) if entry.damage else entry.value().tobytes()))
    except DataError as error:
        found.append(str(error))
    return found


def listed(source, count, nbytes):
    while listing := source.take(count, nbytes):
        assert len(listing) <= count
        yield from map(listing.entry, range(len(listing)))


@pytest.mark.parametrize(("count", "nbytes"), [(1, 1), (3, 1 << 20), (1000, 5000), (1000, 1 << 30)])
@pytest.mark.parametrize("command", ["cat a", "cat a; exit 3", "head -c -5 a", "head -c -5 a; exit 3", "cat a a.txt a"])
@pytest.mark.parametrize("options", ["ark", "ark,p"])
def test_a_pipe_gives_the_entries_and_the_errors_of_the_reader(rng, options, command, count, nbytes):
    forms = rng.choice(["plain", "plain", "small"], 40)
    Path("a").write_bytes(b"".join(stored(b"u%d" % n, int(4000 ** rng.random()), way) for n, way in enumerate(forms)))
    Path("a.txt").write_bytes(stored(b"text", 3, "text"))
    with TableReader(f"{options}:{command} |", "matrix") as reader:
        expected = until_the_end(reader)
    with ArchiveSource(f"{options}:{command} |", Reading("matrix")) as source:
        assert until_the_end(listed(source, count, nbytes)) == expected


@pytest.mark.skipif(native.load() is None, reason="without the C code, nothing is indexed")
def test_what_a_pipe_holds_is_listed_for_native_code_without_waiting_for_more():
    read_end, write_end = os.pipe()
    with open(write_end, "wb", buffering=0) as pipe, open(read_end, "rb"):
        pipe.write(stored(b"a", 50) + stored(b"b", 20, "small"))
        with ArchiveSource(f"ark:/dev/fd/{read_end}", Reading("matrix")) as source:
            listing = source.take(100, 1 << 20)
    assert listing.keys == ["a", "b"]
    assert np.array_equal(np.frombuffer(listing.contents[0][15:], np.float32), frames(50, 4).ravel())
