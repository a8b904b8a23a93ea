"""A stream's state, and a speaker's, as bytes that any back end opens. docs/saved-state.md has the layout."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from featpipe.backends.base import FAILED
from featpipe.engine.graph import Graph
from featpipe.engine.slots import Slots, layout_of
from featpipe.engine.step import Signal
from featpipe.errors import OptionError, StateError
from featpipe.execution.program import Program
from featpipe.stages.lookup import Variants

STATE_KIND = "stream state"
SPEAKER_KIND = "speaker state"
PARAMS = "own/"  # Before the key of utterance parameters
MAX_POSITION = 1 << 48


class StreamKind(NamedTuple):
    """What the streams of one pool share."""

    signal: Signal  # Of the input. For features it is empty until some have come.
    variants: Variants | None  # None until the stages' tables have been asked


class _Field(NamedTuple):
    saved_as: str
    node: int
    name: str
    shape: tuple[int, ...]
    dtype: DTypeLike
    order: Any  # The index of what is saved. A history is saved from its oldest row to its newest.


def pack(program: Program, kind: StreamKind, slots: Slots, slot: int) -> bytes:
    from featpipe.common.envelope import seal

    download, seen = slots.backend.download, int(slots.seen[slot])
    arrays = {"position": np.array([seen, slots.seeds[slot], slots.flags[slot]], np.int64)}
    arrays |= {PARAMS + key: download(values[slot]) for key, values in slots.utterance_params.items()}
    for field in _fields(slots.graph, seen, int(slots.seeds[slot])):
        arrays[field.saved_as] = download(slots.state[field.node][field.name][slot])[field.order]
    return seal(STATE_KIND, {"pipeline": program.fingerprint, **kind._asdict()}, arrays)


def unpack(program: Program, state: bytes) -> tuple[StreamKind, dict[str, NDArray[Any]]]:
    from featpipe.common.envelope import unseal

    facts, arrays = unseal(STATE_KIND, state)
    check_fingerprint(program, facts)
    try:
        dim, rate = facts["signal"]
        variants = tuple(tuple(x) if isinstance(x, list) else x for x in facts["variants"])
        kind = StreamKind(Signal(int(dim), float(rate)), variants)
        hash(kind)
        fits = (rate >= 1 and not dim) if program.sample_rate else (dim >= 0 and not rate)
        if not fits or len(variants) != program.has_utterance_params * len(program.leaves):
            raise ValueError
    except (KeyError, TypeError, ValueError, OverflowError):
        raise StateError("the state's description of its input is malformed") from None
    return kind, arrays


def put(slots: Slots, slot: int, graph: Graph | None, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Open `slot` where unpacked arrays left off on `graph`, which is attached if need be. An error changes nothing."""
    try:
        seen, seed, flags = map(int, arrays["position"])
        params = {name.removeprefix(PARAMS): x[None] for name, x in arrays.items() if name.startswith(PARAMS)}
        if not 0 <= seen < (MAX_POSITION if graph else 1) or flags & ~FAILED:
            raise ValueError
        slots.check_params(graph or slots.graph, params)
        filled = [(field, np.zeros(field.shape, field.dtype)) for field in _fields(graph, seen, seed)]
        for field, array in filled:
            if (given := arrays[field.saved_as]).shape != array[field.order].shape or given.dtype != array.dtype:
                raise ValueError
            array[field.order] = given
    except OptionError as error:
        raise StateError(f"the state does not fit: {error}") from None
    except (KeyError, TypeError, ValueError):
        raise StateError("the state lacks a part, or has one of the wrong size") from None
    if graph and not slots.graph:
        slots.attach(graph)
    slots.open(np.array([slot]), seed, params)
    slots.seen[slot], slots.flags[slot] = seen, flags
    for field, array in filled:
        slots.state[field.node][field.name][slot] = slots.backend.upload(array)
    slots.backend.wait()


def pack_speaker(program: Program, params: Mapping[str, NDArray[np.float64]]) -> bytes:
    """`params` are the utterance parameters that the speaker's next stream starts with, by key."""
    from featpipe.common.envelope import seal

    return seal(SPEAKER_KIND, {"pipeline": program.fingerprint}, {PARAMS + key: x for key, x in params.items()})


def unpack_speakers(program: Program, states: Sequence[bytes | None], params: dict[str, NDArray[Any]]) -> None:
    """Put each stream's state, if it has one, in its row of the utterance parameters `params`."""
    from featpipe.common.envelope import unseal

    for index, state in enumerate(states):
        if state is None:
            continue
        facts, arrays = unseal(SPEAKER_KIND, state)
        check_fingerprint(program, facts)
        for name, values in arrays.items():
            if (key := name.removeprefix(PARAMS)) not in params:
                params[key] = np.zeros((len(states), *values.shape))
            if params[key].shape[1:] != values.shape:
                raise StateError("the speaker state is of features with another dimension")
            params[key][index] = values


def check_fingerprint(program: Program, facts: Mapping[str, Any]) -> None:
    if (saved_by := facts.get("pipeline")) != program.fingerprint and saved_by != _released_fingerprint(program):
        raise StateError("the state was saved by a pipeline with other stages, options or seed")


def _released_fingerprint(program: Program) -> str:
    """Version 0.1 loaded an online.conf without --online-resampler. Both filters keep the same state."""
    import hashlib
    import json

    def without_it(values: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name != "online_resampler"}

    identities = json.loads(json.dumps([stage.identity() for stage in program.stages]), object_hook=without_it)
    return hashlib.sha256(json.dumps([program.seed, identities]).encode()).hexdigest()


def _fields(graph: Graph | None, seen: int, seed: int) -> Iterator[_Field]:
    if graph:
        edges = graph.plan.edge_rows(seen, False, seed)
        for index, node in enumerate(graph.nodes):
            for name, (shape, dtype) in layout_of(node).items():
                end = edges[node.source]
                order = np.arange(max(0, end - shape[0]), end) % shape[0] if name == "history" else ...
                yield _Field(f"{node.number}/{name}", index, name, shape, dtype, order)
