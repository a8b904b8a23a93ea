"""M4A, AAC, WebM, Matroska, video and whatever else FFmpeg decodes, through PyAV. It also gets every odd file."""

import os
from typing import Any

import av
import numpy as np

from featpipe.errors import ResourceError
from featpipe.io.audio import containers, mpeg
from featpipe.io.audio.recording import Recording
from featpipe.io.audio.samples import Coding, check_format
from featpipe.io.audio.timeline import Stretch, laid_out
from featpipe.io.audio.wav import is_placeholder
from featpipe.io.files.buffers import ByteRange, File
from featpipe.io.files.spool import Spool
from featpipe.io.rows import FLOAT, Rows, StoredRows

# FFmpeg also has playlists, which name other files and URLs, and formats such as bare GSM that any samples pass for.
_CONTAINERS = (
    "aiff ape asf au avi caf dsf dss flac flv iff ircam matroska mov mpc mpc8 mxf nistsphere nut ogg oma qcp rm "
    "shn sox tak tta voc w64 wav wtv wv xwma"
)
_BARE_STREAMS = ("aac", "ac3", "amr", "dts", "eac3", "loas", "mlp", "mp3", "truehd")  # Frames with no timestamps
_BROADCASTS = ("mpeg", "mpegts")  # These have timestamps, but state no length.
_FORMATS = ",".join([*_CONTAINERS.split(), *_BARE_STREAMS, *_BROADCASTS])
_OPTIONS = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
# Tags need not be UTF-8. PyAV takes any bytes from version 19 on, which has dropped the option for that.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
_KINDS = {"u": "unsigned", "s": "int", "f": "float", "d": "float"}  # By the first letter of a sample format
_BLOCK_SAMPLES = 1 << 15
_SPARE_BYTES = 256 << 20
_SLACK_SECONDS = 0.25  # A stated duration may include the codec's padding.
_LEAST_GAP_SECONDS = 0.05  # Timestamps waver by less than this.
_MOST_GAP_SECONDS = 3600  # A longer gap is taken for a damaged timestamp.
_RESTART_SECONDS = 1  # A timestamp that is this much too early belongs to a new clock, as in joined streams.
_WITH_CHECKSUMS = ("ac3", "ape", "eac3", "flac", "tta", "wavpack")  # FFmpeg checks them only if it is asked to.
_OPUS_RATES = (8000, 12000, 16000, 24000, 48000)
_AMR_PAUSE_BYTES = 6  # A frame of at most this size stands for 20 ms without speech. FFmpeg cannot decode it.
_DAMAGED = "is cut off or damaged"


def decode(file: File, name: str) -> Recording | None:
    """All the audio tracks, as the channels of one recording. None if FFmpeg finds no audio."""
    try:
        with av.open(_Reader(file), "r", container_options=_OPTIONS, **_ANY_TAGS) as container:
            if container.format.name == "mp3" and not mpeg.is_mpeg(file):
                return None
            return _Decoding(container, file, name).recording()
    except av.FFmpegError as error:
        _raise_shortage(error, name)
        return None


def _raise_shortage(error: Exception, name: str) -> None:
    """FFmpeg also says "out of memory" of a damaged size, so that counts only if we cannot get memory either."""
    if isinstance(error, MemoryError):
        try:
            np.empty(_SPARE_BYTES, np.uint8)
        except MemoryError:
            raise ResourceError(f"cannot decode {name}: out of memory") from None


class _Decoding:
    """One pass through a container."""

    def __init__(self, container: Any, file: File, name: str) -> None:
        self._container, self._file, self._name = container, file, name
        self._format = container.format.name.partition(",")[0]
        self._streams = [stream for stream in container.streams.audio if stream.codec_context]
        self._tracks = {stream.index: _Track(stream, self._format) for stream in self._streams}
        self._ends: dict[int, int] = {}  # Of each stream's packets, video too, in its own time base
        self._last_byte = 0  # Where the latest packet of audio lies
        self._good_bytes = self._bad_bytes = 0
        self._flaw = "has a track that cannot be decoded" if len(self._streams) < len(container.streams.audio) else ""

    def recording(self) -> Recording | None:
        try:
            for packet in self._container.demux() if self._tracks else ():
                self._take(packet)
        except av.FFmpegError as error:
            self._note_damage(error, 0)
        tracks = [track for track in self._tracks.values() if track.start is not None]
        if not tracks or self._bad_bytes > self._good_bytes:  # Other data has passed for a stream's header.
            return None
        origin = min([track.start or 0 for track in tracks] + self._video_starts())
        stretches = [track.stretches(origin) for track in tracks]
        rate = max(track.rate for track in tracks)
        rows = laid_out([[Stretch(start, _resampled(rows, rate)) for start, rows in track] for track in stretches])
        flaws = [self._container_flaw(), self._flaw, *(track.flaw for track in tracks)]
        flaw = next(filter(None, flaws), _DAMAGED if self._ends_early(rows) else "")
        is_lossy = not all(stream.codec_context.codec.lossless for stream in self._streams)
        return Recording(rows, flaw and f"{self._name} {flaw}", is_lossy=is_lossy)

    def _take(self, packet: Any) -> None:
        index = packet.stream.index
        if packet.pts is not None:
            self._ends[index] = max(self._ends.get(index, 0), packet.pts + (packet.duration or 0))
        if not (track := self._tracks.get(index)):
            return
        self._last_byte = packet.pos or self._last_byte
        if packet.is_corrupt and not track.is_pcm:  # A short last packet of PCM is marked too.
            self._flaw = _DAMAGED
        try:
            frames = track.decode(packet)
        except av.FFmpegError as error:
            if self._format != "mp3" or bytes(packet).startswith(b"\xff"):  # Otherwise it is a tag.
                self._note_damage(error, packet.size)
            return
        self._good_bytes += packet.size
        for frame in frames:
            track.add(frame)

    def _note_damage(self, error: Exception, size: int) -> None:
        _raise_shortage(error, self._name)
        self._flaw, self._bad_bytes = _DAMAGED, self._bad_bytes + size

    def _video_starts(self) -> list[float]:
        """In seconds. A cover picture has a start, but no packets with times."""
        timed = (stream for stream in self._container.streams.video if self._ends.get(stream.index))
        return [float(stream.start_time * stream.time_base) for stream in timed if stream.start_time is not None]

    def _container_flaw(self) -> str:
        if self._format == "mp3":
            return mpeg.scan(self._file).flaw
        if self._format == "ogg":
            pages = containers.ogg_pages(self._file)
            return pages.flaw or (containers.JOINED if self._last_byte < pages.last_start else "")
        return containers.flaw_of(self._file, self._format)

    def _ends_early(self, rows: Rows) -> bool:
        if not self._container.duration or self._format in _BARE_STREAMS + _BROADCASTS:
            return False
        if self._format == "avi" and is_placeholder(int.from_bytes(self._file.read(4, 4), "little")):
            return False  # It was written to a pipe, so its duration is a placeholder too.
        if self._format == "flac":
            # An encoder that reads WAV from a pipe takes that header's placeholder for the length.
            stated, end = self._streams[0].duration or 0, max([rows.shape[0], *self._ends.values()])
            sizes = [stated * rows.shape[1] * width for width in (1, 2, 3, 4)]
            return end < stated and not any(size <= 1 << 32 and is_placeholder(size) for size in sizes)
        ends = [end * (self._container.streams[index].time_base or 0) for index, end in self._ends.items()]
        return max([rows.shape[0] / rows.rate, *ends]) < self._container.duration / av.time_base - _SLACK_SECONDS


class _Track:
    """Keeps a track's frames as stretches. A new one begins at a gap, and where the rate or the channels change."""

    def __init__(self, stream: Any, format: str) -> None:
        self._decoder, self._format = stream.codec_context, format
        self.is_pcm = self._decoder.name.startswith("pcm_")
        self.start: float | None = None  # The timestamp of the first frame, in seconds
        self.rate, self.flaw = 0, ""
        self._tick = float(stream.time_base or 0)
        self._stated_rate = 0  # Of Ogg Opus, which FFmpeg decodes at 48 kHz whatever its header states
        self._clock = 0.0  # The timestamp that the next frame should have
        self._seconds = 0.0  # From the first frame to the end of the latest
        self._kind: object = None
        self._spool, self._queue = Spool(), av.AudioFifo()
        self._marks: list[tuple[float, int, Coding]] = []  # Each stretch's start in seconds, and its first byte
        if self._decoder.name in _WITH_CHECKSUMS:
            self._decoder.options = {"err_detect": "crccheck+explode"}
        if (self._decoder.name, format) == ("opus", "ogg") and len(head := self._decoder.extradata or b"") >= 16:
            stated = int.from_bytes(head[12:16], "little") or 48000
            self._stated_rate = next((rate for rate in _OPUS_RATES if rate >= stated), 48000)

    def decode(self, packet: Any) -> list[Any]:
        if not (0 < packet.size <= _AMR_PAUSE_BYTES and self._decoder.name in ("amrnb", "amrwb")):
            return self._decoder.decode(packet)
        rate = self._decoder.sample_rate
        silence = av.AudioFrame.from_ndarray(np.zeros((1, rate // 50), FLOAT), "fltp", "mono")
        silence.sample_rate = rate
        return [silence]

    def add(self, frame: Any) -> None:
        gap, rate = self._gap_before(frame), frame.sample_rate
        if (kind := (rate, frame.layout.name, frame.format.name)) != self._kind or gap:
            self._flush()
            self._kind, self._queue, self._seconds = kind, av.AudioFifo(), self._seconds + gap
            self._marks.append((self._seconds, len(self._spool), _coding_of(frame)))
            self.rate = max(self.rate, self._stated_rate or rate)
            if self._format == "flac" and round(1 / self._tick) != rate:
                self.flaw = f"has frames of {rate} Hz, though its header states {1 / self._tick:.0f} Hz"
            elif self._format == "flac" and gap:
                self.flaw = "has a damaged frame"
        self._seconds += frame.samples / rate
        self._clock += frame.samples / rate
        frame.pts = None  # Or the queue would refuse the jitter that timestamps have.
        self._queue.write(frame)  # Handling a small frame in Python takes longer than decoding it, so they are joined.
        if self._queue.samples >= _BLOCK_SAMPLES:
            self._flush()

    def stretches(self, origin: float) -> list[Stretch]:
        """`origin` is the timestamp at which the recording starts."""
        self._flush()
        delay = self._bridged((self.start or 0) - origin)
        ends = [first for _, first, _ in self._marks[1:]] + [len(self._spool)]
        return [
            Stretch(delay + start, coding.rows(ByteRange(self._spool, first, end - first)))
            for (start, first, coding), end in zip(self._marks, ends, strict=True)
        ]

    def _gap_before(self, frame: Any) -> float:
        """The seconds of silence that bring `frame` to the time of its timestamp."""
        if frame.pts is None or self._format in _BARE_STREAMS:
            time = self._clock
        else:  # FLAC counts samples, whatever rate its header states.
            time = frame.pts / frame.sample_rate if self._format == "flac" else frame.pts * self._tick
        if self.start is None:
            self.start = self._clock = time
        lag = time - self._clock
        if -_RESTART_SECONDS < lag < (1 / frame.sample_rate if self._format == "flac" else _LEAST_GAP_SECONDS):
            return 0
        self._clock = time
        if lag < 0 and self._format not in ("flac", "ogg", *_BROADCASTS):  # Only these may simply be joined.
            self.flaw = "has timestamps that go back, so it is damaged, or several files were joined"
        return max(0, lag) if self._format == "flac" and lag < _MOST_GAP_SECONDS else self._bridged(lag)

    def _bridged(self, gap: float) -> float:
        if gap > _MOST_GAP_SECONDS:
            self.flaw = f"has a gap of {gap:.0f} s in its timestamps, and at most {_MOST_GAP_SECONDS} are filled"
        return gap if _LEAST_GAP_SECONDS <= gap <= _MOST_GAP_SECONDS else 0

    def _flush(self) -> None:
        if self._queue.samples:
            self._spool.write(_interleaved(self._queue.read(), self._marks[-1][2]))


def _resampled(rows: Rows, rate: int) -> Rows:
    if rows.rate == rate:
        return rows
    spool, channels = Spool(), rows.shape[1]
    resamplers = [av.AudioResampler("flt", "mono", rate) for _ in range(channels)]

    def convert(resampler: Any, samples: Any) -> Any:
        frame = None
        if samples is not None:
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples)[None], "flt", "mono")
            frame.sample_rate = rows.rate
        return np.concatenate([np.empty(0, FLOAT), *(part.to_ndarray()[0] for part in resampler.resample(frame))])

    for piece in rows.pieces(FLOAT):
        spool.write(np.stack(list(map(convert, resamplers, piece.T)), 1))
    spool.write(np.stack([convert(resampler, None) for resampler in resamplers], 1))
    return StoredRows(spool, (len(spool) // (channels * FLOAT.itemsize), channels), FLOAT, rate)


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
