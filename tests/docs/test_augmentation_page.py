from pathlib import Path

import numpy as np
import soundfile
from examples import blocks, run_python, run_shell
from signals import speech


def test_examples_of_augmentation_run():
    for seed, name in enumerate(["train/utt1.wav", "rirs/small/1.wav", "musan/noise/1.wav"]):
        Path(name).parent.mkdir(parents=True)
        soundfile.write(name, speech(0.9, seed), 16000)
    run_python("augmentation.md")
    run_shell("".join(blocks("augmentation.md", "sh")))
    assert Path("utt2dur").read_text().split() == ["sp0.9-utt1", "1"]
    assert np.load("crops/utt1.npy").shape == (24000,)
