import os
import sys
import threading
from pathlib import Path

import pytest

from featpipe.io.files import reservation
from featpipe.io.files.transaction import Outputs


@pytest.mark.skipif(sys.platform != "linux", reason="needs fallocate")
@pytest.mark.parametrize("guess", [2000, 2_000_000])
def test_a_wrong_guess_changes_no_byte(monkeypatch, guess):
    monkeypatch.setattr(reservation, "STEP_BYTES", 1000 if guess < 9999 else 1 << 20)
    with Outputs() as outputs:
        file, others = outputs.open("a"), set(threading.enumerate())
        with reservation.reserving(file, guess):
            for thread in set(threading.enumerate()) - others:
                thread.join()
        assert os.path.getsize(".a.partial") == guess
        file.write(b"x" * 99_999)
    assert Path("a").read_bytes() == b"x" * 99_999
