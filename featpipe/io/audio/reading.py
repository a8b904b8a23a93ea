"""Reading a whole recording: WAV and SPHERE directly, and other formats through libsndfile."""

import contextlib
import re

from featpipe import messages
from featpipe.errors import DataError
from featpipe.io.audio import sphere, wav
from featpipe.io.audio.header import Header
from featpipe.io.files.buffers import Store, pieces_of
from featpipe.io.files.input import BytesInput, FileInput, Input
from featpipe.io.files.lines import shown
from featpipe.io.rows import Rows

_MAX_TRAILER_BYTES = 16 << 20  # Room for tags with cover art
_USUAL_HEADER_BYTES = 8192
_NEXT_ENTRY = re.compile(rb" RIFF....WAVE", re.DOTALL)
_NOT_AUDIO = {
    rb"\Z": "it is empty",
    rb"\0B|\s*\[|\S+ (\0B| ?\[)": "it holds features or other Kaldi data",
    rb"\S+ RIFF": "it is an archive of recordings; read it with ark:, or give the offset of one",
    rb"\x1f\x8b": "it is compressed with gzip; list it in wav.scp as a command: gunzip -c FILE |",
    rb"....ftyp|\x1aE\xdf\xa3|0&\xb2u|#!AMR": (
        "its format (MP4, WebM, WMA or AMR) needs a command in wav.scp: ffmpeg -loglevel error -i FILE -f wav - |"
    ),
    rb"version https://git-lfs": "it is a Git LFS pointer; fetch the file with git lfs pull",
    rb"(?!Creative Voice|Extended Instr|MATLAB|PVF1)[\t\n\r -~]+\Z": "it is text that starts with {}",
}


def read_audio(source: Input, *, in_archive: bool) -> Rows:
    """int16 where that loses nothing, else float32. In an archive, `source` is left at the next entry."""
    in_archive = in_archive or source.tell() > 0  # An scp may point into one.
    header = read_header(source, in_archive=in_archive)
    return read_samples(source, header, in_archive=in_archive)


def stated_duration(source: Input) -> float | None:
    """From the header alone, if it tells. Otherwise nothing is consumed."""
    if source.peek(4) not in (*wav.MARKS, sphere.MARK):
        return None
    start = BytesInput(source.peek(_USUAL_HEADER_BYTES), source.name)
    with contextlib.suppress(DataError):
        header = read_header(start, in_archive=False)
        if header and header.coding and header.size:
            return header.size // header.coding.block / header.coding.rate
    return None


def read_header(source: Input, *, in_archive: bool) -> Header | None:
    """None, with nothing consumed, for a format that is left to libsndfile."""
    mark = source.peek(4)
    if mark in wav.MARKS:
        return wav.read_wav_header(source, in_archive=in_archive)
    if mark == sphere.MARK:
        return sphere.read_sphere_header(source)
    head = source.peek(64)
    for pattern, reason in _NOT_AUDIO.items():
        if re.match(pattern, head, re.DOTALL):
            raise DataError(f"expected audio, but {reason.format(shown(head))}")
    if in_archive:
        raise DataError(f"expected a WAV file inside the archive, not {shown(head)}")
    return None


def read_samples(source: Input, header: Header | None, *, in_archive: bool) -> Rows:
    """What follows `read_header`."""
    if header is None:
        from featpipe.io.audio.sndfile import decode_input

        return decode_input(source)
    store = source.take(header.size)
    if header.size is None:
        if in_archive:
            _check_is_last(store)
    elif len(store) < header.size:
        if in_archive:
            raise DataError(f"the audio is cut off after {len(store)} of its {header.size} bytes")
        warn_of_cut(source.name, len(store), header.size)
    elif in_archive:
        _skip_trailer(source, header)
    elif not isinstance(source, FileInput) or source.tell() < source.size:
        check_trailer(source, header)
    if header.coding is None:
        from featpipe.io.audio.sndfile import decode_pieces

        return decode_pieces(wav.plain_header(header, len(store)), pieces_of(store), source.name)
    return header.coding.rows(store, source.name)


def warn_of_cut(name: str, found: int, stated: int) -> None:
    text = f"{name} is cut off: it has {found} of the {stated} bytes of samples that its header states, which are used"
    messages.warn(text)


def check_trailer(source: Input, header: Header) -> None:
    """Tags may follow the samples. Anything else may be audio that the header does not own up to."""
    size = header.size or 0
    if size % 2 and source.peek(1) == b"\0":
        source.skip(1)
    head = source.peek(8)
    is_harmless = len(head) < 8 or head.startswith((b"TAG", b"ID3", b"APETAGEX")) or not any(source.peek(512))
    is_chunk = head[:4] not in wav.MARKS and wav.is_chunk(head, _MAX_TRAILER_BYTES, header.order)
    # A command reports its failure only to a reader that reaches its end.
    if source.skip(_MAX_TRAILER_BYTES) == _MAX_TRAILER_BYTES or not (is_harmless or is_chunk):
        text = f"{source.name} goes on past the {size} bytes of samples that its header states; the rest is not used"
        messages.warn(text)


def _skip_trailer(source: Input, header: Header) -> None:
    """A wrong RIFF size is common, and must not cost the next entry."""
    trailer = header.trailer
    if trailer and (header.size or 0) % 2:
        trailer -= source.skip(1)
    if trailer >= 8 and wav.is_chunk(source.peek(8), trailer, header.order):
        source.skip(trailer)


def _check_is_last(store: Store) -> None:
    tail = b""
    for piece in pieces_of(store):
        if _NEXT_ENTRY.search(tail := tail[-16:] + piece):
            raise DataError("the WAV header states no size, so other entries cannot follow it; list them in an scp")
