"""Record what the real programs give for the commands of recipes, for tests/io/recipes.

Kaldi, sox and flac must be on the PATH. The archive holds the input files, and each command with its output.
"""

import json
import os
import subprocess
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import kaldi_io
import numpy as np
import soundfile

GOLDEN = Path(__file__).parents[2] / "tests/golden/recipes/programs.zip"
RATE = 8000
ROOM = '--impulse-response="sox room.wav -r 8000 -t wav - |"'
LOOPED = "--additive-signals='wav-reverberate --duration=0.19 \"hum.wav\" - |,' --start-times='0' --snrs='15'"
POINT_SOURCES = (
    f"--additive-signals='sox hum.wav -r 8000 -t wav - | wav-reverberate {ROOM} --duration=0.2 - - |,"
    "wav-reverberate --impulse-response=\"hall.wav\"  fan.wav - |' --start-times='0,0.11' --snrs='10,20'"
)
TWO_NOISES = "--additive-signals=hum.wav,fan.wav --snrs=10,-3 --start-times=0.01,0.15"
COMMANDS = f"""
    flac -c -d -s a.flac |
    wav-copy wav.ark:2 - | sox --vol 0.5 -t wav - -t wav - |
    sox --vol 1.9876543210123 -t wav a.wav -t wav - |
    sox --vol 0.3 pair.wav -t wav - |
    sox --vol 1.9 pair.wav -c 1 -t wav - |
    sox --vol 0.7 wide.flac -b 16 -t wav - |
    sox -t wav a.wav -t wav - speed 1.0 |
    sox -t wav a.wav -t wav - speed 0.9 |
    sox -t wav pair.wav -t wav - speed 1.1 |
    sox -t wav a.wav -t wav - speed 1.0371 |
    sox --vol 0.4 -t wav a.wav -t wav - speed 1.1 rate 11025 |
    flac -c -d -s a.flac | sox -t wav - -t wav - speed 1.1 | sox --vol 1.7 -t wav - -t wav - |
    cat a.wav | sox -t wav - -c 1 -b 16 -t wav - rate 16000 |
    flac -c -d -s wide.flac | sox -t wav - -c 1 -b 16 -t wav - rate 8000 |
    sox wide.flac -r 8k -b 16 -t wav - |
    wav-reverberate --impulse-response=room.wav a.wav - |
    wav-reverberate --impulse-response=hall.wav --shift-output=false --volume=0.5 a.wav - |
    wav-reverberate --impulse-response=room.wav --duration=0.1 --volume=3 a.wav - |
    wav-reverberate --impulse-response=room.wav --duration=0.41 --normalize-output=false a.wav - |
    wav-reverberate --duration=0.33 a.wav - |
    wav-reverberate {TWO_NOISES} --normalize-output=false a.wav - |
    wav-reverberate --additive-signals=hum.wav,fan.wav --snrs=0,0 --start-times=0.19,7 a.wav - |
    wav-reverberate --impulse-response=hall.wav {TWO_NOISES} a.wav - |
    wav-reverberate --shift-output=true {LOOPED} a.wav - |
    cat a.wav | wav-reverberate --shift-output=true {ROOM} {POINT_SOURCES}  - - |
    sox a.wav -t wav - speed 0.9 | wav-reverberate {ROOM} - - | sox --vol 0.25 -t wav - -t wav - |
    wav-reverberate --input-wave-channel=1 --impulse-response=rooms.wav --rir-channel=1 pair.wav - |
    wav-reverberate --additive-signals=pair.wav --snrs=5 --start-times=0.1 --noise-channel=1 a.wav - |
    wav-reverberate --multi-channel-output=true --impulse-response=rooms.wav \
--additive-signals=pair.wav --snrs=20 --start-times=0.1 a.wav - |
    concat-feats --print-args=false feats.ark:2[1:3] x.mat small.ark:2 - |
    shift-feats --print-args=false --shift=-1 feats.ark:2 - |
    shift-feats --print-args=false --shift=2 'concat-feats --print-args=false x.mat feats.ark:2[0:1] - |' - |
    shift-feats --shift=40 x.mat - |
"""


def write_inputs(folder: Path) -> None:
    rng = np.random.default_rng(0)

    def tones(length: int, rate: int = RATE) -> Any:
        """They fade in and out, and lie well inside the band, where all good resamplers agree."""
        phases = 2 * np.pi * (np.arange(length)[:, None] * rng.uniform(100, 3000, 12) / rate + rng.random(12))
        signal = np.sin(phases).sum(1) * np.hanning(length)
        return signal * (0.8 / np.abs(signal).max())

    def room(length: int, peak: int) -> Any:
        """It has nothing at 0 Hz or at half the rate, where Kaldi's convolution is slightly wrong."""
        echoes = np.r_[np.zeros(peak), 15000, rng.normal(0, 1200, length) * np.exp(-4 * np.arange(length) / length)]
        return np.convolve(echoes.astype(np.int16), np.array([1, 0, -1], np.int16))

    sounds = {
        "a.wav": (speech := (32767 * tones(1601)).astype(np.int16)),
        "a.flac": speech,
        "pair.wav": np.c_[tones(1000), tones(1000)],
        "hum.wav": rng.normal(0, 0.1, 700),
        "fan.wav": rng.normal(0, 0.02, 2100),
        "room.wav": room(300, 20),
        "hall.wav": room(1900, 3),
        "rooms.wav": np.c_[room(510, 10), room(480, 40)],
    }
    for name, samples in sounds.items():
        soundfile.write(folder / name, samples, RATE)
    soundfile.write(folder / "wide.flac", tones(3000, 44100), 44100, "PCM_24")
    (folder / "wav.ark").write_bytes(b"a " + (folder / "a.wav").read_bytes())
    kaldi_io.write_mat(str(folder / "x.mat"), rng.normal(size=(3, 4)))
    kaldi_io.write_mat(str(folder / "feats.ark"), rng.normal(size=(9, 4)).astype(np.float32), "a")
    run("copy-feats --compress=true ark:feats.ark ark:small.ark", folder)


def run(line: str, folder: Path) -> bytes:
    environment = os.environ | {"SOX_OPTS": "-D"}  # No dither
    return subprocess.run(line, shell=True, cwd=folder, env=environment, capture_output=True, check=True).stdout


def main() -> None:
    lines = [line.strip() for line in COMMANDS.strip().split("\n")]
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(folder := Path(scratch))
        members = {f"inputs/{path.name}": path.read_bytes() for path in sorted(folder.iterdir())}
        members |= {f"outputs/{index}": run(line.removesuffix("|"), folder) for index, line in enumerate(lines)}
    members["commands.json"] = json.dumps(lines).encode()
    GOLDEN.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(GOLDEN, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    main()
