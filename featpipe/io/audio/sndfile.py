"""MP3, Vorbis, AIFF, compressed WAV and most other formats of libsndfile. Whatever it would misread goes to FFmpeg."""

import contextlib
import os
import re
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from featpipe.common.samples import FULL_SCALE
from featpipe.errors import DataError, ResourceError, input_error
from featpipe.io.audio import containers, mpeg
from featpipe.io.audio.recording import Recording, check_32_bits
from featpipe.io.audio.samples import INT16, check_format
from featpipe.io.files.buffers import File
from featpipe.io.files.spool import Spool
from featpipe.io.rows import FLOAT, Rows, StoredRows, piece_rows

_NARROW = re.compile(r"PCM_(16|S8|U8)|[UA]LAW|.*ADPCM.*|GSM610")  # Subtypes that int16 holds without loss
_LOSSLESS = re.compile(r"PCM_.*|[UA]LAW|FLOAT|DOUBLE")
_NO_LENGTH = 1 << 62
_MAX_HEADER_BYTES = 8192  # With tags
_MPEG_TRIMMED_SAMPLES = 4 * 1152  # The frame that states the length, and the encoder's delay and padding


class _Decoder(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """Otherwise every read ends with a seek, which is slow and fails if the length is unknown."""
        return False


def decode(file: File, name: str) -> Recording | None:
    """None if libsndfile does not know the format, or would not read all of this file."""
    if mpeg.has_free_bit_rate(file):  # libsndfile decodes it, but nothing would tell whether it is whole.
        raise DataError("this is MP3 with a free bit rate, which is not read; convert it with mpg123 -w")
    # libsndfile takes any bare samples that start so for MP3, and prints complaints as it opens one that is not plain.
    frames, has_sync = None, file.read(mpeg.past_tags(file, 0), 1) == b"\xff"
    if has_sync and not (mpeg.is_mpeg(file) and (frames := mpeg.scan(file)).is_plain):
        return None
    if (decoder := _open(file, name)) is None:
        return None
    with decoder:
        if decoder.format in ("FLAC", "VOC") or decoder.subtype == "OPUS":
            return None
        if decoder.format == "OGG":
            return _vorbis(decoder, file, name)
        if decoder.subtype.startswith("MPEG"):
            return _mpeg(decoder, frames or mpeg.scan(file), name)
        return _other(decoder, file, name)


def libsndfile() -> NDArray[np.int64]:
    """The addresses for `Libsndfile` in recording.h. soundfile has no public way to the library that it has loaded."""
    library = soundfile._snd
    functions = library.sf_open_virtual, library.sf_readf_float, library.sf_error, library.sf_close
    return np.array([int(soundfile._ffi.cast("intptr_t", function)) for function in functions], np.int64)


def _vorbis(decoder: _Decoder, file: File, name: str) -> Recording | None:
    """libsndfile reads only the first stream, and closes up any gap in its timestamps."""
    pages = containers.ogg_pages(file)
    if pages.streams == 1 and not pages.flaw:
        with contextlib.suppress(DataError):
            if (rows := _decoded(decoder, name)).shape[0] == decoder.frames:
                return Recording(rows, is_lossy=True)
    return None


def _mpeg(decoder: _Decoder, frames: mpeg.Frames, name: str) -> Recording | None:
    """libsndfile stops at the stated length, even if that is only its own estimate, and at a change of format."""
    if frames.is_plain:
        with contextlib.suppress(DataError):
            rows = _decoded(decoder, name)
            if rows.shape[0] >= frames.samples - frames.states_length * _MPEG_TRIMMED_SAMPLES:
                return Recording(rows, is_lossy=True)
    return None


def _other(decoder: _Decoder, file: File, name: str) -> Recording:
    flaw = containers.flaw_of(file, decoder.format.lower())
    if decoder.format == "W64" and flaw == containers.JOINED:  # libsndfile would take the second header for samples.
        raise DataError("this is several W64 files, as after cat, or one that sox wrote to a pipe; write it anew")
    rows, size = _decoded(decoder, name), os.fstat(file.fd).st_size
    if not rows.shape[0] and size > _MAX_HEADER_BYTES:
        raise DataError(f"the header states no samples, though the file has {size} bytes")
    if rows.shape[0] < decoder.frames < _NO_LENGTH:
        flaw = containers.CUT_OFF
    if decoder.subtype == "PCM_32":
        check_32_bits(rows)
    return Recording(rows, flaw and f"{name} {flaw}", is_lossy=not _LOSSLESS.fullmatch(decoder.subtype))


def _open(file: File, name: str) -> _Decoder | None:
    head = file.read(0, 18)
    # libsndfile knows MPC2K by the first 2 bytes, which bare samples can have too. A true one goes on with a name.
    if head.startswith(b"\x01\x04") and not re.fullmatch(rb"[ -~]{16}", head[2:]):
        return None
    try:
        os.lseek(file.fd, 0, os.SEEK_SET)
        descriptor = os.dup(file.fd)  # libsndfile closes it, also when it fails.
    except OSError as error:
        raise input_error(f"cannot read {name}", error) from None
    try:
        return _Decoder(descriptor)
    except soundfile.LibsndfileError as error:
        _raise_shortage(error, name)
        return None


def _raise_shortage(error: Any, name: str) -> None:
    if "malloc" in error.error_string:
        raise ResourceError(f"cannot decode {name}: out of memory") from None


def _decoded(decoder: _Decoder, name: str) -> Rows:
    """All that can be decoded, which may be less than the header states."""
    check_format(channels := decoder.channels, decoder.samplerate)
    piece = np.empty((piece_rows(channels), channels), INT16 if _NARROW.fullmatch(decoder.subtype) else FLOAT)
    spool, length = Spool(), 0
    try:
        while len(samples := decoder.read(min(len(piece), decoder.frames - length), out=piece)):
            with np.errstate(all="ignore"):
                spool.write(samples * FULL_SCALE if piece.dtype == FLOAT else samples)
            length += len(samples)
    except soundfile.LibsndfileError as error:
        _raise_shortage(error, name)
        cause = error.error_string.removeprefix("Error : ").rstrip(".")
        raise DataError(f"{name} is damaged or cut off: {cause}") from None
    return StoredRows(spool, (length, channels), piece.dtype, decoder.samplerate)
