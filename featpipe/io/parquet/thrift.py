"""Thrift's compact encoding, in which Parquet writes its page headers and its footer."""

import os
from collections.abc import Iterator
from typing import IO

from featpipe.io.parquet.integers import Malformed, signed_varint, varint

TRUE, FALSE, BYTE, INT16, INT32, INT64, DOUBLE, BYTES, LIST, SET, MAP, STRUCT = range(1, 13)  # The kinds of value
LONG_BYTES = 4096
_MOST_DEPTH = 16


def fields(file: IO[bytes]) -> Iterator[tuple[int, int]]:
    """The number and the kind of each field of a struct. The caller reads or skips its value, unless it is a flag."""
    number = 0
    while tag := _byte(file):
        step, kind = divmod(tag, 16)
        number = number + step if step else signed_varint(file.read)
        yield number, kind


def numbers(file: IO[bytes], *within: int) -> Iterator[tuple[tuple[int, ...], int]]:
    """The integers and flags of a struct, each with the numbers of the fields that lead to it."""
    for number, kind in fields(file):
        if kind in (TRUE, FALSE):
            yield (*within, number), kind == TRUE
        elif kind in (INT16, INT32, INT64):
            yield (*within, number), signed_varint(file.read)
        elif kind == STRUCT and len(within) < _MOST_DEPTH:
            yield from numbers(file, *within, number)
        else:
            skip(file, kind, len(within))


def read_list_header(file: IO[bytes]) -> tuple[int, int]:
    """The number of items, and their kind."""
    count, kind = divmod(_byte(file), 16)
    return count if count < 15 else varint(file.read), kind


def list_header(count: int, kind: int) -> bytes:
    digits = [count >> shift & 127 for shift in range(0, count.bit_length() or 1, 7)]
    return bytes([15 * 16 + kind, *(digit + 128 for digit in digits[:-1]), digits[-1]])


def skip(file: IO[bytes], kind: int, depth: int = 0) -> list[range]:
    """Passes a field's value. Returns where its strings of over LONG_BYTES lie, each with the length before it."""
    found = []
    if kind in (INT16, INT32, INT64):
        varint(file.read)
    elif kind == BYTES:
        start, length = file.tell(), varint(file.read) % 2**32
        end = file.seek(length, os.SEEK_CUR)
        if length > LONG_BYTES:
            found.append(range(start, end))
    elif kind in (BYTE, DOUBLE):
        for _ in range(8 if kind == DOUBLE else 1):
            _byte(file)
    elif kind == STRUCT and depth < _MOST_DEPTH:
        for _, inner in fields(file):
            found += skip(file, inner, depth + 1)
    elif kind in (LIST, SET) and depth < _MOST_DEPTH:
        count, inner = read_list_header(file)
        for _ in range(count):
            found += skip(file, BYTE if inner in (TRUE, FALSE) else inner, depth + 1)  # In a list, a flag takes a byte.
    elif kind not in (TRUE, FALSE):
        raise Malformed(f"the header or footer before byte {file.tell()} is wrong")
    return found


def _byte(file: IO[bytes]) -> int:
    if not (byte := file.read(1)):
        raise Malformed("a header or the footer runs past the end")
    return byte[0]
