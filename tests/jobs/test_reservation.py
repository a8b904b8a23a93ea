import os
import sys
import threading
from pathlib import Path

import pytest
from signals import frames

from featpipe.io.files.transaction import Outputs
from featpipe.io.tables.writer import TableWriter
from featpipe.jobs.reservation import Reservation


def write(name, reserved=None):
    """Return the size of the unfinished file before anything is written."""
    with Outputs() as outputs:
        writer = TableWriter(f"ark:{name}", "matrix", outputs)
        reservation, others = Reservation(writer, reserved or 0), set(threading.enumerate())
        with reservation.growing():
            for thread in set(threading.enumerate()) - others:
                thread.join()
        size = sum(os.path.getsize(path) for path in Path().glob(".*"))
        writer.write("large", frames(900, 40))
        writer.write("small", frames(2, 3))
        reservation.trim()
    return size


@pytest.mark.skipif(sys.platform != "linux", reason="needs fallocate")
@pytest.mark.parametrize("guess", [1000, 1_000_000])
def test_a_wrong_guess_changes_no_byte(guess):
    assert write("plain.ark") == 0 and write("reserved.ark", guess) == guess
    assert Path("reserved.ark").read_bytes() == Path("plain.ark").read_bytes()


def test_nothing_is_reserved_for_a_command():
    assert write("| cat > piped.ark", 1_000_000) == 0 and os.listdir() == ["piped.ark"]
