"""What each toolkit's own code makes of a sound, for tests/models/test_presets.py and the table of docs/presets.md.

    python scripts/golden/presets.py FOLDER             records their features of the tests' sound
    python scripts/golden/presets.py FOLDER AUDIO...    prints each preset's largest and mean difference from them

lhotse, librosa and transformers must be installed. FOLDER holds the source packages wenet, wespeaker, speakerlab (of
3D-Speaker), funasr, espnet, espnet2 and torchaudio, and HiFi-GAN's repository as hifigan. Those need not be installed:
only the files that make features are run.
"""

import ast
import functools
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import lhotse
import librosa
import numpy as np
import soundfile
import torch
import transformers
from model_configs import valid_frames

import featpipe
from featpipe.io.formats.stats import write_stats

TESTS = Path(__file__).parents[2] / "tests"
GOLDEN = TESTS / "golden" / "presets"
USABLE = ("numpy", "torch", "typing", "math", "json", "copy", "pathlib")
STATS = {"wenet": "global_cmvn.json", "espnet": "feats_stats.npz", "funasr": "am.mvn"}
EXTRACTORS = {
    "whisper": "WhisperFeatureExtractor",
    "speech2text": "Speech2TextFeatureExtractor",
    "parakeet": "ParakeetFeatureExtractor",
    "nemotron": "NemotronAsrStreamingFeatureExtractor",
    "voxtral-realtime": "VoxtralRealtimeFeatureExtractor",
    "w2v-bert": "SeamlessM4TFeatureExtractor",
    "ast": "ASTFeatureExtractor",
    "gemma3n": "Gemma3nAudioFeatureExtractor",
    "phi4": "Phi4MultimodalFeatureExtractor",
}


def definitions(path: Path, **given: Any) -> SimpleNamespace:
    """The functions and classes of a source file, with `given` in place of what it imports from its own project."""
    names = dict(given)
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = node.names[0].name if isinstance(node, ast.Import) else node.module or ""
            if module.partition(".")[0] not in USABLE:
                continue
        for inner in ast.walk(node):
            if isinstance(inner, ast.ClassDef | ast.FunctionDef):
                inner.decorator_list = [d for d in inner.decorator_list if "method" in ast.unparse(d)]
        try:
            exec(compile(ast.Module([node], []), path, "exec"), names)
        except (NameError, ImportError):  # It needs the rest of its project, and so is not one of those used here.
            continue
    return SimpleNamespace(**names)


def owners(sources: Path) -> dict[str, Callable[[Any], Any]]:
    """By preset, a function from float samples to features."""
    kaldi = definitions(sources / "torchaudio/compliance/kaldi.py")

    def wave(samples: Any) -> Any:
        return torch.from_numpy(samples)[None]

    def record(samples: Any) -> dict[str, Any]:
        return {"key": "a", "label": 0, "sample_rate": 16000, "wav": wave(samples)}

    wenet_fbank = definitions(sources / "wenet/dataset/processor.py", kaldi=kaldi).compute_fbank
    mean_and_scale = definitions(sources / "wenet/utils/cmvn.py").load_cmvn(GOLDEN / STATS["wenet"], True)
    layer = definitions(sources / "wenet/models/transformer/cmvn.py").GlobalCMVN
    wenet_cmvn = layer(*(torch.from_numpy(part).float() for part in mean_and_scale))

    def espnet(samples: Any) -> Any:
        masks = definitions(sources / "espnet/nets/pytorch_backend/nets_utils.py").make_pad_mask
        bases = {"AbsNormalize": torch.nn.Module, "InversibleInterface": object}
        layer = definitions(sources / "espnet2/layers/global_mvn.py", make_pad_mask=masks, **bases).GlobalMVN
        fbank = wenet_fbank(record(samples), 80)["feat"]
        return layer(GOLDEN / STATS["espnet"])(fbank[None], torch.tensor([len(fbank)]))[0][0]

    def hifigan(samples: Any) -> Any:
        """Its code predates librosa's keywords and PyTorch's complex numbers."""

        def filters(rate: int, n_fft: int, bins: int, low: float, high: float) -> Any:
            return librosa.filters.mel(sr=rate, n_fft=n_fft, n_mels=bins, fmin=low, fmax=high)

        code, stft = definitions(sources / "hifigan/meldataset.py", librosa_mel_fn=filters), torch.stft
        with mock.patch("torch.stft", lambda *a, **k: torch.view_as_real(stft(*a, **k, return_complex=True))):
            return code.mel_spectrogram(wave(samples), 1024, 80, 22050, 256, 1024, 0, 8000)[0].T

    funasr = definitions(sources / "funasr/frontends/wav_frontend.py", kaldi=kaldi).WavFrontend
    funasr = funasr(cmvn_file=str(GOLDEN / STATS["funasr"]), lfr_m=7, lfr_n=6, dither=0.0)
    wespeaker = definitions(sources / "wespeaker/dataset/processor.py", kaldi=kaldi)
    campplus = definitions(sources / "speakerlab/process/processor.py", Kaldi=kaldi).FBank(80, 16000, mean_nor=True)
    hub: Any = transformers
    extractors = {name: getattr(hub, kind)() for name, kind in EXTRACTORS.items()}
    extractors["whisper-v3"] = hub.WhisperFeatureExtractor(feature_size=128)
    return {
        "wenet": lambda x: wenet_cmvn(wenet_fbank(record(x), 80)["feat"]),
        "espnet": espnet,
        "funasr": lambda x: funasr(wave(x), [len(x)])[0][0],
        "wespeaker": lambda x: next(wespeaker.apply_cmvn(wespeaker.compute_fbank([record(x)], dither=0.0)))["feat"],
        "campplus": lambda x: campplus(wave(x)),
        "icefall": lambda x: lhotse.Fbank(lhotse.FbankConfig(num_mel_bins=80)).extract(x, 16000),
        "hifigan": hifigan,
        **{name: functools.partial(valid_frames, extractor) for name, extractor in extractors.items()},
    }


def record_golden(sources: Path) -> None:
    signals = runpy.run_path(str(TESTS / "signals.py"))
    samples = signals["speech"](0.3055) / np.float32(32768)
    GOLDEN.mkdir(exist_ok=True)
    for name, file in STATS.items():
        frames = signals["frames"](50, 560 if name == "funasr" else 80)
        write_stats(str(GOLDEN / file), signals["stats_of"](frames).round(1), format=None)
    arrays: dict[str, Any] = {name: np.asarray(owner(samples), np.float32) for name, owner in owners(sources).items()}
    np.savez_compressed(GOLDEN / "features.npz", **arrays)


def compare(sources: Path, files: list[str]) -> None:
    """The samples count as being at each preset's rate."""
    recordings = [soundfile.read(file, dtype="float32")[0] for file in files]
    for name, owner in owners(sources).items():
        changes = {"cmvn": {"stats": GOLDEN / STATS[name]}} if name in STATS else None
        pipeline = featpipe.Pipeline.load("wenet" if name == "espnet" else name, changes)
        errors = np.concatenate([np.abs(pipeline(x) - np.asarray(owner(x))) for x in recordings])
        print(f"{name:18}{errors.max():10.1e}{errors.mean():10.1e}")


if __name__ == "__main__":
    if sys.argv[2:]:
        compare(Path(sys.argv[1]), sys.argv[2:])
    else:
        record_golden(Path(sys.argv[1]))
