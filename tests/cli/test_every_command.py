"""Each kind of real file and of failure, through every command that reads or writes a table."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from commands import featpipe
from neural import gru_weights
from recordings import LAYOUTS, encoded, wav
from signals import frames, speech, stats_of

import featpipe as fp
from featpipe.cli.commands import COMMANDS
from featpipe.io.formats.forms import matrix_header
from featpipe.io.formats.objects import write_matrix

# <name> is a further input. IN and OUT are the table that is read and the file that is written.
OF_AUDIO = """
run --utt2spk=ark:<utt2spk> IN ark:OUT fbank --config=<conf> cmvn-online --global-stats=<bins.stats>
compute-stats IN OUT mfcc cmvn
run --segments=<segments> IN ark:OUT mfcc
stream --utt2spk=ark:<utt2spk> IN ark:OUT
compute-fbank-feats --vtln-map=ark:<warps> --utt2spk=ark:<utt2spk> IN ark:OUT
compute-mfcc-feats IN ark:OUT
compute-spectrogram-feats IN ark:OUT
compute-plp-feats IN ark:OUT
compute-kaldi-pitch-feats IN ark:OUT
compute-and-process-kaldi-pitch-feats IN ark:OUT
online2-wav-dump-features --feature-type=fbank --fbank-config=<conf> ark:<spk2utt> IN ark:OUT
extract-segments IN <segments> ark:OUT
wav-copy IN ark:OUT
wav-to-duration IN ark:OUT
"""
OF_FEATURES = """
run --spk2utt=ark:<spk2utt> IN ark:OUT cmvn --stats=ark:<speakers.ark> transform --matrix=<affine.mat>
stream IN ark:OUT cmvn-online --speaker-stats=<global.stats>
process-kaldi-pitch-feats IN ark:OUT
apply-cmvn-online --spk2utt=ark:<spk2utt> <global.stats> IN ark:OUT
apply-cmvn --utt2spk=ark:<utt2spk> ark:<speakers.ark> IN ark:OUT
apply-cmvn-sliding IN ark:OUT
compute-cmvn-stats --weights=ark:<voiced.ark> IN OUT
compute-cmvn-stats --spk2utt=ark:<spk2utt> IN ark:OUT
compute-cmvn-stats-two-channel <sides> IN ark:OUT
modify-cmvn-stats 0 IN ark:OUT
add-deltas IN ark:OUT
add-deltas-sdc IN ark:OUT
splice-feats IN ark:OUT
shift-feats --shift=1 IN ark:OUT
compose-transforms IN <square.mat> ark:OUT
subsample-feats --n=2 IN ark:OUT
transform-feats <affine.mat> IN ark:OUT
ivector-extract-online2 --config=ivector.conf --diag-ubm=<ubm> --ivector-extractor=<ie> ark:<spk2utt> IN ark:OUT
ivector-extract-online2 --config=ivector.conf --frame-weights-rspecifier=ark:<voiced.ark> ark:<spk2utt> IN ark:OUT
apply-layer-norm IN ark:OUT
reverse-feats IN ark:OUT
apply-gru --weights=<gru.npz> IN ark:OUT
compute-vad --vad-energy-threshold=0 IN ark:OUT
select-voiced-frames IN ark:<voiced.ark> ark:OUT
copy-feats --compress=true IN ark:OUT
subset-feats --include=<utt2spk> IN ark:OUT
select-feats 1 IN ark:OUT
paste-feats IN ark:<other.ark> ark:OUT
append-vector-to-feats IN ark:<voiced.ark> ark:OUT
extract-feature-segments IN <segments> ark:OUT
copy-matrix IN ark:OUT
matrix-sum IN OUT
matrix-sum IN ark:<other.ark> ark:OUT
feat-to-dim IN ark:OUT
feat-to-len IN ark,t:OUT
"""
AUDIO_LINES = OF_AUDIO.strip().split("\n")
LINES = AUDIO_LINES + OF_FEATURES.strip().split("\n")
INPUTS = [(line, name) for line in LINES for name in ["IN", *re.findall("<(.+?)>", line)]]
A, B, C = KEYS = ["a-caf\udce9", "b\u3000说", "c"]  # Latin-1, a space that is not ASCII's, and plain
TEXTS = {
    "utt2spk": f"{A} s\n{B} s\n{C} t\n",
    "spk2utt": f"s {A} {B}\nt {C}\n",
    "segments": "".join(f"{key} {key} 0.05 0.25\n" for key in KEYS),
    "sides": f"{A} one A\n{B} two A\n{C} three A\n",
    "warps": "s 0.9\nt 1.1\n",
    "conf": "--num-mel-bins=5 # a comment\n--dither=0\n",
    "ivector.conf": "--diag-ubm=ubm\n--ivector-extractor=ie\n--lda-matrix=affine.mat\n"
    "--global-cmvn-stats=global.stats\n--cmvn-config=/dev/null\n--splice-config=splice.conf\n",
    "splice.conf": "--left-context=0\n--right-context=0\n",
    "ubm": "<DiagGMM> <WEIGHTS> [ 1 ]\n<MEANS_INVVARS> [ 0 0 ]\n<INV_VARS> [ 1 1 ]\n</DiagGMM>\n",
    "ie": "<IvectorExtractor> <w> [ ]\n<w_vec> [ 1 ]\n<M> 1 [ 1 2\n3 4 ]\n<SigmaInv> [\n1\n0 1 ]\n"
    "<IvectorOffset> 10 </IvectorExtractor>\n",
}
SAMPLES = {key: speech(0.3, seed)[:, None] for seed, key in enumerate(KEYS)}
EARLIER = b"[ 1 1\n 1 0 ]"  # Statistics, since compute-stats replaces nothing else

every_line = pytest.mark.parametrize("line", LINES)


def save(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode(errors="surrogateescape"))


def save_table(name, table, kind="matrix"):
    with fp.write_table(f"ark,scp:{name}.ark,{name}.scp", kind) as writer:
        for key, value in table.items():
            writer[key] = value


def table_for(line):
    if line in AUDIO_LINES:
        return {key: (samples, 16000) for key, samples in SAMPLES.items()}, "audio"
    table = {key: np.abs(frames(30, 2, seed)) / [20, 0.1] for seed, key in enumerate(KEYS)}
    return {key: stats_of(x) if "modify" in line else np.float32(x) for key, x in table.items()}, "matrix"


@pytest.fixture(autouse=True)
def files(request, in_empty_folder, rng):
    if "line" in request.fixturenames:
        save_table("in", *table_for(request.getfixturevalue("line")))
    for name, text in TEXTS.items():
        save(name, text)
    save_table("other", dict.fromkeys(KEYS, frames(30, 2)))
    save_table("speakers", dict.fromkeys("st", stats_of(frames(30, 2))))
    save_table("voiced", dict.fromkeys(KEYS, np.ones(30, np.float32)), "vector")
    matrices = {
        "global.stats": stats_of(frames(9, 2)),
        "bins.stats": stats_of(frames(9, 5)),
        "affine.mat": np.eye(2, 3),
        "square.mat": np.eye(2),
    }
    for name, matrix in matrices.items():
        write_matrix(name, matrix, binary=False)
    np.savez("gru.npz", **gru_weights(rng, 2, 3))
    save("out", EARLIER)


def run(line, flags="", *, status=0, **names):
    """`names` replaces IN, OUT or a further input."""
    names = {"IN": "ark:in.ark", "OUT": "out"} | names
    command, *words = line.split()
    words = [re.sub(r"<(.+?)>|IN|OUT", lambda m: names.get(m[1] or m[0], m[1]), word) for word in words]
    return featpipe(f"{command} --print-args=false {flags}", *words, status=status)


def result(line, flags="", **names):
    run(line, flags, **names)
    return Path("out").read_bytes()


def through(name, command):
    """The replacement that reads an input through `command`, which has {} for its file."""
    return {name: f"ark:{command.format('in.ark')} |" if name == "IN" else f"{command.format(name)} |"}


def assert_fatal(line, cause, flags="", **names):
    before = set(os.listdir())
    assert re.search(f"ERROR.*({cause})", run(line, flags, status=255, **names).stderr)
    assert set(os.listdir()) == before
    assert line.startswith("stream") or Path("out").read_bytes() == EARLIER  # A stream writes in place.


def test_no_command_is_left_out():
    no_tables = {
        "index",  # It writes no table, and tests/training tries it on bad input.
        "presets",
        "info",
        "shims",
        "completion",
        "convert-stats",
        "concat-feats",
        "compare-feats",
        "diff",
        "plot",
        "matrix-dim",
        "wav-reverberate",
    }
    assert {line.split()[0] for line in LINES} == {name for name in COMMANDS if "cuda" not in name} - no_tables


@every_line
def test_text_files_saved_on_windows_change_nothing(line):
    expected = result(line)
    for name in [*TEXTS, "in.scp", "global.stats", "bins.stats", "affine.mat"]:
        text = Path(name).read_bytes().strip().replace(b"\n", b" \r\n").replace(b" ", b"\t")
        save(name, b"\xef\xbb\xbf\r\n" + text)
    assert result(line, IN="scp:in.scp") == expected


@pytest.mark.parametrize("line", AUDIO_LINES)
def test_the_format_of_the_audio_changes_nothing(line):
    expected = result(line)
    save("a", encoded(SAMPLES[A], "FLAC", "PCM_24"))
    save("b", LAYOUTS["from ffmpeg's pipe"](SAMPLES[B]))
    save("c", LAYOUTS["big-endian SPHERE"](SAMPLES[C]))
    save("in.scp", f"{A} a\n{B} cat b |\n{C} c\n")
    assert result(line, IN="scp:in.scp") == expected


@pytest.mark.parametrize(("line", "name"), [pair for pair in INPUTS if pair[1].endswith(("IN", ".ark"))])
def test_an_archive_that_is_cut_off_is_fatal(line, name):
    name = "in.ark" if name == "IN" else name
    save(name, Path(name).read_bytes()[:-5])
    assert_fatal(line, name)


@pytest.mark.parametrize(("line", "name"), [pair for pair in INPUTS if pair[1] != "conf"])
def test_an_input_command_that_fails_is_fatal(line, name):
    assert_fatal(line, "status 3", **through(name, "cat {}; exit 3"))


@pytest.mark.parametrize(("line", "name"), INPUTS)
def test_commands_can_be_refused_wherever_they_stand(line, name):
    assert_fatal(line, "--allow-commands=true", "--allow-commands=false", **through(name, "touch ran; cat {}"))


@every_line
def test_an_output_that_fails_is_fatal(line):
    assert_fatal(line, "status 3", OUT="| cat > /dev/null; exit 3")
    assert_fatal(line, "--allow-commands=true", "--allow-commands=false", OUT="| touch ran")


@every_line
def test_a_missing_file_is_fatal_or_with_p_is_reported_and_touches_no_other(line):
    first, _, last = Path("in.scp").read_bytes().splitlines(keepends=True)
    save("without.scp", first + last)
    save("in.scp", first + f"{B} absent\n".encode() + last)
    if not line.startswith(("run", "compute-stats")):
        assert_fatal(line, f"{B}.*absent", IN="scp:in.scp")
    expected = result(line, "--strict=false", IN="scp:without.scp")
    written = result(line, "--strict=true --failed-keys=failed", IN="scp,p:in.scp", status=1)
    end_of_stream = f"{B} ".encode() + matrix_header(0, 0, np.float32)
    assert (written.replace(end_of_stream, b"") if line.startswith("stream") else written) == expected
    assert re.fullmatch(f"{B} .+\n", Path("failed").read_text(encoding="utf-8"))


@pytest.mark.parametrize("line", [line for line in LINES if not line.startswith("compute-stats")])
def test_the_input_may_be_named_as_the_output_unless_it_could_be_lost(line):
    """A stream writes in place, and a job with segments keeps only parts of the recordings."""
    is_refused = line.startswith("stream") or (line.startswith("run") and "--segments" in line)
    expected = Path("in.ark").read_bytes() if is_refused else result(line)
    run(line, IN="scp:in.scp", OUT="in.ark", status=255 if is_refused else 0)
    assert Path("in.ark").read_bytes() == expected


@pytest.mark.parametrize("oddity", ["empty", "one row", "wide", "nan"])
@every_line
def test_an_odd_utterance_is_written_or_named(line, oddity):
    table, kind = table_for(line)
    usual = result(line)
    value = SAMPLES[B] / 32768 if kind == "audio" else table[B]
    value = {"empty": value[:0], "one row": value[:1], "wide": np.tile(value, 2), "nan": value * np.nan}[oddity]
    if kind == "audio":
        contents = {key: wav(samples) for key, samples in SAMPLES.items()} | {B: encoded(value, "WAV", "FLOAT")}
        save("in.ark", b"".join(key.encode(errors="surrogateescape") + b" " + contents[key] for key in KEYS))
    else:
        save_table("in", table | {B: value})
    done = run(line, "--strict=true", status=None)
    assert "Warning" not in done.stderr
    written = Path("out").read_bytes()
    if done.status:
        assert B in done.stderr
    elif (label := f"{B} ".encode()) in usual:
        assert label in written
    elif len(value) > (kind == "audio"):  # The output is a sum, which must have taken in any frames that it has.
        save_table("in", {key: table[key] for key in (A, C)}, kind)
        assert written != result(line)
    if done.status != 255 and b"c " in usual:
        assert b"c " in written
