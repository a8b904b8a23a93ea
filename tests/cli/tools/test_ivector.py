"""The i-vector and online.conf tools, against recordings of Kaldi's."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from commands import featpipe
from ivectors import CASES, CONF, FEATURE_DIM, IVECTOR_DIM, assert_like_ivectors, by_kaldi, table, unpack
from signals import assert_close, assert_same

EXTRACT = f"ivector-extract-online2 --config={CONF}"


@pytest.fixture(autouse=True)
def files(in_empty_folder):
    unpack()


def run(line, device, **options):
    command, rest = line.split(" ", 1)
    done = featpipe(f"{command} --device={device} {rest} ark:out.ark", **options)
    return table("ark:out.ark"), done.stderr


@pytest.mark.parametrize("line", CASES, ids=range(len(CASES)))
def test_a_tool_gives_kaldis_output(device, line):
    (got, messages), want = run(line, device), by_kaldi(line)
    assert list(got) == list(want) and "skipped lost" in messages
    assert ("left out as pitch" in messages) == ("with_pitch" in line)
    for key, rows in got.items():
        edge = rows.shape[1] - IVECTOR_DIM * ("--config" in line) if "dump" in line else 0
        assert_close(rows[:, :edge], want[key][:, :edge], atol=0.02 if "add-pitch" in line else 2e-3)
        assert_like_ivectors(rows[:, edge:], want[key][:, edge:])


@pytest.mark.parametrize(
    "line",
    [
        *(case for case in CASES if "--greedy" in case or "--frame-weights" in case or "--add-pitch" in case),
        "compute-online-feats-cuda --config=model/online.conf scp:wav.scp ark:ivectors.ark",
    ],
    ids=itertools.count(),
)
@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_utterances_too_long_for_a_batch_give_the_same_bytes(device, line, monkeypatch):
    def written():
        run(line, device)
        return [path.read_bytes() for path in map(Path, ("out.ark", "ivectors.ark")) if path.exists()]

    usual = written()
    monkeypatch.setenv("FEATPIPE_BATCH_BYTES", "2000")
    assert written() == usual


def test_each_utterance_without_usable_weights_is_named():
    Path("weights.ark").write_text(Path("weights.ark").read_text().replace("b2 [ 0", "b2 [ -1"))
    flags = "--frame-weights-rspecifier=ark:weights.ark --failed-keys=failed"
    assert not run(f"{EXTRACT} {flags} --length-tolerance=1 ark:spk2utt ark:feats.ark", "reference")[0].keys() - {"a1"}
    reasons = dict(line.split(" ", 1) for line in Path("failed").read_text().splitlines())
    assert "negative" in reasons["b2"] and "no entry" in reasons["a2"] and "42 frames and 50" in reasons["b1"]


def test_weights_that_end_pieces_before_their_utterance_are_followed_by_zeros(monkeypatch):
    monkeypatch.setenv("FEATPIPE_BATCH_BYTES", "200")
    lengths = {key: len(rows) for key, rows in table("ark:feats.ark").items()}
    Path("short").write_text("".join(f"{key} [ 1 0.5 1 ]\n" for key in lengths))
    Path("full").write_text("".join(f"{key} [ 1 0.5 1 {'0 ' * (n - 3)}]\n" for key, n in lengths.items()))
    line = EXTRACT + " --length-tolerance=999 --frame-weights-rspecifier=ark:{} ark:spk2utt ark:feats.ark"
    short, full = (run(line.format(name), "reference")[0] for name in ("short", "full"))
    assert len(short) > 1 and short.keys() == full.keys()
    for key, rows in short.items():
        assert_same(rows, full[key])


@pytest.mark.parametrize("flag", ["--ivector-extractor", "--diag-ubm", "--lda-matrix"])
def test_a_damaged_model_is_fatal_and_named(flag):
    Path("cut").write_bytes(Path("model/final.ie").read_bytes()[:500])
    done = featpipe(f"{EXTRACT} {flag}=cut ark:spk2utt ark:feats.ark ark:out.ark", status=255)
    assert "cut" in done.stderr.partition("ERROR")[2] and not Path("out.ark").exists()


def test_a_decoders_settings_may_stand_in_the_config_file_but_not_on_the_command_line():
    Path("decoder.conf").write_text(Path("model/online.conf").read_text() + "--endpoint.silence-phones=1:2\n--beam=9\n")
    assert featpipe("online2-wav-dump-features --print-ivector-dim --config=decoder.conf").stdout == b"21\n"
    assert "no flag --beam" in featpipe("online2-wav-dump-features --print-ivector-dim --beam=9", status=255).stderr


def test_the_dimension_can_be_asked_for_and_only_then_may_the_files_be_missing():
    assert featpipe("online2-wav-dump-features --print-ivector-dim --config=model/online.conf").stdout == b"21\n"
    assert featpipe("online2-wav-dump-features --print-ivector-dim").stdout == b"0\n"
    assert "too few" in featpipe("online2-wav-dump-features ark:spk2utt scp:wav.scp", status=1).stderr


@pytest.mark.parametrize("tool", ["compute-online-feats-cuda", "compute-online-feats-batched-cuda --batch-size=2"])
def test_the_gpu_names_give_the_features_and_the_last_ivector(device, tool):
    Path("alone").write_text("".join(f"{key} {key}\n" for key in table("ark:feats.ark")))
    whole, _ = run("online2-wav-dump-features --config=model/online.conf ark:alone scp:wav.scp", device)
    features, _ = run(f"{tool} --config=model/online.conf scp:wav.scp ark,t:ivectors.txt", device)
    ivectors = table("ark:ivectors.txt", "vector")
    assert list(features) == list(ivectors) == list(whole)
    for key, rows in whole.items():
        assert_same(features[key], rows[:, :FEATURE_DIM])
        assert_close(ivectors[key], rows[-1, FEATURE_DIM:], rtol=1e-6)


def test_without_an_extractor_the_gpu_names_write_empty_ivectors():
    features, _ = run("compute-online-feats-cuda --mfcc-config=model/mfcc.conf scp:wav.scp ark:none.ark", "reference")
    assert [np.shape(vector) for vector in table("ark:none.ark", "vector").values()] == [(0,)] * len(features)
