from pathlib import Path

from commands import featpipe
from signals import assert_close, frames, stats_of

from featpipe import read_stats
from featpipe.io.formats.stats import write_stats


def test_mean_and_variance_survive_every_format():
    stats = stats_of(frames(50, 4))
    write_stats("start", stats)
    for source, target, mark in (("start", "a.json", b"{"), ("a.json", "a.npz", b"PK"), ("a.npz", "am.mvn", b"<Nnet>")):
        featpipe("convert-stats", source, target)
        assert Path(target).read_bytes().startswith(mark)
    featpipe("convert-stats --format=kaldi --binary=false am.mvn end.json")
    assert Path("end.json").read_bytes().startswith(b" [")
    assert_close(read_stats("end.json"), stats / 50, atol=1e-10)


def test_bad_input_writes_nothing():
    assert "standard input" in featpipe("convert-stats - out.json", stdin=b"{}", status=255).stderr
    assert not list(Path().iterdir())


def test_a_pattern_that_gave_two_files_does_not_overwrite_the_second():
    Path("a.stats").write_text("[ 1 1\n 2 0 ]")
    Path("b.stats").write_text("[ 3 1\n 9 0 ]")
    assert "second INPUT" in featpipe("convert-stats a.stats b.stats", status=1).stderr
    assert Path("b.stats").read_text() == "[ 3 1\n 9 0 ]"
    featpipe("convert-stats --format=kaldi a.stats b.stats")
