"""An utterance that is too long for a batch, as pieces of output."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from featpipe.arrays import Array
from featpipe.backends.base import Backend
from featpipe.backends.reference.statistics import Statistics
from featpipe.engine.chain import NOT_FINITE_REASON
from featpipe.engine.measure import add_statistics
from featpipe.engine.pieces import NotFiniteError, in_pieces
from featpipe.engine.speakers import Speakers
from featpipe.errors import DataError
from featpipe.io.files.spool import Spool
from featpipe.jobs.packer import Long
from featpipe.jobs.shop import Shop
from featpipe.jobs.work import Utterance
from featpipe.pipeline import own_values

Pieces = Iterator[NDArray[np.float32]]


class UnreadableError(DataError):
    """The fault is in reading the utterance, not in computing it."""


def output_pieces(shop: Shop, batch: Long, speakers: Speakers) -> Pieces:
    """On the host, and none empty. Each is valid until the next is taken."""
    backend, pipeline, utterance = shop.routes.backend, shop.routes.pipeline, batch.utterance
    pieces: Iterable[Array] = _read(shop, batch)
    if batch.route.chain and pipeline:
        pieces = in_pieces(
            batch.route.chain,
            map(backend.upload, pieces),
            seed=pipeline.seed_of(utterance.key),
            own=own_values([utterance.own]),
            speakers=None if utterance.speaker is None else speakers,
            speaker=utterance.speaker,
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
    """Statistics are taken of whole blocks, which gives the bits that a batch would."""
    stats = rest = None

    def add(rows: NDArray[np.float32]) -> None:
        if len(rows) and add_statistics(backend, backend.upload(rows), np.array([len(rows)]), stats)[0]:
            raise NotFiniteError(NOT_FINITE_REASON)

    for piece in pieces:
        if rest is None:
            stats, rest = backend.zeros((1, 2, piece.shape[1] + 1), np.float64), piece[:0]
        rows = np.concatenate([rest, piece])
        whole = len(rows) - len(rows) % Statistics().block
        add(rows[:whole])
        rest = rows[whole:]
        yield piece
    if rest is not None:
        add(rest)
        utterance.stats = backend.download(stats)[0]
