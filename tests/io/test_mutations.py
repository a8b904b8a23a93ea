"""Valid input, damaged at random, gives a value or one of our errors, and never takes much memory."""

import random
import tracemalloc
from pathlib import Path

import pytest
from ivectors import RECORDED
from signals import GOLDEN, frames, stats_of

from featpipe import FeatpipeError, read_cmvn_state, read_stats, read_table, write_table
from featpipe.io.formats.cmvn_state import write_cmvn_state
from featpipe.io.formats.config import read_config
from featpipe.io.formats.ivector_models import read_diag_ubm, read_extractor
from featpipe.io.formats.stats import FORMATS, write_stats
from featpipe.io.tables.specifiers import parse_rspecifier, parse_wspecifier

pytestmark = pytest.mark.filterwarnings("ignore")
TRIES = 200
SPLICES = [b"\xff\xff\xff\x7f", b"\xff\xff\xff\xff", b"\0\0\0\0", b"\0\0\x10\0", b"\0B", b"9" * 30, b"nan", b"\xff\xfe"]
SPLICES += [bytes([mark]) for mark in b"[]{}\n\r ,:;=-"]
STATS = stats_of(frames(9, 2))


def mutated(data, draw):
    data = bytearray(data)
    for _ in range(draw.randint(1, 3)):
        at = draw.randrange(min(len(data), draw.choice([24, len(data)])) + 1)  # Headers get more than their share.
        splice = draw.choice([draw.randbytes(1), draw.choice(SPLICES), b""])
        data[at : at + draw.choice([0, 1, len(splice), len(splice), draw.randrange(len(data) + 1)])] = splice
    return bytes(data)


def assert_survives(valid, read):
    draw, refused = random.Random(0), 0
    Path("input").write_bytes(valid)
    read("input")
    tracemalloc.start()
    try:
        for _ in range(TRIES):
            Path("input").unlink()  # Overwriting makes some file systems wait for the disk.
            Path("input").write_bytes(mutated(valid, draw))
            try:
                read("input")
            except FeatpipeError:
                refused += 1
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()
    assert refused


def archive_reader(kind):
    return lambda name: list(read_table(f"ark:{name}", kind))


@pytest.mark.parametrize(("options", "method"), [("ark", 0), ("ark,t", 0), ("ark", 2), ("ark", 3), ("ark", 5)])
def test_archive_of_matrices(codec, options, method):
    with write_table(f"{options}:a.ark", compress=method) as table:
        table["a"], table["b"] = frames(6, 2), frames(2, 3)
    assert_survives(Path("a.ark").read_bytes(), archive_reader("matrix"))


@pytest.mark.parametrize("form", ["", "-text"])
@pytest.mark.parametrize("kind", ["vector", "ints", "posterior"])
def test_archive_of_sequences(kind, form):
    assert_survives((GOLDEN / f"tables/{kind}{form}.ark").read_bytes(), archive_reader(kind))


@pytest.mark.parametrize(
    ("kind", "valid"),
    [
        ("int", b"a 12\nb \0B\4\1\0\0\0"),
        ("float", b"a 1.5\nb \0B\4\0\0\0\0"),
        ("token", b"a s\nb t\n"),
        ("tokens", b"s a b\nt c\n"),
        ("htk", b"a \0\0\0\2\0\0\0\1\0\4\0\x09" + bytes(8)),
        ("sphinx", b"a \x0d\0\0\0" + bytes(52)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_archive_of_other_kinds(kind, valid):
    assert_survives(valid, archive_reader(kind))


def test_scp_with_offsets_and_ranges():
    with write_table("ark:a.ark", compress=True) as table:
        table["a"] = frames(20, 3)
    valid = b"a a.ark:2[1:5,0:1]\nb a.ark:2\n"
    assert_survives(valid, lambda name: list(read_table(f"scp:{name}", allow_commands=False)))


@pytest.mark.parametrize("format", FORMATS)
def test_statistics(format):
    write_stats("stats", STATS, format=format)
    assert_survives(Path("stats").read_bytes(), read_stats)


@pytest.mark.parametrize("binary", [True, False])
def test_cmvn_state(binary):
    write_cmvn_state("state", STATS, STATS, None, binary=binary)
    assert_survives(Path("state").read_bytes(), read_cmvn_state)


@pytest.mark.parametrize("name", ["model/final.dubm", "text.dubm", "model/final.ie", "stiff.ie"])
def test_ivector_model(name):
    assert_survives(RECORDED[f"inputs/{name}"], read_extractor if name.endswith(".ie") else read_diag_ubm)


def test_config():
    assert_survives(b"# Comment\n--dither=0 # none\n--use-energy\n", read_config)


@pytest.mark.parametrize(
    ("parse", "valid"), [(parse_rspecifier, b"ark,s,cs:a |"), (parse_wspecifier, b"ark,t,scp:a,b")]
)
def test_specifier(parse, valid):
    assert_survives(valid, lambda name: parse(Path(name).read_bytes().decode(errors="surrogateescape")))
