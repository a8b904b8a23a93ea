"""What a multiplexer's step has computed, as an update for each stream or as packed arrays."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.ragged import Ragged
from featpipe.streams.arrivals import Arrivals, LiveStream


class Update(NamedTuple):
    """What a step has for one stream."""

    key: str
    frames: NDArray[np.float32]
    ended: bool = False
    error: str | None = None  # What went wrong, if it has ended


class Results(NamedTuple):
    """Both forms give the streams in the order of `arrivals.packets`."""

    arrivals: Arrivals
    batches: list[tuple[list[LiveStream], Ragged]]

    def updates(self) -> list[Update]:
        updates: dict[LiveStream, Update | None] = dict.fromkeys(self.arrivals.packets)
        for streams, output in self.batches:
            data, keys = output.data, [stream.key for stream in streams]
            frames = [data[start:end] for start, end in itertools.pairwise(output.offsets.tolist())]
            # These iterators run in C, and so make thousands of updates several times as fast as a loop would.
            fields = zip(keys, frames, itertools.repeat(False), itertools.repeat(None), strict=False)
            made = zip(streams, map(tuple.__new__, itertools.repeat(Update), fields), strict=True)
            updates.update(itertools.compress(made, output.lengths.tolist()))
        for stream, error in self.arrivals.ended.items():
            last = None if stream in self.arrivals.dropped else updates[stream]
            rows = last.frames if last else np.empty((0, *stream.output_shape), np.float32)
            updates[stream] = Update(stream.key, rows, True, error)
        return list(filter(None, updates.values()))

    def packed(self) -> Iterator[tuple[list[str], NDArray[np.float32], NDArray[np.int64]]]:
        """Runs of streams: their keys, their frames, and how many each has. One that has none may be among them."""
        computed = list(itertools.chain.from_iterable(streams for streams, _ in self.batches))
        if not self.arrivals.dropped and computed == list(self.arrivals.packets):
            for streams, output in self.batches:
                yield [stream.key for stream in streams], output.data, output.lengths
            return
        for _, run in itertools.groupby(self.updates(), lambda update: update.frames.shape[1:]):
            keys, frames, _, _ = zip(*run, strict=True)
            yield list(keys), np.concatenate(frames), np.array(list(map(len, frames)))
