import itertools
import os
import queue
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest
from commands import PROGRAM, featpipe

import featpipe as fp

distributed = pytest.importorskip("distributed")

JOB = (
    "run --device=cpu --shards=3 --utt2spk=ark:utt2spk --strict=false --failed-keys=out/failed --write-stats=out/stats"
    " --write-utt2dur=ark,t:out/durations scp:wav.scp ark,scp:out/JOB.ark,out/feats.scp"
)


def in_process(workers=1):
    places = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    return distributed.LocalCluster(n_workers=workers, threads_per_worker=1, processes=False, **places)


def test_a_cluster_gives_one_machines_bytes_even_if_a_worker_is_killed(corpus):
    corpus.list(u01="absent.wav", u09="if mkdir killed 2>/dev/null; then kill -9 $PPID; fi; cat audio/u09.wav |")
    os.mkdir("out")
    featpipe(f"{JOB} --num-threads=2 --scheduler=local")
    assert Path("killed").exists()
    os.rename("out", "spread")
    os.mkdir("out")
    featpipe(JOB)
    assert corpus.files("spread") == corpus.files("out")


def test_a_workers_error_ends_the_job_and_leaves_nothing(corpus):
    os.mkdir("out")
    Path("wav.scp").write_text(Path("wav.scp").read_text() + "bad\x01key audio/u00.wav\n")
    with in_process() as cluster:
        done = featpipe(f"{JOB} --scheduler={cluster.scheduler_address}", status=255)
    assert "wav.scp line 15" in done.stderr and os.listdir("out") == []


def test_a_shard_that_the_client_cannot_see_is_an_error(corpus):
    class Unshared(distributed.SchedulerPlugin):
        """Takes the worker's files away before the client hears that they are done."""

        def transition(self, key, start, finish, *_, **__):
            for path in Path("out").glob(".*journal*") if finish == "memory" else ():
                path.unlink()

    os.mkdir("out")
    with in_process() as cluster:
        cluster.scheduler.add_plugin(Unshared())
        done = featpipe(f"{JOB} --shards=1 --scheduler={cluster.scheduler_address}", status=255)
    assert "cannot be seen here" in done.stderr and not Path("out/feats.scp").exists()


def test_one_machine_does_not_go_on_from_a_clusters_work(corpus, small_batches):
    os.mkdir("out")
    small_batches()
    Path("wav.scp").write_text(Path("wav.scp").read_text() + "bad\x01key audio/u00.wav\n")
    with in_process() as cluster:
        featpipe(f"{JOB} --resume=true --scheduler={cluster.scheduler_address}", status=255)
    corpus.list()
    assert "another --scheduler" in featpipe(f"{JOB} --resume=true", status=255).stderr
    featpipe(JOB)
    assert not [name for name in os.listdir("out") if name.startswith(".")]


def once(path, action):
    """Call `action` in a thread when the file appears."""

    def wait():
        deadline = time.monotonic() + 120
        while not Path(path).exists() and time.monotonic() < deadline:
            time.sleep(0.02)
        action()

    threading.Thread(target=wait, daemon=True).start()


@pytest.mark.parametrize("how", ["gracefully", "terminated"])
def test_a_worker_that_retires_in_mid_shard_hands_its_work_on(corpus, how):
    # The first worker to get here waits until its successor has come, and so holds the shard's lock until then.
    waits = "if mkdir first 2>/dev/null; then echo $PPID > pid; touch reached; sleep 3; fi"
    corpus.list(u09=f"{waits}; cat audio/u09.wav |")
    os.mkdir("out")
    places = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **places) as cluster:

        def retire():
            pid = int(Path("pid").read_text())
            if how == "terminated":
                os.kill(pid, signal.SIGTERM)
                return
            with distributed.Client(cluster, set_as_default=False) as client:
                busy = [address for address, own in client.run(os.getpid).items() if own == pid]
                client.run(
                    lambda dask_worker: dask_worker.loop.add_callback(dask_worker.close_gracefully), workers=busy
                )

        once("reached", retire)
        featpipe(f"{JOB} --scheduler={cluster.scheduler_address}")
    os.rename("out", "spread")
    os.mkdir("out")
    featpipe(JOB)
    assert Path("reached").exists() and corpus.files("spread") == corpus.files("out")


def test_a_cluster_without_workers_says_so_and_goes_on_when_one_joins(corpus, monkeypatch):
    waits, wait = itertools.count(), distributed.wait

    def briefly(futures, timeout, return_when):
        if next(waits) == 1:  # A worker joins after the first wait.
            cluster.scale(1)
        return wait(futures, 0.05, return_when)

    os.mkdir("out")
    monkeypatch.setattr(distributed, "wait", briefly)
    with in_process(workers=0) as cluster:
        assert "has no workers" in featpipe(f"{JOB} --scheduler={cluster.scheduler_address}").stderr
    assert len(Path("out/feats.scp").read_text().splitlines()) == len(corpus.keys)


def test_jobs_from_two_folders_on_one_threaded_worker_read_their_own_files(corpus):
    here = os.getcwd()
    for folder, key in ("train", "u00"), ("dev", "u01"):
        os.mkdir(folder)
        os.link(f"audio/{key}.wav", f"{folder}/x.wav")
    waits = f"touch {here}/first; for n in $(seq 30); do [ -e {here}/second ] && break; sleep 0.1; done"
    Path("train/wav.scp").write_text(f"a {waits}; cat x.wav |\nb x.wav\n")
    Path("dev/wav.scp").write_text(f"c touch {here}/second; sleep 0.3; cat x.wav |\n")
    places = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **places) as cluster:
        words = [
            *PROGRAM,
            "run",
            f"--scheduler={cluster.scheduler_address}",
            "--device=cpu",
            "scp:wav.scp",
            "ark:f.ark",
        ]
        first, statuses = subprocess.Popen(words, cwd="train"), queue.Queue()
        once("first", lambda: statuses.put(subprocess.run(words, cwd="dev", timeout=120).returncode))
        assert (first.wait(120), statuses.get(timeout=120)) == (0, 0)
    lengths = [[len(rows) for _, rows in fp.read_table(f"ark:{folder}/f.ark")] for folder in ("train", "dev")]
    assert lengths == [[58, 58], [29]]


def test_workers_cannot_share_a_pipe(corpus):
    assert "must be a file" in featpipe("run --scheduler=local 'scp:cat wav.scp |' ark:out.ark", status=255).stderr
