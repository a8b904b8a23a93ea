"""The tracker as a step. The host tracks an utterance that is too long for a GPU, a block of frames at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from featpipe.backends import get_backend
from featpipe.backends.base import Backend, Chunks, Kernel
from featpipe.backends.reference.pitch import Floats
from featpipe.backends.reference.pitch_schedule import Schedule
from featpipe.common.arrays import Array
from featpipe.engine.step import Signal, Step, Tape
from featpipe.engine.timing import NEVER, Timing
from featpipe.stages.tracker.paths import final_path


class Tracking(Step):
    """Gives the best path through each utterance."""

    def __init__(self, schedule: Schedule) -> None:
        timing = Timing(schedule.search.shift, final_bias=schedule.final_bias, hold=NEVER, least=schedule.search.window)
        super().__init__(schedule.search, Signal(2), timing=timing)
        self.schedule = schedule

    def bind(self, backend: Backend) -> Kernel:
        search = _search_on_host(self.schedule, backend)
        on_device = None if backend.on_host else _cuda().BestPaths(self.schedule)

        def track_all(chunks: Chunks, out: Array) -> None:
            for item in on_device(chunks, out) if on_device else chunks:
                if item.out_size:
                    samples = backend.download(chunks.data[item.start : item.start + item.size])
                    path = np.concatenate(list(final_path(search, self.schedule, samples)))
                    out[item.out_start : item.out_start + item.out_size] = backend.upload(path)

        return track_all

    def outputs(self, tape: Tape, backend: Backend, seed: int) -> Iterator[Array] | None:
        if not backend.on_host and self.schedule.frames(len(tape)) <= _cuda().most_frames(self.schedule):
            return None  # Its length alone decides where an utterance is tracked, since the two round differently.
        search = _search_on_host(self.schedule, backend)
        return map(backend.upload, final_path(search, self.schedule, _OnHost(tape, backend), tape.piece_bytes))


def _cuda() -> Any:
    from featpipe.backends.cuda import best_path

    return best_path


def _search_on_host(schedule: Schedule, backend: Backend) -> Any:
    return (backend if backend.on_host else get_backend("cpu")).kernel(schedule.search)


class _OnHost:
    def __init__(self, tape: Tape, backend: Backend) -> None:
        self._tape, self._backend = tape, backend

    def __len__(self) -> int:
        return len(self._tape)

    def __getitem__(self, rows: slice) -> Floats:
        return self._backend.download(self._tape[rows])
