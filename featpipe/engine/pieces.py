"""One utterance of any length, a piece at a time, in bounded memory and with the bits that it would get whole."""

import contextlib
import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.arrays import Array
from featpipe.backends.base import Backend
from featpipe.engine.chain import NOT_FINITE_REASON, Batch, Chain, Result
from featpipe.engine.slots import Slots
from featpipe.engine.speakers import Speakers
from featpipe.engine.step import Signal
from featpipe.errors import DataError

PIECE_BYTES = 4 << 20


class NotFiniteError(DataError):
    """The utterance fails, and nothing else does."""


def in_pieces(
    chain: Chain,
    pieces: Iterable[Array],
    *,
    seed: int = 0,
    own: Mapping[int, NDArray[Any]] | None = None,
    speakers: Speakers | None = None,
    speaker: Hashable = None,
) -> Iterator[Array]:
    """Turn contiguous pieces on the device, at Kaldi's scale, into pieces of output. `own` has one row for each stage.

    The speaker is committed only when all of the output has been taken. Use it within `backend.active()`.
    """
    own, signal, streams = dict(own or {}), chain.input, []
    adaptive = chain.adaptive if speakers else None
    if speakers and adaptive:
        own[adaptive.stage] = own.get(adaptive.stage, np.zeros((1, *adaptive.own_shape))).copy()
        speakers.start(speaker, own[adaptive.stage][0])
    for whole, group in itertools.groupby(chain.steps, lambda step: step.timing.needs_whole):
        steps = list(group)
        for part in [[step] for step in steps] if whole else [steps]:
            link = chain if part == chain.steps else Chain(part, signal, chain.backend, guarded=chain.guarded)
            if whole:
                pieces = _replayed(link, pieces, seed)
            else:
                streams.append(Slots(chain.backend, 1))
                streams[-1].attach(link)
                streams[-1].open(np.array([0]), seed, own)
                pieces = _streamed(streams[-1], signal, pieces)
            signal = link.output
    yield from pieces
    if speakers and adaptive:
        stream = next(slots for slots in streams if slots.chain and slots.chain.adaptive is adaptive)
        speakers.commit(speaker, stream.speaker_stats(np.array([0]))[0])


def _checked(result: Result) -> Array:
    if result.failed[0]:
        raise NotFiniteError(NOT_FINITE_REASON)
    return result.data


def _streamed(slots: Slots, signal: Signal, pieces: Iterable[Array]) -> Iterator[Array]:
    for piece in pieces:
        yield _checked(slots.advance(piece, 1.0, 0, len(piece), False))
    yield _checked(slots.advance(slots.backend.empty((0, *signal.row_shape), np.float32), 1.0, 0, 0, True))


def _replayed(chain: Chain, pieces: Iterable[Array], seed: int) -> Iterator[Array]:
    [step] = chain.steps
    with contextlib.closing(SpooledTape(chain.backend, chain.input)) as tape:
        for piece in pieces:
            tape.append(piece)
        if (outputs := step.outputs(tape, chain.backend, seed)) is not None:
            yield from outputs
            return
        for data, own in step.replay(tape, chain.backend):
            yield _checked(chain.run(data, Batch(len(data), seed, own={} if own is None else {step.stage: own})))


class SpooledTape:
    """Rows of float32 that wait in a spool."""

    def __init__(self, backend: Backend, signal: Signal) -> None:
        from featpipe.io.files.spool import Spool

        self._backend, self._shape, self._spool, self._rows = backend, signal.row_shape, Spool(), 0
        self._row_bytes = 4 * math.prod(self._shape)
        self.piece = max(1, PIECE_BYTES // self._row_bytes)

    def append(self, rows: Array) -> None:
        self._spool.write(self._backend.download(rows).astype(np.float32, copy=False))
        self._rows += len(rows)

    def __len__(self) -> int:
        return self._rows

    def __getitem__(self, rows: slice) -> Array:
        span = range(self._rows)[rows]
        array = np.empty((len(span), *self._shape), np.float32)
        self._spool.read_into(array, span.start * self._row_bytes)
        return self._backend.upload(array)

    def close(self) -> None:
        self._spool.close()
