"""Pitch as a live decoder first sees it, which later audio may yet have changed.

After each of Kaldi's chunks, the best path so far is traced, and gives the rows that have become ready. How many are
ready depends on the audio, but a step's output may depend only on counts. So rows wait in a queue until the time by
which they would be ready for any audio. Kaldi's chunks are counted from the start, whatever pieces the audio comes in.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from featpipe.backends.base import Chunks, Item
from featpipe.backends.reference import pitch
from featpipe.backends.reference.history import output_of, rows_at
from featpipe.backends.reference.pitch_schedule import Schedule, need_correction
from featpipe.backends.reference.process_pitch import ProcessPitch, features_of
from featpipe.common.arrays import Array

# Stands for no processing. With no columns, the rows are the NCCF and the pitch.
RAW = ProcessPitch(np.empty(0, np.int32), 0, 0, 0, 0, 0.0, 0.0, 0.0, 0.0, 0.0)


class FirstPass(NamedTuple):
    schedule: Schedule
    latency: int  # The most frames that are held back because paths still differ there
    processing: ProcessPitch = RAW  # It takes its whole context from the best path of the moment.

    @property
    def raw(self) -> bool:
        return not len(self.processing.columns)

    @property
    def dim(self) -> int:
        return 2 if self.raw else len(self.processing.columns)

    @property
    def lag(self) -> int:
        """The most samples that have come and that the tracker has yet to hear."""
        return 1 + (self.schedule.chunk - 1 + self.schedule.reach) // self.schedule.period

    @property
    def history(self) -> int:
        """The samples of the next frame, and those of the early frames, which may be searched again."""
        search = self.schedule.search
        return self.lag + search.span + search.shift * (1 + self.schedule.recompute_frame)

    @property
    def fields(self) -> dict[str, tuple[tuple[int, ...], DTypeLike]]:
        """In each ring, entry `n` lies at `n` modulo the ring's length."""
        search, processing = self.schedule.search, self.processing
        recent = (self.lag + search.span) // search.shift + 2 + self.latency + processing.right
        depth = recent + processing.behind + 1
        return {
            "lattice": ((depth, search.width), np.float32),  # A ring, whose row n is that after n frames
            "path": ((depth, 2), np.float32),  # A ring of the best path's NCCF and pitch
            "queue": ((recent + processing.delay, self.dim), np.float32),  # A ring of output rows
            "queued": ((1,), np.int64),  # The rows that wait there
            "sums": ((2,), np.float64),  # Of the samples that have been heard, and of their squares
            "guesses": ((self.schedule.recompute_frame,), np.float64),  # The variance that each early frame took
        }

    def with_state(
        self, chunks: Chunks, slots: int, empty: Callable[[Any, DTypeLike], Array]
    ) -> tuple[NDArray[np.int64], list[Array]]:
        """The `Schedule` of first_pass.h, and the fields. Whole utterances have none, and take turns in `slots`."""
        schedule, search, state = self.schedule, self.schedule.search, chunks.state
        if not state:
            longest = schedule.frames(int(chunks.sizes.max()))
            schedule = schedule._replace(recompute_frame=min(schedule.recompute_frame, longest + 1))
            fields = self._replace(schedule=schedule).fields
            state = {name: empty((slots, *shape), dtype) for name, (shape, dtype) in fields.items()}
        framing = search.window, search.span, search.shift, schedule.start(0), schedule.final_bias
        chunking = schedule.period, schedule.reach, schedule.chunk, schedule.ballast_online, schedule.recompute_frame
        waiting = self.latency, self.processing.right, self.processing.delay, self.raw, self.dim
        sizes = search.states, search.width, state["path"].shape[1], state["queue"].shape[1]
        return np.array([*framing, *chunking, *waiting, *sizes], np.int64), [state[name] for name in self.fields]


class Kernel:
    def __init__(self, spec: FirstPass) -> None:
        self.spec, self.search = spec, pitch.Kernel(spec.schedule.search)

    @np.errstate(all="ignore")  # The guard has flagged such input.
    def __call__(self, chunks: Chunks, out: Array) -> None:
        schedule = self.spec.schedule
        fields = dict(zip(self.spec.fields, self.spec.with_state(chunks, 1, np.empty)[1], strict=True))
        for item in chunks:
            state = {name: array[item.slot if chunks.state else 0] for name, array in fields.items()}
            # A chunk counts once a later sample shows that it is not the last.
            length = item.seen + item.size
            done, now = (max(seen - 1, 0) * schedule.period // schedule.chunk for seen in (item.seen, length))
            tracker = _Tracker(self, chunks, item, state, schedule.heard_after(done))
            for chunk in range(done + 1, now + 1):
                tracker.hear(heard := schedule.heard_after(chunk), schedule.frames_so_far(heard))
                tracker.emit(finished=False)
            if item.last:
                tracker.hear(heard := schedule.heard_before_flush(length), schedule.frames_so_far(heard))
                tracker.hear(length, schedule.frames(length))
                if 0 < tracker.frames < schedule.recompute_frame:
                    tracker.recompute()
                tracker.emit(finished=True)
            output_of(item, out)[...], waiting = np.split(tracker.rows, [item.out_size])
            state["queue"][(item.done + item.out_size + np.arange(len(waiting))) % len(state["queue"])] = waiting
            state["queued"][0] = len(waiting)


class _Tracker:
    """One utterance, during one call. `rows` are those that are ready, from the item's first on."""

    def __init__(self, kernel: Kernel, chunks: Chunks, item: Item, state: Mapping[str, Array], heard: int) -> None:
        self.spec, self.search, self.schedule = kernel.spec, kernel.search, kernel.spec.schedule
        self.chunks, self.item, self.state = chunks, item, state
        if not item.seen:
            state["sums"][:], state["queued"][:] = 0, 0
        self.frames = self.traced = self.schedule.frames_so_far(heard)
        self.heard = max(heard, 0)
        if self.schedule.ballast_online:
            self.heard = self._end_of(self.frames - 1) if self.frames else 0
        queue = state["queue"]
        self.rows = queue[(item.done + np.arange(len(queue))[: state["queued"][0]]) % len(queue)]

    def hear(self, heard: int, frames: int) -> None:
        """Take in the samples before `heard`, and search until there are `frames` frames."""
        if not self.schedule.ballast_online:
            self._add_samples(heard)
        while self.frames < frames:
            if self.schedule.ballast_online:
                self._add_samples(self._end_of(self.frames))
            self.state["guesses"][self.frames : self.frames + 1] = self.variance
            self._search(self.frames, self.variance)
            self.frames += 1
            if self.frames == self.schedule.recompute_frame:
                self.recompute()

    @property
    def variance(self) -> float:
        mean, mean_square = self.state["sums"] / self.heard
        return mean_square - mean * mean

    def recompute(self) -> None:
        if need_correction(guesses := self.state["guesses"][: self.frames], self.variance):
            for frame, guess in enumerate(guesses):
                self._search(frame, guess)

    def emit(self, finished: bool) -> None:
        """Trace the best path, and add the rows that it makes ready."""
        if self.frames == self.traced and not (finished and self.frames):
            return
        processing, depth, self.traced = self.spec.processing, len(self.state["path"]), self.frames
        first = max(self.frames - depth + 1, 0)
        lattice = self.state["lattice"][np.arange(first, self.frames + 1) % depth]
        path = self.state["path"][np.arange(first, self.frames) % depth] = self.search.trace(lattice, pitch.BEST)
        ready = self.frames - (0 if finished else self._held_back(lattice))
        end = ready + processing.delay - (0 if finished else processing.right)
        if ready and len(rows := np.arange(self.item.done + len(self.rows), end)):
            known, seed = path[: ready - first], self.item.seed
            new = known[rows - first] if self.spec.raw else features_of(processing, known, first, rows, seed)
            self.rows = np.concatenate([self.rows, new])

    def _held_back(self, lattice: pitch.Floats) -> int:
        """The frames that wait for the paths to agree. Paths never cross, so the outermost two tell."""
        states, rows = {0, self.search.spec.states - 1}, lattice[-2::-1][: self.spec.latency]
        for held, before in enumerate(rows):
            if len(states := {self.search.predecessor(before, state) for state in states}) == 1:
                return held
        return len(rows)

    def _end_of(self, frame: int) -> int:
        return min(self.schedule.start(frame) + self.schedule.search.span, self.item.seen + self.item.size)

    def _add_samples(self, end: int) -> None:
        samples = rows_at(self.chunks, self.item, np.arange(self.heard, end))
        self.state["sums"][:] += samples.sum(), samples @ samples
        self.heard += len(samples)

    def _search(self, frame: int, guess: float) -> None:
        lattice, start = self.state["lattice"], self.schedule.start(frame)
        if not frame:
            lattice[0] = 0
        rows = lattice[ring_rows := np.arange(frame, frame + 2) % len(lattice)]
        samples = rows_at(self.chunks, self.item, np.arange(max(start, 0), self._end_of(frame))).astype(np.float32)
        self.search.advance(samples, min(start, 0), self.schedule.ballasts(np.array([[guess, self.variance]])), rows)
        lattice[ring_rows] = rows
