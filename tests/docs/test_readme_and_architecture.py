import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from commands import featpipe
from corpora import flac, save
from examples import ROOT, blocks, run_python, run_shell
from recordings import wav
from signals import speech

import featpipe as fp
from featpipe.cli import commands
from featpipe.io.corpora import layouts

README = "../README.md"


@pytest.mark.parametrize("page", [README, "architecture.md"])
def test_the_python_examples_hold(page, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    monkeypatch.setitem(commands.COMMANDS, "trim-feats", "tools.trim")
    Path("train.jsonl").write_text('{"audio_filepath": "speech.wav", "text": "hello"}\n')
    soundfile.write("speech.wav", speech(), 16000)
    run_python(page)


def test_the_readmes_commands_write_features():
    soundfile.write("a.wav", speech(), 16000)
    Path("wav.scp").write_text("a a.wav\n")
    Path("spk2utt").write_text("speaker a\n")
    save("LibriSpeech/dev-clean/1/2/a.flac", flac(speech()))
    run_shell("".join(block for block in blocks(README, "sh") if block.startswith("featpipe")))
    for table in "scp:feats.scp", "scp:out.scp", "ark:online.ark":
        assert [(key, frames.shape) for key, frames in fp.read_table(table)] == [("a", (98, 80))]


@pytest.mark.parametrize(
    "page", [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def example(words):
    names = {}
    exec(next(block for block in blocks("architecture.md", "python") if words in block), names)
    return names


def test_the_table_tool_of_the_architecture_page_runs(monkeypatch):
    monkeypatch.setitem(commands.COMMANDS, "trim-feats", "tools.trim")
    monkeypatch.setitem(sys.modules, "featpipe.cli.tools.trim", SimpleNamespace(**example("def trim_feats")))
    with fp.write_table("ark:in.ark") as table:
        table["long"], table["short"] = np.arange(6.0)[:, None], np.zeros((4, 1))
    assert "only 4 frames" in featpipe("trim-feats --frames=2 ark:in.ark ark:out.ark").stderr
    assert [(key, rows.tolist()) for key, rows in fp.read_table("ark:out.ark")] == [("long", [[2], [3]])]


def test_the_layout_of_the_architecture_page_runs_and_notices_a_change(monkeypatch):
    def write(samples):
        np.savez("a.npz", a=np.frombuffer(wav(samples[:, None]), "u1"))

    monkeypatch.setitem(layouts.LAYOUTS, (".npz",), "npz.npz_utterances")
    monkeypatch.setitem(sys.modules, "featpipe.io.corpora.npz", SimpleNamespace(**example("def npz_utterances")))
    write(speech())
    featpipe("run a.npz ark:out.ark")
    assert [(key, frames.shape) for key, frames in fp.read_table("ark:out.ark")] == [("a", (98, 80))]
    featpipe("run --resume=true --write-num-frames='ark:| cat; exit 1' a.npz ark:out.ark", status=255)
    write(speech(2))
    assert "other inputs" in featpipe("run --resume=true a.npz ark:out.ark", status=255).stderr
