"""What the table tools do beyond Kaldi's: long matrices in pieces, and input that Kaldi lets through."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from commands import featpipe
from signals import assert_close, frames, stats_of

from featpipe import read_table, write_table
from featpipe.io.formats.objects import read_matrix

LONG = 600_000  # Frames of 16 columns, which make many pieces


def save(name, kind="matrix", **entries):
    with write_table(f"ark:{name}", kind) as table:
        for key, value in entries.items():
            table[key] = value


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    folder, x = tmp_path_factory.mktemp("long"), frames(LONG, 16)
    marks = np.float32(x[:, 1] > x[:, 1].mean())
    marks[1000:300_000] = 0
    save(folder / "x", u=x)
    save(folder / "marks", "vector", u=marks)
    save(folder / "vector", "vector", u=x[0])
    (folder / "segments").write_text("u u 1 5000.02\n")
    return folder, x, marks


@pytest.mark.parametrize(
    "line, expected",
    [
        ("subset-feats ark:{0}/x ark:out", lambda x, _: x),
        ("paste-feats ark:{0}/x ark:{0}/x ark:out", lambda x, _: np.hstack([x, x])),
        ("concat-feats {0}/x:2 {0}/x:2 out", lambda x, _: np.vstack([x, x])),
        ("append-vector-to-feats ark:{0}/x ark:{0}/vector ark:out", lambda x, _: np.hstack([x, x[[0] * LONG]])),
        ("extract-feature-segments ark:{0}/x {0}/segments ark:out", lambda x, _: x[100:500_000]),
        ("select-voiced-frames ark:{0}/x ark:{0}/marks ark:out", lambda x, marks: x[marks > 0]),
        ("copy-matrix --scale=2 ark:{0}/x ark:out", lambda x, _: 2 * x),
        ("matrix-sum --scale2=2 ark:{0}/x ark:{0}/x ark:out", lambda x, _: 3 * x),
        ("compute-cmvn-stats ark:{0}/x ark:out", lambda x, _: stats_of(x)),
        ("compute-cmvn-stats --weights=ark:{0}/marks ark:{0}/x ark:out", lambda x, marks: stats_of(x[marks > 0])),
    ],
)
def test_a_long_matrix_passes_in_pieces(long, line, expected):
    folder, x, marks = long
    tracemalloc.start()
    try:
        featpipe(line.format(folder))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    got = read_matrix("out:2" if "ark:out" in line else "out")
    assert np.allclose(got, want := expected(x, marks), rtol=1e-6, atol=0) and got.shape == want.shape
    assert peak < x.nbytes * 0.75


@pytest.mark.parametrize(
    "line",
    [
        "compute-cmvn-stats ark:in ark:out",
        "compute-cmvn-stats --weights=ark:ones ark:in ark:out",
        "compute-cmvn-stats-two-channel sides ark:in ark:out",
        "compute-vad --vad-energy-threshold=-99 ark:in ark:out",
    ],
)
def test_a_nan_skips_its_utterance_and_touches_no_other(line, device):
    good, bad = frames(9, 3), frames(9, 3, seed=1)
    bad[4, 0] = np.nan
    save("in", bad=bad, good=good)
    save("ones", "vector", bad=np.ones(9), good=np.ones(9))
    Path("sides").write_text("bad call A\ngood call B\n")
    name, rest = line.split(maxsplit=1)
    featpipe(f"{name} --device={device} --strict --failed-keys=failed {rest}", status=1)
    [(key, value)] = read_table("ark:out", "vector" if "vad" in line else "matrix")
    assert key == "good" and Path("failed").read_text().startswith("bad ")
    assert_close(value, np.ones(9) if "vad" in line else stats_of(good))


def test_a_total_leaves_out_a_nan():
    save("in", a=np.ones((2, 2)), b=np.full((2, 2), np.nan), c=np.ones((2, 2)))
    assert "skipped b" in featpipe("matrix-sum ark:in out").stderr
    assert_close(read_matrix("out"), np.full((2, 2), 2))


def test_the_dimension_is_not_that_of_an_empty_utterance():
    save("in", short=np.zeros((0, 0)), long=frames(2, 7))
    assert featpipe("feat-to-dim ark:in -").stdout == b"7\n"


@pytest.mark.parametrize(
    "line, message",
    [
        ("compute-cmvn-stats ark:in out", "b has dimension 4"),
        ("concat-feats in:2 wide out", "wide has 5 columns"),
        ("matrix-sum in:2 wide out", "wide has the shape (1, 5)"),
        ("copy-matrix --apply-power=0.5 wide out", "negative"),
        ("copy-feats --compress wide out", "for tables"),
        ("modify-cmvn-stats 7 ark:in ark:out", "7"),
        ("paste-feats in ark:in ark:out", "did you mean ark:in?"),
        ("subset-feats --allow-commands=false '--include=echo a |' ark:in ark:out", "allow-commands"),
    ],
)
def test_input_that_makes_no_sense_is_refused_and_nothing_is_written(line, message):
    save("in", a=frames(2, 3), b=frames(2, 4))
    Path("wide").write_text("[ 1 2 3 4 -5 ]")
    assert message in featpipe(line, status=255).stderr.partition("ERROR")[2]
    assert not Path("out").exists()


def test_no_statistics_are_written_for_no_frames():
    save("in", short=np.zeros((0, 0)))
    featpipe("compute-cmvn-stats ark:in out", status=1)
    assert not Path("out").exists()


def test_a_side_may_stand_in_two_calls():
    save("in", a=frames(9, 4), b=frames(9, 4) + 1, c=frames(9, 4) - 1)
    Path("sides").write_text("a one A\nb one B\na two A\nc two B\n")
    featpipe("copy-feats ark:in ark,scp:all,list")
    featpipe("compute-cmvn-stats-two-channel sides scp:list ark:out")
    counts = [(key, stats[0, -1]) for key, stats in read_table("ark:out")]
    assert counts == [("a", pytest.approx(0.09)), ("b", 9), ("a", 9), ("c", pytest.approx(0.09))]
