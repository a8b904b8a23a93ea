"""FLAC, Ogg, MP3, AIFF, compressed WAV and whatever else libsndfile decodes."""

import contextlib
import os
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from featpipe.common import messages
from featpipe.common.samples import FULL_SCALE
from featpipe.errors import DataError, ResourceError, input_error
from featpipe.io.audio import extents
from featpipe.io.audio.diagnosis import INSTALL_MEDIA
from featpipe.io.audio.samples import INT16, check_format
from featpipe.io.audio.wav import is_placeholder
from featpipe.io.files.buffers import File
from featpipe.io.files.spool import Spool
from featpipe.io.rows import FLOAT, Rows, StoredRows, convert_into, piece_rows

_NARROW = re.compile(r"PCM_(16|S8|U8)|[UA]LAW|.*ADPCM.*|GSM610")  # Subtypes that int16 holds without loss
_SEEKABLE = re.compile(r"PCM_.*|[UA]LAW|FLOAT|DOUBLE")  # Those whose lengths and seeks are exact to the sample
_SAMPLE_BYTES = {"PCM_16": 2, "PCM_24": 3, "PCM_32": 4}
_PLACEHOLDERS = 0x7F000000  # Offsets from here up come from programs that wrote to a pipe.
_NO_LENGTH = 1 << 62
_MAX_UNREAD_BYTES = 8192  # Room for headers and tags
_MAX_RATIO = 64  # Samples for each byte of the file, past which a stated length is checked by decoding
_MPEG_PADDING_FRAMES = 3  # An encoder's padding, which the decoder leaves unread
_MPEG_PADDING_SAMPLES = 2304


class _Decoder(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """Otherwise every read ends with a seek, which in FLAC is slow and fails if the length is unknown."""
        return False


def decode(file: File, name: str, *, has_fallback: Callable[[], bool]) -> Rows | None:
    """None if libsndfile does not know the format, or if it stops before the end and another decoder can try."""
    if (decoder := _open(file, name)) is None:
        return None
    size, decoded = os.fstat(file.fd).st_size, _DecodedRows(decoder, name)
    if decoder.format == "W64" and extents.has_second_file(file, "W64", size):
        # The decoders would take the second header for samples.
        raise DataError("this is several W64 files, as after cat; join them with sox or ffmpeg")
    if decoder.format == "FLAC":
        rows, is_cut = _flac_rows(decoded, file, size), False
    elif decoder.format == "OGG" or decoder.subtype.startswith("MPEG"):
        rows = decoded.spooled()
        position = os.lseek(file.fd, 0, os.SEEK_CUR)
        if decoder.format == "OGG":
            is_cut, goes_on = _check_ogg(file, size, position)
        else:
            is_cut, goes_on = _check_mpeg(file, size, position, decoder.frames - rows.shape[0])
        if goes_on and has_fallback():
            return None
        if goes_on and size - position > _MAX_UNREAD_BYTES:
            raise DataError(f"libsndfile stops before the end of this file; to read all of it, {INSTALL_MEDIA}")
        if goes_on:
            messages.warn(f"libsndfile stops just before the end of {name}; to read all of it, {INSTALL_MEDIA}")
    else:
        is_exact = _SEEKABLE.fullmatch(decoder.subtype) and decoder.frames <= _MAX_RATIO * size
        rows = decoded if is_exact else decoded.spooled()
        is_cut = _check_chunks(file, size, decoder.format, name) or rows.shape[0] < decoder.frames < _NO_LENGTH
    if not rows.shape[0] and size > _MAX_UNREAD_BYTES:
        raise DataError(f"the header states no samples, though the file has {size} bytes")
    if is_cut:
        messages.warn(f"{name} is cut off or damaged, and what can be decoded is used")
    return rows


def _open(file: File, name: str) -> _Decoder | None:
    head = file.read(0, 18)
    # libsndfile knows these two formats by the first 2 bytes, which bare samples can have too.
    if head.startswith(b"\xff") and not extents.is_mpeg(file):
        return None
    if head.startswith(b"\x01\x04") and not re.fullmatch(rb"[ -~]{16}", head[2:]):  # MPC2K has a name there.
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


def _flac_rows(decoded: "_DecodedRows", file: File, size: int) -> Rows:
    """FLAC is exact, so one that ends before its stated length is an error, unless that is only a placeholder."""
    stated, block = decoded.shape[0], decoded.shape[1] * decoded.sample_bytes
    # An encoder that reads WAV from a pipe takes that header's placeholder for the length.
    is_unknown = stated >= _NO_LENGTH or (stated * block <= 1 << 32 and is_placeholder(stated * block))
    end, is_joined = extents.flac_end(file, size), extents.has_second_flac(file, size)
    # In joined files a seek may land in the wrong one, so the first is decoded from its start.
    if is_joined or (end != stated and (is_unknown or stated > _MAX_RATIO * size)):
        rows = decoded.spooled()
        if rows.shape[0] < stated and not is_unknown:
            raise DataError(f"{decoded.name} is cut off after {rows.shape[0]} of its {stated} samples")
        if is_joined:
            messages.warn(f"{decoded.name} goes on past its end with another FLAC file, which is not used")
        return rows
    decoded.goes_on = end not in (None, stated)  # If instead the file is cut off, no read reaches the stated end.
    return decoded


def _check_ogg(file: File, size: int, position: int) -> tuple[bool, bool]:
    """Whether the file is cut off or damaged, and whether audio follows the byte `position`, where decoding ended."""
    pages = extents.ogg_pages(file)
    return not pages.are_whole, pages.are_chained or size - position > _MAX_UNREAD_BYTES


def _check_mpeg(file: File, size: int, position: int, missing: int) -> tuple[bool, bool]:
    """The same for MPEG, where libsndfile stops at the stated length even if that is only its own estimate."""
    is_stated, has_gap = extents.mpeg_states_length(file), extents.has_mpeg_gap(file)
    unread = [file.read(start, extents.TAIL_BYTES) for start in (position, max(position, size - extents.TAIL_BYTES))]
    goes_on = any(extents.has_mpeg_run(data, _MPEG_PADDING_FRAMES + 1) for data in unread)
    if is_stated:
        return has_gap or missing > _MPEG_PADDING_SAMPLES, goes_on
    return has_gap, goes_on or extents.mpeg_run(unread[0], 0, 1)[0] > 0


def _check_chunks(file: File, size: int, format: str, name: str) -> bool:
    """Returns whether the file is cut off, and warns if something other than tags follows the samples."""
    end = extents.stated_end(file, format, size)
    if end is None or end >= size:
        return end is not None and size < end < _PLACEHOLDERS
    after = file.read(end, 512).lstrip(b"\0")
    if size - end > 8 and after and not re.match(rb"[A-Za-z(][ -~]{3}|ID3|TAG", after):
        messages.warn(f"{name} goes on past the samples that its header states; the rest is not used")
    return False


class _DecodedRows(Rows):
    """Decodes what is asked for, when it is asked for."""

    goes_on = False  # Whether audio follows the stated length, which a read that reaches it then reports

    def __init__(self, decoder: _Decoder, name: str) -> None:
        check_format(decoder.channels, decoder.samplerate)
        self._decoder, self.name, self._position = decoder, name, 0
        self._lock = threading.Lock()
        self.shape, self.rate = (decoder.frames, decoder.channels), decoder.samplerate
        self.dtype = INT16 if _NARROW.fullmatch(decoder.subtype) else FLOAT
        self.sample_bytes = _SAMPLE_BYTES.get(decoder.subtype, 1)

    def read_into(self, out: NDArray[Any], start: int = 0) -> None:
        self.check_span(out, start)
        step = piece_rows(self.shape[1])
        with self._decoding():
            if len(out) and start != self._position:
                self._position = self._decoder.seek(start)
            for first in range(0, len(out), step):
                part = out[first : first + step].reshape(-1, self.shape[1])
                samples = part if part.dtype == self.dtype else np.empty(part.shape, self.dtype)
                if len(self._decode(samples)) < len(part):
                    raise DataError(f"{self.name} is cut off after {self._position} of its {self.shape[0]} samples")
                if samples is not part:
                    convert_into(part, samples)
            if self.goes_on and self._position == self.shape[0]:
                self.goes_on = False
                text = f"{self.name} goes on past the {self.shape[0]} samples that its header states"
                messages.warn(f"{text}; the rest is not used")

    def spooled(self) -> Rows:
        """All that can be decoded, which may be less than the header states."""
        spool, piece = Spool(), np.empty((piece_rows(self.shape[1]), self.shape[1]), self.dtype)
        with self._decoding():
            while len(samples := self._decode(piece[: self.shape[0] - self._position])):
                spool.write(samples)
        return StoredRows(spool, (self._position, self.shape[1]), self.dtype, self.rate)

    def close(self) -> None:
        with self._lock, contextlib.suppress(soundfile.LibsndfileError):
            self._decoder.close()

    def _decode(self, out: NDArray[Any]) -> NDArray[Any]:
        samples = self._decoder.read(len(out), out=out)
        self._position += len(samples)
        if samples.dtype == FLOAT:
            with np.errstate(all="ignore"):
                samples *= FULL_SCALE
        return samples

    @contextlib.contextmanager
    def _decoding(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except soundfile.LibsndfileError as error:
                self._position = -1  # The next read has to seek.
                _raise_shortage(error, self.name)
                cause = error.error_string.removeprefix("Error : ").rstrip(".")
                raise DataError(f"{self.name} is damaged or cut off: {cause}") from None
