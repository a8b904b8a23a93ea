"""An utterance that is too long for a batch, as pieces of output."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from featpipe.arrays import Array
from featpipe.backends.base import Backend
from featpipe.engine.speakers import Turn
from featpipe.engine.statistics import Measurement
from featpipe.errors import DataError
from featpipe.io.files.spool import Spool
from featpipe.jobs.packer import Long
from featpipe.jobs.shop import Shop
from featpipe.jobs.work import Utterance
from featpipe.program import Executor
from featpipe.stages.lookup import Lookup

Pieces = Iterator[NDArray[np.float32]]


class UnreadableError(DataError):
    """The fault is in reading the utterance, not in computing it."""


def output_pieces(shop: Shop, batch: Long, turn: Turn) -> Pieces:
    """On the host, and none empty. Each is valid until the next is taken."""
    backend, pipeline, utterance = shop.routes.backend, shop.routes.pipeline, batch.utterance
    pieces: Iterable[Array] = _read(shop, batch)
    if batch.route.chain and pipeline:
        pieces = Executor(pipeline, backend, guarded=batch.route.chain.guarded).run_long(
            map(backend.upload, pieces),
            batch.route.chain.input,
            key=utterance.key,
            speaker=utterance.speaker,
            params=Lookup([utterance.own], np.array([0])) if utterance.own else None,
            turn=turn,
        )
    output = (backend.download(piece) for piece in pieces if len(piece))
    return _measured(output, backend, utterance) if shop.task.stats else output


def spooled(pieces: Pieces) -> Pieces:
    """Take them all now, so that threads compute side by side even though they write in turn."""
    spool, shapes = Spool(), []
    for piece in pieces:
        spool.write(piece)
        shapes.append(piece.shape)

    def replay() -> Pieces:
        with spool:
            offset = 0
            for shape in shapes:
                spool.read_into(piece := np.empty(shape, np.float32), offset)
                offset += piece.nbytes
                yield piece

    return replay()


def _read(shop: Shop, batch: Long) -> Iterator[NDArray[np.int16 | np.float32]]:
    kind, size = batch.route.kind, batch.rows.shape[0]
    step = math.ceil(shop.sizing.piece / batch.route.row_bytes)
    buffer = np.empty((step, *kind.signal.row_shape), kind.dtype)
    for start in range(0, size, step):
        shop.check()
        try:
            batch.rows.read_into(piece := buffer[: size - start], start)
        except DataError as error:
            raise UnreadableError(error) from None
        yield piece


def _measured(pieces: Pieces, backend: Backend, utterance: Utterance) -> Pieces:
    measurement = Measurement(backend)
    for piece in pieces:
        measurement.add(piece)
        yield piece
    utterance.stats = measurement.result()
