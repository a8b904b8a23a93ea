"""The header of a WAV file, in all the layouts that programs write: RIFF, RIFX and RF64, with any chunks."""

import functools
import re
import struct

from featpipe.errors import DataError
from featpipe.io.audio.header import Header, read_header_bytes
from featpipe.io.audio.samples import Coding, check_format
from featpipe.io.files.input import Input
from featpipe.io.files.lines import quoted

MARKS = (b"RIFF", b"RIFX", b"RF64", b"BW64")
SECOND_FILE = b"WAVEfmt "  # These bytes come 8 after the start of a file that was joined on.
MAX_TRAILER_BYTES = 16 << 20  # Room for tags with cover art
_NOT_ZERO = re.compile(rb"[^\0]")
_CHUNK_NAME = re.compile(rb"\w[ -~]{3}")
_MAX_PARSED_BYTES = 1 << 16  # A larger fmt or ds64 chunk is skipped like any other.
_EXTENSIBLE = 0xFFFE
_KINDS = {(1, 1): "unsigned", (1, 2): "int", (1, 3): "int", (1, 4): "int", (1, 8): "int"}  # By format tag and width
_KINDS |= {(3, 4): "float", (3, 8): "float", (6, 1): "alaw", (7, 1): "ulaw"}


def read_wav_header(source: Input, *, in_archive: bool) -> Header:
    """Leaves `source` at the first sample."""
    start, head = source.tell(), read_header_bytes(source, 12)
    order = ">" if head[:4] == b"RIFX" else "<"
    (riff_size,) = struct.unpack_from(order + "I", head, 4)
    parsed: dict[bytes, bytes] = {}
    size = _find_data(source, order, parsed)
    if b"fmt " not in parsed:
        raise DataError("the WAV header has no fmt chunk before its samples")
    unknown = is_placeholder(size)
    if size == 0xFFFFFFFF and len(parsed.get(b"ds64", b"")) >= 16:
        riff_size, size = struct.unpack_from("<QQ", parsed[b"ds64"])
        unknown = not 0 < size < 1 << 62
    trailer = start + 8 + riff_size - source.tell() - size
    if not size and not unknown:
        # Either there are no samples, or the writer never filled in the size.
        has_chunks = trailer >= 8 and not is_placeholder(riff_size) and is_chunk(source.peek(8), trailer, order)
        unknown = not has_chunks and not (in_archive and trailer == 0)
    coding, flaw = _coding(parsed[b"fmt "], order)
    return Header(coding, None if unknown else size, 0 if unknown else max(trailer, 0), parsed[b"fmt "], order, flaw)


def is_chunk(head: bytes, room: int, order: str) -> bool:
    """Whether these 8 bytes begin a chunk that fits in `room` bytes."""
    return len(head) == 8 and bool(_CHUNK_NAME.match(head)) and 8 + struct.unpack(order + "4xI", head)[0] <= room


def holds_only_tags(trailer: bytes, order: str) -> bool:
    """Whether the bytes after a file's samples are chunks, tags and zeros. Anything else may be more audio."""
    at = 0
    while (found := _NOT_ZERO.search(trailer, at)) and len(head := trailer[found.start() : found.start() + 8]) == 8:
        if head.startswith((b"TAG", b"ID3", b"APETAGEX")):
            return SECOND_FILE not in trailer
        if head[:4] in (*MARKS, b"data") or not is_chunk(head, MAX_TRAILER_BYTES, order):
            return False
        at = found.start() + 8 + struct.unpack(order + "4xI", head)[0]
    return True


def plain_header(header: Header, size: int) -> bytes:
    """A header with the true sizes and no chunk but fmt, which any decoder can read."""
    chunk, number = header.format_chunk, struct.Struct(header.order + "I").pack
    body = b"WAVEfmt " + number(len(chunk)) + chunk + bytes(len(chunk) % 2)
    size = min(size, 0xFFFF0000 - len(body))
    return (b"RIFF" if header.order == "<" else b"RIFX") + number(len(body) + 8 + size) + body + b"data" + number(size)


def is_placeholder(size: int) -> bool:
    """A program that writes to a pipe states about the largest size there is, signed or unsigned."""
    return 0x7FFF0000 <= size <= 0x80000024 or size >= 0xFFFF0000


def _find_data(source: Input, order: str, parsed: dict[bytes, bytes]) -> int:
    """Returns the size that the data chunk states."""
    while True:
        name, size = struct.unpack(order + "4sI", read_header_bytes(source, 8))
        if name == b"data":
            return size
        if name in (b"fmt ", b"ds64") and size <= _MAX_PARSED_BYTES:
            parsed[name] = read_header_bytes(source, size)
        elif _CHUNK_NAME.match(name):
            source.skip(size)
        else:
            raise DataError(f"the WAV header is damaged: {quoted(name)} is not the name of a chunk")
        if size % 2 and not _CHUNK_NAME.match(source.peek(4)):  # Some programs leave out the byte of padding.
            source.skip(1)


@functools.lru_cache(maxsize=16)
def _coding(chunk: bytes, order: str) -> tuple[Coding | None, str]:
    """With the header's flaw."""
    if len(chunk) < 16:
        raise DataError("the WAV header is damaged: its fmt chunk is too short")
    tag, channels, rate, _, block, bits = struct.unpack_from(order + "HHIIHH", chunk)
    check_format(channels, rate)
    if tag == _EXTENSIBLE and len(chunk) >= 28:
        tag = max(struct.unpack_from(order + "HH", chunk, 24))  # In RIFX, programs differ on which half holds it.
    width = (bits + 7) // 8
    if (tag, bits, block) == (1, 24, 4 * channels):  # As arecord writes S24_LE
        return Coding("padded", 4, order, channels, rate), ""
    if (kind := _KINDS.get((tag, width))) is None:
        return None, ""
    flaw = f"states {bits} bits a sample, but {block} bytes for {channels} of them" if block != width * channels else ""
    return Coding(kind, width, order, channels, rate), flaw
