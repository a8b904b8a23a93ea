"""Run Kaldi's unmodified recipe scripts with Kaldi's programs and with featpipe's shims, and compare all they write.

    python scripts/check_recipes.py KALDI-CHECKOUT KALDI-BIN SPEECH-FOLDER

The shims run the whole recipe, with no Kaldi program on the PATH. Kaldi runs each step in the same folder, from the
files that the shims had written before it. So rounding cannot build up, scp files must be equal to the byte, and
Kaldi proves that it reads what featpipe writes. sox runs only for Kaldi, and without its random dither.

Some of Kaldi's scripts need sox, and a `python` and `python3` of version 3.11 or older.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

import featpipe

RATE = 16000
RECORDINGS, SPEAKERS, SEGMENTS = 8, 4, 3  # Segments are for each recording.
EXTRACTOR = Path(__file__).parents[1] / "tests/golden/ivector/kaldi.zip"  # A tiny one, for 13 MFCCs
CONFIGS = {
    "mfcc": "--dither=0\n--use-energy=false  # As in most recipes",
    "mfcc_energy": "--dither=0\n--num-ceps=20\n--snip-edges=false",
    "mfcc_hires": "--dither=0\n--use-energy=false\n--num-mel-bins=40\n--num-ceps=40\n--low-freq=20\n--high-freq=-400",
    "mfcc_phone": "--dither=0\n--sample-frequency=8000\n--allow_downsample=true",
    "mfcc_dither": "",
    "fbank": "--dither=0\n--num-mel-bins=80",
    "fbank_phone": "--dither=0\n--sample-frequency=8000\n--high-freq=3600",
    "plp": "--dither=0",
    "pitch": "--sample-frequency=16000",
    "no_noise": "--delta-pitch-noise-stddev=0",
    "online_pitch": "--delta-pitch-noise-stddev=0\n--add-raw-log-pitch=true\n--normalization-right-context=50\n"
    "--frames-per-chunk=10\n--simulate-first-pass-online=true\n--delay=5",
    "online_cmvn": "# The defaults",
    "vad": "--vad-energy-threshold=5.5\n--vad-energy-mean-scale=0.5\n--vad-frames-context=2",
}


class Tolerance(NamedTuple):
    """Of the differences in an archive, each as a share of its column's largest magnitude."""

    mean: float
    worst: float


ROUNDING = Tolerance(1e-6, 1e-4)
COMPRESSED = Tolerance(1e-4, 2 / 63)  # Rounding may tip a value into the next of at least 63 steps across its column.
TRACKED = Tolerance(5e-4, np.inf)  # It may also send the pitch of a few frames along another path.
SOLVED = Tolerance(1e-4, 1e-2)  # The steps of the i-vector solver magnify it.
AUGMENTED = Tolerance(1e-3, np.inf)  # A sample may round the other way, and sox's filter ends a little differently.
DITHERED = Tolerance(2e-2, np.inf)  # The noise is not Kaldi's noise.


def made(script: str, source: str, name: str, *options: str) -> str:
    """Features for a copy of the data folder `source`."""
    return f"utils/copy_data_dir.sh data/{source} data/{name} && steps/{script}.sh {' '.join(options)} data/{name}"


def piped(name: str, *commands: str) -> str:
    """Kaldi's training programs read such a pipe as one rspecifier."""
    return f"copy-feats 'ark,s,cs:{' | '.join(commands)} |' ark:exp/{name}.ark"


def augmented(name: str, *commands: str, config: str = "fbank") -> tuple[str, Tolerance]:
    """The commands make the data folder `name`, with commands in its wav.scp. Its features are then computed."""
    features = f"steps/make_fbank.sh --compress false --fbank-config conf/{config}.conf data/{name}"
    return " && ".join([*commands, features]), AUGMENTED


QUIET = "--pitch-postprocess-config conf/no_noise.conf"
CMVN = "apply-cmvn --utt2spk=ark:data/mfcc/utt2spk scp:data/mfcc/cmvn.scp scp:data/mfcc/feats.scp ark:-"
LDA = CMVN, "splice-feats --left-context=3 --right-context=3 ark:- ark:-", "transform-feats exp/lda.mat ark:- ark:-"
IVECTORS = "steps/online/nnet2/extract_ivectors_online.sh --nj 2"
STEPS: dict[str, tuple[str, Tolerance]] = {
    "make_mfcc": (made("make_mfcc", "whole", "mfcc"), COMPRESSED),
    "make_mfcc, segments": (
        made("make_mfcc", "cut", "sre", "--mfcc-config conf/mfcc_energy.conf") + " && utils/fix_data_dir.sh data/sre",
        COMPRESSED,
    ),
    "make_mfcc, uncompressed": (
        made("make_mfcc", "whole", "hires", "--compress false --mfcc-config conf/mfcc_hires.conf"),
        Tolerance(1e-5, 1e-3),
    ),
    "make_mfcc, resampled": (made("make_mfcc", "whole", "phone", "--mfcc-config conf/mfcc_phone.conf"), COMPRESSED),
    "make_mfcc, dither": (made("make_mfcc", "whole", "dither", "--mfcc-config conf/mfcc_dither.conf"), DITHERED),
    "make_mfcc, warps": (made("make_mfcc", "warped", "vtln"), COMPRESSED),
    "make_fbank": (made("make_fbank", "whole", "fbank"), COMPRESSED),
    "make_fbank, segments": (made("make_fbank", "cut", "fbank_cut"), COMPRESSED),
    "make_plp": (made("make_plp", "whole", "plp"), COMPRESSED),
    "make_plp, segments": (made("make_plp", "cut", "plp_cut"), COMPRESSED),
    "make_mfcc_pitch": (made("make_mfcc_pitch", "whole", "mfcc_pitch", QUIET), TRACKED),
    "make_mfcc_pitch, segments": (made("make_mfcc_pitch", "cut", "mfcc_pitch_cut", QUIET), TRACKED),
    "make_mfcc_pitch_online": (
        made("make_mfcc_pitch_online", "whole", "online", "--paste-length-tolerance 5"),
        TRACKED,
    ),
    "make_fbank_pitch": (made("make_fbank_pitch", "whole", "fbank_pitch", QUIET), TRACKED),
    "make_plp_pitch": (made("make_plp_pitch", "whole", "plp_pitch", QUIET), TRACKED),
    "compute_cmvn_stats": ("steps/compute_cmvn_stats.sh data/mfcc && steps/compute_cmvn_stats.sh data/hires", ROUNDING),
    "compute_cmvn_stats, fake": ("steps/compute_cmvn_stats.sh --fake data/plp", ROUNDING),
    "compute_cmvn_stats, fake dims": ("steps/compute_cmvn_stats.sh --fake-dims 13:14:15 data/mfcc_pitch", ROUNDING),
    "compute_cmvn_stats, two channels": ("steps/compute_cmvn_stats.sh --two-channel data/phone", ROUNDING),
    "paste_feats": ("steps/paste_feats.sh data/mfcc data/plp data/online data/pasted exp/log exp/pasted", COMPRESSED),
    "select_feats": ("steps/select_feats.sh 0-12,15 data/mfcc_pitch data/selected", COMPRESSED),
    "compute_vad_decision": ("steps/compute_vad_decision.sh data/sre", ROUNDING),
    "extract_ivectors_online": (f"{IVECTORS} data/mfcc exp/extractor exp/ivectors", COMPRESSED),
    "extract_ivectors_online, weighted": (
        "steps/compute_vad_decision.sh data/mfcc_pitch && "
        f"{IVECTORS} --use-vad true --max-count 20 --compress false data/mfcc_pitch exp/extractor exp/voiced_ivectors",
        SOLVED,
    ),
    "get_utt2dur": ("utils/copy_data_dir.sh data/whole data/timed && utils/data/get_utt2dur.sh data/timed", ROUNDING),
    "get_utt2dur, whole files": (
        "rm data/timed/utt2dur && utils/data/get_utt2dur.sh --read-entire-file true data/timed",
        ROUNDING,
    ),
    "get_utt2dur, features": (
        "rm data/fbank/{wav.scp,utt2dur,utt2num_frames} && utils/data/get_utt2dur.sh data/fbank",
        ROUNDING,
    ),
    "get_utt2num_frames": ("utils/data/get_utt2num_frames.sh data/fbank", ROUNDING),
    "pipe of train_mono": (
        piped("mono", CMVN, "add-deltas ark:- ark:-", "subset-feats --n=3 ark:- ark:-")
        + f" && feat-to-dim 'ark,s,cs:{CMVN} | add-deltas ark:- ark:- |' - > exp/dim",
        ROUNDING,
    ),
    "pipe of train_sat": (
        piped("sat", *LDA, "transform-feats --utt2spk=ark:data/mfcc/utt2spk ark:exp/fmllr.ark ark:- ark:-"),
        ROUNDING,
    ),
    "pipe of train_diag_ubm": (
        "matrix-sum --binary=false scp:data/hires/cmvn.scp - > exp/global_cmvn.stats && "
        + piped(
            "ubm",
            "apply-cmvn-online --config=conf/online_cmvn.conf exp/global_cmvn.stats scp:data/hires/feats.scp ark:-",
            "splice-feats ark:- ark:-",
            "subsample-feats --n=2 ark:- ark:-",
        ),
        ROUNDING,
    ),
    "pipe of train_ivector_extractor": (
        piped(
            "ivector",
            "apply-cmvn-online --spk2utt=ark:data/hires/spk2utt exp/global_cmvn.stats scp:data/hires/feats.scp ark:-",
        ),
        ROUNDING,
    ),
    "pipe of speaker recognition": (
        piped(
            "sre",
            "add-deltas --delta-window=3 --delta-order=2 scp:data/sre/feats.scp ark:-",
            "apply-cmvn-sliding --norm-vars=false --center=true --cmn-window=300 ark:- ark:-",
            "select-voiced-frames ark:- scp,s,cs:data/sre/vad.scp ark:-",
        ),
        ROUNDING,
    ),
    "pipe of get_egs": (
        "utils/data/limit_feature_dim.sh 0:12 data/mfcc_pitch data/limited && head -3 data/mfcc/utt2spk > exp/held && "
        + piped(
            "egs",
            "utils/filter_scp.pl --exclude exp/held data/limited/feats.scp",
            CMVN.replace("data/mfcc/feats.scp", "-"),
        ),
        ROUNDING,
    ),
    "perturb_data_dir_speed": augmented("slow", "utils/perturb_data_dir_speed.sh 0.9 data/timed data/slow"),
    "perturb_data_dir_speed, segments": augmented("fast", "utils/perturb_data_dir_speed.sh 1.1 data/cut data/fast"),
    "perturb_data_dir_volume": augmented(
        "loud",
        "utils/data/perturb_data_dir_speed_3way.sh data/timed data/loud",
        "utils/data/perturb_data_dir_volume.sh data/loud",
    ),
    "resample_data_dir": augmented(
        "narrow",
        "utils/copy_data_dir.sh data/timed data/narrow",
        "utils/data/resample_data_dir.sh 8000 data/narrow",
        config="fbank_phone",
    ),
    "reverberate_data_dir": augmented(
        "rooms",
        "steps/data/reverberate_data_dir.py --rir-set-parameters audio/rooms --noise-set-parameters audio/noises "
        f"--source-sampling-rate {RATE} --max-noises-per-minute 40 --num-replications 2 data/timed data/rooms",
    ),
    "augment_data_dir": augmented(
        "noisy",
        "utils/data/get_reco2dur.sh data/noises && utils/data/get_reco2dur.sh data/timed",
        "steps/data/augment_data_dir.py --utt-suffix noisy --fg-noise-dir data/noises --fg-interval 1 "
        "--bg-noise-dir data/timed --num-bg-noises 1:3 data/timed data/noisy",
    ),
    "combine_short_segments": (
        "utils/data/combine_short_segments.sh data/sre 4 data/long && copy-feats scp:data/long/feats.scp ark:long.ark",
        ROUNDING,
    ),
    "shift_feats": (
        "utils/data/shift_feats.sh -1 data/long data/shifted && copy-feats scp:data/shifted/feats.scp ark:early.ark",
        ROUNDING,
    ),
}
SOX = '#!/bin/sh\nexec "${REAL_SOX:?featpipe should not start sox}" -D "$@"\n'


def prepare(folder: Path, checkout: Path, speech: Path) -> None:
    """An experiment's folder, with all the speech cut into recordings of different lengths."""
    for name in ("conf", "exp", "audio", "bin"):
        (folder / name).mkdir(parents=True)
    for name in ("steps", "utils"):
        (folder / name).symlink_to(checkout / "egs/wsj/s5" / name)
    (folder / "bin/sox").write_text(SOX)
    (folder / "bin/sox").chmod(0o755)
    for name, text in CONFIGS.items():
        (folder / f"conf/{name}.conf").write_text(text + "\n")
    paths = sorted([*speech.glob("*.wav"), *speech.glob("*.flac")])
    files = [soundfile.read(path, dtype="int16", always_2d=True) for path in paths]
    samples = np.concatenate([np.zeros(0, np.int16), *(data[:, 0] for data, rate in files if rate == RATE)])
    if len(samples) < 30 * RATE:
        sys.exit(f"{speech} must hold at least 30 s of speech, in WAV or FLAC files at {RATE} Hz")

    rng, speakers = np.random.default_rng(0), [f"s{number}" for number in range(SPEAKERS)]
    shares = rng.uniform(1, 2, RECORDINGS).cumsum()
    wavs, calls, segments = [], [], []
    for number, clip in enumerate(np.split(samples, (shares[:-1] / shares[-1] * len(samples)).astype(int))):
        key, path = f"{speakers[number % SPEAKERS]}-r{number}", folder / f"audio/{number}.wav"
        soundfile.write(path, clip, RATE)
        wavs.append(f"{key} cat {shlex.quote(str(path))} |" if number % 2 else f"{key} {path}")
        calls.append(f"{key} call{number // 2} {'AB'[number % 2]}")
        edges = np.linspace(0, len(clip) / RATE, SEGMENTS + 1)
        segments += [f"{key}-{n} {key} {edges[n]:.2f} {edges[n + 1]:.2f}" for n in range(SEGMENTS)]
    segments.append("s0-r0-too-short s0-r0 1.00 1.05")
    warps = [f"{speaker} {0.9 + 0.06 * number:.2f}" for number, speaker in enumerate(speakers)]
    write_data(folder / "data/whole", {"wav.scp": wavs, "reco2file_and_channel": calls})
    write_data(folder / "data/cut", {"wav.scp": wavs, "segments": segments})
    write_data(folder / "data/warped", {"wav.scp": wavs, "spk2warp": warps})
    write_rooms_and_noises(folder)

    rows = (" ".join(f"{value:.4f}" for value in row) for row in rng.normal(size=(40, 13 * 7)))
    (folder / "exp/lda.mat").write_text("[\n" + "\n".join(rows) + " ]\n")
    with featpipe.write_table(f"ark:{folder}/exp/fmllr.ark") as table:
        for speaker in speakers:
            table[speaker] = (np.eye(40, 41) + rng.normal(0, 0.05, (40, 41))).astype(np.float32)
    (extractor := folder / "exp/extractor").mkdir()
    with zipfile.ZipFile(EXTRACTOR) as archive:
        for name in ("final.ie", "final.dubm", "final.mat", "global_cmvn.stats", "online_cmvn.conf", "splice.conf"):
            (extractor / name.replace("splice.conf", "splice_opts")).write_bytes(archive.read(f"inputs/model/{name}"))


def write_rooms_and_noises(folder: Path) -> None:
    """In the lists of reverberate_data_dir.py, and the noises also as a data folder."""
    rng, rooms, noises, wavs = np.random.default_rng(1), [], [], []
    kinds = ["isotropic --room-linkage room0", *(f"point-source --bg-fg-type {x}ground" for x in ("back", "fore"))]
    for number, kind in enumerate(kinds):
        echoes = rng.normal(0, 0.04, length := 3000 * (number + 1)) * np.exp(-6 * np.arange(length) / length)
        soundfile.write(folder / f"audio/room{number}.wav", np.r_[np.zeros(100), 0.6, echoes], RATE)
        soundfile.write(folder / f"audio/noise{number}.wav", rng.normal(0, 0.05, RATE * (number + 1)), RATE)
        rooms.append(f"--rir-id rir{number} --room-id room{number // 2} audio/room{number}.wav\n")
        noises.append(f"--noise-id noise{number} --noise-type {kind} audio/noise{number}.wav\n")
        wavs.append(f"noise{number} audio/noise{number}.wav")
    (folder / "audio/rooms").write_text("".join(rooms))
    (folder / "audio/noises").write_text("".join(noises))
    write_data(folder / "data/noises", {"wav.scp": wavs})


def write_data(folder: Path, files: dict[str, list[str]]) -> None:
    keys = sorted(line.split()[0] for line in files.get("segments", files["wav.scp"]))
    speakers = {key: key.partition("-")[0] for key in keys}
    files["utt2spk"] = [f"{key} {speaker}" for key, speaker in speakers.items()]
    files["spk2utt"] = [" ".join([name, *(k for k in keys if speakers[k] == name)]) for name in set(speakers.values())]
    folder.mkdir(parents=True)
    for name, lines in files.items():
        (folder / name).write_text("".join(f"{line}\n" for line in sorted(lines)))


def run(command: str, folder: Path, path_line: str) -> int:
    others = [entry for entry in os.get_exec_path() if not Path(entry, "copy-feats").exists()]
    path = os.pathsep.join([str(folder / "utils"), str(folder / "bin"), *others])
    base = f"export LC_ALL=C PYTHONDONTWRITEBYTECODE=1 PATH={shlex.quote(path)}\n"
    (folder / "path.sh").write_text(base + path_line)
    with (folder / "step.log").open("w") as log:
        return subprocess.call(["bash", "-c", f". ./path.sh && {command}"], cwd=folder, stdout=log, stderr=log)


def archive_problem(ours: Path, theirs: Path, tolerance: Tolerance) -> str | None:
    kind = "vector" if ours.name.startswith("vad") else "matrix"
    got, want = (dict(featpipe.read_table(f"ark:{path}", kind)) for path in (ours, theirs))
    layouts = [[(key, value.shape, value.dtype) for key, value in table.items()] for table in (got, want)]
    if layouts[0] != layouts[1] or ours.stat().st_size != theirs.stat().st_size:
        return "has other keys, shapes or types"
    a, b = (np.concatenate([value for value in table.values() if value.size]) for table in (got, want))
    errors = np.abs(a - b) / np.maximum(np.abs(b).max(0), 1e-30)
    if errors.mean() <= tolerance.mean and errors.max() <= tolerance.worst:
        return None
    return f"differs by {errors.mean():.2g} on average and {errors.max():.2g} at worst; the limits are {tolerance}"


def log_problem(ours: Path, theirs: Path) -> str | None:
    got, want = (re.findall(r"(?m)^(?:WARNING|ERROR)\b.*", path.read_text()) for path in (ours, theirs))
    errors = [sum(line.startswith("ERROR") for line in lines) for lines in (got, want)]
    return f"has new complaints: {' / '.join(got)}" if len(got) > len(want) or errors[0] > errors[1] else None


def text_problem(ours: Path, theirs: Path) -> str | None:
    """Numbers may differ in their last printed digit."""
    got, want = (re.split(r"(?<=\s)(-?\d+\.?\d*(?:e[-+]\d+)?)(?=\s)", path.read_text()) for path in (ours, theirs))
    a, b = (np.array(parts[1::2], float) for parts in (got, want))
    return None if got[::2] == want[::2] and np.allclose(a, b, rtol=2e-6, atol=0) else "differs"


def problems(ours: Path, theirs: Path, tolerance: Tolerance) -> list[str]:
    got, want = ({path.relative_to(top) for path in top.rglob("*") if path.is_file()} for top in (ours, theirs))
    found = [f"{name} is written only by {'featpipe' if name in got else 'Kaldi'}" for name in sorted(got ^ want)]
    for name in sorted(got & want - {Path("path.sh")}):
        pair = ours / name, theirs / name
        if pair[0].read_bytes() != pair[1].read_bytes():
            compare = log_problem if name.suffix == ".log" else text_problem
            if problem := archive_problem(*pair, tolerance) if name.suffix == ".ark" else compare(*pair):
                found.append(f"{name} {problem}")
    return found


def check(work: Path, checkout: Path, binaries: Path, speech: Path) -> bool:
    folder, before, by_kaldi = work / "recipe", work / "before", work / "kaldi"
    prepare(folder, checkout, speech)
    shims = subprocess.check_output([sys.executable, "-m", "featpipe", "shims", work / "shims"], text=True)
    programs = f"export PATH={shlex.quote(str(binaries))}:$PATH REAL_SOX={shlex.quote(shutil.which('sox') or '')}\n"
    failures = 0
    for name, (command, tolerance) in STEPS.items():
        shutil.rmtree(by_kaldi, ignore_errors=True)
        shutil.copytree(folder, before, symlinks=True)
        kaldi_status = run(command, folder, programs)
        folder.rename(by_kaldi)
        before.rename(folder)
        status = run(command, folder, shims)
        if status or kaldi_status:  # Later steps need its files.
            who, where = ("Kaldi", by_kaldi) if kaldi_status else ("featpipe", folder)
            print(f"{name} fails with {who}; --keep leaves the logs.\n{(where / 'step.log').read_text()}")
            return False
        found = problems(folder, by_kaldi, tolerance)
        failures += bool(found)
        print(f"{name:36}{'DIFFERS' if found else 'agrees'}", flush=True)
        for problem in found:
            print(f"    {problem}")
    print(f"{len(STEPS) - failures} of {len(STEPS)} steps agree")
    return not failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path, help="Kaldi's source, for egs/wsj/s5")
    parser.add_argument("binaries", type=Path, help="a folder with Kaldi's programs")
    parser.add_argument("speech", type=Path, help=f"a folder with 30 s or more of WAV or FLAC files at {RATE} Hz")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="work in this new folder, and leave it")
    given = parser.parse_args()
    for needed in (given.checkout / "egs/wsj/s5/steps", given.binaries / "copy-feats"):
        if not needed.exists():
            parser.error(f"there is no {needed}")
    if not shutil.which("sox"):
        parser.error("there is no sox on the PATH")
    if given.keep and given.keep.exists():
        parser.error(f"{given.keep} exists already")
    with tempfile.TemporaryDirectory() as scratch:
        paths = given.keep or Path(scratch), given.checkout, given.binaries, given.speech
        return 0 if check(*(path.resolve() for path in paths)) else 1


if __name__ == "__main__":
    sys.exit(main())
