import json
from pathlib import Path

import numpy as np
import pytest
from commands import featpipe
from signals import GOLDEN, assert_close, speech

import featpipe as fp
from featpipe.errors import OptionError
from featpipe.models.extractors import EXTRACTORS

CONFIGS = json.loads((GOLDEN / "models" / "configs.json").read_text())
THEIRS = np.load(GOLDEN / "models" / "features.npz")
SAMPLES = np.pad(speech(0.15), (799, 0))
PRESETS = {
    "WhisperFeatureExtractor": "whisper",
    "VoxtralRealtimeFeatureExtractor": "voxtral-realtime",
    "NemotronAsrStreamingFeatureExtractor": "nemotron",
    "ParakeetFeatureExtractor": "parakeet",
    "Speech2TextFeatureExtractor": "speech2text",
    "SeamlessM4TFeatureExtractor": "w2v-bert",
    "ASTFeatureExtractor": "ast",
    "Gemma3nAudioFeatureExtractor": "gemma3n",
    "Phi4MultimodalFeatureExtractor": "phi4",
}
PARAKEET = CONFIGS["ParakeetFeatureExtractor"]


def saved(settings, name="preprocessor_config.json", encoding="utf-8"):
    Path("model").mkdir(exist_ok=True)
    Path("model", name).write_text(json.dumps(settings, indent=2), encoding)
    return "model"


def is_preset(name, preset):
    return fp.Pipeline.load(name).fingerprint == fp.Pipeline.load(preset).fingerprint


@pytest.mark.parametrize("case", THEIRS)
def test_every_setting_is_followed_as_its_owner_follows_it(device, case):
    assert_close(fp.Pipeline.load(saved(CONFIGS[case]), device=device)(SAMPLES), THEIRS[case], atol=1e-3)


@pytest.mark.parametrize("kind", PRESETS)
def test_an_extractors_defaults_are_its_preset(kind):
    assert is_preset(saved(CONFIGS[kind]), PRESETS[kind])
    assert is_preset(saved({"feature_extractor_type": kind}), PRESETS[kind])


@pytest.mark.parametrize("kind", EXTRACTORS)
def test_what_a_file_leaves_out_has_the_owners_default_and_the_model_may_name_the_extractor(kind):
    Path("whole.json").write_text(json.dumps(CONFIGS[kind]))
    saved({"model_type": EXTRACTORS[kind].model_types[-1]}, "config.json")
    assert is_preset(saved({}), "whole.json")


@pytest.mark.parametrize("case", THEIRS)
def test_the_printed_pipeline_is_the_same_one(case):
    Path("mine.toml").write_bytes(featpipe("presets", f"{saved(CONFIGS[case])}/preprocessor_config.json").stdout)
    assert is_preset("mine.toml", "model")


@pytest.mark.parametrize(
    ("kind", "settings", "noise"),
    [
        ("WhisperFeatureExtractor", {"dither": 1e-3}, 1e-3),
        ("Speech2TextFeatureExtractor", {"dither": 40, "do_ceptral_normalize": False}, 40 / 32768),
        ("Gemma3nAudioFeatureExtractor", {"dither": 1e-3, "input_scale_factor": 8}, 1e-3),
    ],
)
def test_dither_is_as_loud_as_its_owners(kind, settings, noise, rng):
    ours = fp.Pipeline.load(saved(CONFIGS[kind] | settings))(np.zeros(32000, np.float32))
    wanted = fp.Pipeline.load(saved(CONFIGS[kind] | settings | {"dither": 0}))(rng.normal(0, noise, 32000))
    assert_close(ours.mean(), wanted.mean(), atol=0.03)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(encoding):
    assert is_preset(saved(PARAKEET | {"sampling_rate": 16000.0}, encoding=encoding), "parakeet")


@pytest.mark.parametrize("section", ["feature_extractor", "audio_processor"])
def test_a_processors_file_comes_first_if_it_has_the_settings(section):
    saved(CONFIGS["WhisperFeatureExtractor"])
    assert is_preset(saved({"processor_class": "Any"}, "processor_config.json"), "whisper")
    assert is_preset(saved({section: PARAKEET}, "processor_config.json"), "parakeet")
    assert is_preset("model/processor_config.json", "parakeet")


def test_settings_that_the_extractor_ignores_are_ignored():
    assert is_preset(saved(PARAKEET | {"language_code": ["__eng__"], "do_resize": True}), "parakeet")


def test_a_models_stages_can_be_changed():
    pipeline = fp.Pipeline.load(saved(PARAKEET), {"mel": {"allow_downsample": True}, "deltas": {}})
    assert pipeline(speech(0.1, rate=48000), sample_rate=48000).shape == (10, 240)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"feature_extractor_type": "NovelFeatureExtractor"}, "NovelFeatureExtractor is not supported"),
        ({"model_type": "whisper"}, "no feature_extractor_type"),
        ([PARAKEET], "expected a JSON object"),
        (PARAKEET | {"n_fft": "512"}, 'n_fft is "512"; expected a whole number'),
        (PARAKEET | {"hop_length": 0}, "hop_length is 0; expected a whole number above 0"),
        (PARAKEET | {"feature_size": True}, "feature_size is true"),
        (PARAKEET | {"win_length": None}, "win_length is null"),
        (PARAKEET | {"preemphasis": float("nan")}, "preemphasis is NaN"),
        (PARAKEET | {"n_fft": 511}, "n_fft is 511, and only even"),
        (PARAKEET | {"win_length": 600}, "--win-length=600"),
        (PARAKEET | {"auto_map": {"AutoFeatureExtractor": "mine.Mine"}}, "the model's own code"),
        (CONFIGS["Speech2TextFeatureExtractor"] | {"normalize_means": False}, "normalize_vars without"),
        (CONFIGS["Gemma3nAudioFeatureExtractor"] | {"fft_length": 512}, "fft_length is 512"),
        (CONFIGS["Gemma3nAudioFeatureExtractor"] | {"per_bin_mean": [1.0, 2.0]}, "per_bin_mean has 2"),
        (CONFIGS["Gemma3nAudioFeatureExtractor-3"] | {"dither": 0.1}, "preemphasis_htk_flavor"),
        (CONFIGS["VoxtralRealtimeFeatureExtractor"] | {"global_log_mel_max": 1e9}, "global_log_mel_max"),
    ],
)
def test_what_cannot_be_reproduced_is_refused_by_name(settings, message):
    with pytest.raises(OptionError, match=f"preprocessor_config.json.*{message}"):
        fp.Pipeline.load(saved(settings))


def test_a_folder_or_a_file_without_settings_is_explained():
    Path("empty").mkdir()
    Path("cut.json").write_text('{"feature_extractor_type": ')
    with pytest.raises(OptionError, match="empty is a folder with no preprocessor_config"):
        fp.Pipeline.load("empty")
    with pytest.raises(OptionError, match=r"json cannot be read as a model's settings: .* line 1"):
        fp.Pipeline.load("cut.json")
