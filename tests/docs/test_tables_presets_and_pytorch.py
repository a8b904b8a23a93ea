from pathlib import Path

import pytest
import soundfile
from examples import blocks, run_python, run_shell
from signals import GOLDEN, speech


@pytest.fixture(autouse=True)
def recording(in_empty_folder):
    soundfile.write("utt1.wav", speech(), 16000)
    Path("wav.scp").write_text("utt1 utt1.wav\n")


def test_examples_of_tables_run():
    pytest.importorskip("matplotlib")
    run_python("tables.md")
    assert b"0 of 1 entries differ" in run_shell(*blocks("tables.md", "sh"))
    assert Path("utt1.png").exists()


def test_examples_of_presets_run():
    for name, source in (("am.mvn", "am.mvn"), ("global_cmvn", "global_cmvn.json")):
        Path(name).write_bytes((GOLDEN / "presets" / source).read_bytes())
    Path("models/w2v-bert-2.0").mkdir(parents=True)
    Path("models/w2v-bert-2.0/preprocessor_config.json").write_text(
        '{"feature_extractor_type": "SeamlessM4TFeatureExtractor"}'
    )
    run_python("presets.md")
    run_shell("".join(blocks("presets.md", "sh")))
    assert Path("feats/utt1.npy").exists()


def test_examples_of_pytorch_run():
    pytest.importorskip("lhotse")
    run_python("pytorch.md")
    assert list(Path("feats").rglob("*.npy"))
