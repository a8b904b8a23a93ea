"""Voice activity and weights, which have a value for each frame."""

from pathlib import Path

import numpy as np
import pytest
from commands import featpipe, save
from signals import assert_close, frames, stats_of

from featpipe import read_table, write_table


def save_vectors(wspecifier, **vectors):
    with write_table(wspecifier, "vector") as table:
        for key, vector in vectors.items():
            table[key] = vector


@pytest.fixture(scope="module")
def energies(tmp_path_factory):
    """A folder with the same energies alone, and as the first of so many columns that no batch holds an utterance."""
    folder, energy = tmp_path_factory.mktemp("energies"), np.random.default_rng(0).normal(10, 4, (2500, 1))
    for name, columns in ("narrow", 1), ("wide", 4000):
        table = {"a": energy, "silent": 0 * energy, "short": energy[:1] + 20}
        save(folder / name, **{key: np.broadcast_to(x, (len(x), columns)) for key, x in table.items()})
    return folder


@pytest.mark.parametrize(("sink", "omit"), [("ark:out", "false"), ("ark,t:out", "true"), ("npy:out", "true")])
def test_long_voice_activity_is_written_with_the_same_bytes_and_counts(energies, sink, omit):
    def outcome(name):
        done = featpipe(f"compute-vad --print-args=false --omit-unvoiced-utts={omit} ark:{energies / name} {sink}")
        files = {path.name: path.read_bytes() for path in Path().glob("out/*.npy")} or Path("out").read_bytes()
        Path("out").rename(name)
        return done.stderr.splitlines()[-2:], files, done.stderr

    long, usual = outcome("wide"), outcome("narrow")
    assert long[:2] == usual[:2]
    assert ("skipped silent" if omit == "true" else "no frame of silent") in long[2]


@pytest.mark.parametrize("marks", ["ark:marks", "'ark,s,cs:cat marks |'", "ark:marks.txt"])
def test_voiced_frames_are_kept(marks, rng):
    x, voiced = frames(1000, 3), np.float32(rng.random(1000) > 0.3)
    voiced[:70] = voiced[200:500] = voiced[900:] = 0
    save("in", a=x, b=x, c=x)
    for wspecifier in "ark:marks", "ark,t:marks.txt":
        save_vectors(wspecifier, a=voiced, b=0 * voiced, c=np.ones(1000))
    assert "skipped b: no frame is voiced" in featpipe(f"select-voiced-frames ark:in {marks} ark:out").stderr
    assert [(key, y.tolist()) for key, y in read_table("ark:out")] == [("a", x[voiced > 0].tolist()), ("c", x.tolist())]


@pytest.mark.parametrize("source", ["ark:in", "scp:list", "'ark:cat in |'"])
def test_weights_go_with_their_own_utterance_and_a_misfit_is_named(device, source, rng):
    table = {key: frames(100 + n, 3, seed=n) for n, key in enumerate(["a", "few", "b", "many", "lost", "c"])}
    weights = {key: np.float32(rng.random(len(x)) > 0.5) for key, x in table.items() if key != "lost"}
    save_vectors("ark:weights", **weights | {"few": np.ones(50), "many": np.ones(104)})
    with write_table("ark,scp:in,list") as listed:
        for key in [*table, "a", "a"]:
            listed[key] = table[key]
    flags = f"--device={device} --num-threads=3 --weights=ark:weights --failed-keys=failed"
    featpipe(f"compute-cmvn-stats {flags} {source} ark:out")
    got = list(read_table("ark:out"))
    assert [key for key, _ in got] == list("abcaa")
    for key, stats in got:
        assert_close(stats, stats_of(table[key][weights[key] > 0]), rtol=1e-6)
    few, many, lost = Path("failed").read_text().splitlines()
    assert "101 frames but 50 weights" in few and "103 frames but 104 weights" in many and "no entry for lost" in lost


def test_the_sides_of_a_call_are_weighed_frame_by_frame():
    a, b = frames(1000, 3), frames(1000, 3, seed=1)
    b[:, 0] += a[:, 0].mean() - b[:, 0].mean()
    b[::7, 0] = a[::7, 0]  # A tie goes to the second side.
    save("in", a=a, b=b)
    Path("sides").write_text("a call A\nb call B\n")
    featpipe("compute-cmvn-stats-two-channel --quieter-channel-weight=0.25 sides ark:in ark:out")
    louder, got = a[:, 0] > b[:, 0], dict(read_table("ark:out"))
    assert 100 < louder.sum() < 900
    assert_close(got["a"], stats_of(a[louder]) + 0.25 * stats_of(a[~louder]), rtol=1e-6)
    assert_close(got["b"], stats_of(b[~louder]) + 0.25 * stats_of(b[louder]), rtol=1e-6)


def test_sides_of_different_lengths_count_in_full_with_one_warning():
    save("in", a=frames(10, 3), b=frames(12, 3))
    Path("sides").write_text("a call A\nb call B\n")
    assert featpipe("compute-cmvn-stats-two-channel sides ark:in ark:out").stderr.count("WARNING") == 1
    assert [stats[0, -1] for _, stats in read_table("ark:out")] == [10, 12]


@pytest.mark.parametrize(
    ("line", "refusal"),
    [
        ("append-vector-to-feats ark:short ark:vector ark:out", "past the limits"),
        ("modify-cmvn-stats ark:long ark:out", "2 rows, not 2000000"),
        ("apply-cmvn ark:long ark:short ark:out", "not 2000000 x 1"),
        ("transform-feats ark:long ark:short ark:out", "transform of 2000000 rows"),
        ("transform-feats long:2 ark:short ark:out", "transform of 2000000 rows"),
    ],
)
def test_features_in_place_of_a_small_matrix_are_refused(line, refusal):
    save("long", u=np.ones((2_000_000, 1)))
    save("short", u=np.ones((2, 1)))
    save_vectors("ark:vector", u=np.ones(2_000_000, np.float32))
    done = featpipe(line, status=None)
    assert refusal in done.stderr and done.status
