"""A tiny model that Kaldi trained, and what its tools made of it; see scripts/golden/ivector.py."""

import json
import zipfile
from pathlib import Path

import numpy as np
from signals import GOLDEN

import featpipe as fp

with zipfile.ZipFile(GOLDEN / "ivector" / "kaldi.zip") as archive:
    RECORDED = {name: archive.read(name) for name in archive.namelist()}
CASES = json.loads(RECORDED["cases.json"])
CONF = "model/ivector_extractor.conf"
FEATURE_DIM, IVECTOR_DIM = 13, 21


def unpack():
    """Put the model, and Kaldi's inputs, in the current folder."""
    Path("model").mkdir(exist_ok=True)
    for name, content in RECORDED.items():
        if name.startswith("inputs/"):
            Path(name.removeprefix("inputs/")).write_bytes(content)


def table(rspecifier, kind="matrix"):
    return dict(fp.read_table(rspecifier, kind))


def by_kaldi(words):
    """The output of the first recorded command line that holds `words`."""
    number = next(number for number, case in enumerate(CASES) if words in case)
    Path("kaldi.ark").write_bytes(RECORDED[f"outputs/{number}"])
    return table("ark:kaldi.ark")


def assert_like_ivectors(actual, expected, tolerance=3e-4):
    """Each row's error, beside its length."""
    assert actual.shape == expected.shape
    errors = np.linalg.norm(actual - expected, axis=-1) / np.linalg.norm(expected, axis=-1).clip(0.1)
    assert errors.max(initial=0) < tolerance
