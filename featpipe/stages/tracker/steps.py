"""The tracker as a step. It runs on the host, also in a pipeline on a GPU."""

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

        def track_all(chunks: Chunks, out: Array) -> None:
            data = backend.download(chunks.data)
            utterances = [data[item.start : item.start + item.size] for item in chunks if item.out_size]
            pieces = [piece for samples in utterances for piece in final_path(search, self.schedule, samples)]
            if pieces:
                out[...] = backend.upload(np.concatenate(pieces))

        return track_all

    def outputs(self, tape: Tape, backend: Backend, seed: int) -> Iterator[Array]:
        search = _search_on_host(self.schedule, backend)
        return map(backend.upload, final_path(search, self.schedule, _OnHost(tape, backend), tape.piece_bytes))


def _search_on_host(schedule: Schedule, backend: Backend) -> Any:
    return (backend if backend.on_host else get_backend("cpu")).kernel(schedule.search)


class _OnHost:
    def __init__(self, tape: Tape, backend: Backend) -> None:
        self._tape, self._backend = tape, backend

    def __len__(self) -> int:
        return len(self._tape)

    def __getitem__(self, rows: slice) -> Floats:
        return self._backend.download(self._tape[rows])
