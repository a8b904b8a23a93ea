"""Record the flags of Kaldi's programs and what they make of small inputs, for tests/cli. They must be on the PATH.

The archive holds the input files, and each command line with its exit status and its standard output.
"""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import kaldi_io
import numpy as np
import soundfile

from featpipe.cli import commands

TESTS = Path(__file__).parents[2] / "tests"
LENGTHS = {"a1": 1, "a2": 3, "a3": 14, "b1": 14, "b2": 30}
TEXT_FILES = {
    "utt2spk": "a1 a\na2 a\na3 a\nb1 b\nb2 b\n",
    "spk2utt": "b b2 b1\nnobody absent\na a1 lost a3\n",
    "keys": "a2 more words\nb2\nabsent\n",
    "sides": "b2 call3 B\na3 call2 A\nb1 call2 B\na2 call1 A\na1 call1 B\nabsent call3 A\n",
    "wav.scp": "u u.wav\ns stereo.wav\n",
    "warps": "a 0.9\n",
    "wav2spk": "u a\ns b\n",
    "segments": "s1 b2 0 0.2\ns2 b2 0.045 0.255 0\nshort b2 0.1 0.22\nedge b2 0.1 0.32\nover b2 0.1 0.35\n"
    "far b2 0.1 0.37\nlate b2 0.3 0.6\nlost absent 0 1\nbackwards b2 2 1\nopen b2 0 -1\nbad b2 x 1\ns3 b1 0 0.16\n",
    "mfcc.conf": "--use-energy=false # no energy\n--num_mel_bins=10\n--num-ceps=6\n",
}
PREPARATION = """
    compute-cmvn-stats ark:feats.ark global.stats
    compute-cmvn-stats ark:feats.ark ark:utt.stats
    compute-cmvn-stats --spk2utt=ark:spk2utt ark:feats.ark ark,scp:spk.stats,spk.scp
    compute-kaldi-pitch-feats scp:wav.scp ark:pitch.ark
    copy-feats --compress=true ark:feats.ark ark:small.ark
"""
CASES = """
    compute-fbank-feats --dither=0 --num-mel-bins=8 --channel=1 scp:wav.scp ark:-
    compute-fbank-feats --dither=0 --num-mel-bins=8 --min-duration=0.11 scp:wav.scp ark:-
    compute-fbank-feats --write-utt2dur=ark,t:- scp:wav.scp ark:/dev/null
    compute-mfcc-feats --dither=0 --config=mfcc.conf scp:wav.scp ark:-
    compute-mfcc-feats --dither=0 --vtln-map=ark:warps --utt2spk=ark:wav2spk scp:wav.scp ark:-
    compute-spectrogram-feats --dither=0 --frame-length=2 scp:wav.scp ark:-
    compute-plp-feats --dither=0 --num-ceps=5 scp:wav.scp ark:-
    compute-kaldi-pitch-feats --min-f0=80 scp:wav.scp ark:-
    process-kaldi-pitch-feats --delta-pitch-noise-stddev=0 ark:pitch.ark ark:-
    compute-and-process-kaldi-pitch-feats --delta-pitch-noise-stddev=0 --min-f0=80 scp:wav.scp ark:-
    apply-cmvn-online --norm-vars=true global.stats ark:feats.ark ark:-
    apply-cmvn-online --spk2utt=ark:spk2utt global.stats ark:feats.ark ark:-
    apply-cmvn ark:utt.stats ark:feats.ark ark:-
    apply-cmvn --norm-vars=true --utt2spk=ark:utt2spk scp:spk.scp ark:feats.ark ark:-
    apply-cmvn --norm-means=false --utt2spk=ark:absent scp:absent ark:feats.ark ark:-
    apply-cmvn --utt2spk=ark:utt2spk global.stats ark:feats.ark ark:-
    apply-cmvn-sliding --center=true --cmn-window=9 ark:hollow.ark ark:-
    compute-cmvn-stats ark:feats.ark -
    compute-cmvn-stats ark:small.ark ark:-
    compute-cmvn-stats --spk2utt=ark:spk2utt ark:feats.ark ark:-
    compute-cmvn-stats --weights=ark:voiced.ark ark:feats.ark ark:-
    compute-cmvn-stats --spk2utt=ark:spk2utt ark:feats.ark -
    compute-cmvn-stats-two-channel --quieter-channel-weight=0.3 sides ark:feats.ark ark:-
    modify-cmvn-stats 0:2 scp:spk.scp ark:-
    modify-cmvn-stats --convert-to-mean-and-var=true 1 scp:spk.scp ark:-
    modify-cmvn-stats ark:feats.ark ark:/dev/null
    add-deltas --delta-order=1 ark:hollow.ark ark:-
    add-deltas ark:/dev/null ark:-
    add-deltas-sdc ark:hollow.ark ark:-
    add-deltas-sdc --truncate=2 --delta-window=2 --num-blocks=3 --block-shift=4 ark:feats.ark ark:-
    add-deltas-sdc --num-blocks=0 ark:feats.ark ark:-
    add-deltas-sdc --truncate=5 ark:feats.ark ark:/dev/null
    shift-feats --shift=2 ark:hollow.ark ark:-
    shift-feats --shift=-14 ark:small.ark ark:-
    shift-feats --shift=-1 x.mat -
    shift-feats ark:/dev/null ark:-
    compose-transforms x.mat transforms.ark:2 -
    compose-transforms affine.mat transforms.ark:2 -
    compose-transforms --b-is-affine=true affine.mat ark:transforms.ark ark:-
    compose-transforms --b-is-affine=true ark:transforms.ark ark:transforms.ark ark:-
    compose-transforms ark:hollow.ark transforms.ark:2 ark:-
    compose-transforms ark:feats.ark ark:transforms.ark ark:-
    compose-transforms x.mat affine.mat -
    compose-transforms x.mat ark:transforms.ark -
    compare-feats ark:feats.ark ark:small.ark
    compare-feats --threshold=0.9999999 ark:feats.ark ark:small.ark
    compare-feats ark:feats.ark ark:other.ark
    compare-feats ark:feats.ark ark:hollow.ark
    compare-feats ark:feats.ark ark:uneven.ark
    splice-feats --left-context=1 --right-context=0 ark:feats.ark ark:-
    splice-feats ark:/dev/null ark:-
    subsample-feats --n=3 --offset=2 ark:feats.ark ark:-
    subsample-feats --n=-2 ark:hollow.ark ark:-
    subsample-feats ark:/dev/null ark:-
    transform-feats affine.mat ark:feats.ark ark:-
    transform-feats --utt2spk=ark:utt2spk ark:transforms.ark ark:feats.ark ark:-
    compute-vad --vad-energy-threshold=0.2 --vad-frames-context=1 ark:other.ark ark:-
    compute-vad --vad-energy-threshold=1.2 --omit-unvoiced-utts=true ark:other.ark ark:-
    compute-vad --vad-energy-threshold=99 ark:hollow.ark ark:-
    select-voiced-frames ark:feats.ark ark:voiced.ark ark:-
    copy-feats ark:hollow.ark ark:-
    copy-feats scp:spk.scp ark:-
    copy-feats --write-num-frames=ark,t:- ark:small.ark ark:/dev/null
    copy-feats --binary=false 'x.mat[1:2,0:1]' -
    subset-feats --n=3 ark:feats.ark ark:-
    subset-feats --include=keys ark:feats.ark ark:-
    subset-feats --exclude=keys ark:feats.ark ark:-
    subset-feats --include=sides ark:transforms.ark ark:-
    subset-feats --n=2 --include=keys ark:feats.ark ark:-
    select-feats 0,3-1,1 ark:feats.ark ark:-
    paste-feats ark:hollow.ark ark:uneven.ark ark:-
    paste-feats --length-tolerance=2 ark:feats.ark ark:uneven.ark 'ark,s,cs:cat other.ark |' ark:-
    paste-feats x.mat y.mat -
    paste-feats x.mat affine.mat -
    concat-feats x.mat feats.ark:3 y.mat -
    append-vector-to-feats ark:feats.ark ark:vectors.ark ark:-
    append-vector-to-feats x.mat vectors.ark:3 -
    extract-feature-segments ark:feats.ark segments ark:-
    extract-feature-segments --max-overshoot=0.05 --min-segment-length=0.02 ark:feats.ark segments ark:-
    extract-feature-segments --snip-edges=false --frame-shift=20 --min-segment-length=0 ark:feats.ark segments ark:-
    copy-matrix scp:spk.scp ark:-
    copy-matrix --scale=0.5 --apply-log=true ark:other.ark ark:-
    copy-matrix --apply-exp=true --apply-power=0.5 x.mat -
    copy-matrix --apply-softmax-per-row=true ark:hollow.ark ark:-
    copy-matrix --apply-exp=true --apply-log=true x.mat -
    copy-matrix ark:feats.ark -
    matrix-sum scp:spk.scp -
    matrix-sum ark:feats.ark -
    matrix-sum --scale1=0.5 --scale2=-2 ark:feats.ark ark:other.ark ark:other.ark ark:-
    matrix-sum --average=true ark:feats.ark ark:other.ark ark:uneven.ark ark:-
    matrix-sum ark:feats.ark ark:transforms.ark ark:-
    matrix-sum --average=true x.mat y.mat -
    feat-to-dim ark:feats.ark -
    feat-to-dim ark:hollow.ark ark,t:-
    feat-to-dim ark:/dev/null -
    feat-to-len ark:small.ark
    feat-to-len ark:hollow.ark ark,t:-
    feat-to-len ark:/dev/null ark,t:-
    matrix-dim affine.mat
    matrix-dim ark:hollow.ark
    matrix-dim ark:/dev/null
"""


def write_inputs(folder: Path) -> None:
    signals, rng = runpy.run_path(str(TESTS / "signals.py")), np.random.default_rng(0)

    def draw(*shape: int) -> Any:
        return rng.normal(size=shape).astype(np.float32)

    feats = {key: signals["frames"](length, 4, seed=length) + draw(length, 4) for key, length in LENGTHS.items()}
    tables = {
        "feats": feats,
        "hollow": {"a1": feats["a1"], "a2": draw(0, 0), "b1": feats["b1"]},
        "other": {key: draw(length, 4) for key, length in LENGTHS.items()},
        "uneven": {key: draw(length, 2) for key, length in {"a1": 1, "a2": 4, "a3": 12, "b1": 17}.items()},
        "vectors": {key: draw(3) for key in LENGTHS if key != "a3"},
        "voiced": {"a1": draw(2) * 0 + 1, "a2": draw(3) * 0} | {key: draw(LENGTHS[key]) > 0 for key in ("a3", "b2")},
        "transforms": {"a": draw(4, 5), "b": draw(4, 4)},
    }
    for name, entries in tables.items():
        with open(folder / f"{name}.ark", "wb") as archive:
            for key, value in entries.items():
                (kaldi_io.write_mat if value.ndim == 2 else kaldi_io.write_vec_flt)(archive, np.float32(value), key)
    for name, shape in {"affine": (6, 5), "x": (3, 4), "y": (3, 4)}.items():
        kaldi_io.write_mat(str(folder / f"{name}.mat"), draw(*shape))
    soundfile.write(folder / "u.wav", signals["speech"](0.12), 16000)
    soundfile.write(folder / "stereo.wav", np.stack([signals["speech"](0.1, seed) for seed in (1, 3)], 1), 16000)
    for name, text in TEXT_FILES.items():
        (folder / name).write_text(text)
    for line in PREPARATION.strip().split("\n"):
        run(line, folder).check_returncode()


def run(line: str, folder: Path) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(shlex.split(line), cwd=folder, capture_output=True)


def flags_of(tool: str) -> dict[str, str]:
    text = run(f"{tool} --help", TESTS).stderr.decode()
    return dict(re.findall(r'(?ms)^  (--\S+) +: .*?, default = "?(.*?)"?\)$', text))


def main() -> None:
    tools = [name for name in commands.COMMANDS if commands.is_tool(name) and shutil.which(name) and "cuda" not in name]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_inputs(folder)
        members = {f"inputs/{path.name}": path.read_bytes() for path in sorted(folder.iterdir())}
        results = {line.strip(): run(line, folder) for line in CASES.strip().split("\n")}
    members |= {f"outputs/{index}": done.stdout for index, done in enumerate(results.values())}
    members["statuses.json"] = json.dumps({line: done.returncode for line, done in results.items()}).encode()
    members["flags.json"] = json.dumps({tool: flags_of(tool) for tool in tools}).encode()
    (TESTS / "golden" / "tools").mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(TESTS / "golden" / "tools" / "kaldi.zip", "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    main()
