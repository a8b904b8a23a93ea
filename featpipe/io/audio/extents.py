"""What a file's own chunks, pages and frames say about where its audio ends. libsndfile does not report that."""

import functools
import re
import struct
import zlib
from typing import NamedTuple

from featpipe.io import limits
from featpipe.io.files.buffers import File

TAIL_BYTES = 1 << 16  # Enough for several FLAC or MPEG frames


def past_id3(file: File) -> int:
    """The offset after any ID3v2 tags at the start."""
    offset = 0
    while len(tag := file.read(offset, 10)) == 10 and tag.startswith(b"ID3"):
        offset += 10 + sum((byte & 127) << shift for byte, shift in zip(tag[6:], (21, 14, 7, 0), strict=True))
    return offset


class _Chunks(NamedTuple):
    start: int  # The offset of the first chunk
    header: struct.Struct  # A name and a size
    samples: bytes  # The name of the chunk that holds the samples
    alignment: int
    counted: int = 0  # Bytes of the header that the size includes


_CHUNKS = {
    "AIFF": _Chunks(12, struct.Struct(">4sI"), b"SSND", 2),
    "CAF": _Chunks(8, struct.Struct(">4sQ"), b"data", 1),
    "W64": _Chunks(40, struct.Struct("<4s12xQ"), b"data", 8, 24),
}


def stated_end(file: File, format: str, size: int) -> int | None:
    """The offset at which the header says that the samples end, in libsndfile's formats that state one."""
    if format == "AU":
        head = file.read(0, 12)
        return sum(struct.unpack(">4xII" if head.startswith(b".snd") else "<4xII", head))
    if (layout := _CHUNKS.get(format)) is None:
        return None
    offset = layout.start
    while offset + layout.header.size <= size:
        name, length = layout.header.unpack(file.read(offset, layout.header.size))
        offset += layout.header.size + max(0, length - layout.counted)
        if name == layout.samples:
            return offset if length else None  # A program that writes to a pipe may leave 0.
        offset += -offset % layout.alignment
    return None


def has_second_file(file: File, format: str, size: int) -> bool:
    """Whether another file of the same format follows the first, as after `cat`."""
    if "MP4" in format:
        return _has_second_movie(file)
    end = stated_end(file, format, size)
    return end is not None and end < size and file.read(0, 4) in file.read(end, 12)  # It may follow some padding.


def _has_second_movie(file: File) -> bool:
    """An MP4 in fragments may repeat its header, so the search stops at the first fragment."""
    offset, movies = 0, 0
    while len(box := file.read(offset, 16)) == 16 and box[4:8] != b"moof":
        size = int.from_bytes(box[8:] if box.startswith(b"\0\0\0\1") else box[:4])
        movies += box[4:8] == b"moov"
        if not 8 <= size < 1 << 48:
            break
        offset += size
    return movies > 1


class OggPages(NamedTuple):
    are_whole: bool  # None is damaged or missing, and the last ends its stream.
    are_chained: bool  # Another stream follows the first.


_OGG_HEADER = struct.Struct("<5sB8xIIIB")
_OGG_FIRST, _OGG_LAST = 2, 4  # A page's flags
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def ogg_pages(file: File) -> OggPages:
    """libsndfile passes over a damaged page in silence, and stops at the end of the first stream."""
    offset, flags, numbers = 0, 0, dict[int, int]()
    while len(header := file.read(offset, _OGG_HEADER.size + 255)) >= _OGG_HEADER.size:
        mark, new_flags, stream, number, crc, segments = _OGG_HEADER.unpack_from(header)
        if mark != b"OggS\0":
            break
        if new_flags & _OGG_FIRST and flags & _OGG_LAST:
            return OggPages(True, True)
        size = _OGG_HEADER.size + segments + sum(header[_OGG_HEADER.size :][:segments])
        page = file.read(offset, size)
        if len(page) < size or _ogg_crc(page) != crc or number != numbers.get(stream, number):
            return OggPages(False, False)
        offset, flags, numbers[stream] = offset + size, new_flags, number + 1
    return OggPages(bool(flags & _OGG_LAST), False)


def _ogg_crc(page: bytes) -> int:
    """It has zlib's polynomial, but the other bit order and no inversions. Its own field counts as zeros."""
    crc = zlib.crc32((page[:22] + bytes(4) + page[26:]).translate(_REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return int.from_bytes(crc.to_bytes(4, "little").translate(_REVERSED_BITS))


_FLAC_SYNC = re.compile(rb"\xff[\xf8\xf9]")
_FLAC_START = re.compile(rb"fLaC[\0\x80]\0\0\x22")  # The mark, and the header of STREAMINFO


def has_second_flac(file: File, size: int) -> bool:
    """Whether another FLAC file starts inside this one, as after `cat`. It reads the whole file."""
    starts = range(past_id3(file) + 1, size, limits.PIECE_BYTES)
    return any(_FLAC_START.search(file.read(start, limits.PIECE_BYTES + 7)) for start in starts)


def flac_end(file: File, size: int) -> int | None:
    """The number of the sample after the last frame, if that frame can be told for certain.

    Audio data can look like a header, so one counts only if it is the first, or follows on from an earlier one.
    """
    start = past_id3(file)
    block = int.from_bytes(file.read(start + 10, 2))
    tail = file.read(max(start, size - TAIL_BYTES), TAIL_BYTES)
    ends, last = {0}, None
    for sync in _FLAC_SYNC.finditer(tail):
        if frame := _flac_frame(tail[sync.start() : sync.start() + 16], block):
            first, end = frame
            if first in ends and (first or last is None):
                last = end
            ends.add(end)
    return last


def _flac_frame(header: bytes, block: int) -> tuple[int, int] | None:
    """The first sample and the end of a frame with this header, in a stream whose frames hold `block` samples."""
    if len(header) < 6 or not (size_code := header[2] >> 4):
        return None
    ones = 8 - (header[4] ^ 255).bit_length()  # The number is coded as UTF-8 codes a character.
    number, at = header[4] & 127 >> ones, 4 + max(1, ones)
    for byte in header[5:at]:
        number = number << 6 | byte & 63
    if size_code in (6, 7):
        samples, at = int.from_bytes(header[at : at + size_code - 5]) + 1, at + size_code - 5
    else:
        samples = 192 if size_code == 1 else 144 << size_code if size_code < 6 else 1 << size_code
    at += {12: 1, 13: 2, 14: 2}.get(header[2] & 15, 0)  # A sample rate of its own
    if at >= len(header) or _crc8(header[: at + 1]):
        return None
    first = number if header[1] & 1 else number * block
    return first, first + samples


def _crc8(data: bytes) -> int:
    crc = 0
    for byte in data:
        crc = _crc8_of(crc ^ byte)
    return crc


@functools.cache
def _crc8_of(byte: int) -> int:
    for _ in range(8):
        byte = (byte << 1 ^ (7 if byte & 128 else 0)) & 255
    return byte


_MPEG_SYNC = re.compile(rb"\xff(?=[\xe2-\xff])")
_KILOBITS = {  # By whether it is MPEG-1, and by layer
    (True, 1): (32, 64, 96, 128, 160, 192, 224, 256, 288, 320, 352, 384, 416, 448),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 1): (32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
    (False, 2): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
    (False, 3): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
}
SURE_MPEG_FRAMES = 8
_LIKELY_MPEG_FRAMES = 4  # Enough in a file that is known to be MPEG


def is_mpeg(file: File) -> bool:
    """MPEG audio has no signature, and its decoders accept any sample of -1 for one. A run of frames is proof."""
    if past_id3(file):
        return True
    head = file.read(0, TAIL_BYTES)
    count, end = mpeg_run(head, 0, SURE_MPEG_FRAMES)
    is_short_file = count > 1 and head[end : end + 3] in (b"", b"TAG") and end <= len(head)
    return is_short_file or has_mpeg_run(head, SURE_MPEG_FRAMES)


def has_mpeg_run(data: bytes, frames: int) -> bool:
    return _find_mpeg_run(data, frames) is not None


def _find_mpeg_run(data: bytes, frames: int) -> int | None:
    starts = (sync.start() for sync in _MPEG_SYNC.finditer(data))
    return next((start for start in starts if mpeg_run(data, start, frames)[0] == frames), None)


def has_mpeg_gap(file: File) -> bool:
    """Whether something other than a tag lies between two runs of frames. Decoders pass over it without an error."""
    offset = past_id3(file)
    offset += _find_mpeg_run(file.read(offset, TAIL_BYTES), _LIKELY_MPEG_FRAMES) or 0
    while end := mpeg_run(data := file.read(offset, TAIL_BYTES), 0, TAIL_BYTES)[1]:
        offset += end
    return not data.startswith((b"ID3", b"TAG", b"APETAGEX")) and has_mpeg_run(data, _LIKELY_MPEG_FRAMES)


def mpeg_run(data: bytes, offset: int, most: int) -> tuple[int, int]:
    """How many frames of one layer and rate follow each other from `offset`, up to `most`, and where they end."""
    kinds = set()
    for count in range(most):
        word = int.from_bytes(data[offset : offset + 4])
        version, layer, bit_rate, rate = word >> 19 & 3, 4 - (word >> 17 & 3), word >> 12 & 15, word >> 10 & 3
        kinds.add((version, layer, rate))
        if word >> 21 != 0x7FF or version == 1 or layer == 4 or bit_rate in (0, 15) or rate == 3 or len(kinds) > 1:
            return count, offset
        hertz = (44100, 48000, 32000)[rate] >> (2, 0, 1, 0)[version]
        samples, slot = (384, 4) if layer == 1 else (576 if layer == 3 and version != 3 else 1152, 1)
        bits = 1000 * _KILOBITS[version == 3, layer][bit_rate - 1]
        offset += (samples * bits // (8 * slot * hertz) + (word >> 9 & 1)) * slot
    return most, offset


def mpeg_states_length(file: File) -> bool:
    """Without one of these headers in its first frame, a decoder only estimates the length from the file's size."""
    return bool(re.search(rb"Xing|Info|VBRI", file.read(past_id3(file), 256)))
