"""Which lines are done in the process, and which files those name."""

import shlex
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from featpipe.io.recipes.parsing import parse

NOISES = """--additive-signals='wav-reverberate --duration=6.5 "n.wav" - |,m.wav' --start-times='0,1.5' --snrs='15,5'"""


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("flac -c -d -s a.flac |", ["a.flac"]),
        ("/opt/bin/flac -cds déjà/a.flac|", ["déjà/a.flac"]),
        ("../tools/sph2pipe_v2.5/sph2pipe -f wav -p -c 2 a.sph |", ["a.sph"]),
        ("sox -t wav a -t wav - speed 0.9 |  sox --vol 1.2345678901234567 -t wav - -t wav - |", ["a"]),
        ("cat 'at 48k.wav' | /usr/bin/sox -t wav - -c 1 -b 16 -t wav - rate 16000 |", ["at 48k.wav"]),
        ("sox -D a.flac -t wav -r 8k - |", ["a.flac"]),
        ("wav-copy a.ark:12 - | sox -t wav - -t wav - speed 1.0 |", ["a.ark:12"]),
        (f"wav-reverberate --shift-output=true {NOISES} a.wav - |", ["a.wav", "n.wav", "m.wav"]),
        ('cat a.wav | wav-reverberate --impulse-response="sox r.wav -r 8000 -t wav - |"  - - |', ["a.wav", "r.wav"]),
    ],
)
def test_an_audio_command_names_its_files(line, files):
    assert parse(line).files() == files
    assert parse(line, "matrix") is None


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("concat-feats --print-args=false a.ark:1[5:9] b.ark:2 c.mat - |", ["a.ark:1[5:9]", "b.ark:2", "c.mat"]),
        ("shift-feats --print-args=false --shift=-1 'concat-feats a.mat b.mat - |' - |", ["a.mat", "b.mat"]),
        ("shift-feats --shift=1 a.mat - | concat-feats b.mat - - |", ["b.mat", "a.mat"]),
    ],
)
def test_a_matrix_command_names_its_files(line, files):
    assert parse(line, "matrix").files() == files
    assert parse(line) is None


SHELL_LINES = """
    a.wav
    |
    cat a.wav |
    cat a.wav b.wav | wav-copy - - |
    cat a.ark:12 | wav-copy - - |
    cat a.wav | wav-copy b.wav - |
    cat a.wav || wav-copy - - |
    cat a.wav | wav-copy - - | tee b.wav |
    flac -c -d -s a.flac
    flac -d -s a.flac |
    flac -c -s a.wav |
    flac -c -d -s $NAME |
    flac -c -d -s "$NAME" |
    flac -c -d -s `ls` |
    flac -c -d -s ~/a.flac |
    flac -c -d -s a*.flac |
    flac -c -d -s a[0] |
    flac -c -d -s a\\ b.flac |
    flac -c -d -s 'a.flac |
    flac -c -d -s a.flac 2>/dev/null |
    flac -c -d -s a.flac; true |
    flac -c -d -s --skip=10 a.flac |
    A=b/flac -c -d -s a.flac |
    myflac -c -d -s a.flac |
    sph2pipe -f wav -t 0:1 a.sph |
    sph2pipe a.sph |
    sox -t wav - -t wav - |
    sox a.mp3 -t wav - |
    sox 'a*.wav' -t wav - |
    sox -t wav '|make' -t wav - |
    sox a.wav b.wav -t wav - |
    sox a.wav -r 8000 - |
    sox a.wav -b 8 -t wav - |
    sox -r 8000 a.wav -t wav - |
    sox a.wav -t wav - speed 0.9 reverse |
    sox a.wav -t wav - speed 100c |
    sox a.wav -t wav - speed 0 |
    sox a.wav -t wav - speed 1.023456789 |
    sox a.wav -r 8000 -t wav - rate 16000 |
    wav-copy |
    wav-copy [0] a.wav - |
    wav-copy a[0].wav - |
    wav-copy a.wav b.wav |
    wav-copy scp:wav.scp - |
    wav-copy 'make |' - |
    wav-reverberate --config=a.conf a.wav - |
    wav-reverberate --impulse-response='make |' a.wav - |
    wav-reverberate --impulse-response=- a.wav - |
    wav-reverberate --additive-signals='n.wav,make |' --snrs=1,2 --start-times=0,0 a.wav - |
    wav-reverberate --additive-signals=n.wav --snrs=1,2 --start-times=0 a.wav - |
    wav-reverberate --additive-signals=n.wav --snrs=1_0 --start-times=0 a.wav - |
    concat-feats a.mat - |
    concat-feats - a.mat - |
    concat-feats --binary=false a.mat b.mat - |
    concat-feats a.mat 'make |[0:3]' - |
    shift-feats --shift=1 ark:a.ark - |
    shift-feats --shift=1 'copy-feats a.mat - |' - |
"""


@pytest.mark.parametrize("line", [line.strip() for line in SHELL_LINES.strip().splitlines()])
def test_any_other_line_is_left_to_the_shell(line):
    assert parse(line) is None and parse(line, "matrix") is None


@given(st.text("ab/.=é '\"\\$*#~|", min_size=1, max_size=6))
def test_a_name_that_is_taken_is_the_one_that_the_shell_would_pass_on(text):
    for word in (text, shlex.quote(text), f'"{text}"'):
        if command := parse(f"flac -c -d -s {word} |"):
            assert command.files() == [subprocess.check_output(["sh", "-c", f"printf %s {word}"], text=True)]


@pytest.mark.parametrize(("coding", "is_taken"), [("ulaw", True), ("ulaw,embedded-shorten-v2.00", False)])
def test_sph2pipe_still_runs_for_what_no_library_decodes(coding, is_taken):
    Path(f"{coding}.sph").write_text(f"NIST_1A\n   1024\nsample_coding -s{len(coding)} {coding}\nend_head\n")
    assert (parse(f"sph2pipe -f wav -p -c 1 {coding}.sph |") is not None) == is_taken


def test_a_line_that_needed_no_shell_never_gets_one():
    Path("changing.sph").write_text("NIST_1A")
    assert parse("sph2pipe -f wav changing.sph |")
    Path("changing.sph").write_text("NIST_1A shortpack")
    for number in range(2000):  # As the other lines of a long list do
        parse(f"flac -cds {number}.flac |")
    assert parse("sph2pipe -f wav changing.sph |")
