"""MP3, Vorbis, AIFF, compressed WAV and most other formats of libsndfile. Whatever it would misread goes to FFmpeg."""

import contextlib
import os
import re
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from featpipe.common.samples import FULL_SCALE
from featpipe.errors import DataError, ResourceError, input_error
from featpipe.io.audio import containers, mpeg
from featpipe.io.audio.recording import Recording
from featpipe.io.audio.samples import INT16, check_format
from featpipe.io.files.buffers import File
from featpipe.io.files.spool import Spool
from featpipe.io.rows import FLOAT, Rows, StoredRows, convert_into, piece_rows

_NARROW = re.compile(r"PCM_(16|S8|U8)|[UA]LAW|.*ADPCM.*|GSM610")  # Subtypes that int16 holds without loss
_SEEKABLE = re.compile(r"PCM_.*|[UA]LAW|FLOAT|DOUBLE")  # Those whose lengths and seeks are exact to the sample
_NO_LENGTH = 1 << 62
_MAX_HEADER_BYTES = 8192  # With tags
_MAX_RATIO = 64  # Samples for each byte of the file, past which a stated length is checked by decoding
_MPEG_TRIMMED_SAMPLES = 4 * 1152  # The frame that states the length, and the encoder's delay and padding


class _Decoder(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """Otherwise every read ends with a seek, which is slow and fails if the length is unknown."""
        return False


def decode(file: File, name: str) -> Recording | None:
    """None if libsndfile does not know the format, or would not read all of this file."""
    if (decoder := _open(file, name)) is None or decoder.format in ("FLAC", "VOC") or decoder.subtype == "OPUS":
        return None
    size, decoded = os.fstat(file.fd).st_size, _DecodedRows(decoder, name)
    if decoder.format == "OGG":
        return _vorbis(decoded, file)
    if decoder.subtype.startswith("MPEG"):
        return _mpeg(decoded, file)
    is_exact, flaw = _SEEKABLE.fullmatch(decoder.subtype), containers.flaw_of(file, decoder.format.lower())
    if decoder.format == "W64" and flaw == containers.JOINED:  # libsndfile would take the second header for samples.
        raise DataError("this is several W64 files, as after cat; join them with sox or ffmpeg")
    rows = decoded if is_exact and decoder.frames <= _MAX_RATIO * size else decoded.spooled()
    if not rows.shape[0] and size > _MAX_HEADER_BYTES:
        raise DataError(f"the header states no samples, though the file has {size} bytes")
    if rows.shape[0] < decoder.frames < _NO_LENGTH:
        flaw = containers.CUT_OFF
    return Recording(rows, flaw and f"{name} {flaw}", is_lossy=not is_exact)


def libsndfile() -> NDArray[np.int64]:
    """The addresses for `Libsndfile` in recording.h. soundfile has no public way to the library that it has loaded."""
    library = soundfile._snd
    functions = library.sf_open_virtual, library.sf_readf_float, library.sf_error, library.sf_close
    return np.array([int(soundfile._ffi.cast("intptr_t", function)) for function in functions], np.int64)


def _vorbis(decoded: "_DecodedRows", file: File) -> Recording | None:
    """libsndfile reads only the first stream, and closes up any gap in its timestamps."""
    pages = containers.ogg_pages(file)
    if pages.streams == 1 and not pages.flaw:
        with contextlib.suppress(DataError):
            if (rows := decoded.spooled()).shape == decoded.shape:
                return Recording(rows, is_lossy=True)
    return None


def _mpeg(decoded: "_DecodedRows", file: File) -> Recording | None:
    """libsndfile stops at the stated length, even if that is only its own estimate, and at a change of format."""
    frames = mpeg.scan(file)
    if frames.is_uniform and not frames.flaw:
        with contextlib.suppress(DataError):
            rows = decoded.spooled()
            if rows.shape[0] >= frames.samples - frames.states_length * _MPEG_TRIMMED_SAMPLES:
                return Recording(rows, is_lossy=True)
    return None


def _open(file: File, name: str) -> _Decoder | None:
    head = file.read(0, 18)
    # libsndfile knows these two formats by the first 2 bytes, which bare samples can have too.
    if head.startswith(b"\xff") and not mpeg.is_mpeg(file):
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


class _DecodedRows(Rows):
    """Decodes what is asked for, when it is asked for."""

    def __init__(self, decoder: _Decoder, name: str) -> None:
        check_format(decoder.channels, decoder.samplerate)
        self._decoder, self.name, self._position = decoder, name, 0
        self._lock = threading.Lock()
        self.shape, self.rate = (decoder.frames, decoder.channels), decoder.samplerate
        self.dtype = INT16 if _NARROW.fullmatch(decoder.subtype) else FLOAT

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
