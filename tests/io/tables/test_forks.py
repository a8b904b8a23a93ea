"""Tables that are open when the process forks, as under a DataLoader."""

import multiprocessing
import os
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import featpipe as fp
from featpipe.errors import DataError
from featpipe.io.files.commands import ShellCommand
from featpipe.io.tables.random_access import RandomAccess

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
FORK = multiprocessing.get_context("fork")
COUNT = 400


def write_numbered(wspecifier):
    """More than a pipe's buffer holds, in all."""
    with fp.write_table(wspecifier) as table:
        for number in range(COUNT):
            table[f"k{number:03}"] = np.full((2, 400), number, np.float32)


def in_child(function):
    """Its result or its exception."""
    receiver, sender = FORK.Pipe(duplex=False)

    def work():
        try:
            sender.send(function())
        except Exception as error:
            sender.send(error)

    child = FORK.Process(target=work)
    child.start()
    try:
        assert receiver.poll(60), "the child hangs"
        return receiver.recv()
    finally:
        child.kill()
        child.join()


def numbers(table, wanted):
    return [int(table.get(f"k{number:03}")[-1, -1]) for number in wanted]


@pytest.mark.parametrize("form", ["ark", "ark,t"])
def test_each_process_gets_each_keys_own_value(archive, form):
    write_numbered(f"{form}:a.ark")
    with RandomAccess(archive("a.ark"), "matrix") as table:
        assert numbers(table, [20]) == [20]
        for wanted in ([30, 5, 25], [COUNT - 1, 40, 20]):
            assert in_child(lambda: (numbers(table, wanted), table.close())[0]) == wanted  # noqa: B023
        assert numbers(table, range(COUNT)) == list(range(COUNT))


def test_a_fork_in_the_middle_of_another_threads_search_does_not_hang():
    write_numbered("ark:a.ark")
    os.mkfifo("gate")
    command = "if mkdir first 2>/dev/null; then cat gate; fi; cat a.ark"
    with RandomAccess(f"ark:{command} |", "matrix") as table:
        searcher = threading.Thread(target=numbers, args=[table, [9]])
        searcher.start()
        with open("gate", "wb"):  # The search cannot end until this is closed.
            time.sleep(0.1)
            assert in_child(lambda: numbers(table, [7, 3])) == [7, 3]
        searcher.join()


def test_a_child_reads_a_pipe_s_copy_on_disk_and_leaves_it_to_the_parent():
    with fp.write_table("ark:a.ark") as written:
        for number in range(3):
            written[f"k{number:03}"] = np.full((12_500, 400), number, np.float32)
    with RandomAccess("ark:cat a.ark |", "matrix") as table:
        assert numbers(table, [1]) == [1]
        assert in_child(lambda: numbers(table, [2, 0])) == [2, 0]
        assert numbers(table, [0, 2, 1]) == [0, 2, 1]


def test_a_pipe_that_cannot_be_opened_again_is_refused_in_the_child_and_whole_in_the_parent():
    write_numbered("ark:a.ark")
    os.mkfifo("pipe")
    writer = threading.Thread(target=Path("pipe").write_bytes, args=[Path("a.ark").read_bytes()])
    writer.start()
    with RandomAccess("ark:pipe", "matrix") as table:
        assert numbers(table, [2]) == [2]
        assert in_child(lambda: numbers(table, [1])) == [1]
        error = in_child(lambda: numbers(table, [COUNT - 1]))
        assert isinstance(error, DataError) and "forked" in str(error)
        assert numbers(table, range(COUNT)) == list(range(COUNT))
    writer.join()


def test_a_living_worker_does_not_keep_an_output_command_from_finishing():
    command, done = ShellCommand("timeout 30 cat > out", writes=True), FORK.Event()
    worker = FORK.Process(target=done.wait, args=[60])
    worker.start()
    os.write(command.fd, b"abc")
    failure = command.finish()
    done.set()
    worker.join()
    assert (failure, Path("out").read_text()) == (None, "abc")
