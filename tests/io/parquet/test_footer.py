import importlib
import io
import random
import tracemalloc
from pathlib import Path

import pytest

from featpipe.errors import DataError
from featpipe.io import limits

arrow, files = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
footer = importlib.import_module("featpipe.io.parquet.footer")  # They import pyarrow.
thrift = importlib.import_module("featpipe.io.parquet.thrift")


def write(rows, **options):
    columns = {"n": range(rows), "x": [n / 3 for n in range(rows)], "text": [f"{n:03}" * 100 for n in range(rows)]}
    table = arrow.table(columns | {"list": [[True, None]] * rows}).replace_schema_metadata({"note": "n" * 5000})
    files.write_table(table, "x.parquet", row_group_size=1, **options)
    return table


def parts():
    with open("x.parquet", "rb") as file:
        yield from footer.read_footer(file)


def read(part):
    return files.ParquetFile("x.parquet", metadata=part).read()


@pytest.mark.parametrize("options", [{}, {"write_statistics": False}, {"write_page_index": True}], ids=str)
@pytest.mark.parametrize(("part_bytes", "least", "most"), [(1, 300, 300), (20_000, 4, 30), (1 << 20, 1, 1)])
def test_the_parts_have_the_whole_s_schema_and_its_row_groups_in_order(monkeypatch, options, part_bytes, least, most):
    monkeypatch.setattr(footer, "PART_BYTES", part_bytes)
    table, whole, got = write(300, **options), files.read_metadata("x.parquet"), list(parts())
    assert least <= len(got) <= most
    assert [group for part in got for group in part.to_dict()["row_groups"]] == whole.to_dict()["row_groups"]
    assert all((part.num_rows, part.metadata, part.schema) == (300, whole.metadata, whole.schema) for part in got)
    assert arrow.concat_tables(map(read, got)).to_pylist() == table.to_pylist()


def test_a_large_footer_may_have_no_row_groups(monkeypatch):
    monkeypatch.setattr(footer, "PART_BYTES", 1)
    files.ParquetWriter("x.parquet", arrow.schema([("n", arrow.int8())])).close()
    assert [(part.num_row_groups, part.schema.names) for part in parts()] == [(0, ["n"])]


def test_whole_recordings_among_the_statistics_are_never_held():
    table, sound = write(3), Path("x.parquet").read_bytes()
    start = len(sound) - 8 - int.from_bytes(sound[-8:-4], "little")
    # 300 and 2 ** 24, as Thrift writes a length
    changed = sound[start:-8].replace(b"\xac\x02" + b"001" * 100, b"\x80\x80\x80\x08" + bytes(1 << 24))
    assert len(changed) > 2 << 24
    Path("x.parquet").write_bytes(sound[:start] + changed + len(changed).to_bytes(4, "little") + b"PAR1")
    tracemalloc.start()
    try:
        [part], peak = parts(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1 << 20
    assert [part.row_group(number).column(2).statistics.max[:3] for number in range(3)] == ["000", "", "002"]
    assert read(part).to_pylist() == table.to_pylist()


def test_metadata_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(footer, "PART_BYTES", 1000), monkeypatch.setattr(limits, "MAX_PARQUET_SCHEMA_BYTES", 5000)
    write(2)
    with pytest.raises(DataError, match=r"x\.parquet is damaged, or its schema.* past the limit"):
        next(parts())


@pytest.mark.parametrize("part_bytes", [1, 1 << 20])
def test_columns_past_the_limit_are_refused(monkeypatch, part_bytes):
    monkeypatch.setattr(footer, "PART_BYTES", part_bytes), monkeypatch.setattr(limits, "MAX_PARQUET_COLUMNS", 3)
    files.write_table(arrow.table(dict.fromkeys("abc", (1,))), "x.parquet")
    assert [part.num_columns for part in parts()] == [3]
    files.write_table(arrow.table(dict.fromkeys("abcd", (1,))), "x.parquet")
    with pytest.raises(DataError, match=r"x\.parquet has 4 columns, past the limit of 3; write it again"):
        next(parts())


@pytest.mark.parametrize("count", [0, 14, 15, 127, 128, 1 << 14, 2**31 - 1])
def test_a_list_s_header_is_read_as_it_was_written(count):
    assert thrift.read_list_header(io.BytesIO(thrift.list_header(count, thrift.STRUCT))) == (count, thrift.STRUCT)


def test_a_value_of_every_kind_is_skipped_to_its_end():
    flags, byte, double, far_field = b"\x11\x12", b"\x13\0", b"\x17" + bytes(8), b"\x05\xc8\x01\x80\x01"
    file = io.BytesIO(flags + byte + double + far_field + b"\x19\x31\x01\x02\x01" + b"\x1a\x18\x01\0" + b"\0next")
    assert (thrift.skip(file, thrift.STRUCT), file.read()) == ([], b"next")


@pytest.mark.parametrize("start", [b"", b"\x1c" * 5000, b"\x19" * 5000, b"\x19\xf7\xff\xff\xff\xff\x07"], ids=len)
def test_endless_nesting_and_lists_are_refused(start):
    with pytest.raises(ValueError, match=r"is wrong|runs past the end"):
        thrift.skip(io.BytesIO(start + b"\xff" + random.Random(0).randbytes(100)), thrift.STRUCT)
