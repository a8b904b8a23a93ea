"""The tools against recordings of Kaldi's own programs; see scripts/golden/tools.py."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from commands import featpipe
from signals import GOLDEN, assert_close

from featpipe.cli import commands as table
from featpipe.io.formats.objects import read_matrix
from featpipe.io.tables.reader import TableReader

with zipfile.ZipFile(GOLDEN / "tools" / "kaldi.zip") as archive:
    RECORDED = {name: archive.read(name) for name in archive.namelist()}
STATUSES = json.loads(RECORDED["statuses.json"])
FLAGS = json.loads(RECORDED["flags.json"])


def parsed(output, kind):
    """The binary entries of an output, or else its words."""
    Path("output").write_bytes(output)
    if output.startswith(b"\0B"):
        return [("", read_matrix("output"))]
    if b" \0B" not in output:
        return [
            (word, np.array(0.0)) if word[0] not in "-0123456789" else ("", np.array(float(word)))
            for word in output.decode().split()
        ]
    with TableReader("ark:output", kind) as reader:
        return [(entry.key, entry.value()) for entry in reader]


@pytest.mark.parametrize("line", STATUSES)
def test_a_tool_gives_kaldis_output_and_status(line, device, monkeypatch):
    monkeypatch.setenv("FEATPIPE_DEVICE", device)
    for name, content in RECORDED.items():
        if name.startswith("inputs/"):
            Path(name.removeprefix("inputs/")).write_bytes(content)
    ours, theirs = featpipe(line, status=STATUSES[line]).stdout, RECORDED[f"outputs/{list(STATUSES).index(line)}"]
    kind = "vector" if line.startswith("compute-vad") else "matrix"
    got, want = parsed(ours, kind), parsed(theirs, kind)
    assert [(key, x.dtype) for key, x in got] == [(key, x.dtype) for key, x in want]
    for (_, actual), (_, expected) in zip(got, want, strict=True):
        assert_close(actual, expected, atol=2e-3 if "wav.scp" in line else 2e-5, rtol=2e-5)


@pytest.mark.parametrize("tool", FLAGS)
def test_a_tool_has_all_of_kaldis_flags_and_defaults(tool):
    ours = {field.flag: field for field in table.load(tool).options.values()}
    assert FLAGS[tool].keys() - ours.keys() == set()
    for flag, text in FLAGS[tool].items():
        assert ours[flag].parse(text) == ours[flag].default, flag
