import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from corpora import flac, save, tar_of
from examples import ROOT, blocks, run_python, run_shell
from signals import speech

KEYS = [f"u{number:02}" for number in range(60)]
# Runs the page's script. It notes the keys of each step, and kills its rank at the step that it is told.
WATCHED = """
import json, os, runpy, signal, sys
from featpipe.training.loader import Loader

def watched(loader, batches=Loader.__iter__):
    for step, batch in enumerate(batches(loader)):
        with open(f"keys.{os.environ['WORLD_SIZE']}.{os.environ['RANK']}", "a") as file:
            print(json.dumps(batch.keys), file=file)
        if step == int(sys.argv[1]) and os.environ["RANK"] == "0":
            os.kill(os.getpid(), signal.SIGKILL)
        yield batch

Loader.__iter__ = watched
runpy.run_path("train.py")
"""


@pytest.fixture(autouse=True)
def shards(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for shard in range(3):
        waves = {key: speech(0.4 + int(key[1:]) / 100, shard) for key in KEYS[shard::3]}
        members = [[(f"{key}.flac", flac(wave)), (f"{key}.text", key.encode())] for key, wave in waves.items()]
        save(f"train/{shard}.tar", tar_of(dict(member for pair in members for member in pair)))


def test_the_examples_hold():
    run_shell("".join(blocks("training.md", "sh")))
    run_python("training.md")


def torchrun(ranks, killed_at):
    """The exit status, and the batches of each rank."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    words = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *address]
    loopback = socket.if_nameindex()[0][1]
    settings = {"PYTHONPATH": str(ROOT), "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": loopback}
    done = subprocess.run([*words, "watched.py", str(killed_at)], env=os.environ | settings, timeout=300, check=False)
    logs = (Path(f"keys.{ranks}.{rank}").read_text().splitlines() for rank in range(ranks))
    return done.returncode, [list(map(json.loads, lines)) for lines in logs]


def test_the_script_is_killed_and_finishes_its_epoch_on_other_ranks():
    torch = pytest.importorskip("torch")
    [script] = blocks("training.md", 'python title="train.py"')
    save("train.py", re.sub(r"SAVE_EVERY = .*", "SAVE_EVERY = 1, 3, 2", script)), save("watched.py", WATCHED)
    status, before = torchrun(2, killed_at=3)
    assert status != 0 and len(before[0]) == 4
    status, after = torchrun(3, killed_at=-1)
    assert status == 0 and len({len(batches) for batches in after}) == 1
    saved = [batches[:2] for batches in before]
    assert sorted(key for batches in saved + after for batch in batches for key in batch) == KEYS
    assert torch.load("checkpoint.pt")["optimizer"]["state"][0]["step"] == 2 + len(after[0])
