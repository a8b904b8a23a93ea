"""Hands a file's footer to pyarrow, in parts if it is large.

The footer describes every row group, and parsed it takes up to ten times its size. It reaches hundreds of megabytes
in a file that was written a row at a time, or whose writer keeps whole recordings as statistics.
"""

import os
from collections.abc import Iterator
from typing import IO, Any

import pyarrow
import pyarrow.parquet

from featpipe.errors import DataError
from featpipe.io import limits
from featpipe.io.parquet import thrift
from featpipe.io.parquet.integers import Malformed

PART_BYTES = 2 << 20
_MAGIC = b"PAR1"
_ADVICE = "write it again with only the columns that are needed"
_SCHEMA, _ROW_GROUPS = 2, 4  # The numbers of those fields of FileMetaData, in parquet.thrift


def read_footer(file: IO[bytes]) -> Iterator[Any]:
    """One or more of pyarrow's FileMetaData. Each has the next row groups, and the whole file's schema and count."""
    end = file.seek(max(0, file.seek(0, os.SEEK_END) - 8))
    nbytes, magic = int.from_bytes(file.read(4), "little"), file.read(4)
    if magic != _MAGIC or not PART_BYTES < nbytes <= end:  # If it is no footer, pyarrow says why.
        whole = pyarrow.parquet.read_metadata(file)
        _check_columns(file, whole.num_columns)
        yield whole
        return
    file.seek(end - nbytes)
    groups, parts = _find_row_groups(file)
    for count, spans in parts:
        # A long string in a row group is a statistic, which nothing here reads. It is left empty: a length of zero.
        before, after, *kept = _read(file, [range(end - nbytes, groups.start), range(groups.stop, end), *spans])
        footer = before + thrift.list_header(count, thrift.STRUCT) + b"\0".join(kept) + after
        yield pyarrow.parquet.read_metadata(pyarrow.BufferReader(footer + len(footer).to_bytes(4, "little") + _MAGIC))


def schema_of(footer: Any) -> Any:
    """`footer.schema` would tie the two in a circle, and old parts would pile up until the garbage is collected."""
    return pyarrow.parquet.ParquetSchema(footer)


def _find_row_groups(file: IO[bytes]) -> tuple[range, list[tuple[int, list[range]]]]:
    """Where their list lies, and its parts. Each has a number of groups, and their bytes between the long strings."""
    for number, kind in thrift.fields(file):
        if (number, kind) == (_ROW_GROUPS, thrift.LIST):
            break
        if (number, kind) == (_SCHEMA, thrift.LIST):
            _check_columns(file, (count := thrift.read_list_header(file)[0]) - 1)  # One is the root.
            for _ in range(count):
                thrift.skip(file, thrift.STRUCT)
        else:
            thrift.skip(file, kind)
    else:
        raise Malformed("its footer lists no row groups")
    start, (left, _), parts = file.tell(), thrift.read_list_header(file), []
    while left:
        count, kept, position, spans = 0, 0, file.tell(), []
        while left and kept + file.tell() - position < PART_BYTES:
            for string in thrift.skip(file, thrift.STRUCT):
                spans.append(range(position, string.start))
                kept, position = kept + string.start - position, string.stop
            count, left = count + 1, left - 1
        _check_size(file, kept + file.tell() - position)
        parts.append((count, [*spans, range(position, file.tell())]))
    return range(start, file.tell()), parts or [(0, [])]


def _read(file: IO[bytes], spans: list[range]) -> list[bytes]:
    _check_size(file, sum(map(len, spans)))
    return [os.pread(file.fileno(), len(span), span.start) for span in spans]


def _check_columns(file: IO[bytes], count: int) -> None:
    if count > limits.MAX_PARQUET_COLUMNS:
        raise DataError(f"{file.name} has {count} columns, past the limit of {limits.MAX_PARQUET_COLUMNS}; {_ADVICE}")


def _check_size(file: IO[bytes], part_bytes: int) -> None:
    if part_bytes > PART_BYTES + limits.MAX_PARQUET_SCHEMA_BYTES:
        raise DataError(
            f"{file.name} is damaged, or its schema, its metadata and the description of one row group are past the "
            f"limit of {limits.MAX_PARQUET_SCHEMA_BYTES >> 20} MB; {_ADVICE}"
        )
