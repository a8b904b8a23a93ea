from pathlib import Path

import pytest
from signals import frames

import featpipe as fp
from featpipe.execution.program import Program
from featpipe.io.corpora.layouts import open_corpus
from featpipe.io.corpora.settings import Reading
from featpipe.io.corpora.source import Estimate
from featpipe.jobs.batch import placement
from featpipe.jobs.settings import JobOptions
from featpipe.jobs.task import Task


def estimate(name, kind="audio"):
    with open_corpus(name, Reading(kind)) as source:
        return source.estimate()


def chosen(size, earlier=None, **task):
    return placement.choose_device(
        JobOptions(num_threads=1), Task(Program([fp.Fbank()]), "", **task), lambda: size, earlier
    )


@pytest.mark.parametrize(("hours", "problem", "device"), [(1, None, "cpu"), (900, None, "cuda"), (900, "none", "cpu")])
def test_auto_takes_the_gpu_only_for_a_job_that_repays_its_start(monkeypatch, hours, problem, device):
    started = []
    monkeypatch.setattr(placement, "gpu_problem", lambda *_: started.append(True) or problem)
    assert chosen(Estimate(1, hours)) == device
    assert bool(started) == (hours > 1)


def test_auto_counts_decoding_and_compressing(monkeypatch):
    monkeypatch.setattr(placement, "gpu_problem", lambda *_: None)
    hours = 30
    assert chosen(Estimate(1, hours)) == "cpu"
    assert chosen(Estimate(1, hours, flac_share=1)) == chosen(Estimate(1, hours), compression=1) == "cuda"


def test_auto_takes_the_gpu_for_fewer_hours_of_mp3_than_of_flac(monkeypatch):
    monkeypatch.setattr(placement, "gpu_problem", lambda *_: None)
    for name, size in ("a.flac", 63_000_000), ("a.mp3", 23_000_000):  # An hour
        with open(name, "wb") as file:
            file.truncate(size)
        Path(f"{name}.txt").write_text(f"{name}\n" * 6)
    assert [chosen(estimate(f"{name}.txt")) for name in ("a.flac", "a.mp3")] == ["cpu", "cuda"]


def test_a_resumed_job_stays_on_its_device():
    assert chosen(Estimate(1, 1), "cuda") == "cuda"


def test_lists_and_archives_are_sized_from_a_sample():
    with open("a.wav", "wb") as file:
        file.truncate(360 * 32000)
    Path("wav.scp").write_text("".join(f"u{n} a.wav\n" for n in range(30)))
    Path("files.txt").write_text("a.wav\n" * 30)
    assert estimate("scp:wav.scp") == estimate("files.txt") == Estimate(30, 3)
    with fp.write_table("ark,scp:a.ark,a.scp") as table:
        for number in range(36):
            table[f"u{number:02}"] = frames(100, 80)
    for source in ("ark:a.ark", "scp:a.scp"):
        assert estimate(source, "matrix") == Estimate(36, pytest.approx(0.01, rel=0.01))


def test_an_estimate_runs_no_command():
    Path("wav.scp").write_text("a touch ran |\n")
    assert estimate("scp:wav.scp").utterances == 1
    assert not Path("ran").exists()
