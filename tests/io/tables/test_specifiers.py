from pathlib import Path

import pytest

from featpipe.errors import OptionError
from featpipe.io.tables.specifiers import Rspecifier, Wspecifier, is_rspecifier, parse_rspecifier, parse_wspecifier


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ark:a.ark", Rspecifier("ark", "a.ark")),
        ("ark:", Rspecifier("ark", "-")),
        ("p,scp:a:b, c.scp", Rspecifier("scp", "a:b, c.scp", permissive=True)),
        ("ark,s,cs,o,bg,t:gunzip -c a.gz | ", Rspecifier("ark", "gunzip -c a.gz |", False, True, True, True)),
        ("ark,p,np,ns,s:-", Rspecifier("ark", "-", sorted=True)),
    ],
)
def test_rspecifier_is_taken_apart(text, expected):
    assert parse_rspecifier(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ark,t,f:a,b.ark", Wspecifier("a,b.ark", binary=False, flush=True)),
        ("ark,t,b,scp:a.ark,| sort -t, > a.scp", Wspecifier("a.ark", "| sort -t, > a.scp")),
        ("scp,p:places", Wspecifier(scp="places", permissive=True)),
        ("npy:folder", Wspecifier(npy="folder")),
    ],
)
def test_wspecifier_is_taken_apart(text, expected):
    assert parse_wspecifier(text) == expected


@pytest.mark.parametrize("text", ["a.ark", "a.ark:12", "dark:1", "data/a,ark:5", "cat ark:x |", "-", "ark"])
def test_file_names_are_not_tables(text):
    assert not is_rspecifier(text)


@pytest.mark.parametrize(
    ("parse", "text", "message"),
    [
        (parse_rspecifier, "wav.scp", "did you mean scp:wav.scp"),
        (parse_rspecifier, "ark,scp:a,b", "not both"),
        (parse_rspecifier, "ark,z:a", "'z' is not an option"),
        (parse_wspecifier, "out.ark", "did you mean ark:out.ark"),
        (parse_wspecifier, "out.scp", "did you mean ark,scp:out.ark,out.scp"),
        (parse_wspecifier, "out.npy", "npy:FOLDER"),
        (parse_wspecifier, "second.WAV", "the output comes last"),
        (parse_rspecifier, "speech.flac", "list audio files in an scp"),
        (parse_rspecifier, "npy:", "npy:FOLDER"),
        (parse_rspecifier, Path("wav.scp"), "^'wav.scp'.*did you mean scp:wav.scp"),
        (parse_rspecifier, "scp:~/wav.scp", r"write \$HOME/wav.scp"),
        (parse_wspecifier, "npy:~/feats", r"write \$HOME/feats"),
        (parse_wspecifier, "ark,scp:a.ark,~/a.scp", r"write \$HOME/a.scp"),
        (parse_wspecifier, "scp,ark:a,b", "in that order"),
        (parse_wspecifier, "ark,scp:a", "ARCHIVE,LIST"),
        (parse_wspecifier, "npy:", "FOLDER"),
    ],
)
def test_mistake_is_explained(parse, text, message):
    with pytest.raises(OptionError, match=message):
        parse(text)


def test_a_tilde_in_a_command_is_left_to_its_shell():
    assert parse_rspecifier("ark:~/bin/make-feats |").name == "~/bin/make-feats |"
