from pathlib import Path

import numpy as np
import pytest
from commands import featpipe
from corpora import flac, opened, save
from recordings import wav
from signals import speech

GOOD = ["a r 0 0.5", "b r 0.25 1.", "c f 0.1 1.2"]
ODD = ["d r 5e-1 -1", "é f .5 1 0", "late r 2 3", "back r 0.5 0.2", "less r -0.1 0.5", "x r 0", "alone", "e g 0 1"]


@pytest.mark.parametrize("lines", [GOOD, [f"{line} 0" for line in GOOD], *([*GOOD, line, "z r 0 1"] for line in ODD)])
def test_a_job_cuts_what_extract_segments_cuts(device, lines):
    samples = speech(1)
    save("wav.scp", f"r {save('r.wav', wav(samples[:, np.newaxis]))}\nf {save('f.flac', flac(samples))}\n")
    Path("segments").write_text("\n".join(lines), encoding="utf-8")
    cut = featpipe("extract-segments --failed-keys=rejected scp:wav.scp segments ark:-").stdout
    run = f"run --device={device} --strict=false"
    got = featpipe(f"{run} --failed-keys=skipped --segments=segments scp:wav.scp ark:- fbank").stdout
    assert got == featpipe(f"{run} ark:- ark:- fbank", stdin=cut).stdout
    assert Path("skipped").read_bytes() == Path("rejected").read_bytes()


def test_a_recording_on_standard_input_is_cut():
    save("segments", "s stdin 0.1 0.5\n"), save("stdin.wav", data := wav(speech(1, 0)))
    want = featpipe("run --segments=segments stdin.wav ark:-").stdout
    assert featpipe("run --segments=segments - ark:-", stdin=data).stdout == want != b""


@pytest.mark.parametrize("options", ["ark", "ark,s,cs"])
def test_few_of_the_recordings_of_a_pipe_are_held_at_once(options):
    save("a.ark", b"".join(b"r%d %s" % (number, wav(speech(1, number))) for number in range(5)))
    save("segments", "".join(f"s{number} r{number // 2} 0.1 0.5\n" for number in range(10)))
    with opened(f"{options}:cat a.ark |", "segments") as source:
        listings = list(iter(lambda: source.take(100, 50_000), None))
    assert [listing.keys for listing in listings] == [["s0", "s1", "s2", "s3"], ["s4", "s5", "s6", "s7"], ["s8", "s9"]]
    assert all(len(x.files) == len(x.segments) == len(x.entries) == len(x) for x in listings)
