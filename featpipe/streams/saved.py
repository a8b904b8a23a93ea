"""One stream's state as bytes. docs/streaming.md gives the contents."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray

from featpipe.engine.step import Signal
from featpipe.errors import StateError
from featpipe.pipeline import Pipeline

STATE_KIND = "stream state"


class Kind(NamedTuple):
    """What the streams of one pool share."""

    signal: Signal  # Of the input. For features it is empty until some have come.
    variants: tuple[Hashable, ...] | None  # By stage; None until the stages' tables have been asked


def pack(pipeline: Pipeline, kind: Kind, arrays: Mapping[str, NDArray[Any]]) -> bytes:
    from featpipe.envelope import seal

    return seal(STATE_KIND, {"pipeline": pipeline.fingerprint, **kind._asdict()}, arrays)


def unpack(pipeline: Pipeline, state: bytes) -> tuple[Kind, dict[str, NDArray[Any]]]:
    from featpipe.envelope import unseal

    facts, arrays = unseal(STATE_KIND, state)
    check_fingerprint(pipeline, facts)
    try:
        dim, rate = facts["signal"]
        variants = tuple(tuple(x) if isinstance(x, list) else x for x in facts["variants"])
        kind = Kind(Signal(int(dim), float(rate)), variants)
        hash(kind)
        fits = (rate >= 1 and not dim) if pipeline.sample_rate else (dim >= 0 and not rate)
        if not fits or len(variants) != pipeline.has_utterance_params * len(pipeline.stages):
            raise ValueError
    except (KeyError, TypeError, ValueError, OverflowError):
        raise StateError("the state's description of its input is malformed") from None
    return kind, arrays


def check_fingerprint(pipeline: Pipeline, facts: Mapping[str, Any]) -> None:
    if facts.get("pipeline") != pipeline.fingerprint:
        raise StateError("the state was saved by a pipeline with other stages, options or seed")
