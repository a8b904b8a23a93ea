"""What the table tools do beyond Kaldi's: long matrices in pieces, and input that Kaldi lets through."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from commands import featpipe
from signals import assert_close, frames, stats_of

from featpipe import read_table, write_table
from featpipe.io import limits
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


@pytest.mark.parametrize("source", ["ark:in", "scp:list", "'ark:cat in |'"])
def test_a_total_of_many_matrices_leaves_out_only_the_odd_ones(source, rng):
    table = {f"s{n}": rng.normal(size=(2, 3)) for n in range(200)}
    odd = {"s0": np.zeros((0, 0)), "s50": np.full((2, 3), np.inf), "s120": np.ones((3, 2)), "s121": np.ones((3, 2))}
    with write_table("ark,scp:in,list") as written:
        for key, matrix in (table | odd).items():
            written[key] = matrix
    assert "196 done, 4 skipped" in featpipe(f"matrix-sum {source} out").stderr
    assert read_matrix("out").tolist() == np.float32(sum(x for key, x in table.items() if key not in odd)).tolist()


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


def test_segments_in_any_order_and_of_any_length_get_their_own_rows(rng, monkeypatch):
    monkeypatch.setattr(limits, "PIECE_BYTES", 40 * 8)
    table = {"a": frames(100, 2), "b": frames(100, 2, seed=1)}
    save("in", **table)
    spans = [("a", first, first + 5) for first in range(0, 90, 4)] + [("lost", 0, 5), ("a", 2, 9), ("a", 0, 100)]
    spans += [("ab"[index // 3 % 2], *sorted(rng.choice(100, 2, replace=False))) for index in range(40)]
    Path("cuts").write_text("".join(f"{n} {key} {a / 100} {b / 100}\n" for n, (key, a, b) in enumerate(spans)))
    featpipe("extract-feature-segments --snip-edges=false --min-segment-length=0 ark:in cuts ark:out")
    expected = [(str(n), table[key][a:b].tolist()) for n, (key, a, b) in enumerate(spans) if key in table]
    assert [(key, x.tolist()) for key, x in read_table("ark:out")] == expected


@pytest.mark.parametrize("source", ["ark:in", "'ark:cat in |'"])
@pytest.mark.parametrize("convert", [False, True])
def test_statistics_of_mixed_widths_and_types_are_each_modified(source, convert):
    table = {f"s{'x' * (n % 3)}{n}": stats_of(frames(5 + n, 2 + n // 7)) for n in range(20)}
    table["sx10"], table["s3"] = np.float32(table["sx10"]), table["s3"] * 0
    save("in", **table)
    done = featpipe(f"modify-cmvn-stats --convert-to-mean-and-var={'true' if convert else 'false'} 1 {source} ark:out")
    written = dict(read_table("ark:out"))
    assert list(written) == [key for key in table if not convert or key != "s3"]
    assert ("skipped s3" in done.stderr) == convert
    for key, got in written.items():
        stats = np.array(table[key], np.float64)
        stats[:, 1] = 0, stats[0, -1]
        if convert:
            mean, square = stats[:, :-1] / stats[0, -1]
            stats = np.stack([mean, square - mean**2])
        assert_close(got, stats, atol=0)


def test_a_list_that_mixes_archives_forms_and_ranges_is_copied_in_order():
    x = frames(3000, 2)
    with write_table("ark,scp:a.ark,a.scp") as first, write_table("ark,scp:b.ark,b.scp") as second:
        first["a"], first["empty"], first["c"], second["b"], second["double"] = x, x[:0], x[:7], x + 1, np.float64(x)
    a, empty, c, b, double = (Path("a.scp").read_text() + Path("b.scp").read_text()).splitlines()
    Path("all.scp").write_text("\n".join([a, b, empty, double, f"part {a.split()[1]}[1:2]", c]))
    featpipe("copy-feats scp:all.scp ark:out")
    expected = {"a": x, "b": x + 1, "empty": x[:0], "double": x, "part": x[1:3], "c": x[:7]}
    assert [(key, y.tobytes()) for key, y in read_table("ark:out")] == [(k, y.tobytes()) for k, y in expected.items()]
