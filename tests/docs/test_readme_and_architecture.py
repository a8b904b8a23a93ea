import re
import zipfile
from pathlib import Path

import pytest
import soundfile
from commands import featpipe
from corpora import flac, save
from examples import ROOT, blocks, run_python, run_shell
from recordings import wav
from signals import speech

import featpipe as fp
from featpipe.io.corpora import layouts

README = "../README.md"


@pytest.mark.parametrize("page", [README, "architecture.md"])
def test_the_python_examples_hold(page):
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


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_layout_of_the_architecture_page_runs_and_notices_a_change(monkeypatch):
    def write(samples):
        with zipfile.ZipFile("a.zip", "w") as archive:
            archive.writestr("x/a.wav", wav(samples[:, None]))

    names = {}
    exec(next(block for block in blocks("architecture.md", "python") if "class Zip" in block), names)
    monkeypatch.setattr(layouts, "_layout", lambda name: names["Zip"])
    write(speech())
    featpipe("run a.zip ark:out.ark")
    assert [(key, frames.shape) for key, frames in fp.read_table("ark:out.ark")] == [("a", (98, 80))]
    featpipe("run --resume=true --write-num-frames='ark:| cat; exit 1' a.zip ark:out.ark", status=255)
    write(speech(2))
    assert "other inputs" in featpipe("run --resume=true a.zip ark:out.ark", status=255).stderr
