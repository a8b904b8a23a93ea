"""Voice activity and weights have a value for each frame. They pass in pieces, and so do the sums of long matrices."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from commands import featpipe, save
from signals import assert_close, frames, stats_of

from featpipe import read_table, write_table
from featpipe.engine import pieces
from featpipe.io import limits
from featpipe.io.formats.objects import read_matrix
from featpipe.jobs.batch import batching


@pytest.fixture
def shrink(monkeypatch):
    """Call it with a size, and a matrix larger than that takes the paths that days of features do."""

    def to(nbytes):
        for name in "BUFFER_BYTES", "CPU_BYTES", "THREADED_BYTES", "GPU_BYTES", "GPU_LIGHT_BYTES":
            monkeypatch.setattr(batching, name, nbytes)
        for name in "PIECE_BYTES", "SPOOL_MEMORY_BYTES", "TOTAL_MEMORY_BYTES":
            monkeypatch.setattr(limits, name, nbytes)
        monkeypatch.setattr(pieces, "PIECE_BYTES", nbytes)

    return to


def save_vectors(wspecifier, **vectors):
    with write_table(wspecifier, "vector") as table:
        for key, vector in vectors.items():
            table[key] = vector


def written():
    return {str(path): path.read_bytes() for path in Path().glob("out*/**/*.npy")} or Path("out").read_bytes()


@pytest.mark.parametrize("sink", ["ark:out", "ark,t:out", "'ark:| cat >out'", "npy:out", "ark,scp:all,out"])
@pytest.mark.parametrize("omit", ["false", "true"])
def test_long_voice_activity_is_written_with_the_same_bytes_and_counts(device, sink, omit, shrink, rng):
    save(
        "in", a=rng.normal(10, 4, (3000, 2)), silent=np.zeros((2000, 2)), short=[[20, 0]], b=rng.normal(9, 4, (999, 2))
    )
    line = f"compute-vad --device={device} --num-threads=1 --omit-unvoiced-utts={omit} ark:in {sink}"
    usual = featpipe(line).stderr, written()
    Path("out").rename("earlier")
    shrink(2000)
    assert (featpipe(line).stderr, written()) == usual
    assert ("skipped silent" if omit == "true" else "no frame of silent") in usual[0]


@pytest.mark.parametrize("marks", ["ark:marks", "'ark,s,cs:cat marks |'", "ark:marks.txt"])
def test_voiced_frames_are_found_across_pieces(marks, shrink, rng):
    x, voiced = frames(1000, 3), np.float32(rng.random(1000) > 0.3)
    voiced[:70] = voiced[200:500] = voiced[900:] = 0
    save("in", a=x, b=x, c=x)
    for wspecifier in "ark:marks", "ark,t:marks.txt":
        save_vectors(wspecifier, a=voiced, b=0 * voiced, c=np.ones(1000))
    shrink(400)
    assert "skipped b: no frame is voiced" in featpipe(f"select-voiced-frames ark:in {marks} ark:out").stderr
    assert [(key, y.tolist()) for key, y in read_table("ark:out")] == [("a", x[voiced > 0].tolist()), ("c", x.tolist())]


@pytest.mark.parametrize("source", ["ark:in", "scp:list", "'ark:cat in |'"])
@pytest.mark.parametrize("nbytes", [400, 1 << 20])
def test_weights_go_with_their_own_utterance_and_a_misfit_is_named(device, source, nbytes, shrink, rng):
    table = {key: frames(100 + n, 3, seed=n) for n, key in enumerate(["a", "few", "b", "many", "lost", "c"])}
    weights = {key: np.float32(rng.random(len(x)) > 0.5) for key, x in table.items() if key != "lost"}
    save_vectors("ark:weights", **weights | {"few": np.ones(50), "many": np.ones(104)})
    with write_table("ark,scp:in,list") as listed:
        for key in [*table, "a", "a"]:
            listed[key] = table[key]
    shrink(nbytes)
    flags = f"--device={device} --num-threads=3 --weights=ark:weights --failed-keys=failed"
    featpipe(f"compute-cmvn-stats {flags} {source} ark:out")
    got = list(read_table("ark:out"))
    assert [key for key, _ in got] == list("abcaa")
    for key, stats in got:
        assert_close(stats, stats_of(table[key][weights[key] > 0]), rtol=1e-6)
    few, many, lost = Path("failed").read_text().splitlines()
    assert "101 frames but 50 weights" in few and "103 frames but 104 weights" in many and "no entry for lost" in lost


def test_the_sides_of_a_long_call_are_weighed_frame_by_frame(shrink):
    a, b = frames(1000, 3), frames(1000, 3, seed=1)
    b[:, 0] += a[:, 0].mean() - b[:, 0].mean()
    b[::7, 0] = a[::7, 0]  # A tie goes to the second side.
    save("in", a=a, b=b)
    Path("sides").write_text("a call A\nb call B\n")
    shrink(400)
    featpipe("compute-cmvn-stats-two-channel --quieter-channel-weight=0.25 sides ark:in ark:out")
    louder, got = a[:, 0] > b[:, 0], dict(read_table("ark:out"))
    assert 100 < louder.sum() < 900
    assert_close(got["a"], stats_of(a[louder]) + 0.25 * stats_of(a[~louder]), rtol=1e-6)
    assert_close(got["b"], stats_of(b[~louder]) + 0.25 * stats_of(b[louder]), rtol=1e-6)


def test_a_late_nan_leaves_a_long_total_as_it_was(shrink):
    x, bad = frames(1000, 3), frames(1000, 3)
    bad[-1, -1] = np.nan
    save("in", bad=bad, a=x, worse=bad, b=3 * x, c=x)
    shrink(400)
    assert "skipped worse" in featpipe("matrix-sum ark:in out").stderr
    assert_close(read_matrix("out"), 5 * x, rtol=1e-6)


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    """4 million frames of one column, so that anything kept for each frame shows."""
    folder, x = tmp_path_factory.mktemp("long"), np.random.default_rng(0).random((4_000_000, 1), np.float32) * 20
    save(folder / "x", u=x, v=x[::-1])
    save(folder / "short", u=x[:9])
    for name, form in ("marks", "ark"), ("text", "ark,t"):
        save_vectors(f"{form}:{folder / name}", u=np.float32(x[:, 0] > 9), v=np.float32(x[:, 0] > 1))
    (folder / "sides").write_text("u call A\nv call B\n")
    return folder


@pytest.mark.parametrize(
    "line, refusal",
    [
        ("compute-vad --device=cpu --num-threads=1 --vad-frames-context=2 ark:{0}/x ark:out", ""),
        ("compute-vad --device=cpu --vad-frames-context=9999999 --vad-proportion-threshold=.3 ark:{0}/x npy:out", ""),
        ("select-voiced-frames ark:{0}/x ark:{0}/marks ark:out", ""),
        ("select-voiced-frames ark:{0}/x ark:{0}/text ark:out", ""),
        ("compute-cmvn-stats --device=cpu --num-threads=1 --weights=ark:{0}/marks ark:{0}/x ark:out", ""),
        ("compute-cmvn-stats-two-channel {0}/sides ark:{0}/x ark:out", ""),
        ("matrix-sum ark:{0}/x out", ""),
        ("append-vector-to-feats ark:{0}/short ark:{0}/marks ark:out", "past the limits"),
        ("modify-cmvn-stats ark:{0}/x ark:out", "2 rows, not 4000000"),
        ("apply-cmvn --device=cpu ark:{0}/x ark:{0}/short ark:out", "not 4000000 x 1"),
        ("transform-feats --device=cpu ark:{0}/x ark:{0}/short ark:out", "transform of 4000000 rows"),
        ("transform-feats --device=cpu {0}/x:2 ark:{0}/short ark:out", "transform of 4000000 rows"),
    ],
)
def test_not_even_a_byte_is_held_for_each_frame(long, line, refusal, shrink):
    def run():
        done = featpipe(line.format(long), status=None)
        assert refusal in done.stderr and bool(done.status) == bool(refusal), done.stderr

    shrink(1 << 17)
    run()  # The modules that it imports would count too.
    tracemalloc.start()
    try:
        run()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4_000_000
