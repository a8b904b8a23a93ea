"""Record the files that transformers saves for its extractors, and their features, for tests/models/test_config.py.

Between them the cases move every setting from its default. transformers, PyTorch and torchaudio must be installed.
"""

import json
import runpy
from pathlib import Path
from typing import Any

import numpy as np
import transformers

TESTS = Path(__file__).parents[2] / "tests"
NEMO = {"feature_size": 24, "sampling_rate": 8000, "n_fft": 256, "win_length": 199, "hop_length": 90}
GEMMA = {"feature_size": 12, "sampling_rate": 8000, "frame_length_ms": 20, "hop_length_ms": 12.5, "max_frequency": 3600}
CASES: dict[str, list[dict[str, Any]]] = {
    "WhisperFeatureExtractor": [
        {"feature_size": 20, "chunk_length": 5},
        {"feature_size": 20, "sampling_rate": 24000, "n_fft": 600, "hop_length": 240},
    ],
    "VoxtralRealtimeFeatureExtractor": [
        {"feature_size": 20, "global_log_mel_max": None},
        {"feature_size": 20, "global_log_mel_max": 0.0},
        {"feature_size": 20, "global_log_mel_max": 3, "sampling_rate": 22050, "n_fft": 512, "hop_length": 200},
    ],
    "ParakeetFeatureExtractor": [NEMO | {"preemphasis": 0.9}, {"feature_size": 20, "preemphasis": None}],
    "NemotronAsrStreamingFeatureExtractor": [
        NEMO | {"preemphasis": 0.5},
        {"feature_size": 20, "mel_filters_dtype": "bfloat16"},
        {"feature_size": 20, "mel_filters_dtype": "float16"},
    ],
    "Speech2TextFeatureExtractor": [
        {"feature_size": 20, "num_mel_bins": 20, "normalize_vars": False, "sampling_rate": 8000},
        {"feature_size": 20, "num_mel_bins": 20, "normalize_vars": False, "normalize_means": False},
        {"feature_size": 20, "num_mel_bins": 20, "do_ceptral_normalize": False},
    ],
    "SeamlessM4TFeatureExtractor": [
        {"feature_size": 20, "num_mel_bins": 20, "stride": 4, "padding_value": 1},
        {"feature_size": 20, "num_mel_bins": 20, "sampling_rate": 11025},
    ],
    "ASTFeatureExtractor": [
        {"num_mel_bins": 20, "mean": -6.8, "std": 5.5, "max_length": 128},
        {"num_mel_bins": 20, "do_normalize": False, "sampling_rate": 22050},
    ],
    "Gemma3nAudioFeatureExtractor": [
        GEMMA | {"fft_overdrive": False, "preemphasis": 0.8, "input_scale_factor": 3, "mel_floor": 1e-2},
        GEMMA | {"preemphasis_htk_flavor": False, "min_frequency": 0, "per_bin_mean": list(range(12))},
        {"feature_size": 12, "fft_overdrive": False, "preemphasis_htk_flavor": False},
        {"feature_size": 12, "preemphasis": 0, "per_bin_mean": [-1.5] * 12, "per_bin_stddev": list(range(1, 13))},
    ],
    "Gemma4AudioFeatureExtractor": [
        {"feature_size": 12},
        GEMMA | {"fft_overdrive": True, "preemphasis": 0.8, "input_scale_factor": 3, "mel_floor": 1e-2},
        GEMMA | {"preemphasis": 0.9, "preemphasis_htk_flavor": False, "per_bin_mean": list(range(12))},
    ],
    "CohereAsrFeatureExtractor": [NEMO | {"preemphasis": 0.9, "dither": 0}, {"dither": 0}],
    "GraniteSpeechFeatureExtractor": [
        {},
        {"n_mels": 12, "sampling_rate": 8000, "n_fft": 256, "win_length": 199, "hop_length": 90},
    ],
    "FunAsrNanoFeatureExtractor": [
        {},
        {"feature_size": 12, "sampling_rate": 8000, "frame_length": 20, "frame_shift": 8, "window": "povey"},
        {"feature_size": 12, "num_frames_lfr": 4, "stride_lfr": 3},
    ],
    "Qwen3ASRFeatureExtractor": [{"feature_size": 12}, {"feature_size": 12, "min_length": 0, "hop_length": 200}],
    "Wav2Vec2FeatureExtractor": [{}, {"do_normalize": False, "sampling_rate": 8000}],
    "LasrFeatureExtractor": [{}, NEMO],
    "Phi4MultimodalFeatureExtractor": [
        NEMO | {"preemphasis": 0.9, "mel_min_frequency": 50, "mel_max_frequency": 3500, "audio_feat_stride": 2},
    ],
}
# transformers reads these from a file, but never writes them.
UNSAVED = ("mel_min_frequency", "mel_max_frequency", "window")


def valid_frames(extractor: Any, samples: Any) -> Any:
    """What an extractor gives for one utterance without padding, time first."""
    kind, rate = type(extractor).__name__, extractor.sampling_rate
    if kind.startswith(("Whisper", "Voxtral")):
        return np.asarray(extractor(samples, sampling_rate=rate, padding="longest").input_features[0]).T
    if kind.startswith("AST"):
        extractor.max_length = 1 + (len(samples) - rate // 40) // (rate // 100)
        return extractor(samples, sampling_rate=rate).input_values[0]
    if kind.startswith("Phi4"):
        return extractor(samples, sampling_rate=rate).audio_input_features[0]
    if kind.startswith("Gemma"):
        return extractor([samples], pad_to_multiple_of=None).input_features[0]
    if kind.startswith("Qwen3"):
        result = extractor(samples, sampling_rate=rate, padding="longest", return_attention_mask=True)
        return np.asarray(result.input_features[0]).T[np.asarray(result.attention_mask[0], bool)]
    if kind.startswith("Wav2Vec2"):
        return extractor(samples, sampling_rate=rate).input_values[0]
    if kind.startswith("Granite"):
        return extractor(samples).input_features[0]
    if kind.startswith("FunAsr"):
        return extractor(samples, sampling_rate=rate).input_features[0]
    result = extractor(samples, sampling_rate=rate, return_attention_mask=True)
    return np.asarray(result.input_features[0])[np.asarray(result.attention_mask[0], bool)]


def main() -> None:
    speech = runpy.run_path(str(TESTS / "signals.py"))["speech"]
    samples = np.pad(speech(0.15), (799, 0)) / np.float32(32768)  # Floors show in the silence.
    files, features = {}, {}
    for kind, cases in CASES.items():
        make = getattr(transformers, kind)
        files[kind] = json.loads(make().to_json_string())
        for number, settings in enumerate(cases, 1):
            extractor, name = make(**settings), f"{kind}-{number}"
            files[name] = json.loads(extractor.to_json_string()) | {k: settings[k] for k in UNSAVED if k in settings}
            features[name] = np.asarray(valid_frames(extractor, samples), np.float32)
    folder = TESTS / "golden" / "models"
    folder.mkdir(exist_ok=True)
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(file)}" for name, file in files.items())
    (folder / "configs.json").write_text(f"{{\n{lines}\n}}\n")
    np.savez_compressed(folder / "features.npz", **dict[str, Any](features))


if __name__ == "__main__":
    main()
