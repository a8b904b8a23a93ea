from pathlib import Path

import pytest
from pipelines import build
from signals import frames, stats_of

import featpipe as fp
from featpipe import Pipeline
from featpipe.errors import OptionError
from featpipe.io.formats.stats import write_stats
from featpipe.models.pipeline_file import stages_from

FBANK = '[[stage]]\nname = "fbank"\nnum-mel-bins = 40\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_gives_the_stages_of_its_tables(encoding):
    Path("a.toml").write_text(f'{FBANK}[[stage]]\nname = "cmvn"\nskip_dims = [0, 2]', encoding, newline="\r\n")
    assert Pipeline.load("a.toml").fingerprint == build("fbank --num-mel-bins=40 cmvn --skip-dims=0:2").fingerprint


def test_paths_are_relative_to_the_file():
    stats = stats_of(frames(9, 2))
    Path("model").mkdir()
    write_stats("model/global.stats", stats)
    Path("model/a.toml").write_text('[[stage]]\nname = "cmvn"\nstats = "global.stats"')
    assert Pipeline.load(Path("model/a.toml")).fingerprint == build("cmvn --stats=given", given=stats).fingerprint


def test_a_change_sets_the_stage_of_its_name_or_is_appended():
    Path("a.toml").write_text(FBANK)
    pipeline = Pipeline.load("a.toml", {"deltas": {}, "fbank": {"dither": 0}})
    assert pipeline.fingerprint == build("fbank --num-mel-bins=40 --dither=0 deltas").fingerprint


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", r"one or more \[\[stage\]\]"),
        ('[stage]\nname = "fbank"', r"one or more \[\[stage\]\]"),
        ("[[stage]]\ndither = 0", "needs a name"),
        ("[[stage]\n", "line 1"),
        ('[[stage]]\nname = "paste"', "paste needs lists of stages"),
        ('[[stage]]\nname = "paste"\nbranches = [{name = "mfcc"}, {name = "fbank"}]', "paste needs lists of stages"),
        ('[[stage]]\nname = "paste"\nbranches = [[{name = "mfcc"}]]', "at least two branches"),
        ('[[stage]]\nname = "paste"\nbranches = [[{name = "mfcc", dithr = 0}], []]', "mfcc has no option dithr"),
        (f"device = 'cpu'\n{FBANK}", "unknown key device"),
        (f"version = 2\n{FBANK}", "version 1"),
        (f"{FBANK}dithr = 0", "did you mean dither"),
        (f"{FBANK}dither = 'none'", "--dither=none"),
        (f"{FBANK}low-freq = 9000", "--low-freq=9000"),
        (f"{FBANK}required = ['vtln-map']", "add `fbank --vtln-map=...`"),
        (f"{FBANK}required = 'dither'", "required must list"),
        (FBANK * 2, "2 stages called fbank"),
    ],
)
def test_a_mistake_is_named_with_its_file(text, message):
    Path("a.toml").write_text(text)
    with pytest.raises(OptionError, match=f"^a.toml.*{message}"):
        Pipeline.load("a.toml", {"fbank": {}})


def test_a_missing_file_is_named():
    with pytest.raises(OptionError, match=r"a\.toml is neither a file nor a preset"):
        Pipeline.load("a.toml")


def test_a_config_file_is_not_a_pipeline():
    with pytest.raises(OptionError, match="give it to that stage as --config"):
        Pipeline.load("mfcc_hires.conf")


def test_a_change_needs_its_stage():
    with pytest.raises(OptionError, match="changes go by stage"):
        Pipeline.load("icefall", {"dither": 1})


def test_added_audio_stages_keep_their_order():
    stages = stages_from("whisper", [("speed", {"factor": 0.9}), ("deltas", {}), ("speed", {"factor": 1.2})])
    assert [stage.name for stage in stages] == ["speed", "speed", "whisper", "deltas"]
    assert repr(stages[0]) == repr(fp.Speed(factor=0.9))
