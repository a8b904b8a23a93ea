"""Audio that needs a decoder. The fastest is asked first: ours for FLAC, Opus and MP3, then libsndfile, then FFmpeg."""

from collections.abc import Iterable

from featpipe.errors import DataError
from featpipe.io import limits
from featpipe.io.audio import diagnosis, flac, mp3, opus
from featpipe.io.audio.recording import Recording
from featpipe.io.files.buffers import File
from featpipe.io.files.input import FileInput, Input
from featpipe.io.files.spool import Spool


def decode_input(source: Input) -> Recording:
    """`source` is at its start."""
    if isinstance(source, FileInput):
        return _decode(source.file, source.name)
    rest = iter(lambda: source.read_some(limits.PIECE_BYTES), b"")
    return decode_pieces(source.read(diagnosis.HEAD_BYTES), rest, source.name)


def decode_pieces(head: bytes, rest: Iterable[bytes | bytearray], name: str) -> Recording:
    """Decoders have to seek, so the bytes go to a temporary file first."""
    with Spool() as spool:
        spool.write(head)
        reason = diagnosis.what_else(head)  # A whole archive, or endless text, would fill the disk.
        for piece in rest:
            if reason and len(spool) > limits.SPOOL_MEMORY_BYTES:
                raise DataError(f"expected audio, but {reason}")
            spool.write(piece)
        return _decode(spool.as_file(), name)


def _decode(file: File, name: str) -> Recording:
    recording = flac.decode(file, name, lambda: _by_ffmpeg(file, name)) or opus.decode(file) or mp3.decode(file, name)
    if recording:
        return recording
    if reason := diagnosis.holds_files(file.read(0, diagnosis.HEAD_BYTES)):
        raise DataError(f"expected audio, but {reason}")
    from featpipe.io.audio import sndfile

    return sndfile.decode(file, name) or _by_ffmpeg(file, name)


def _by_ffmpeg(file: File, name: str) -> Recording:
    try:
        from featpipe.io.audio import ffmpeg
    except ImportError as error:
        raise DataError(f"only FFmpeg could read this, and PyAV cannot be imported ({error}); install av") from None
    if recording := ffmpeg.decode(file, name):
        return recording
    raise DataError(diagnosis.why_undecoded(file.read(0, diagnosis.HEAD_BYTES), name))
