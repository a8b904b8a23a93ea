"""Live streams by key, which any thread may feed and one step computes together."""

import json
import numbers
import threading
import time
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.common.arrays import to_numpy, without_gradient
from featpipe.common.samples import FULL_SCALE
from featpipe.engine.step import Signal
from featpipe.errors import DataError, OptionError, StateError
from featpipe.execution.program import Program
from featpipe.io.audio.raw import raw_coding
from featpipe.streams import multiplexer_state, saved
from featpipe.streams.arrivals import FLOATS, Arrivals, LiveStream, Packet
from featpipe.streams.group import check_streamable
from featpipe.streams.live_executor import LiveExecutor
from featpipe.streams.pool import backend_for_streams
from featpipe.streams.results import Results, Update

_BYTES = (bytes, bytearray, memoryview)
_MID_SAMPLE = "it ends in the middle of a sample, so it is cut off, or its encoding is wrong"


class Multiplexer:
    """Any thread may call any method. A call that raises ValueError has changed nothing.

    At most `max_streams` are open, each with at most `max_backlog` bytes that wait for a step. A stream that has not
    been fed for `idle_seconds` is ended; None lets it wait for ever. Past `max_speakers`, the speaker who was heard
    least recently is forgotten, of those who have no stream.
    """

    def __init__(
        self,
        program: Program,
        *,
        max_streams: int,
        idle_seconds: float | None,
        max_backlog: int,
        max_speakers: int | None = None,
    ) -> None:
        limits = {"max_streams": max_streams, "max_backlog": max_backlog}
        for name, limit in (limits if max_speakers is None else limits | {"max_speakers": max_speakers}).items():
            if not isinstance(limit, numbers.Integral) or limit < 1:
                raise OptionError(f"{name}={limit!r}: expected a whole number above 0")
        if idle_seconds is not None and not (isinstance(idle_seconds, numbers.Real) and idle_seconds > 0):
            raise OptionError(f"idle_seconds={idle_seconds!r}: expected a number above 0, or None")
        check_streamable(program)
        self._program, self._takes_audio = program, bool(program.sample_rate)
        self._max_speakers = max_speakers or np.inf
        self._executor = LiveExecutor(program, backend_for_streams(program, max_streams), self._max_speakers)
        self._max_streams, self._max_backlog, self._idle_seconds = max_streams, max_backlog, idle_seconds or np.inf
        self._streams: dict[str, LiveStream] = {}
        self._arrivals = Arrivals()
        self._next_expiry = 0.0  # No stream can be idle before this time.
        self._lock = threading.Lock()  # For the three above. A step computes without it, so `feed` need not wait.
        self._stepping = threading.Lock()  # For the executor. It is taken before `_lock`.

    def __len__(self) -> int:
        return len(self._streams)

    def __contains__(self, key: object) -> bool:
        return key in self._streams

    def __iter__(self) -> Iterator[str]:
        with self._lock:
            return iter(list(self._streams))

    @property
    def speakers(self) -> list[Hashable]:
        """Those whom the pipeline has adapted to, with the one heard most recently last."""
        with self._stepping:
            return list(self._executor.speakers.states)

    def open(
        self,
        key: str,
        *,
        sample_rate: float | None = None,
        encoding: str = "s16le",
        speaker: Hashable = None,
        speaker_state: bytes | None = None,
        state: bytes | None = None,
    ) -> None:
        """Start a stream. Its key is in use until a step has given the update that ends it.

        `encoding` is that of the bytes that it will be fed: s16le, f32le, mulaw or alaw. `key` varies the dither;
        `speaker`, or else `key`, selects from the stages' tables. The stream starts from what the speaker's streams
        that were ended before now have taught the pipeline. A `speaker_state` replaces that.

        With `state`, it goes on with the stream that `export` gave, which has its own rate, encoding and speaker.
        """
        if not isinstance(key, str) or not isinstance(speaker, Hashable):
            raise OptionError(f"a key is a string and a speaker a name or a number, not {key!r} and {speaker!r}")
        self._check_room(key)
        if speaker_state is not None:
            saved.unpack_speakers(self._program, [speaker_state], {})  # Refuses one of another pipeline.
            speaker_state = bytes(speaker_state)
        if state is not None:
            if (sample_rate, encoding, speaker) != (None, "s16le", None):
                raise OptionError("an exported stream brings its own rate, encoding and speaker; leave those out")
            self._import(key, state, speaker_state)
            return
        stream = LiveStream(key, speaker, encoding if self._takes_audio else FLOATS)
        stream.speaker_state = speaker_state
        signal = self._program.signal_of(np.empty((0, 0)), sample_rate)
        self._executor.look_up(stream)
        if self._takes_audio:  # A stream of features is prepared when its first ones show their dimension.
            self._executor.prepare(stream, signal)
        with self._lock:
            self._check_room(key)
            self._streams[key], stream.fed_at = stream, time.monotonic()
            if self._takes_audio:
                self._arrivals.start(stream)

    def feed(self, key: str, packet: Any) -> None:
        """Add bytes in the stream's encoding, cut anywhere, or an array as the pipeline takes it. It is copied."""
        if not (self._takes_audio and isinstance(packet, _BYTES)):
            self._feed_array(key, packet)
            return
        packet = packet if type(packet) is bytes else bytes(packet)
        with self._lock:
            stream, packets = self._streams.get(key), self._arrivals.packets
            if stream is None or stream.ending or stream.partial or stream in packets:
                self._add_bytes(self._unended(key), packet)
            elif len(packet) % stream.row_bytes or len(packet) > self._max_backlog:
                self._add_bytes(stream, packet)
            else:
                packets[stream] = packet

    def end(self, key: str) -> None:
        """No more will come. The next step gives the stream's last frames, with an error if it ends in mid-sample."""
        with self._lock:
            stream = self._unended(key)
            self._arrivals.end(stream, _MID_SAMPLE if stream.partial else None)

    def drop(self, key: str, error: str | Exception = "") -> None:
        """End a stream with an error. It gives no more frames, and adds nothing to its speaker."""
        with self._lock:
            self._arrivals.drop(self._unended(key), str(error) or "it was dropped")

    def backlog(self, key: str) -> float:
        """The seconds of a stream's input that wait for a step."""
        with self._lock:
            return self._arrivals.seconds(self._stream(key))

    def step(self, max_seconds: float | None = None) -> list[Update]:
        """Compute all that has arrived, or at most `max_seconds` of each stream.

        Each stream that has new frames, or has ended, gets one update. The updates are in the order in which their
        streams were first fed, or ended, since the step before.
        """
        if max_seconds is not None and not (isinstance(max_seconds, numbers.Real) and 0 < max_seconds < np.inf):
            raise OptionError(f"max_seconds={max_seconds!r}: expected a number above 0, or None")
        return self._step(max_seconds).updates()

    def speaker_state(self, name: Hashable) -> bytes | None:
        """What the speaker's ended streams have taught the pipeline, or None if it does not know the speaker."""
        with self._stepping:
            return self._executor.speaker_state(name)

    def forget(self, name: Hashable) -> None:
        """Free a speaker's state. A stream of theirs that is still open brings it back when it ends."""
        with self._stepping:
            self._executor.speakers.states.pop(name, None)

    def export(self, key: str) -> bytes:
        """Take a stream out, with its waiting input, for `open(key, state=...)` on another multiplexer."""
        with self._stepping, self._lock:
            stream, arrivals = self._stream(key), self._arrivals
            if arrivals.started.get(stream):
                raise OptionError(f"{key} starts from an earlier stream of its speaker, so a step must end that first")
            if stream in arrivals.started and stream not in arrivals.dropped:
                self._executor.start([stream], arrivals)  # Its slot then holds what is known of its speaker.
                del arrivals.started[stream], arrivals.events[stream, False]
            elif not stream.group and not stream.speaker_state:  # No features have come yet.
                stream.speaker_state = self._executor.speaker_state(stream.speaker)
            snapshot = multiplexer_state.Snapshot.of([stream], arrivals)
            state = multiplexer_state.pack(multiplexer_state.ONE_STREAM, self._executor, snapshot, {})
            self._executor.release([stream])
            arrivals.forget(self._streams.pop(key))
        return state

    def save(self, notes: Mapping[str, Any] | None = None) -> bytes:
        """All streams, their waiting input, and all speakers. `notes` are the caller's own, and must suit JSON."""
        try:
            json.dumps(notes := dict(notes or {}))
        except (TypeError, ValueError) as error:
            raise OptionError(f"notes must be a dict that JSON can hold: {error}") from None
        with self._stepping:
            with self._lock:
                snapshot = multiplexer_state.Snapshot.of(list(self._streams.values()), self._arrivals)
            return multiplexer_state.pack(multiplexer_state.ALL_STREAMS, self._executor, snapshot, notes)

    def load(self, state: bytes) -> dict[str, Any]:
        """Go on, before anything is opened, with all that `save` recorded, even past `max_streams`. Gives the notes."""
        with self._stepping, self._lock:
            if self._streams or self._executor.speakers.states:
                raise OptionError("only a new multiplexer can load a state")
            executor = LiveExecutor(self._program, self._executor.backend, self._max_speakers)
            streams, self._arrivals, notes = multiplexer_state.unpack_all(executor, state)
            self._executor, self._streams = executor, {stream.key: stream for stream in streams}
            for stream in streams:
                stream.fed_at = time.monotonic()
            executor.speakers.trim(stream.speaker for stream in streams)
        return notes

    def _import(self, key: str, state: bytes, speaker_state: bytes | None) -> None:
        with self._stepping:
            stream, arrivals = multiplexer_state.unpack_one(self._executor, state)
            with self._lock:
                try:
                    self._check_room(key)
                except ValueError:
                    self._executor.release([stream])
                    raise
                stream.speaker_state = speaker_state or stream.speaker_state
                if stream.group and speaker_state:
                    self._executor.take_speaker_state(stream)
                self._streams[key], stream.key, stream.fed_at = stream, key, time.monotonic()
                self._arrivals.add(arrivals)

    def _step(self, max_seconds: float | None = None) -> Results:
        with self._stepping:
            with self._lock:
                self._expire()
                waiting = self._arrivals
                arrivals, self._arrivals = waiting.split(max_seconds) if max_seconds else (waiting, Arrivals())
            results = self._executor.compute(arrivals)
            with self._lock:
                # The streams that have just ended still count, so that the caller can read their speakers' states.
                self._executor.speakers.trim(stream.speaker for stream in self._streams.values())
                for stream in arrivals.ended:
                    del self._streams[stream.key]
                    self._arrivals.forget(stream)  # One that has failed may have been fed in the meantime.
        return results

    def _check_room(self, key: str) -> None:
        if key in self._streams:
            raise OptionError(f"the key {key!r} is in use, until a step gives the update that ends its stream")
        if len(self._streams) >= self._max_streams:
            raise DataError(
                f"{len(self._streams)} streams are open, which is the limit; end some, or raise max_streams"
            )

    def _stream(self, key: str) -> LiveStream:
        if key not in self._streams:
            raise OptionError(f"no stream is open under the key {key!r}")
        return self._streams[key]

    def _unended(self, key: str) -> LiveStream:
        stream = self._streams.get(key)
        if stream is None or stream.ending:
            raise OptionError(f"no stream is open under the key {key!r}")
        return stream

    def _add_bytes(self, stream: LiveStream, data: Packet) -> None:
        packet = stream.partial + data
        whole = len(packet) - len(packet) % stream.row_bytes
        if stream in self._arrivals.as_floats:
            self._add(stream, _as_floats(packet[:whole], stream.encoding))
        else:
            self._add(stream, packet[:whole])
        stream.partial = packet[whole:]

    def _feed_array(self, key: str, packet: Any) -> None:
        array, gain = self._program.prepare_packet(to_numpy(without_gradient(packet)))
        encoding = "s16le" if array.itemsize == 2 else FLOATS
        with self._lock:
            stream, arrivals = self._unended(key), self._arrivals
            if stream.partial:
                raise DataError(f"the bytes that {key} was fed end in the middle of a sample, so no array can follow")
            if not self._takes_audio:
                self._add_frames(stream, array)
            elif encoding == stream.encoding == "s16le" and stream not in arrivals.as_floats:
                self._add(stream, array.tobytes())
            else:
                # Floats hold the samples of every encoding exactly, so all that waits becomes floats.
                floats, waiting = (array * np.float32(gain / FULL_SCALE)).tobytes(), arrivals.packets.get(stream, b"")
                if stream not in arrivals.as_floats:
                    waiting = _as_floats(waiting, stream.encoding)
                self._add(stream, floats, waiting)
                arrivals.as_floats.add(stream)

    def _add_frames(self, stream: LiveStream, frames: NDArray[np.float32]) -> None:
        if len(frames) and not stream.signal.dim:
            self._check_backlog(stream, frames.nbytes)
            self._executor.prepare(stream, Signal(frames.shape[1]))
            self._arrivals.start(stream)
        elif len(frames) and frames.shape[1] != stream.signal.dim:
            raise DataError(f"a chunk of dimension {frames.shape[1]} came to a stream of dimension {stream.signal.dim}")
        self._add(stream, frames.tobytes())

    def _add(self, stream: LiveStream, rows: Packet, waiting: Packet | None = None) -> None:
        """Put whole rows after those that wait, or after `waiting` in place of those."""
        packets = self._arrivals.packets
        waiting = packets.get(stream, b"") if waiting is None else waiting
        self._check_backlog(stream, len(waiting) + len(rows))
        if not waiting:
            packets[stream] = rows
            return
        # A bytearray grows in place, so many small packets take linear time.
        packets[stream] = joined = waiting if isinstance(waiting, bytearray) else bytearray(waiting)
        joined += rows

    def _check_backlog(self, stream: LiveStream, size: int) -> None:
        if size > self._max_backlog:
            raise DataError(
                f"{size} bytes of {stream.key} would be waiting, and max_backlog is {self._max_backlog}; "
                "call step() more often, or raise it"
            )

    def _expire(self) -> None:
        """A stream counts as fed at the step that takes its input, which spares each `feed` a look at the clock."""
        now = oldest = time.monotonic()
        for stream in self._arrivals.packets:
            stream.fed_at = now
        if now < self._next_expiry:
            return
        for stream in self._streams.values():
            if now - stream.fed_at < self._idle_seconds:
                oldest = min(oldest, stream.fed_at)
            else:
                self._arrivals.end(stream, f"it was idle for {self._idle_seconds:g} s")
        self._next_expiry = oldest + self._idle_seconds


class SerialMultiplexer(Multiplexer):
    """For `featpipe stream`, which has one thread and whole chunks, and so can do with less work for each."""

    def load(self, state: bytes) -> dict[str, Any]:
        notes = super().load(state)
        if self._arrivals.packets or self._arrivals.started:
            raise StateError("it was saved in Python while input was waiting, and can go on only there")
        for stream in self._streams.values():
            if stream.partial or (self._takes_audio and stream.encoding != "s16le"):
                raise StateError(f"{stream.key} was fed bare {stream.encoding} in Python, and can go on only there")
        return notes

    def stream(self, key: str) -> LiveStream:
        return self._streams[key]

    def feed_view(self, key: str, view: memoryview) -> None:
        """`feed` with no check and no copy: whole 16-bit samples, for a stream with nothing waiting."""
        self._arrivals.packets[self._streams[key]] = view

    def step_packed(self) -> Results:
        return self._step()


def _as_floats(data: Packet, encoding: str) -> Packet:
    if encoding == FLOATS:
        return data
    return (raw_coding(encoding, 1).decode(np.frombuffer(data, np.uint8)) * np.float32(1 / FULL_SCALE)).tobytes()
