"""A multiplexer's streams, their waiting input and its speakers, as bytes. docs/saved-state.md has the layout."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.common.envelope import seal, unseal
from featpipe.engine.speakers import Speakers
from featpipe.engine.step import Signal
from featpipe.errors import OptionError, StateError
from featpipe.streams import saved
from featpipe.streams.arrivals import FLOATS, Arrivals, LiveStream
from featpipe.streams.live_executor import LiveExecutor

ALL_STREAMS = "state of streams by key"
ONE_STREAM = "state of an exported stream"
_ROW_DEFAULTS: list[Any] = [None, None, "s16le", "", {}]  # For what a shorter row of a stream leaves out


class Snapshot(NamedTuple):
    """All that `feed` and `end` change, copied at one moment. The rest is packed while those go on."""

    streams: list[LiveStream]
    inputs: list[tuple[Signal, bytes]]  # Each stream's `signal` and `partial`
    arrivals: Arrivals

    @classmethod
    def of(cls, streams: Sequence[LiveStream], arrivals: Arrivals) -> "Snapshot":
        return cls(list(streams), [(stream.signal, stream.partial) for stream in streams], arrivals.copy(streams))


def pack(kind: str, executor: LiveExecutor, snapshot: Snapshot, notes: Mapping[str, Any]) -> bytes:
    executor.check_intact()
    streams, arrivals = snapshot.streams, snapshot.arrivals
    speakers = list(executor.speakers.states) if kind == ALL_STREAMS else []
    for name in {*speakers, *(stream.speaker for stream in streams)}:
        if not isinstance(name, str | int | None):
            raise OptionError(f"the speaker {name!r} cannot be saved: name speakers by strings or whole numbers")
    with executor.speakers.on_device(speakers) as on_device:
        rows, parts = [], {"speakers": on_device.saved()}
    for number, (stream, (signal, partial)) in enumerate(zip(streams, snapshot.inputs, strict=True)):
        row: list[Any] = [stream.key, stream.speaker, stream.encoding, partial.hex()]
        if stream.group:
            parts[f"stream/{number}"] = stream.group.save(stream.slot)
        if stream.speaker_state:
            parts[f"start/{number}"] = stream.speaker_state
        if stream in arrivals.packets:
            parts[f"input/{number}"] = bytes(arrivals.packets[stream])
        if stream in arrivals.packets or stream in arrivals.started:
            flags = {"floats": stream in arrivals.as_floats, "dropped": stream in arrivals.dropped}
            row.append({"signal": signal, "error": arrivals.ended.get(stream), **flags})
        rows.append(row)
    numbers = {stream: number for number, stream in enumerate(streams)}
    facts = {
        "pipeline": executor.program.fingerprint,
        "streams": rows,
        "events": [[numbers[stream], is_end] for stream, is_end in arrivals.events],
        "speaker_rows": executor.params_rows,
        "notes": dict(notes),
    }
    return seal(kind, facts, {name: np.frombuffer(part, np.uint8) for name, part in parts.items()})


def unpack_all(executor: LiveExecutor, state: bytes) -> tuple[list[LiveStream], Arrivals, dict[str, Any]]:
    """The streams, what waits for a step, and the notes. After a StateError, the executor is of no more use."""
    facts, arrays = unseal(ALL_STREAMS, state)
    with _checked(executor, facts):
        streams, arrivals = _streams(executor, facts, arrays)
        speakers = Speakers(executor.backend)
        if "notes" in facts:
            speakers.restore(arrays["speakers"].tobytes())
        else:  # The first release kept Kaldi's statistics for each speaker, and the command's one note as a fact.
            stats = {name: arrays[f"speaker/{n}"] for n, name in enumerate(facts["speakers"])}
            executor.program.restore_cmvn(speakers, stats)
        executor.speakers.update(speakers)
        executor.params_rows |= facts.get("speaker_rows", {})
        return streams, arrivals, dict(facts["notes"]) if "notes" in facts else {"failed": facts["failed"]}


def unpack_one(executor: LiveExecutor, state: bytes) -> tuple[LiveStream, Arrivals]:
    facts, arrays = unseal(ONE_STREAM, state)
    with _checked(executor, facts):
        [stream], arrivals = _streams(executor, facts, arrays)
        return stream, arrivals


@contextlib.contextmanager
def _checked(executor: LiveExecutor, facts: Mapping[str, Any]) -> Iterator[None]:
    saved.check_fingerprint(executor.program, facts)
    try:
        yield
    except StateError:
        raise
    except (LookupError, TypeError, ValueError):
        raise StateError("the state lacks a part") from None


def _streams(
    executor: LiveExecutor, facts: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]
) -> tuple[list[LiveStream], Arrivals]:
    streams, errors, arrivals = [], [], Arrivals()
    for number, row in enumerate(facts["streams"]):
        key, speaker, encoding, partial, waiting = row + _ROW_DEFAULTS[len(row) :]
        stream = LiveStream(key, speaker, encoding if executor.program.sample_rate else FLOATS)
        stream.partial = bytes.fromhex(partial)
        if (state := arrays.get(f"stream/{number}")) is not None:
            executor.resume(stream, state.tobytes())
        else:  # No step has started it yet.
            executor.look_up(stream)
            if any(signal := Signal(*waiting.get("signal", ()))):
                executor.prepare(stream, signal)
        if (start := arrays.get(f"start/{number}")) is not None:
            stream.speaker_state = start.tobytes()
        if (packet := arrays.get(f"input/{number}")) is not None:
            arrivals.packets[stream] = packet.tobytes()
        if waiting.get("floats"):
            arrivals.as_floats.add(stream)
        if waiting.get("dropped"):
            arrivals.drop(stream, waiting["error"])
        streams.append(stream)
        errors.append(waiting.get("error"))
    for number, is_end in facts.get("events", ()):
        if is_end:
            arrivals.end(streams[number], errors[number])
        else:
            arrivals.start(streams[number])
    return streams, arrivals
