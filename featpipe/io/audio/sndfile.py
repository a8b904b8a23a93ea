"""FLAC, Ogg, MP3, AIFF, compressed WAV and whatever else libsndfile decodes."""

import contextlib
import os
import re
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from featpipe import messages
from featpipe.errors import DataError
from featpipe.inputs import FULL_SCALE
from featpipe.io import limits
from featpipe.io.audio.samples import INT16, check_format
from featpipe.io.files.buffers import File
from featpipe.io.files.input import Input
from featpipe.io.files.lines import shown
from featpipe.io.files.spool import Spool
from featpipe.io.rows import FLOAT, Rows, StoredRows, convert_into, piece_rows

_NARROW = re.compile(r"PCM_(16|S8|U8)|[UA]LAW|.*ADPCM.*|GSM610")  # Subtypes that int16 holds without loss
_SEEKABLE = re.compile(r"PCM_.*|[UA]LAW|FLOAT|DOUBLE")  # Those whose lengths and seeks are exact to the sample
# libsndfile tells of an early end only in its log.
_SIZES = re.compile(r"(?:SSND|data|Data Size|riff) *: (\d+) \(should be (\d+)")
_NO_END = re.compile(r"without an End-Of-Stream|lacks an end-of-stream")
_PLACEHOLDERS = 0x7F000000  # Sizes from here up come from programs that wrote to a pipe.
_NO_LENGTH = 1 << 62
_MAX_UNREAD_BYTES = 8192  # Room for headers and tags
_MAX_RATIO = 64  # Samples for each byte of the file, past which a stated length is not believed


class _Decoder(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """Otherwise every read ends with a seek, which in FLAC is slow and fails if the length is unknown."""
        return False


def decode_input(source: Input) -> Rows:
    """`source` is at its start."""
    if source.fd is not None:
        return _open(File(os.dup(source.fd), source.name), source.peek(32))
    return decode_pieces(source.read(32), iter(lambda: source.read_some(limits.PIECE_BYTES), b""), source.name)


def decode_pieces(head: bytes, rest: Iterable[bytes | bytearray], name: str) -> Rows:
    """libsndfile has to seek, so these wait in a temporary file."""
    with Spool() as spool:
        spool.write(head)
        for piece in rest:
            spool.write(piece)
        return _open(File(os.dup(spool.as_file().fd), name), head)


def _open(file: File, head: bytes) -> Rows:
    os.lseek(file.fd, 0, os.SEEK_SET)
    try:
        # It has a descriptor of its own, which it closes when it fails, whatever it is told.
        decoder = _Decoder(os.dup(file.fd))
    except soundfile.LibsndfileError:
        raise DataError(f"this is damaged, or is not audio in a known format: it starts with {shown(head)}") from None
    rows: Rows
    size, stated, log = os.fstat(file.fd).st_size, decoder.frames, decoder.extra_info
    is_cut = _NO_END.search(log) or any(int(found) < int(said) < _PLACEHOLDERS for said, found in _SIZES.findall(log))
    if not _SEEKABLE.fullmatch(decoder.subtype) or stated > _MAX_RATIO * size:
        rows = _DecodedRows(decoder, file.name).spooled()
        least = 0.99 * stated if decoder.format == "MP3" else stated  # An MP3 may only estimate its length.
        is_cut = is_cut or rows.shape[0] < least < _NO_LENGTH
        if decoder.format in ("MP3", "OGG") and size - os.lseek(file.fd, 0, os.SEEK_CUR) > _MAX_UNREAD_BYTES:
            raise DataError("libsndfile stops before the end of this file; decode it by a command, such as ffmpeg")
    else:
        rows = _DecodedRows(decoder, file.name)
    if not rows.shape[0] and size > _MAX_UNREAD_BYTES:
        raise DataError(f"the header states no samples, though the file has {size} bytes")
    if is_cut:
        messages.warn(f"{file.name} is cut off or damaged, and what can be decoded is used")
    return rows


class _DecodedRows(Rows):
    """Decodes what is asked for, when it is asked for."""

    def __init__(self, decoder: _Decoder, name: str) -> None:
        check_format(decoder.channels, decoder.samplerate)
        self._decoder, self._name, self._position = decoder, name, 0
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
                    raise DataError(f"{self._name} is cut off after {self._position} of its {self.shape[0]} samples")
                if samples is not part:
                    convert_into(part, samples)

    def spooled(self) -> Rows:
        """All that can be decoded, which may be less than the header states."""
        spool, piece = Spool(), np.empty((piece_rows(self.shape[1]), self.shape[1]), self.dtype)
        with self._decoding():
            while len(samples := self._decode(piece[: self.shape[0] - self._position])):
                spool.write(samples)
        if self._decoder.format == "FLAC" and self._position < self.shape[0] < _NO_LENGTH:
            raise DataError(f"{self._name} is cut off after {self._position} of its {self.shape[0]} samples")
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
                cause = error.error_string.removeprefix("Error : ").rstrip(".")
                raise DataError(f"{self._name} is damaged or cut off: {cause}") from None
