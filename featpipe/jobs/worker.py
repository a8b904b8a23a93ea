"""One thread's part in a job: it reads, computes, encodes and writes whole groups."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from featpipe.errors import DataError
from featpipe.io.formats.forms import Prepared
from featpipe.jobs.batches import compute_batch
from featpipe.jobs.packer import Long, Packed, Packer
from featpipe.jobs.shop import Shop
from featpipe.jobs.work import Group, Utterance


def work(shop: Shop, groups: Iterable[Group]) -> None:
    backend, size = shop.routes.backend, shop.sizing.capacity
    with backend.active():
        inbox = backend.transfer_buffer(size, np.uint8)
        # A batch has left for the GPU before its result comes back, and pinned memory is slow to get.
        outbox = backend.transfer_buffer(size, np.uint8) if backend.on_host else inbox
        packer = Packer(shop.task, shop.routes, shop.sizing, inbox)
        for group in groups:
            try:
                GroupWork(shop, group, outbox).run(packer)
            except BaseException:
                shop.stopped = True  # Before any thread that waits for this group goes on
                raise
            finally:
                group.turn.close()
                group.written.open()
            group.round.unfinished.remove(group)
            shop.finish()


class GroupWork:
    """The work on one group. Results wait in memory for the group's turn to write, up to a buffer's worth."""

    def __init__(self, shop: Shop, group: Group, outbox: NDArray[np.uint8]) -> None:
        self._shop, self._group, self._outbox = shop, group, outbox
        self._writer = shop.writers[group.shard]
        self._waiting: list[tuple[list[Utterance], Prepared]] = []

    def run(self, packer: Packer) -> None:
        shop, group = self._shop, self._group
        shop.check()
        for batch in packer.batches(group.utterances, self._unreadable):
            self._do(batch)
        self._group.turn.release()
        self._write()
        if shop.task.resume:
            self._writer.flush()
            group.round.ends[group.shard] = self._writer.position()

    def _do(self, batch: Packed | Long) -> None:
        self._shop.check()
        if isinstance(batch, Long):
            self._long(batch)
        else:
            self._packed(batch)

    def _packed(self, batch: Packed) -> None:
        short_of_memory = False
        try:
            rows, sizes = compute_batch(self._shop, batch, self._group.turn, self._outbox if batch.is_last else None)
        except DataError as error:  # One utterance is at fault, and dividing the batch finds it.
            if len(batch.utterances) == 1:
                batch.utterances[0].fail(error)
                return
        except MemoryError:
            short_of_memory = True
        else:
            self._prepare(batch.utterances, rows, sizes)
            held = sum(prepared.size for _, prepared in self._waiting)
            if not batch.is_last and (self._has_turn() or held > self._shop.sizing.capacity):
                self._write()
            return
        if short_of_memory:  # Only out here has the traceback let go of the arrays.
            self._make_room(len(batch.data) * batch.route.row_bytes)
        for part in batch.divided():
            self._do(part)

    def _prepare(self, utterances: list[Utterance], rows: NDArray[np.float32], sizes: NDArray[np.int64]) -> None:
        for utterance, size in zip(utterances, sizes.tolist(), strict=True):
            utterance.frames = size
            if not size and self._shop.task.skip_empty and utterance.problem is None:
                utterance.fail("it yields no frames")
        keys = [utterance.key for utterance in utterances if utterance.problem is None]
        if len(keys) == len(utterances):
            try:
                self._waiting.append((utterances, self._writer.prepare_batch(keys, rows, sizes)))
                return
            except DataError as error:
                if len(utterances) == 1:
                    utterances[0].fail(error)
        for utterance, own in zip(utterances, np.split(rows, sizes.cumsum()[:-1]), strict=True):
            if utterance.problem is None:
                self._prepare([utterance], own, np.array([len(own)]))

    def _long(self, batch: Long) -> None:
        from featpipe.jobs.long import UnreadableError, output_pieces, spooled

        while True:
            attempted = self._shop.sizing.piece
            try:
                pieces = output_pieces(self._shop, batch, self._group.turn)
                if not self._has_turn():
                    pieces = spooled(pieces)
                    if batch.is_last:
                        self._group.turn.release()
                self._write()
                return self._write_pieces(batch.utterance, pieces)
            except UnreadableError as error:
                return self._unreadable(batch.utterance, error)
            except DataError as error:
                return batch.utterance.fail(error)
            except MemoryError:
                pass
            self._make_room(2 * attempted)

    def _write_pieces(self, utterance: Utterance, pieces: Iterable[NDArray[np.float32]]) -> None:
        writer, utterance.frames = self._writer, 0
        try:
            for piece in pieces:
                if not utterance.frames:
                    writer.begin(utterance.key, piece.shape[1], np.float32)
                writer.append(piece)
                utterance.frames += len(piece)
            if utterance.frames:
                utterance.offset = writer.commit()
        except (DataError, MemoryError):
            writer.abort()
            raise
        if not utterance.frames:
            self._prepare([utterance], np.empty((0, 0), np.float32), np.zeros(1, np.int64))

    def _make_room(self, failed_bytes: float) -> None:
        self._shop.routes.backend.release_memory()
        self._shop.sizing.shrink(int(failed_bytes))

    def _unreadable(self, utterance: Utterance, error: DataError) -> None:
        self._shop.check()
        if self._shop.permissive:
            return utterance.fail(error)
        self._write()  # So the first such utterance is the one reported, and a pipe gets all before it.
        raise DataError(utterance.located(error))

    def _has_turn(self) -> bool:
        return self._group.write_after is None or self._group.write_after.is_open

    def _write(self) -> None:
        if self._group.write_after:
            self._group.write_after.wait()
        self._shop.check()
        for utterances, prepared in self._waiting:
            for utterance, offset in zip(utterances, self._writer.write_prepared(prepared), strict=True):
                utterance.offset = offset
        self._waiting.clear()
