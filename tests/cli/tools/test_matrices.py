"""What the table tools do beyond Kaldi's: long matrices, limits, and input that Kaldi lets through."""

import resource
import struct
import subprocess
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from commands import PROGRAM, featpipe
from signals import assert_close, frames, stats_of

from featpipe import read_table, write_table
from featpipe.io.formats.objects import read_matrix

LONG = 600_000  # Frames of 16 columns, which make many pieces


def save(name, kind="matrix", **entries):
    with write_table(f"ark:{name}", kind) as table:
        for key, value in entries.items():
            table[key] = value


@pytest.mark.parametrize("weighted", [False, True])
def test_statistics_of_a_long_matrix_are_summed_in_pieces(weighted):
    x = frames(LONG, 16)
    marks = x[:, 1] > x[:, 1].mean() if weighted else np.ones(LONG, bool)
    save("x", u=x)
    save("marks", "vector", u=marks)
    tracemalloc.start()
    try:
        featpipe(f"compute-cmvn-stats {'--weights=ark:marks' * weighted} ark:x ark:out")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(read_matrix("out:2"), stats_of(x[marks]), rtol=1e-6)
    assert peak < x.nbytes * 0.75


def huge(name):
    """A whole matrix of 4.5 GB, in a sparse file."""
    with open(name, "wb") as file:
        file.write(b"u \0BFM " + struct.pack("<bibi", 4, 15_000_000, 4, 80))
        file.truncate(17 + 15_000_000 * 320)


def capped():
    for kind, most in (resource.RLIMIT_DATA, 1 << 30), (resource.RLIMIT_FSIZE, 1 << 20), (resource.RLIMIT_CPU, 20):
        resource.setrlimit(kind, (most, most))


@pytest.mark.parametrize(
    "words",
    [
        ["copy-feats", "ark:huge", "ark:out"],
        ["copy-feats", "ark:cat huge |", "ark:out"],
        ["shift-feats", "tail -c +3 huge |", "out"],
        ["paste-feats", "ark:small", "ark:cat huge |", "ark:out"],
        ["append-vector-to-feats", "ark:tall", "ark:wide", "ark:out"],
    ],
    ids=" ".join,
)
def test_a_matrix_past_the_limit_is_refused_before_memory_or_disk_is_taken(words):
    huge("huge")
    save("small", u=frames(2, 2))
    save("tall", u=frames(50_000, 1))
    save("wide", "vector", u=np.zeros(50_000))
    done = subprocess.run([*PROGRAM, *words], capture_output=True, text=True, preexec_fn=capped, timeout=60)
    assert done.returncode == 255 and "past the limit of 4 GB" in done.stderr
    assert not Path("out").exists()


def test_a_matrix_past_the_limit_still_gives_its_length_and_its_parts():
    huge("huge")
    assert featpipe("feat-to-len ark:huge").stdout == b"15000000\n"
    featpipe("copy-feats huge:2[5:7] out")
    assert read_matrix("out").shape == (3, 80)


@pytest.mark.parametrize(
    ("line", "trouble", "kaldis_keys", "strict_keys"),
    [
        ("matrix-sum ark:in ark:part ark:out", "ark:part has no entry for c", "abc", "a"),
        ("matrix-sum ark:in ark:part ark:out", "b has the shape (4, 3)", "abc", "a"),
        ("compute-cmvn-stats-two-channel sides ark:in ark:out", "has 3 sides", "abc", ""),
        ("compute-cmvn-stats-two-channel pair ark:part ark:out", "has sides of the shapes", "ab", ""),
        ("compute-cmvn-stats-two-channel pair ark:nan ark:out", "loudness is a NaN", "a", ""),
    ],
)
def test_a_partial_result_that_kaldi_writes_is_skipped_when_strict(
    monkeypatch, line, trouble, kaldis_keys, strict_keys
):
    save("in", a=frames(9, 3), b=frames(9, 3), c=frames(9, 3))
    save("nan", a=frames(9, 3), b=frames(9, 3) * np.nan)
    save("part", a=frames(9, 3), b=frames(4, 3))
    Path("sides").write_text("a one A\nb one B\nc one C\n")
    Path("pair").write_text("a one A\nb one B\n")
    assert trouble in featpipe(line).stderr
    assert "".join(dict(read_table("ark:out"))) == kaldis_keys
    Path("out").write_bytes(b"")
    monkeypatch.setenv("FEATPIPE_STRICT", "true")
    assert trouble in featpipe(line, status=1).stderr
    assert "".join(dict(read_table("ark:out"))) == strict_keys


@pytest.mark.parametrize(("strict", "keys"), [("false", "aba"), ("true", "ab")])
def test_a_repeated_key_is_copied_as_kaldi_does_unless_strict(strict, keys):
    Path("in").write_text("a [ 1 ]\nb [ 2 ]\na [ 3 ]\n")
    featpipe(f"copy-feats --strict={strict} ark:in ark:out", status=int(strict == "true"))
    assert "".join(key for key, _ in read_table("ark:out")) == keys


@pytest.mark.parametrize(
    ("line", "content"),
    [
        ("extract-feature-segments ark:in list ark:out", "s a 0 0.2\ns a 0.1 0.3\n"),
        ("compute-cmvn-stats --spk2utt=ark:list ark:in ark:out", "s a a\n"),
    ],
)
def test_a_key_that_a_list_repeats_is_skipped_when_strict(monkeypatch, line, content):
    save("in", a=frames(50, 2))
    Path("list").write_text(content)
    assert "2 done, 0 skipped" in featpipe(line).stderr
    monkeypatch.setenv("FEATPIPE_STRICT", "true")
    assert "1 done, 1 skipped" in featpipe(line, status=1).stderr


def test_subset_feats_reads_only_what_it_copies_but_notices_a_damaged_archive():
    save("in", a=frames(9, 3), b=frames(9, 3))
    Path("list").write_text("other touch ran |\na in:2\n")
    Path("wanted").write_text("a\n")
    assert "1 done, 0 skipped" in featpipe("subset-feats --include=wanted scp:list ark:out").stderr
    assert not Path("ran").exists()
    Path("cut").write_bytes(Path("in").read_bytes()[:-1])
    assert "1 done, 1 skipped" in featpipe("subset-feats --include=wanted ark,p:cut ark:out").stderr


def test_only_a_lenient_tool_clips_in_compression_as_kaldi_does():
    save("in", fits=np.float32([[0, 1]]), wide=np.float32([[0, 2]]))
    flags = "--compress=true --compression-method=7"
    assert "are clipped" in featpipe(f"copy-feats {flags} ark:in ark:out").stderr
    assert list(dict(read_table("ark:out"))) == ["fits", "wide"]
    for line in f"copy-feats --strict {flags} ark:in ark:out", f"run {flags} ark:in ark:out reverse":
        assert "skipped wide" in featpipe(line, status=1).stderr
        assert list(dict(read_table("ark:out"))) == ["fits"]


def test_only_a_lenient_tool_writes_an_scp_that_points_into_a_pipe():
    save("in", a=frames(2, 2))
    assert "not a file" in featpipe("run ark:in ark,scp:-,list reverse", status=255).stderr
    assert not Path("list").exists()
    assert "not a file" in featpipe("copy-feats ark:in ark,scp:-,list").stderr


@pytest.mark.parametrize("location", ["in:3", "absent.mat", "false |"])
def test_a_pipe_gets_all_the_matrices_before_one_that_cannot_be_read(location):
    save("in", a=frames(9, 3))
    Path("list").write_text(f"a in:2\nbad {location}\nc in:2\n")
    assert featpipe("copy-feats scp:list ark:-", status=255).stdout == Path("in").read_bytes()


@pytest.mark.parametrize("location", ["in:3", "touch ran |"])
def test_subset_feats_neither_runs_nor_blames_what_follows_its_last_entry(location):
    save("in", a=frames(9, 3))
    Path("list").write_text(f"a in:2\nbad {location}\n")
    assert "1 done, 0 skipped" in featpipe("subset-feats --n=1 scp,p:list ark:out").stderr
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "line",
    [
        "compute-cmvn-stats ark:in ark:out",
        "compute-cmvn-stats --weights=ark:ones ark:in ark:out",
        "compute-vad --vad-energy-threshold=-99 ark:in ark:out",
    ],
)
def test_a_nan_skips_its_utterance_and_touches_no_other(line, device):
    good, bad = frames(9, 3), frames(9, 3, seed=1)
    bad[4, 0] = np.nan
    save("in", bad=bad, good=good)
    save("ones", "vector", bad=np.ones(9), good=np.ones(9))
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
        ("compute-cmvn-stats ark:in out", "b: it has dimension 4"),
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


def test_segments_in_any_order_and_of_any_length_get_their_own_rows(rng):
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
