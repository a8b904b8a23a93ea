"""Reading a whole recording: WAV and SPHERE directly, and other formats through a decoder."""

import contextlib
import functools
import re

from featpipe.common import messages
from featpipe.errors import DataError
from featpipe.io.audio import diagnosis, sphere, wav
from featpipe.io.audio.header import Header
from featpipe.io.files.buffers import Store, pieces_of
from featpipe.io.files.input import BytesInput, FileInput, Input, StoreInput
from featpipe.io.formats import espnet
from featpipe.io.rows import Rows, Undecoded

_MAX_TRAILER_BYTES = 16 << 20  # Room for tags with cover art
_USUAL_HEADER_BYTES = 8192
_NEXT_ENTRY = re.compile(rb" RIFF....WAVE", re.DOTALL)


def read_audio(source: Input, *, in_archive: bool) -> Rows:
    """int16 where that loses nothing, else float32. In an archive, `source` is left at the next entry."""
    if source.peek(4) == espnet.AUDIO[:4]:
        return _read_stored(espnet.take_body(source, espnet.AUDIO), source.name)
    in_archive = in_archive or source.tell() > 0  # An scp may point into one.
    header = read_header(source, in_archive=in_archive)
    return read_samples(source, header, in_archive=in_archive)


def read_archive_entry(source: Input) -> Rows | Undecoded:
    """An entry that states its size is decoded later, by the thread that asks for it."""
    if source.peek(4) == espnet.AUDIO[:4]:
        return Undecoded(espnet.take_body(source, espnet.AUDIO), functools.partial(_read_stored, name=source.name))
    return read_audio(source, in_archive=True)


def _read_stored(store: Store, name: str) -> Rows:
    source = StoreInput(store, name)
    return read_samples(source, read_header(source, in_archive=False), in_archive=False)


def stated_duration(source: Input) -> float | None:
    """The seconds that a WAV or SPHERE header states, or None. It consumes nothing."""
    if source.peek(4) not in (*wav.MARKS, sphere.MARK):
        return None
    start = BytesInput(source.peek(_USUAL_HEADER_BYTES), source.name)
    with contextlib.suppress(DataError):
        header = read_header(start, in_archive=False)
        if header and header.coding and header.size:
            return header.size // header.coding.block / header.coding.rate
    return None


def read_header(source: Input, *, in_archive: bool) -> Header | None:
    """None, with nothing consumed, for a format that is left to a decoder."""
    mark = source.peek(4)
    if mark in wav.MARKS and b"WAVE".startswith(source.peek(12)[8:]):
        return wav.read_wav_header(source, in_archive=in_archive)
    if mark == sphere.MARK and (header := sphere.read_sphere_header(source)):
        return header
    if in_archive:
        reason = diagnosis.what_else(source.peek(64)) or "it is in another format, whose end cannot be found there"
        raise DataError(f"expected a WAV file inside the archive, but {reason}")
    return None


def read_samples(source: Input, header: Header | None, *, in_archive: bool) -> Rows:
    """The samples that follow `header`, or those that a decoder gives if it is None."""
    if header is None:
        from featpipe.io.audio.decoding import decode_input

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
        from featpipe.io.audio.decoding import decode_pieces

        return decode_pieces(wav.plain_header(header, len(store)), pieces_of(store), source.name)
    return header.coding.rows(store, source.name)


def warn_of_cut(name: str, found: int, stated: int) -> None:
    text = f"{name} is cut off: it has {found} of the {stated} bytes of samples that its header states, which are used"
    messages.warn(text)


def check_trailer(source: Input, header: Header) -> None:
    """Warn if anything but tags follows the samples, since it may be audio that the header does not count."""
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
    """Skip the chunks after the samples, but only real ones: a wrong RIFF size must not swallow the next entry."""
    trailer = header.trailer
    if trailer and (header.size or 0) % 2:
        trailer -= source.skip(1)
    if trailer >= 8 and wav.is_chunk(source.peek(8), trailer, header.order):
        source.skip(trailer)


def _check_is_last(store: Store) -> None:
    """A WAV of unknown size takes the rest of the archive, which therefore must hold no other entry."""
    tail = b""
    for piece in pieces_of(store):
        if _NEXT_ENTRY.search(tail := tail[-16:] + piece):
            raise DataError("the WAV header states no size, so other entries cannot follow it; list them in an scp")
