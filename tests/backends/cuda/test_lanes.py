"""But for the last, these need no GPU: a lane is any object that acts as a stream."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from featpipe.backends import get_backend
from featpipe.backends.cuda.lanes import CudaLanes

PATIENCE = 20  # Seconds, after which threads count as deadlocked


class Stream:
    def __init__(self, ptr):
        self.ptr, self.users, self.most_users, self.is_busy = ptr, 0, 0, False

    def __enter__(self):
        assert not self.is_busy, "it was passed on with work in its queue"
        self.users += 1
        self.most_users, self.is_busy = max(self.most_users, self.users), True

    def __exit__(self, *_):
        self.users -= 1

    @property
    def done(self):
        return not self.is_busy

    def synchronize(self):
        self.is_busy = False


def run_all(work, count):
    """Each in its own thread, the newest first."""
    failures = []

    def guarded(number):
        try:
            work(number)
        except Exception as error:
            failures.append(error)

    threads = [threading.Thread(target=guarded, args=[number], daemon=True) for number in reversed(range(count))]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + PATIENCE
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    assert not any(thread.is_alive() for thread in threads)
    return failures


def test_batches_that_wait_in_their_lanes_for_older_ones_all_finish():
    streams, prepared, done = [Stream(n) for n in range(3)], [], [threading.Event() for _ in range(12)]
    lanes = CudaLanes(streams, lambda: prepared.append(1))

    def work(number):
        with lanes.batch(number):
            for _ in range(3):
                lanes.take()
                lanes.take()
                if number:
                    done[number - 1].wait()
                lanes.leave()
        done[number].set()

    assert not run_all(work, 12)
    assert [(stream.users, stream.most_users) for stream in streams] == [(0, 1)] * 3
    assert len(prepared) == 3


def test_a_batch_that_fails_or_takes_no_lane_holds_up_no_other():
    lanes = CudaLanes([Stream(0)], lambda: None)

    def work(number):
        with lanes.batch(number):
            if number % 3:
                lanes.take()
            if number % 2:
                raise ValueError(number)

    assert sorted(error.args[0] for error in run_all(work, 8)) == [1, 3, 5, 7]


@pytest.mark.gpu
def test_staging_memory_carries_bytes_both_ways_and_can_be_replaced(rng):
    backend = get_backend("cuda")

    def round_trip(size):
        with backend.active(), backend.own_stream():
            there, back = backend.staging_buffer(size)[:size], backend.staging_buffer(size)[:size]
            there[:] = np.arange(size) % 251
            return np.array_equal(backend.download(backend.upload(there), back), there)

    with ThreadPoolExecutor(3) as threads:
        assert all(threads.map(round_trip, [100, 2 << 20, *rng.integers(1 << 20, 5 << 20, 8).tolist()]))
