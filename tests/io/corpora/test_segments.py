from pathlib import Path

import numpy as np
import pytest
from commands import featpipe
from corpora import flac, save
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
