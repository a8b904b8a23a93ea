"""What the benchmark command checks and reports; never how long anything takes."""

import importlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from commands import featpipe
from signals import speech

import featpipe as fp

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "scripts"))
measuring, results = (importlib.import_module(f"benchmarks.{name}") for name in ("measuring", "results"))
RESULT = results.Result("one-core/fbank", "A machine", "`work`", 0.5, "Kaldi", 3.0, faster=5)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark takes Linux")


def benchmark(words, status=0):
    ended = subprocess.run([sys.executable, ROOT / "scripts/benchmark", *words.split()], capture_output=True, text=True)
    assert ended.returncode == status, ended.stderr
    return ended.stdout + ended.stderr


def run(words, status=0):
    """Runs rows on a tiny corpus, with the folder `kaldi` for Kaldi's programs."""
    for folder in "speech", "kaldi":
        os.makedirs(folder, exist_ok=True)
    soundfile.write("speech/a.flac", speech(2), 16000)
    flags = "--speech=speech --kaldi=kaldi --scratch=. --scale=0.0001 --runs=1 --save=saved.jsonl"
    printed = benchmark(f"run {flags} {words}", status)
    assert not list(Path().glob("featpipe-*"))
    return printed, {result.name: result for result in results.load([Path("saved.jsonl")])}


def as_kaldi(script):
    os.mkdir("kaldi")
    Path("kaldi/compute-fbank-feats").write_text(f"#!/bin/sh\n{'#' * 1024}\n{script}\n")  # Too long for a shim
    Path("kaldi/compute-fbank-feats").chmod(0o755)


def test_a_peer_that_agrees_gives_a_saved_result():
    as_kaldi('featpipe compute-fbank-feats "$@"')
    printed, saved = run("one-core/fbank")
    assert saved["one-core/fbank"].difference == 0 and "a trial" in printed
    assert results.markdown(list(saved.values())) in printed


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ('featpipe compute-fbank-feats --window-type=hamming "$@"', "values differ"),
        ("touch $OUT.scp", "are not the 1 of its input"),
        ("echo broken; exit 1", "failed: broken"),
    ],
)
def test_a_row_that_fails_gives_no_figure_and_stops_no_other(script, reason):
    as_kaldi(script)
    printed, saved = run("one-core/fbank limits/memory-recording", status=1)
    assert reason in saved["one-core/fbank"].problem and "`one-core/fbank` failed" in printed
    assert saved["limits/memory-recording"].ours > 10


def test_a_row_that_hangs_is_ended():
    as_kaldi("sleep 600")
    assert "--timeout" in run("--timeout=3 one-core/fbank", status=1)[1]["one-core/fbank"].problem


def test_a_shim_is_not_taken_for_kaldi():
    featpipe("shims kaldi")
    printed, saved = run("one-core/fbank")
    assert "shim" in saved["one-core/fbank"].problem and "`one-core/fbank` was skipped" in printed


def test_another_version_takes_the_place_of_the_peer():
    if not any(Path(fp.__path__[0]).glob("native/*.so")):
        pytest.skip("the C kernels are not built")
    shutil.copytree(fp.__path__[0], "other/featpipe")
    with open("other/featpipe/__init__.py", "a") as file:
        file.write("_ballast = b'x' * 300_000_000\n")
    result = run("--against=other limits/memory-recording")[1]["limits/memory-recording"]
    assert result.peer == "the other version" and result.ours < 300 < result.theirs
    Path("benchmarks.jsonl").touch()
    assert "do not belong" in benchmark("publish saved.jsonl --docs=.", status=2)


@pytest.mark.parametrize(
    ("theirs", "message"),
    [([[0, 0.2]], "50.000% of the values"), ([[0, np.nan]], "up to nan"), ([[0]], "shapes"), ([[0, 0]] * 2, "shapes")],
)
def test_outputs_that_differ_are_refused(theirs, message):
    with pytest.raises(measuring.Failure, match=message):
        measuring.largest_difference([np.zeros(2)], theirs, measuring.Tolerance(0.1))


def test_an_allowed_outlier_is_still_reported():
    assert measuring.largest_difference([np.zeros(2)], [[0, 3]], measuring.Tolerance(0.1, outliers=0.5)) == 3


@pytest.mark.parametrize(
    ("changes", "cells"),
    [
        ({"start_up": 0.1}, "| 500 ms + 100 ms | Kaldi: 3.00 s | 6.00 x faster | 5 x |"),
        ({"ours": 6.0}, "| 2.00 x **slower** | 5 x, **missed** |"),
        ({"ours": 7.5, "faster": None, "at_most": 2}, "| 2.50 x | at most 2 x, **missed** |"),
    ],
)
def test_the_table_says_where_a_peer_is_ahead(changes, cells):
    assert cells in results.line(RESULT._replace(**changes))


def test_publishing_replaces_only_the_rows_that_were_measured():
    pytest.importorskip("matplotlib")
    pitch = RESULT._replace(name="one-core/pitch", ours=0.125)
    Path("benchmarks.jsonl").write_text(results.as_json([RESULT, pitch]))
    Path("new.jsonl").write_text(results.as_json([RESULT._replace(ours=0.25), pitch._replace(problem="failed")]))
    Path("benchmarks.md").write_text("before\n<!-- results -->\nstale\n<!-- end of results -->\nafter\n")
    benchmark("publish new.jsonl --docs=.")
    page = Path("benchmarks.md").read_text()
    assert page.startswith("before") and page.endswith("after\n")
    assert "250 ms" in page and "125 ms" in page and "500 ms" not in page and "stale" not in page
    assert "fbank, against Kaldi" in Path("speed.svg").read_text()


def test_the_manual_shows_the_published_results():
    tables = results.markdown(results.load([ROOT / "docs/benchmarks.jsonl"]))
    assert tables in (ROOT / "docs/benchmarks.md").read_text()


def test_results_of_another_version_are_refused():
    Path("a.jsonl").write_text(json.dumps({"version": 3}))
    assert "results of version 2" in benchmark("publish a.jsonl", status=1)


def test_rows_are_chosen_by_pattern():
    assert list(run("limits/memory-*")[1]) == ["limits/memory-recording", "limits/memory-tar"]
    assert "no group or row matches nothing" in benchmark("run --speech=. --scratch=. nothing", status=2)
