"""What the frames of an MP3 file say about it. Its decoders pass over whatever is not a frame, and report nothing."""

import functools
import os
import re
from typing import NamedTuple

from featpipe.io.files.buffers import File

_BLOCK_BYTES = 1 << 16
_SYNC = re.compile(rb"\xff(?=[\xe2-\xff])")
_KILOBITS = {  # By whether it is MPEG-1, and by layer
    (True, 1): (32, 64, 96, 128, 160, 192, 224, 256, 288, 320, 352, 384, 416, 448),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 1): (32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
    (False, 2): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
    (False, 3): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
}
_SURE_FRAMES = 8  # So many in a row prove that a file is MPEG.
_LIKELY_FRAMES = 4  # Enough in a file that is known to be MPEG
_MOST_PADDING_BYTES = 1 << 14  # More zeros after the last frame are room that a download has left unfilled.
_OTHER_FORMATS = (b"RIFF", b"fLaC", b"OggS")
_FREE_BIT_RATE = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb][\0-\x0b]")  # Layer III, in frames that state no size
_STATED_FRAMES = re.compile(rb"(?:Xing|Info)\0\0\0[\1\3\5\7\x09\x0b\x0d\x0f](.{4})|VBRI.{10}(.{4})", re.DOTALL)


class _Frame(NamedTuple):
    size: int  # In bytes
    samples: int
    rate: int
    is_mono: bool


class Frames(NamedTuple):
    """All the frames of a file."""

    samples: int
    is_plain: bool  # They are one sound file, of one sample rate and one number of channels, with a clear end.
    states_length: bool  # The first is a header that counts the others.
    flaw: str  # Such as "is cut off"


def past_id3(file: File, offset: int = 0) -> int:
    """The offset after any ID3v2 tags at `offset`."""
    while len(tag := file.read(offset, 10)) == 10 and tag.startswith(b"ID3"):
        size = sum((byte & 127) << shift for byte, shift in zip(tag[6:], (21, 14, 7, 0), strict=True))
        offset += size + (20 if tag[3] == 4 and tag[5] & 16 else 10)  # Version 4 may have a footer.
    return offset


def past_tags(file: File, offset: int) -> int:
    """The offset after any tags and zeros at `offset`, such as lie between files that were joined."""
    while True:
        head = file.read(offset := past_id3(file, offset), 4096)
        if head.startswith(b"TAG"):
            offset += 128
        elif head.startswith(b"APETAGEX"):
            offset += 32 + int.from_bytes(head[12:16], "little")
        elif head.startswith(b"\0"):
            offset += len(head) - len(head.lstrip(b"\0"))
        else:
            return offset


def is_mpeg(file: File) -> bool:
    """MPEG audio has no signature, and its decoders accept any sample of -1 for one. A run of frames is proof."""
    if past_id3(file):
        return True
    head = file.read(0, _BLOCK_BYTES)
    frames, end = _run(head, 0, _SURE_FRAMES)
    is_short_file = len(frames) > 1 and head[end : end + 3] in (b"", b"TAG") and end <= len(head)
    return is_short_file or _find_run(head, _SURE_FRAMES) is not None


def has_free_bit_rate(file: File) -> bool:
    """Bare samples can start with such a header too, so it counts only with an ID3 tag or a Xing header."""
    head = file.read(past_tags(file, 0), 64)
    return bool(_FREE_BIT_RATE.match(head) and (past_id3(file) or _STATED_FRAMES.search(head)))


def scan(file: File) -> Frames:
    """Follow the frames to the end of the file. They may lie inside a WAV file."""
    head = file.read(0, 256)
    start = head.find(b"data") + 8 if head.startswith(b"RIF") else 0
    size, offset = os.fstat(file.fd).st_size, past_tags(file, start)
    stated = _STATED_FRAMES.search(file.read(offset, 64))
    count, samples, kinds, flaw, has_junk = 0, 0, set(), "", False
    while offset < size:
        frames, end = _run(data := file.read(offset, _BLOCK_BYTES), 0, _BLOCK_BYTES)
        if frames:
            count, samples, offset = count + len(frames), samples + len(frames) * frames[0].samples, offset + end
            kinds |= {(frame.rate, frame.is_mono) for frame in set(frames)}
            if offset > size:
                flaw = flaw or "is cut off"
        elif (after := past_tags(file, offset)) > offset and not (count and data[0] == 0):
            offset = after
        elif count and file.read(after, 4) in _OTHER_FORMATS:
            flaw, offset = flaw or "goes on past its end with another file, as after cat", size
        elif not stated and len(data) > _MOST_PADDING_BYTES and not data.strip(b"\0"):
            flaw, offset = flaw or f"is cut off or damaged: from byte {offset} on it has zeros", offset + len(data)
        elif (found := _find_run(data, _LIKELY_FRAMES)) is not None:
            flaw = flaw or f"is damaged: at byte {offset} it has something other than MP3 frames"
            offset += found
        else:
            offset += _BLOCK_BYTES // 2  # What follows the last frame may be a tag of any kind.
            has_junk = not stated  # With no count to stop at, a decoder looks for more frames in it.
    stated_count = int.from_bytes(stated[1] or stated[2]) if stated else 0
    if 0 < count < stated_count:
        flaw = flaw or "is cut off"
    is_joined = 0 < stated_count < count - 1  # The frame that counts the others may leave itself out.
    return Frames(samples, len(kinds) <= 1 and not (flaw or is_joined or has_junk), bool(stated), flaw)


def _find_run(data: bytes, count: int) -> int | None:
    starts = (sync.start() for sync in _SYNC.finditer(data))
    return next((start for start in starts if len(_run(data, start, count)[0]) == count), None)


def _run(data: bytes, offset: int, most: int) -> tuple[list[_Frame], int]:
    """Up to `most` frames of one layer and rate that follow each other from `offset`, and where they end."""
    frames: list[_Frame] = []
    while len(frames) < most and (frame := _frame(data[offset : offset + 4])):
        if frames and (frame.samples != frames[0].samples or frame.rate != frames[0].rate):
            break
        frames.append(frame)
        offset += frame.size
    return frames, offset


@functools.lru_cache(1024)
def _frame(header: bytes) -> _Frame | None:
    word = int.from_bytes(header)
    version, layer, bit_rate, rate = word >> 19 & 3, 4 - (word >> 17 & 3), word >> 12 & 15, word >> 10 & 3
    if word >> 21 != 0x7FF or version == 1 or layer == 4 or bit_rate in (0, 15) or rate == 3:
        return None
    hertz = (44100, 48000, 32000)[rate] >> (2, 0, 1, 0)[version]
    samples, slot = (384, 4) if layer == 1 else (576 if layer == 3 and version != 3 else 1152, 1)
    bits = 1000 * _KILOBITS[version == 3, layer][bit_rate - 1]
    return _Frame((samples * bits // (8 * slot * hertz) + (word >> 9 & 1)) * slot, samples, hertz, word >> 6 & 3 == 3)
