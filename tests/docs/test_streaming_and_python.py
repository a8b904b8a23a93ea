import re
from pathlib import Path

import numpy as np
import pytest
import soundfile
from examples import ROOT, blocks, run_python, run_shell
from pipelines import build
from signals import assert_close, assert_same, speech

import featpipe as fp

SAMPLES = speech()
MICROPHONE, SHARED_STATE, ARCHIVE = blocks("streaming.md", "sh")


def frames_in(*names):
    return np.concatenate([x for name in names for _, x in fp.read_table(f"ark:{name}") if len(x)])


@pytest.mark.parametrize("page", ["streaming.md", "servers.md", "python.md", "own-stage.md"])
def test_the_python_examples_hold(page):
    soundfile.write("speech.wav", SAMPLES, 16000)
    run_python(page)


def test_the_pipeline_file_asks_for_its_statistics():
    Path("a.toml").write_text(blocks("python.md", "toml")[0])
    with pytest.raises(ValueError, match="--stats="):
        fp.Pipeline.load("a.toml")
    assert fp.Pipeline.load("a.toml", {"cmvn": {"stats": np.ones((2, 81))}})(SAMPLES).shape == (98, 80)


def test_the_pipeline_file_with_branches_is_the_python_example():
    Path("a.toml").write_text(blocks("python.md", "toml")[1])
    wanted = fp.Pipeline([fp.Mfcc(), fp.Paste([fp.OnlineCmvn(), fp.Deltas(delta_order=1)], fp.Select(columns="0"))])
    assert fp.Pipeline.load("a.toml", {"deltas": {"delta_order": 1}}).fingerprint == wanted.fingerprint


def test_pipelines_streams_and_pools_show_only_what_the_manual_documents():
    pipe, manual = build("fbank"), "".join(page.read_text() for page in (ROOT / "docs").glob("[ps]*.md"))
    names = {name for thing in (pipe, pipe.stream(), pipe.pool(1)) for name in dir(thing) if name[0] != "_"}
    assert [name for name in names if not re.search(rf"[`.]{name}[`(]", manual)] == []


def test_the_microphone_pipe():
    SAMPLES.tofile("microphone.raw")
    Path("out.txt").write_bytes(run_shell(MICROPHONE, arecord="cat microphone.raw"))
    assert_close(frames_in("out.txt"), build("fbank cmvn-online", "cpu")(SAMPLES))


def test_the_calls_that_share_a_state_file():
    for number, part in enumerate(np.split(SAMPLES, [7777]), 1):
        soundfile.write(f"part{number}.wav", part, 16000)
    run_shell(SHARED_STATE)
    assert_same(frames_in("1.ark", "2.ark"), build("fbank --num-mel-bins=80 cmvn-online", "cpu")(SAMPLES))


def test_the_archive_of_chunks():
    Path("utt2spk").write_text("a ann\nb ann\n")
    with fp.write_table("ark:chunks.ark", "audio") as table:
        for key, chunk in [("a", SAMPLES), ("a", SAMPLES[:0]), ("b", SAMPLES)]:
            table[key] = chunk, 16000
    run_shell(ARCHIVE)
    wanted = build("fbank cmvn-online", "cpu")([SAMPLES] * 2, keys=["a", "b"], speakers=["ann"] * 2)
    assert_same(frames_in("out.ark"), np.concatenate(wanted))
