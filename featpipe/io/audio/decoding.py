"""Audio that needs a decoder. The fastest is asked first: our own for FLAC, then libsndfile, then FFmpeg."""

import importlib.util
from collections.abc import Iterable

from featpipe.errors import DataError
from featpipe.io import limits
from featpipe.io.audio import diagnosis, flac
from featpipe.io.files.buffers import File
from featpipe.io.files.input import FileInput, Input
from featpipe.io.files.spool import Spool
from featpipe.io.rows import Rows


def decode_input(source: Input) -> Rows:
    """`source` is at its start."""
    if isinstance(source, FileInput):
        return _decode(source.file, source.name)
    rest = iter(lambda: source.read_some(limits.PIECE_BYTES), b"")
    return decode_pieces(source.read(diagnosis.HEAD_BYTES), rest, source.name)


def decode_pieces(head: bytes, rest: Iterable[bytes | bytearray], name: str) -> Rows:
    """Decoders have to seek, so the bytes go to a temporary file first."""
    with Spool() as spool:
        spool.write(head)
        reason = diagnosis.what_else(head)  # A whole archive, or endless text, would fill the disk.
        for piece in rest:
            if reason and len(spool) > limits.SPOOL_MEMORY_BYTES:
                raise DataError(f"expected audio, but {reason}")
            spool.write(piece)
        return _decode(spool.as_file(), name)


def has_ffmpeg() -> bool:
    return importlib.util.find_spec("av") is not None


def _decode(file: File, name: str) -> Rows:
    return flac.open_flac(file, lambda: _decode_by_library(file, name))


def _decode_by_library(file: File, name: str) -> Rows:
    from featpipe.io.audio import sndfile

    rows = sndfile.decode(file, name, has_fallback=has_ffmpeg)
    if rows is None and has_ffmpeg():
        from featpipe.io.audio import ffmpeg

        rows = ffmpeg.decode(file, name)
    if rows is None:
        raise DataError(diagnosis.why_undecoded(file.read(0, diagnosis.HEAD_BYTES), name, has_ffmpeg=has_ffmpeg()))
    return rows
