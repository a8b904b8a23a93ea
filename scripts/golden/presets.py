"""Record what each toolkit's own code makes of one sound and one file of statistics, for tests/test_presets.py.

    python scripts/golden/presets.py FOLDER

lhotse and transformers must be installed. FOLDER holds the source packages wenet, wespeaker, funasr, espnet2 and
torchaudio, which need not be: only the files that make features are run.
"""

import ast
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import lhotse
import numpy as np
import torch
import transformers

from featpipe.io.formats.stats import write_stats

TESTS = Path(__file__).parents[2] / "tests"
GOLDEN = TESTS / "golden" / "presets"
USABLE = ("numpy", "torch", "typing", "math", "json", "copy", "pathlib")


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


def main(sources: Path) -> None:
    signals = runpy.run_path(str(TESTS / "signals.py"))
    samples = signals["speech"](0.3055) / np.float32(32768)
    wave = torch.from_numpy(samples)[None]
    kaldi = definitions(sources / "torchaudio/compliance/kaldi.py")
    sample = {"key": "a", "label": 0, "sample_rate": 16000, "wav": wave}
    GOLDEN.mkdir(exist_ok=True)
    for name, dim in (("global_cmvn.json", 80), ("feats_stats.npz", 80), ("am.mvn", 560)):
        write_stats(str(GOLDEN / name), signals["stats_of"](signals["frames"](50, dim)).round(1), format=None)
    results = {}

    fbank = definitions(sources / "wenet/dataset/processor.py", kaldi=kaldi).compute_fbank(sample, 80)["feat"]
    mean_and_scale = definitions(sources / "wenet/utils/cmvn.py").load_cmvn(GOLDEN / "global_cmvn.json", True)
    layer = definitions(sources / "wenet/models/transformer/cmvn.py").GlobalCMVN
    results["wenet"] = layer(*(torch.from_numpy(part).float() for part in mean_and_scale))(fbank)

    masks = definitions(sources / "espnet/nets/pytorch_backend/nets_utils.py").make_pad_mask
    bases = {"AbsNormalize": torch.nn.Module, "InversibleInterface": object}
    layer = definitions(sources / "espnet2/layers/global_mvn.py", make_pad_mask=masks, **bases).GlobalMVN
    results["espnet"] = layer(GOLDEN / "feats_stats.npz")(fbank[None].clone(), torch.tensor([len(fbank)]))[0][0]

    frontend = definitions(sources / "funasr/frontends/wav_frontend.py", kaldi=kaldi).WavFrontend
    frontend = frontend(cmvn_file=str(GOLDEN / "am.mvn"), lfr_m=7, lfr_n=6, dither=0.0)
    results["funasr"] = frontend(wave, [len(samples)])[0][0]

    wespeaker = definitions(sources / "wespeaker/dataset/processor.py", kaldi=kaldi)
    results["wespeaker"] = next(wespeaker.apply_cmvn(wespeaker.compute_fbank([sample], dither=0.0)))["feat"]

    results["icefall"] = lhotse.Fbank(lhotse.FbankConfig(num_mel_bins=80)).extract(samples, 16000)

    hub: Any = transformers
    results["speech2text"] = hub.Speech2TextFeatureExtractor()(samples, sampling_rate=16000).input_features[0]
    for name, bins in (("whisper", 80), ("whisper-v3", 128)):
        extractor = hub.WhisperFeatureExtractor(feature_size=bins)
        results[name] = extractor(samples, sampling_rate=16000, padding="longest").input_features[0].T

    arrays: dict[str, Any] = {name: np.asarray(result, np.float32) for name, result in results.items()}
    np.savez_compressed(GOLDEN / "features.npz", **arrays)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
