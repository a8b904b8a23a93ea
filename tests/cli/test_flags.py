from pathlib import Path

import pytest

from featpipe.cli import commands
from featpipe.errors import OptionError
from featpipe.jobs.settings import JobOptions


def read(line):
    name, *words = line.split()
    return commands.load(name).read(words)


@pytest.mark.parametrize(
    "flags, values",
    [
        ("--compress", {"compress": True}),
        ("--COMPRESS=F --Compression_Method=3", {"compress": False, "compression_method": 3}),
        ("--compression-method 3", {"compression_method": 3}),
        ("--compress=true --compress=0 --", {"compress": False}),
        ("--config=a.conf", {"compress": True, "compression_method": 3}),
        ("--config=a.conf --config=b.conf", {"compress": True, "compression_method": 5}),
        ("--compression-method=2 --config=b.conf", {"compression_method": 2}),
    ],
)
def test_flags_are_read_as_kaldi_reads_them(flags, values):
    Path("a.conf").write_text("--compress # --compress=false\n\n--compression_method=3\r\n")
    Path("b.conf").write_text("--compression-method=5")
    call = read(f"copy-feats {flags} in -")
    assert (call.values, call.args) == (values, ["in", "-"])


@pytest.mark.parametrize(
    "line, message",
    [
        ("copy-feats --compres in out", "no flag --compres; did you mean --compress"),
        ("copy-feats --compress= in out", "expected true or false"),
        ("copy-feats --compression-method=two in out", "expected a whole number"),
        ("copy-feats --compression-method --compress in out", "needs a value"),
        ("copy-feats --write-num-frames ark:in ark:out", "too few arguments"),
        ("copy-feats in out --compress", "must come before the files"),
        ("copy-feats -x in out", "-x.*two dashes"),
        ("copy-feats --config=bad.conf in out", "bad.conf line 2.*no flag --dither"),
        ("copy-feats --config=nested.conf in out", "cannot include another"),
        ("copy-feats --compress false in out", "as in --compress=false"),
        ("run in fbank deltas", "must both come before the stage fbank"),
        ("run a.wav bad.conf nested.conf ark:out fbank", "only one INPUT"),
        ("run --dither=0 in out", "after the files.*fbank"),
    ],
)
def test_a_wrong_flag_is_explained(line, message):
    Path("bad.conf").write_text("--compress\n--dither=0\n")
    Path("nested.conf").write_text("--config=nested.conf\n")
    with pytest.raises(OptionError, match=message):
        read(line)


def test_words_after_two_dashes_are_arguments():
    assert read("copy-feats -- --in --help").args == ["--in", "--help"]


def test_our_own_commands_take_flags_after_their_files():
    call = read("run in --seed=2 out --strict=false fbank --dither=0")
    assert (call.args, call[JobOptions].seed, call[JobOptions].strict) == (["in", "out"], 2, False)


def test_each_stage_gets_the_options_that_follow_it():
    Path("a.conf").write_text("--num-ceps=7\n--dither=3\n")
    stages = read("run in out mfcc --dither=0 --config=a.conf deltas deltas --delta-order 1").stages()
    assert repr(stages) == "[Mfcc(dither=0.0, num_ceps=7), Deltas(), Deltas(delta_order=1)]"


def test_with_no_stage_it_is_fbank_and_online_cmvn():
    assert repr(read("run in out").stages()) == "[Fbank(num_mel_bins=80), OnlineCmvn()]"


def test_a_named_stage_changes_the_pipeline_or_is_appended():
    Path("p.toml").write_text('[[stage]]\nname = "fbank"\ndither = 0\nnum-mel-bins = 30\n')
    stages = read("run --pipeline=p.toml in out deltas fbank --num-mel-bins=40").stages()
    assert repr(stages) == "[Fbank(dither=0.0, num_mel_bins=40), Deltas()]"


@pytest.mark.parametrize(
    "words, message",
    [
        ("fbnk", "did you mean fbank"),
        ("fbank --num-mel-bin=3", "did you mean --num-mel-bins"),
        ("fbank --sample-rate=8000", "did you mean --sample-frequency"),
        ("cmvn --norm-vars true", "as in --norm-vars=true"),
        ("fbank --device=cpu", "before the files"),
        ("mfcc --num-ceps=99", "mfcc: --num-ceps=99"),
    ],
)
def test_a_wrong_stage_is_explained(words, message):
    with pytest.raises(OptionError, match=message):
        read(f"run in out {words}").stages()


@pytest.mark.parametrize("name", [name for name in commands.COMMANDS if name.endswith("-cuda")])
def test_a_cuda_name_means_the_gpu_whatever_the_environment_says(name, monkeypatch):
    monkeypatch.setenv("FEATPIPE_DEVICE", "cpu")
    flags = "--batch-size=3 --num-channels=4 --chunk-length=9" * ("batched" in name)
    assert read(f"{name} {flags} {'third' * (commands.load(name).least - 2)} in out")[JobOptions].device == "cuda"
