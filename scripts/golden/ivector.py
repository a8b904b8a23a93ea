"""Train a tiny i-vector extractor, and record what Kaldi's online tools make of it. They must be on the PATH.

The archive holds the input files, and under the number of each command line its output.
"""

import json
import re
import runpy
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import soundfile

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT / "scripts"))

from benchmarks.extractor import Sizes, train  # noqa: E402

SECONDS = {"a1": 0.9, "a2": 0.04, "a3": 0.53, "b1": 0.435, "b2": 0.3}
ONLINE = "--mfcc-config=model/mfcc.conf\n--ivector-extraction-config={}\n"
TEXT_FILES = {
    "spk2utt": "b b2 b1\na a1 a2 lost a3\n",
    "utt2spk": "".join(f"{key} {key[0]}\n" for key in SECONDS),
    "wav.scp": "".join(f"{key} {key}.wav\n" for key in SECONDS),
    "short_cmvn.conf": "--cmn-window=40\n--speaker-frames=30\n--global-frames=10\n--norm-vars=true\n",
    "pitch.conf": "--delta-pitch-noise-stddev=0\n--normalization-right-context=10\n--max-frames-latency=5\n",
    "periodic_online.conf": ONLINE.format("periodic.conf"),
}
EXTRACT = "ivector-extract-online2 --config=model/ivector_extractor.conf {} ark:spk2utt ark:{}.ark"
DUMP = "online2-wav-dump-features {} ark:spk2utt scp:wav.scp"
CMVN = "--cmvn-config=short_cmvn.conf --global-cmvn-stats=model/global_cmvn.stats"
# Fifteen steps do harm on this extractor, so that Kaldi falls back on its exact solver.
STIFF = "--lda-matrix=stiff.mat --diag-ubm=stiff.dubm --ivector-extractor=stiff.ie --posterior-scale=1"
CASES = [
    *(
        EXTRACT.format(flags, "feats")
        for flags in (
            "",
            "--diag-ubm=text.dubm --ivector-extractor=text.ie",
            "--max-count=2",
            "--max-count=2 --max-remembered-frames=30",
            "--max-remembered-frames=0",
            "--repeat=true --ivector-period=7",
            "--online-cmvn-iextractor=true --cmvn-config=short_cmvn.conf --max-remembered-frames=20",
            "--num-gselect=2 --min-post=0.2 --posterior-scale=0.3",
            "--num-gselect=20 --min-post=0",
            "--greedy-ivector-extractor=true",
            "--greedy-ivector-extractor=true --repeat=true",
            "--frame-weights-rspecifier=ark:weights.ark --length-tolerance=2",
        )
    ),
    EXTRACT.format("", "with_pitch"),
    EXTRACT.format(f"{STIFF} --ivector-period=1000", "feats"),
    DUMP.format("--config=model/online.conf"),
    DUMP.format(f"--config=periodic_online.conf {CMVN}"),
    DUMP.format("--config=periodic_online.conf --add-pitch=true --online-pitch-config=pitch.conf --chunk-length=0.1"),
    DUMP.format("--mfcc-config=model/mfcc.conf"),
]


def kaldi(command: str, folder: Path) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(["bash", "-eo", "pipefail", "-c", command], cwd=folder, capture_output=True, check=True)


def text_of(values: object) -> str:
    rows = (" ".join(f"{x:.4g}" for x in row) for row in np.atleast_2d(np.asarray(values, float)))
    return "[ " + "\n".join(rows) + " ]\n"


def write_stiff_model(folder: Path, spliced: int, dim: int = 30) -> None:
    """One Gaussian, whose quadratic term has eigenvalues from 1 to a million."""
    rng = np.random.default_rng(0)
    projection = np.geomspace(1, 1000, dim)[:, None] * np.linalg.qr(rng.normal(size=(dim, dim)))[0]
    identity = "[\n" + "\n".join("0 " * row + "1" for row in range(dim)) + " ]\n"
    lda = rng.normal(size=(dim, spliced)) / np.geomspace(1, 1000, dim)[:, None]
    gaussian = f"<MEANS_INVVARS> {text_of(np.zeros(dim))}<INV_VARS> {text_of(np.ones(dim))}"
    (folder / "stiff.mat").write_text(text_of(lda))
    (folder / "stiff.dubm").write_text(f"<DiagGMM> <WEIGHTS> [ 1 ]\n{gaussian}</DiagGMM>\n")
    (folder / "stiff.ie").write_text(
        f"<IvectorExtractor> <w> [ ]\n<w_vec> [ 1 ]\n<M> 1 {text_of(projection)}<SigmaInv> {identity}"
        "<IvectorOffset> 0.0001 </IvectorExtractor>\n"
    )


def write_inputs(folder: Path, training: Path) -> None:
    speech, rng = runpy.run_path(str(ROOT / "tests/signals.py"))["speech"], np.random.default_rng(0)
    for seed in range(100, 160):
        soundfile.write(training / f"{seed}.wav", speech(1.5, seed), 16000)
    (training / "wav.scp").write_text("".join(f"{path.stem} {path}\n" for path in sorted(training.glob("*.wav"))))
    sizes = Sizes("--dither=0 --use-energy=false", context=2, lda_dim=10, gaussians=12, ivector_dim=21)
    train(str(training / "wav.scp"), folder / "model", sizes, lambda command: kaldi(command, folder), str)
    for path in folder.glob("model/*.conf"):
        path.write_text(path.read_text().replace(f"{folder}/", ""))
    periodic = (folder / "model/ivector_extractor.conf").read_text() + "--use-most-recent-ivector=false\n"
    for name, text in (TEXT_FILES | {"periodic.conf": periodic}).items():
        (folder / name).write_text(text)
    for seed, (key, seconds) in enumerate(SECONDS.items()):
        soundfile.write(folder / f"{key}.wav", speech(seconds, seed), 16000)
    # a1 has a weight too few, a2 none, and b1 far too many. b2 starts with weights of 0.
    weights = {key: rng.choice([0, 0.01, 0.3, 1], n) for key, n in {"a1": 87, "a3": 53, "b1": 50, "b2": 28}.items()}
    weights["b2"][:12] = 0
    (folder / "weights.ark").write_text("".join(f"{key} {text_of(values)}" for key, values in weights.items()))
    write_stiff_model(folder, 5 * 13)
    for command in (
        "compute-mfcc-feats --config=model/mfcc.conf scp:wav.scp ark:feats.ark",
        "select-feats 0-12,0-2 ark:feats.ark ark:with_pitch.ark",
        "gmm-global-copy --binary=false model/final.dubm text.dubm",
        "ivector-extractor-copy --binary=false model/final.ie text.ie",
    ):
        kaldi(command, folder)


def main() -> None:
    target = ROOT / "tests/golden/ivector/kaldi.zip"
    target.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(target, "w", zipfile.ZIP_LZMA) as archive:
        (folder := Path(scratch, "inputs")).mkdir()
        write_inputs(folder, Path(scratch))
        for path in sorted(filter(Path.is_file, folder.rglob("*"))):
            archive.writestr(f"inputs/{path.relative_to(folder)}", path.read_bytes())
        archive.writestr("cases.json", json.dumps(CASES, indent=1))
        for number, case in enumerate(CASES):
            done = kaldi(f"{case} ark:-", folder)
            assert bool(re.search(rb"floored \d+ eigenvalues", done.stderr)) == (STIFF in case), case
            archive.writestr(f"outputs/{number}", done.stdout)


if __name__ == "__main__":
    main()
