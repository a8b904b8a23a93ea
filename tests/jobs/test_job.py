import os
import signal
import subprocess
from pathlib import Path

import pytest
from commands import PROGRAM

from featpipe.errors import DataError, FeatpipeWarning
from featpipe.jobs.job import Job
from featpipe.jobs.settings import JobOptions

pytestmark = pytest.mark.filterwarnings("ignore::featpipe.errors.FeatpipeWarning")


@pytest.mark.parametrize(
    ("done", "skipped", "strict", "status"), [(1, 0, True, 0), (1, 1, False, 0), (1, 1, True, 1), (0, 0, False, 1)]
)
def test_status_follows_the_counts_and_outputs_are_published_regardless(done, skipped, strict, status):
    with Job(JobOptions(strict=strict, failed_keys="failed")) as job:
        job.outputs.open("out").write(b"data")
        job.done(done)
        for _ in range(skipped):
            job.skip("key", "two\nlines")
    assert job.status == status and Path("out").read_text() == "data"
    assert Path("failed").read_text() == "key two lines\n" * skipped


def test_a_job_that_skips_everything_leaves_earlier_files_and_says_why():
    Path("out").write_text("earlier")
    with Job(JobOptions(failed_keys="failed")) as job:
        job.outputs.open("out")
        job.skip("key", "reason")
    assert job.status == 1 and sorted(os.listdir()) == ["failed", "out"]
    assert Path("out").read_text() == "earlier" and Path("failed").read_text() == "key reason\n"


def test_a_skip_is_reported_from_the_fields_of_its_error():
    with Job(JobOptions(failed_keys="failed")) as job, pytest.warns(FeatpipeWarning):
        job.skip("a", DataError("two\nlines", where="wav.scp line 3", key="a"))
        job.skip("b", DataError("no such file", where="wav.scp line 4", key="recording"))
    assert Path("failed").read_text() == "a wav.scp line 3: two lines\nb wav.scp line 4, recording: no such file\n"


@pytest.mark.parametrize(("flag", "inherited", "threads"), [(0, "", 1), (0, "4,2", 4), (3, "4", 3), (0, "many", 1)])
def test_threads_come_from_the_flag_or_else_the_environment(monkeypatch, flag, inherited, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", inherited)
    assert JobOptions(num_threads=flag).threads == threads


@pytest.mark.parametrize(("number", "threads"), [(signal.SIGTERM, 1), (signal.SIGINT, 3), (signal.SIGHUP, 3)])
def test_a_signal_leaves_no_file_and_no_command(corpus, number, threads):
    corpus.list(u07=f"echo $$ > pid; sleep 0.2; kill -{int(number)} $PPID; exec sleep 100 |")
    os.mkdir("out")
    words = [*PROGRAM, "run", f"--num-threads={threads}", "scp:wav.scp", "ark,scp:out/a.ark,out/a.scp"]
    done = subprocess.run(
        words, capture_output=True, timeout=60, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)
    )
    assert done.returncode == -number and done.stderr == b"" and os.listdir("out") == []
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid").read_text()), 0)


def test_a_failed_write_ends_the_job_while_its_input_is_still_open():
    words = [*PROGRAM, "copy-feats", "--num-threads=2", "ark:-", "ark:-"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdout.close()
        process.stdin.write(b"key [\n 1 2 ]\n")
        assert process.wait(60) == 128 + signal.SIGPIPE
