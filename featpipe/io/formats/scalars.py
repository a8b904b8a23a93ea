"""Numbers and words in a table's entry, as text or binary."""

import re
import struct
from typing import Any

from featpipe.errors import DataError
from featpipe.io import limits
from featpipe.io.files.input import Input
from featpipe.io.files.lines import STRAY_RETURN, decode, quoted
from featpipe.io.matrices.matrix import is_binary, read_exactly
from featpipe.io.matrices.text import parse_number

_NEWLINE = re.compile(rb"\n")
_INTEGER = re.compile(rb"[-+]?\d{1,10}")


def read_words(source: Input) -> list[bytes]:
    """Read the rest of the line, and split it into words."""
    line = source.read_until(_NEWLINE, limits.MAX_LINE_BYTES)
    if source.read(1) not in (b"\n", b""):
        raise DataError(f"the line is longer than the limit of {limits.MAX_LINE_BYTES} bytes")
    if b"\0" in line:
        raise DataError("expected a line of text, but this is binary data")
    if b"\r" in line.strip():
        raise DataError(STRAY_RETURN)
    return line.split()


def parse_integer(word: bytes) -> int:
    if not _INTEGER.fullmatch(word) or not -(2**31) <= int(word) < 2**31:
        raise DataError(f"{quoted(word)} is not a 32-bit integer")
    return int(word)


def read_word(source: Input) -> bytes:
    words = read_words(source)
    if len(words) != 1:
        raise DataError(f"expected one value after the key, not {len(words)}")
    return words[0]


def read_token(source: Input) -> str:
    return decode(read_word(source))


def read_tokens(source: Input) -> list[str]:
    return list(map(decode, read_words(source)))


def _read_binary_number(source: Input, formats: dict[bytes, str], what: str) -> Any:
    size = read_exactly(source, 1)
    if size not in formats:
        raise DataError(f"expected {what}, but the binary data starts with {quoted(size)}")
    return struct.unpack(formats[size], read_exactly(source, size[0]))[0]


def read_binary_int(source: Input) -> int:
    return _read_binary_number(source, {b"\4": "<i"}, "an integer")


def read_binary_float(source: Input) -> float:
    return _read_binary_number(source, {b"\4": "<f", b"\x08": "<d"}, "a number")


def read_int(source: Input) -> int:
    return read_binary_int(source) if is_binary(source) else parse_integer(read_word(source))


def read_float(source: Input) -> float:
    return read_binary_float(source) if is_binary(source) else parse_number(read_word(source))
