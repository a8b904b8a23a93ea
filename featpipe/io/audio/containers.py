"""What a container's own chunks and pages say about whether it is whole. The decoders do not report that."""

import os
import re
import struct
import zlib
from typing import NamedTuple

from featpipe.io import limits
from featpipe.io.audio.mpeg import past_id3, past_tags
from featpipe.io.files.buffers import File

CUT_OFF = "is cut off"
JOINED = "goes on past its end with another file, as after cat"
_PLACEHOLDERS = 0x7F000000  # Offsets from here up come from programs that wrote to a pipe.
_STARTS = {  # How a file begins, in the formats whose decoder does not notice a second one
    "aiff": rb"FORM....AIF[FC]",
    "amr": rb"#!AMR(-WB)?\n",
    "asf": rb"0&\xb2u\x8ef\xcf\x11\xa6\xd9",
    "au": rb"\.snd\0\0......\0\0\0|dns\...\0\0.....\0\0\0",
    "avi": rb"RIFF....AVI LIST",
    "caf": rb"caff\0\x01\0\0desc",
    "flac": rb"fLaC[\0\x80]\0\0\x22",
    "flv": rb"FLV\x01.\0\0\0\x09\0\0\0\0",
    "tta": rb"TTA1\x01\0[\1-\x08]\0",
    "voc": rb"Creative Voice F",
    "w64": rb"riff\.\x91\xcf\x11\xa5\xd6",
}
_ADTS_SYNC = re.compile(rb"\xff[\xf0\xf1\xf8\xf9]")
_EBML, _SEGMENT, _CLUSTER = 0x1A45DFA3, 0x18538067, 0x1F43B675
_PASSED_OVER = {  # Matroska's other elements that may lie in a segment or a cluster
    *(0x114D9B74, 0x1549A966, 0x1654AE6B, 0x1C53BB6B, 0x1941A469, 0x1043A770, 0x1254C367),
    *(0xE7, 0xA3, 0xA0, 0xA7, 0xAB, 0xAF, 0x5854, 0xBF, 0xEC),
}


def flaw_of(file: File, format: str) -> str:
    """Such as CUT_OFF, or nothing. `format` is libsndfile's or FFmpeg's name for it, in lower case."""
    size = os.fstat(file.fd).st_size
    if format == "mov":
        return _mp4_flaw(file, size)
    if format == "matroska":
        return _matroska_flaw(file, size)
    if format == "aac":
        return _adts_flaw(file, size)
    end = _stated_end(file, format, size)
    if size < end < _PLACEHOLDERS:
        return CUT_OFF
    is_stated = 0 < end <= size
    if format in _STARTS and _holds(file, _STARTS[format], end if is_stated else past_id3(file) + 1, size):
        return JOINED
    after = file.read(end, 512).lstrip(b"\0") if is_stated and size - end > 8 else b""
    is_tag = not after or re.match(rb"[A-Za-z(][ -~]{3}|ID3|TAG", after)
    return "" if is_tag else "goes on past the samples that its header states"


def _holds(file: File, pattern: bytes, start: int, end: int) -> bool:
    """Whether `pattern`, of at most 16 bytes, occurs between these offsets."""
    offsets = range(start, end, limits.PIECE_BYTES)
    return any(re.search(pattern, file.read(offset, limits.PIECE_BYTES + 16), re.DOTALL) for offset in offsets)


class _ChunkLayout(NamedTuple):
    start: int  # The offset of the first chunk
    header: struct.Struct  # A name and a size
    samples: bytes  # The name of the chunk that holds the samples
    alignment: int
    counted: int = 0  # Bytes of the header that the size includes


_CHUNKS = {
    "aiff": _ChunkLayout(12, struct.Struct(">4sI"), b"SSND", 2),
    "caf": _ChunkLayout(8, struct.Struct(">4sQ"), b"data", 1),
    "w64": _ChunkLayout(40, struct.Struct("<4s12xQ"), b"data", 8, 24),
}


def _stated_end(file: File, format: str, size: int) -> int:
    """The offset at which the header says that the samples end, or 0 if it does not say."""
    # AVI and ASF go on with further chunks or an index, so only an end that the file does not reach tells anything.
    if format == "avi":
        end = 8 + int.from_bytes(file.read(4, 4), "little")
        return end if end > size else 0
    if format == "asf":  # The header and then the data are objects, each with a name of 16 bytes and a size.
        data = min(size, int.from_bytes(file.read(16, 8), "little"))
        end = data + int.from_bytes(file.read(data + 16, 8), "little")
        return end if end > size else 0
    if format == "au":
        head = file.read(0, 12)
        return sum(struct.unpack(">4xII" if head.startswith(b".snd") else "<4xII", head))
    if (layout := _CHUNKS.get(format)) is None:
        return 0
    offset = layout.start
    while offset + layout.header.size <= size:
        name, length = layout.header.unpack(file.read(offset, layout.header.size))
        offset += layout.header.size + max(0, length - layout.counted)
        if name == layout.samples:
            return offset if length else 0  # A program that writes to a pipe may leave 0.
        offset += -offset % layout.alignment
    return 0


def _adts_flaw(file: File, size: int) -> str:
    """Bare AAC is frames that state their sizes, and FFmpeg misses some breaks in them. Any tag may follow the last."""
    offset = 0
    while offset < size:
        head = file.read(offset, 6)
        if _ADTS_SYNC.match(head) and (length := int.from_bytes(head[3:]) >> 5 & 0x1FFF):
            offset += length
        elif (after := past_tags(file, offset)) > offset:
            offset = after
        else:
            return f"is damaged at byte {offset}" if _ADTS_SYNC.search(file.read(offset, 1 << 20)) else ""
    return CUT_OFF if offset > size else ""


def _matroska_flaw(file: File, size: int) -> str:
    """An element is a name, a size and a body. The zeros before the first 1 of each number count its further bytes."""
    offset, segment_end = 0, 0
    while offset < size:
        head = file.read(offset, 16).ljust(24, b"\0")
        name_end = 9 - head[0].bit_length()
        width = 9 - head[name_end].bit_length()
        name, unknown = int.from_bytes(head[:name_end]), (1 << 7 * width) - 1
        length = int.from_bytes(head[name_end : name_end + width]) & unknown
        if name == _EBML and offset:
            return JOINED
        if name not in _PASSED_OVER and name not in (_EBML, _SEGMENT, _CLUSTER):
            return "" if 0 < segment_end <= offset else f"is damaged at byte {offset}"
        offset += name_end + width
        if length != unknown and offset + length > size:
            return CUT_OFF
        if name == _SEGMENT and 0 < length < unknown:
            segment_end = offset + length
        elif name not in (_SEGMENT, _CLUSTER):
            offset += length
    return ""


def _mp4_flaw(file: File, size: int) -> str:
    """An MP4 in fragments may repeat its header. Only if it then counts its fragments anew is that another file."""
    offset, movies, fragment = 0, 0, 0
    while len(box := file.read(offset, 24)) >= 16:
        length, name = int.from_bytes(box[8:16] if box.startswith(b"\0\0\0\1") else box[:4]), box[4:8]
        movies += name == b"moov"
        if name == b"moof":
            if movies > 1 and int.from_bytes(box[20:]) <= fragment:
                return JOINED
            movies, fragment = 1, int.from_bytes(box[20:])
        if length < 8:
            break
        if (offset := offset + length) > size:
            return CUT_OFF if name in (b"mdat", b"moof", b"moov") else ""
    return JOINED if movies > 1 and not fragment else ""


class OggPages(NamedTuple):
    streams: int  # Side by side, or one after another
    last_start: int  # The offset at which the last of them begins
    flaw: str


_OGG_HEADER = struct.Struct("<5sB8xIIIB")
_OGG_FIRST, _OGG_LAST = 2, 4  # A page's flags
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def ogg_pages(file: File) -> OggPages:
    """Both libsndfile and FFmpeg pass over a damaged page in silence."""
    offset = streams = last_start = flags = 0
    next_numbers: dict[int, int] = {}  # Of the pages of each stream that has not ended
    while len(header := file.read(offset, _OGG_HEADER.size + 255)) >= _OGG_HEADER.size and header.startswith(b"OggS"):
        previous, (_, flags, stream, number, crc, segments) = flags, _OGG_HEADER.unpack_from(header)
        size = _OGG_HEADER.size + segments + sum(header[_OGG_HEADER.size :][:segments])
        page = file.read(offset, size)
        if len(page) < size:
            return OggPages(streams, last_start, CUT_OFF)
        if _ogg_crc(page) != crc or number != next_numbers.get(stream, number):
            return OggPages(streams, last_start, f"has a damaged or missing page at byte {offset}")
        streams += bool(flags & _OGG_FIRST)
        if flags & _OGG_FIRST and previous & _OGG_LAST:
            last_start = offset
        offset, next_numbers[stream] = offset + size, number + 1
        if flags & _OGG_LAST:
            del next_numbers[stream]
    if not flags & _OGG_LAST and not header:
        return OggPages(streams, last_start, "has no last page, so it is cut off, or a piece from FFmpeg's segmenter")
    is_whole = flags & _OGG_LAST and b"OggS" not in file.read(offset, 1 << 17)
    return OggPages(streams, last_start, "" if is_whole else "is cut off or damaged")


def _ogg_crc(page: bytes) -> int:
    """It has zlib's polynomial, but the other bit order and no inversions. Its own field counts as zeros."""
    crc = zlib.crc32((page[:22] + bytes(4) + page[26:]).translate(_REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return int.from_bytes(crc.to_bytes(4, "little").translate(_REVERSED_BITS))
