"""Reading a whole recording: WAV and SPHERE directly, and other formats through a decoder."""

import contextlib
import functools
import re
from collections.abc import Callable

import numpy as np

from featpipe.errors import DataError
from featpipe.io.audio import diagnosis, sphere, wav
from featpipe.io.audio.header import Header
from featpipe.io.audio.recording import Recording, check_32_bits
from featpipe.io.audio.samples import Coding, fits_24_bits
from featpipe.io.files.buffers import Store, pieces_of
from featpipe.io.files.input import BytesInput, FileInput, Input, StoreInput
from featpipe.io.formats import espnet
from featpipe.io.rows import PartRows

JOINED = "goes on with another WAV file, as after cat"
_USUAL_HEADER_BYTES = 8192
_SECOND_FILE = re.compile(re.escape(wav.SECOND_FILE))
_NEXT_ENTRY = re.compile(rb" RIFF....WAVE", re.DOTALL)


def read_audio(source: Input, *, in_archive: bool) -> Recording:
    """int16 where that loses nothing, else float32. In an archive, `source` is left at the next entry."""
    if source.peek(4) == espnet.AUDIO[:4]:
        return _read_stored(espnet.take_body(source, espnet.AUDIO), source.name)
    in_archive = in_archive or source.tell() > 0  # An scp may point into one.
    header = read_header(source, in_archive=in_archive)
    return read_samples(source, header, in_archive=in_archive)


def read_archive_entry(source: Input) -> Recording | Callable[[], Recording]:
    """An entry that states its size is decoded later, by the thread that asks for it."""
    if source.peek(4) == espnet.AUDIO[:4]:
        return functools.partial(_read_stored, espnet.take_body(source, espnet.AUDIO), source.name)
    recording = read_audio(source, in_archive=True)
    if recording.flaw:
        raise DataError(recording.flaw)
    return recording


def _read_stored(store: Store, name: str) -> Recording:
    source = StoreInput(store, name)
    return read_samples(source, read_header(source, in_archive=False), in_archive=False)


def stated_duration(source: Input) -> float | None:
    """The seconds that a WAV or SPHERE header states, or None. It consumes nothing."""
    if source.peek(4) not in (*wav.MARKS, sphere.MARK):
        return None
    start = BytesInput(source.peek(_USUAL_HEADER_BYTES), source.name)
    with contextlib.suppress(DataError):
        header = read_header(start, in_archive=False)
        if header and header.coding and header.size and not header.flaw:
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


def read_samples(source: Input, header: Header | None, *, in_archive: bool) -> Recording:
    """The samples that follow `header`, or those that a decoder gives if it is None."""
    if header is None:
        from featpipe.io.audio.decoding import decode_input

        return decode_input(source)
    store, flaw, joined_at = source.take(header.size), header.flaw, None
    if header.size is None:
        if in_archive:  # It takes the rest of the archive.
            if _find(store, _NEXT_ENTRY) is not None:
                raise DataError("the WAV header states no size, so other entries cannot follow it; list them in an scp")
        elif (joined_at := _find(store, _SECOND_FILE)) is not None:
            flaw = JOINED
        elif header.coding:
            flaw = flaw or open_end_flaw(len(store), header.coding)
    elif len(store) < header.size:
        if in_archive:
            raise DataError(f"the audio is cut off after {len(store)} of its {header.size} bytes")
        flaw = cut_off(len(store), header.size)
    elif in_archive:
        _skip_trailer(source, header)
    elif not isinstance(source, FileInput) or source.tell() < source.size:
        flaw = trailer_flaw(source, header) or flaw
    flaw = flaw and f"{source.name} {flaw}"
    if header.coding is None:
        from featpipe.io.audio.decoding import decode_pieces

        decoded = decode_pieces(wav.plain_header(header, len(store)), pieces_of(store), source.name)
        return Recording(decoded.samples, flaw or decoded.flaw, is_lossy=decoded.is_lossy)
    rows = _true_coding(header.coding, store).rows(store)
    if header.coding[:2] == ("int", 4) and not in_archive:  # An archive's entry may be a quiet packet of a stream.
        check_32_bits(rows)
    if joined_at is not None:
        rows = PartRows(rows, 0, max(0, joined_at - 8) // header.coding.block, owned=True)
    return Recording(rows, flaw, kaldi_reads=header.kaldi_reads)


def cut_off(found: int, stated: int) -> str:
    return f"is cut off: it has {found} of the {stated} bytes of samples that its header states"


def open_end_flaw(size: int, coding: Coding) -> str:
    """Of `size` bytes that run to the end of the input. An odd number of them may be followed by one of padding."""
    spare = size % coding.block
    return "" if not spare or (spare == 1 and size % 2 == 0) else "is cut off in the middle of a sample"


def trailer_flaw(source: Input, header: Header) -> str:
    """Reads what follows the samples. That also tells whether a command has failed."""
    trailer = source.read(wav.MAX_TRAILER_BYTES)
    if len(trailer) < wav.MAX_TRAILER_BYTES and wav.holds_only_tags(trailer, header.order):
        return ""
    return f"goes on past the {header.size} bytes of samples that its header states"


def _true_coding(coding: Coding, store: Store) -> Coding:
    """Programs differ on which byte of a padded 24-bit sample is spare. If it is the lowest, this is 32-bit audio."""
    if coding.kind != "padded":
        return coding
    for piece in pieces_of(store, 0, len(store) // 4 * 4):
        values = np.frombuffer(piece, f"{coding.order}i4")
        if not fits_24_bits(values) and not (values & 255).any():
            return coding._replace(kind="int")
    return coding


def _find(store: Store, pattern: re.Pattern[bytes]) -> int | None:
    """The offset of the first match of a pattern of at most 16 bytes."""
    offset, tail = 0, b""
    for piece in pieces_of(store):
        if found := pattern.search(tail + piece):
            return offset - len(tail) + found.start()
        offset, tail = offset + len(piece), bytes(piece[-16:])
    return None


def _skip_trailer(source: Input, header: Header) -> None:
    """Skip the chunks after the samples, but only real ones: a wrong RIFF size must not swallow the next entry."""
    trailer = header.trailer
    if trailer and (header.size or 0) % 2:
        trailer -= source.skip(1)
    if trailer >= 8 and wav.is_chunk(source.peek(8), trailer, header.order):
        source.skip(trailer)
