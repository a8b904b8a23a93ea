"""M4A, AAC, WebM, Matroska, video and whatever else FFmpeg decodes, through PyAV (the extra `media`)."""

import os
from collections.abc import Iterator
from typing import Any

import av
import numpy as np

from featpipe.common import messages
from featpipe.errors import DataError, ResourceError
from featpipe.io.audio import extents
from featpipe.io.audio.samples import Coding, check_format
from featpipe.io.files.buffers import File
from featpipe.io.files.spool import Spool
from featpipe.io.rows import Rows

# FFmpeg also has playlists, which name other files and URLs, and formats such as bare GSM that any samples pass for.
_CONTAINERS = (
    "aiff amr ape asf au avi caf dsf dss flac flv iff ircam matroska mov mpc mpc8 mxf nistsphere nut ogg oma qcp rm "
    "shn sox tak tta voc w64 wav wtv wv xwma"
)
_BARE_STREAMS = ("aac", "ac3", "dts", "eac3", "loas", "mlp", "mp3", "mpeg", "mpegts", "truehd")  # With no stated length
_OPTIONS = {"format_whitelist": ",".join([*_CONTAINERS.split(), *_BARE_STREAMS]), "protocol_whitelist": "none"}
# Tags need not be UTF-8. PyAV takes any bytes from version 19 on, which has dropped the option for that.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
_KINDS = {"u": "unsigned", "s": "int", "f": "float", "d": "float"}  # By the first letter of a sample format
_BLOCK_SAMPLES = 1 << 15
_SPARE_BYTES = 256 << 20
_SLACK_SECONDS = 0.25  # A stated duration may include the codec's padding.


def decode(file: File, name: str) -> Rows | None:
    """The first audio track, decoded into a spool. None if FFmpeg finds no audio."""
    try:
        with av.open(_Reader(file), "r", container_options=_OPTIONS, **_ANY_TAGS) as container:
            if not container.streams.audio or (container.format.name == "mp3" and not extents.is_mpeg(file)):
                return None
            rows = _Track(container, name, is_damaged=_has_hidden_damage(file, container.format.name)).rows()
            if rows and extents.has_second_file(file, container.format.name.upper(), os.fstat(file.fd).st_size):
                messages.warn(f"{name} goes on past its end with another file, which is not used")
            return rows
    except av.FFmpegError as error:
        _raise_shortage(error, name)
        return None


def _has_hidden_damage(file: File, format: str) -> bool:
    """FFmpeg passes over a broken Ogg page or MP3 frame without an error."""
    return not extents.ogg_pages(file).are_whole if format == "ogg" else format == "mp3" and extents.has_mpeg_gap(file)


def _raise_shortage(error: Exception, name: str) -> None:
    """FFmpeg also says "out of memory" of a damaged size, so that counts only if we cannot get memory either."""
    if isinstance(error, MemoryError):
        try:
            np.empty(_SPARE_BYTES, np.uint8)
        except MemoryError:
            raise ResourceError(f"cannot decode {name}: out of memory") from None


class _Track:
    def __init__(self, container: Any, name: str, *, is_damaged: bool) -> None:
        self._container, self._name, self._stream = container, name, container.streams.audio[0]
        self._good_bytes = self._bad_bytes = 0
        self._ends: dict[int, int] = {}  # Of each track's packets, video too, in its own time base
        self._is_damaged = is_damaged

    def rows(self) -> Rows | None:
        spool, coding = Spool(), None
        for block in self._blocks() if self._stream.codec_context else ():
            coding = _coding_of(block)
            spool.write(_interleaved(block, coding))
        if coding is None or self._bad_bytes > self._good_bytes:  # Other data has passed for a stream's header.
            return None
        rows = coding.rows(spool, self._name)
        if self._is_damaged or self._ends_early(rows.shape[0] / rows.rate):
            if self._container.format.name == "flac":  # As when libsndfile reads it
                raise DataError(f"{self._name} is damaged or cut off")
            messages.warn(f"{self._name} is cut off or damaged, and what can be decoded is used")
        if (tracks := len(self._container.streams.audio)) > 1:
            messages.warn(f"{self._name} has {tracks} audio tracks, and the first is used", topic="several tracks")
        return rows

    def _blocks(self) -> Iterator[Any]:
        """Frames joined into large ones, since handling a small frame in Python takes longer than decoding it."""
        queue = av.AudioFifo()
        for frame in self._frames():
            frame.pts = None  # Or the queue would refuse the jitter that timestamps have.
            try:
                queue.write(frame)
            except ValueError:
                if self._bad_bytes > self._good_bytes:
                    return
                raise DataError(
                    "the sample rate or the channels change in mid-stream; convert it with ffmpeg"
                ) from None
            if queue.samples >= _BLOCK_SAMPLES:
                yield queue.read()
        if queue.samples:
            yield queue.read()

    def _frames(self) -> Iterator[Any]:
        ours, is_pcm = self._stream.index, self._stream.codec_context.name.startswith("pcm_")
        try:
            for packet in self._container.demux():
                track = packet.stream.index
                if packet.pts is not None:
                    self._ends[track] = max(self._ends.get(track, 0), packet.pts + (packet.duration or 0))
                if track != ours:
                    continue
                self._is_damaged |= packet.is_corrupt and not is_pcm  # A short last packet of PCM is marked too.
                try:
                    frames = packet.decode()
                except av.FFmpegError as error:
                    self._note_damage(error, packet.size)
                else:
                    self._good_bytes += packet.size
                    yield from frames
        except av.FFmpegError as error:
            self._note_damage(error, 0)

    def _note_damage(self, error: Exception, size: int) -> None:
        _raise_shortage(error, self._name)
        self._is_damaged, self._bad_bytes = True, self._bad_bytes + size

    def _ends_early(self, decoded_seconds: float) -> bool:
        stated = self._container.duration
        if not stated or self._container.format.name in _BARE_STREAMS:
            return False
        ends = [end * (self._container.streams[track].time_base or 0) for track, end in self._ends.items()]
        return max([decoded_seconds, *ends]) < stated / av.time_base - _SLACK_SECONDS


def _coding_of(frame: Any) -> Coding:
    channels, format = frame.layout.nb_channels, frame.format
    check_format(channels, frame.sample_rate)
    return Coding(_KINDS[format.name[0]], format.bytes, "<", channels, frame.sample_rate)


def _interleaved(frame: Any, coding: Coding) -> Any:
    if not frame.format.is_planar or coding.channels == 1:
        return np.frombuffer(av.audio.plane.AudioPlane(frame, 0), np.uint8, frame.samples * coding.block)
    planes = (av.audio.plane.AudioPlane(frame, channel) for channel in range(coding.channels))
    return np.stack([np.frombuffer(plane, f"u{coding.width}", frame.samples) for plane in planes], 1)


class _Reader:
    """A file with no name, so that FFmpeg goes by the content alone and knows of no folder to look in."""

    def __init__(self, file: File) -> None:
        self._file, self._position = file, 0

    def read(self, count: int) -> bytes:
        data = self._file.read(self._position, count)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, os.fstat(self._file.fd).st_size)[whence]
        if not 0 <= position < 1 << 62:
            return -1
        self._position = position
        return position

    def tell(self) -> int:
        return self._position
