import itertools
import os
import re

import pytest
from commands import featpipe


@pytest.fixture(autouse=True)
def slowly(monkeypatch, small_batches):
    """A second passes whenever the bar looks at its clock."""
    small_batches()
    monkeypatch.setattr("tqdm.std.time", itertools.count(1).__next__)


def test_a_terminal_sees_hours_speed_and_time_left(corpus, monkeypatch):
    monkeypatch.setattr(os, "isatty", lambda descriptor: descriptor == 2)
    shown = featpipe("run scp:wav.scp ark:out.ark").stderr
    assert re.search(r"100% \|.+\| 0\.0 h done, [\d,]+ x real time, 00:00 left", shown)
    assert "\r" not in featpipe("run --progress=false scp:wav.scp ark:out.ark").stderr


def test_a_log_sees_no_bar(corpus):
    assert featpipe("run scp:wav.scp ark:out.ark").stderr == "LOG (run): 14 done, 0 skipped\n"
