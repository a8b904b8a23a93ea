from pathlib import Path

import numpy as np
import pytest
from commands import featpipe
from signals import GOLDEN, assert_close, speech

from featpipe import Pipeline, read_table, write_table
from featpipe.errors import OptionError
from featpipe.models.pipeline_file import config_folder, presets

FOLDER = GOLDEN / "presets"
THEIRS = np.load(FOLDER / "features.npz")
SAMPLES = speech(0.3055)
STATS = {"wenet": "global_cmvn.json", "funasr": "am.mvn"}
TOLERANCES = dict.fromkeys(["whisper", "whisper-v3", "voxtral-realtime", "ast"], 2e-4)


def load(name, stats=None, **settings):
    return Pipeline.load(name, stats and {"cmvn": {"stats": FOLDER / stats}}, **settings)


@pytest.mark.parametrize("name", presets())
def test_preset_gives_what_its_toolkit_does(name, device):
    pipeline = load(name, STATS.get(name), device=device)
    for samples in (SAMPLES, SAMPLES / np.float32(32768)):
        assert_close(pipeline(samples), THEIRS[name], atol=TOLERANCES.get(name, 2e-3))


def test_espnets_statistics_normalise_as_in_espnet():
    assert_close(load("wenet", "feats_stats.npz")(SAMPLES), THEIRS["espnet"], atol=2e-3)


@pytest.mark.parametrize("name", STATS)
def test_preset_does_not_run_without_its_models_statistics(name):
    with pytest.raises(OptionError, match="stats"):
        load(name)


def test_preset_takes_its_statistics_on_the_command_line():
    with write_table("ark:wav.ark", "audio") as table:
        table["a"] = SAMPLES, 16000
    featpipe("run --pipeline=funasr ark:wav.ark ark:out.ark cmvn", f"--stats={FOLDER / 'am.mvn'}")
    assert_close(dict(read_table("ark:out.ark"))["a"], THEIRS["funasr"], atol=2e-3)


COLUMNS = {
    "fbank": ("fbank", 80),
    "mfcc": ("mfcc", 13),
    "mfcc_8k": ("mfcc", 13),
    "mfcc_hires": ("mfcc", 40),
    "mfcc_hires_8k": ("mfcc", 40),
    "online_cmvn": ("fbank cmvn-online", 23),
    "pitch": ("pitch", 2),
    "vad": ("mfcc vad", 1),
}


@pytest.mark.parametrize("path", sorted(config_folder().glob("*.conf")), ids=lambda path: path.stem)
def test_kaldi_config_file_sets_up_its_stage(path):
    stages, columns = COLUMNS[path.stem]
    rate = 8000 if path.stem.endswith("8k") else 16000
    with write_table("ark:wav.ark", "audio") as table:
        table["a"] = speech(0.5, rate=rate), rate
    featpipe(f"run ark:wav.ark ark:out.ark {stages}", f"--config={path}")
    assert dict(read_table("ark:out.ark"))["a"].shape == (48, columns)


def test_a_printed_pipeline_file_is_the_same_pipeline():
    branches = '[[], [{name = "deltas"}, {name = "cmvn", skip-dims = [0, 1], norm-vars = true}]]'
    Path("a.toml").write_text(f'[[stage]]\nname = "mfcc"\n[[stage]]\nname = "paste"\nbranches = {branches}\n')
    Path("b.toml").write_bytes(featpipe("presets a.toml").stdout)
    assert Pipeline.load("b.toml").fingerprint == Pipeline.load("a.toml").fingerprint
