"""A file that may have been downloaded runs no command, unless that is allowed in so many words."""

from pathlib import Path

import numpy as np
import pytest
from commands import featpipe
from ivectors import CONF, unpack

import featpipe as fp

STATS = "touch ran; cat model/global_cmvn.stats |"
CMVN = '[[stage]]\nname = "mfcc"\n[[stage]]\nname = "cmvn"\nstats = "{}"\n'
PASTE = '[[stage]]\nname = "mfcc"\n[[stage]]\nname = "paste"\nbranches = [[], [{{name = "cmvn", stats = "{}"}}]]\n'
FILES = {
    "direct.toml": CMVN.format(STATS),
    "branch.toml": PASTE.format(STATS),
    "table.toml": CMVN.format("scp:cmvn.scp"),
    "cmvn.conf": f"--mfcc-config=model/mfcc.conf\n--cmvn-config=short_cmvn.conf\n--global-cmvn-stats={STATS}\n",
    "ivector.conf": "--mfcc-config=model/mfcc.conf\n--ivector-extraction-config=extractor.conf\n",
}


@pytest.fixture(autouse=True)
def files(in_empty_folder):
    unpack()
    extractor = f"{Path(CONF).read_text()}--global-cmvn-stats={STATS}\n"
    for name, text in (FILES | {"cmvn.scp": f"a1 {STATS}\n", "extractor.conf": extractor}).items():
        Path(name).write_text(text)


@pytest.mark.parametrize("name", FILES)
def test_in_python(name):
    with pytest.raises(fp.FeatpipeError, match="allow-commands"):
        fp.Pipeline.load(name)(np.ones(999, "i2"), keys="a1")
    assert not Path("ran").exists()
    assert len(fp.Pipeline.load(name, allow_commands=True)(np.ones(999, "i2"), keys="a1")) == 4
    assert Path("ran").exists()


@pytest.mark.parametrize(
    "words", ["--pipeline=direct.toml a1.wav ark:-", "a1.wav ark:- mfcc ivector --config=extractor.conf"]
)
def test_on_the_command_line(words):
    assert "--allow-commands=true" in featpipe(f"run {words}", status=255).stderr and not Path("ran").exists()
    assert featpipe(f"run --allow-commands=true {words}").stdout and Path("ran").exists()


def test_an_extractors_config():
    with pytest.raises(fp.OptionError, match="allow-commands"):
        fp.Pipeline([fp.Ivector.from_config("extractor.conf")])
    fp.Pipeline([fp.Ivector.from_config("extractor.conf", allow_commands=True)])
    assert Path("ran").exists()


def test_a_command_that_the_user_gives_beside_a_file_runs():
    fp.Pipeline.load("table.toml", {"cmvn": {"stats": STATS}})
    assert Path("ran").exists()
