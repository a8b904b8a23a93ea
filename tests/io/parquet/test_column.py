import functools
import importlib
import random
import tracemalloc
from pathlib import Path

import pytest

from featpipe import native
from featpipe.io import limits
from featpipe.io.files.buffers import pieces_of
from featpipe.io.files.spool import Spool

arrow, files = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
column = importlib.import_module("featpipe.io.parquet.column")  # It imports pyarrow.

CODECS = ["none", "snappy", "lz4", "zstd", "gzip", "brotli"]
ENCODINGS = {
    "dictionary": {},
    "dictionary, then plain": {"dictionary_pagesize_limit": 3000, "write_batch_size": 9, "data_page_size": 5000},
    "plain": {"use_dictionary": False},
    "lengths first": {"use_dictionary": False, "column_encoding": "DELTA_LENGTH_BYTE_ARRAY"},
    "shared prefixes": {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"},
}


@pytest.fixture(params=["as built", "Python"])
def decompressor(request, monkeypatch):
    """Without the C kernels, Python takes the pages of Snappy and LZ4 that are too large to hold whole."""
    if request.param == "Python":
        monkeypatch.setattr(native, "load", lambda: None)
    if not native.load():
        monkeypatch.setattr("featpipe.io.parquet.decompression._MOST_WHOLE_BYTES", 0)


def mixed(count, seed=0):
    """Noise, silence, patterns, repeats, values that start alike, empty values and nulls."""
    draw, values = random.Random(seed), [b"first"]
    while len(values) < count:
        noise, earlier = draw.randbytes(draw.choice([1, 7, 70, 300, 9000])), draw.choice(values)
        last = values[-1] or b""
        choices = [noise, noise, bytes(len(noise)), noise[:9] * 40, earlier, last[:5000] + noise, b"", None]
        values.append(draw.choice(choices))
    return values


def write(values, nullable=True, **options):
    schema = arrow.schema([arrow.field("x", arrow.binary(), nullable)])
    table = arrow.Table.from_arrays([arrow.array(values, arrow.binary())], schema=schema)
    files.write_table(table, "x.parquet", **options)


def values_of(name="x.parquet"):
    return column.read_values(name, files.read_metadata(name), 0, 0)


def as_bytes(value):
    if isinstance(value, Spool):
        with value:
            return b"".join(pieces_of(value))
    return None if value is None else bytes(value)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("codec", CODECS)
def test_every_codec_and_encoding_gives_back_what_was_written(monkeypatch, decompressor, codec, encoding, version):
    write(values := mixed(300), compression=codec, data_page_version=version, **ENCODINGS[encoding])
    for piece in 1 << 22, 1250, 15:
        monkeypatch.setattr(limits, "PIECE_BYTES", piece)
        assert list(map(as_bytes, list(values_of()))) == values


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("values", [[None] * 20, [b"same"] * 600, [b""], [b"%d" % n for n in range(1100)]], ids=len)
def test_uniform_columns_with_and_without_levels(values, encoding, version):
    for nullable in {True, None in values}:
        write(values, nullable, data_page_version=version, **ENCODINGS[encoding])
        assert list(map(as_bytes, values_of())) == values


def test_a_dictionary_may_be_in_any_order_and_list_values_that_no_row_uses():
    listed, indices = [b"a" * 9, b"unused", b"c" * 5, b"d"], [3, 0, None, 2, 3, 0]
    files.write_table(arrow.table({"x": arrow.DictionaryArray.from_arrays(indices, listed)}), "x.parquet")
    assert list(map(as_bytes, values_of())) == [None if index is None else listed[index] for index in indices]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_only_a_large_value_is_spooled(monkeypatch, encoding):
    monkeypatch.setattr(limits, "SPOOL_MEMORY_BYTES", 10_000), monkeypatch.setattr(limits, "PIECE_BYTES", 500)
    write(values := mixed(200), **ENCODINGS[encoding])
    got = [(isinstance(value, Spool), as_bytes(value)) for value in values_of()]
    assert got == [(len(value or b"") > 5000, value) for value in values]


@pytest.mark.parametrize("encoding", ["dictionary", "plain", "lengths first", "shared prefixes"])
@pytest.mark.parametrize("codec", CODECS)
def test_a_large_page_is_never_held_whole(monkeypatch, decompressor, codec, encoding):
    monkeypatch.setattr(limits, "PIECE_BYTES", 1 << 14)
    values = [random.Random(number).randbytes(1 << 16) for number in range(128)]
    write(values, compression=codec, data_page_size=1 << 30, **ENCODINGS[encoding])
    before, held = arrow.total_allocated_bytes(), []
    tracemalloc.start()
    try:
        for got, want in zip(values_of(), values, strict=True):
            assert bytes(got) == want
            held.append(arrow.total_allocated_bytes() - before + tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert max(held) < 4 << 20, "of a page of 8 MB"


@pytest.mark.parametrize("codec", ["snappy", "lz4"])
def test_pyarrow_decompresses_a_small_page_where_there_are_no_c_kernels(monkeypatch, codec):
    monkeypatch.setattr(native, "load", lambda: None), monkeypatch.setattr(limits, "PIECE_BYTES", 5000)
    write(values := mixed(100), compression=codec)
    assert list(map(as_bytes, values_of())) == values


@pytest.mark.parametrize("block_bytes", [None, 1000, 1 << 20])
def test_hadoop_s_lz4_is_read_with_and_without_its_sizes(monkeypatch, decompressor, block_bytes):
    from featpipe.io.parquet import decompression, pages

    monkeypatch.setattr(limits, "PIECE_BYTES", 777)
    data = b"".join(filter(None, mixed(40)))
    stored = arrow.compress(data, "lz4_raw", asbytes=True)
    if block_bytes:
        parts = [data[start : start + block_bytes] for start in range(0, len(data), block_bytes)]
        blocks = [(len(part), arrow.compress(part, "lz4_raw", asbytes=True)) for part in parts]
        stored = b"".join(size.to_bytes(4) + len(block).to_bytes(4) + block for size, block in blocks)
    Path("page").write_bytes(stored)
    with open("page", "rb") as file:
        reader = decompression.PageReader(file, pages._blocks(file, "lz4_raw", len(stored), len(data)))
        assert b"".join(reader.read(min(100, reader.left)) for _ in range(0, len(data), 100)) == data


def test_a_snappy_match_may_lie_further_back_than_usual_unless_the_page_is_large(monkeypatch, decompressor):
    from featpipe.io.parquet.decompression import Block, PageReader

    monkeypatch.setattr("featpipe.io.parquet.decompression._MOST_WHOLE_BYTES", 100_064)
    monkeypatch.setattr(limits, "PIECE_BYTES", 250)
    noise, number = random.Random(0).randbytes(100_000), functools.partial(int.to_bytes, byteorder="little")
    size, literal, match = b"\xe0\x8d\x06", b"\xf8" + number(len(noise) - 1, 3), b"\xff" + number(len(noise), 4)
    stored = Path("page").write_bytes(size + literal + noise + match)
    with open("page", "rb") as file:
        reader = PageReader(file, [Block("snappy", 0, stored, 100_064)])
        assert b"".join(reader.read(32) for _ in range(100_064 // 32)) == noise + noise[:64]
        monkeypatch.setattr("featpipe.io.parquet.decompression._MOST_WHOLE_BYTES", 100_000)
        reader = PageReader(file, [Block("snappy", 0, stored, 100_064)])
        reader.read(99_000), reader.read(1000)
        with pytest.raises(ValueError, match="refers back more than 64 kB"):
            reader.read(64)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_a_page_s_checksum_is_verified(monkeypatch, version):
    monkeypatch.setattr(limits, "PIECE_BYTES", 700)
    write(values := mixed(30), compression="none", data_page_version=version, write_page_checksum=True)
    assert list(map(as_bytes, values_of())) == values
    Path("x.parquet").write_bytes(Path("x.parquet").read_bytes().replace(b"first", b"fixed", 1))
    with pytest.raises(ValueError, match="fails its checksum"):
        list(values_of())


@pytest.mark.parametrize(
    ("options", "sound", "damaged", "message"),
    [
        ({}, b"\x06\x0b\x40", b"\x06\x01\x40", "an empty run"),
        ({}, b"\x02\0\0\0\x50\x01", b"\x02\0\0\0\x50\x03", "a level that the schema lacks"),
        (ENCODINGS["plain"], b"\x02\0\0\0\x50\x01", b"\x02\0\0\0\x50\x00", "more values than it has rows"),
    ],
)
def test_damaged_indices_and_levels_are_noticed(options, sound, damaged, message):
    write([b"%d" % number for number in range(40)], compression="none", data_page_version="1.0", **options)
    Path("x.parquet").write_bytes(Path("x.parquet").read_bytes().replace(sound, damaged, 1))
    with pytest.raises(ValueError, match=message):
        list(values_of())


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("codec", ["none", "snappy", "lz4", "gzip"])
def test_damage_gives_an_error_or_else_every_row(monkeypatch, decompressor, codec, encoding, version):
    """Only gzip has a checksum, so with the other codecs a changed byte may just change a value."""
    monkeypatch.setattr(limits, "PIECE_BYTES", 700)
    values = [value and value[:40] for value in mixed(60)]
    write(values, compression=codec, data_page_version=version, **ENCODINGS[encoding])
    sound, draw, errors = Path("x.parquet").read_bytes(), random.Random(0), 0
    end = 4 + files.read_metadata("x.parquet").row_group(0).column(0).total_compressed_size
    for _ in range(100):
        damaged = bytearray(sound)
        damaged[draw.randrange(4, draw.choice([60, end]))] = draw.randrange(256)
        Path("x.parquet").write_bytes(damaged)
        try:
            got = list(map(as_bytes, values_of()))
        except (ValueError, OSError):
            errors += 1
        else:
            assert got == values if (codec, version) == ("gzip", "1.0") else len(got) == len(values)
    assert errors > 10
