"""Freezing and <OnlineCmvnState> files against Kaldi's own class: see scripts/golden/cmvn_state.py."""

import numpy as np
import pytest
from pipelines import build, streamed
from signals import GOLDEN, assert_close

import featpipe as fp
from featpipe.io.formats.objects import read_matrix

KALDI = GOLDEN / "streams/kaldi"
STAGE = "cmvn-online --cmn-window=40 --speaker-frames=15 --global-frames=6 --norm-vars=true --global-stats=stats"
FRAMES, FIRST, SECOND = (read_matrix(str(KALDI / f"{name}.mat")) for name in ("frames", "adapted", "frozen"))


@pytest.fixture
def pipeline(device):
    return build(STAGE, device, stats=KALDI / "global.mat")


def assert_state(name, wanted):
    for ours, theirs in zip(fp.read_cmvn_state(name), fp.read_cmvn_state(KALDI / wanted), strict=True):
        assert (ours is None) == (theirs is None)
        if ours is not None:
            assert_close(ours, theirs, atol=0, rtol=1e-6)


def test_a_first_utterance_leaves_kaldis_state(pipeline, tmp_path):
    stream = pipeline.stream()
    assert_close(streamed(stream, [FRAMES]), FIRST, atol=1e-5)
    stream.write_cmvn_state(tmp_path / "ours")
    assert_state("ours", "adapted.state")
    assert (tmp_path / "ours").stat().st_size == (KALDI / "adapted.state").stat().st_size


@pytest.mark.parametrize("file", ["adapted.state", "adapted.txt"])
def test_a_second_utterance_starts_from_kaldis_state_and_freezes_as_kaldi_does(pipeline, file):
    stream = pipeline.stream(cmvn_state=KALDI / file)
    head = stream.push(FRAMES[:10])
    stream.freeze()
    stream = pipeline.stream(state=stream.save())
    assert_close(np.concatenate([head, streamed(stream, [FRAMES[10:]])]), SECOND)
    stream.write_cmvn_state("ours", binary=file.endswith("state"))
    assert_state("ours", "frozen.state")


def test_frozen_statistics_from_a_file_hold_from_the_first_frame(pipeline):
    assert_close(pipeline.stream(cmvn_state=KALDI / "frozen.state").push(FRAMES[20:]), SECOND[20:], atol=1e-5)


def test_a_state_with_other_global_statistics_is_refused():
    with pytest.raises(ValueError, match="other global statistics"):
        build("cmvn-online").stream(cmvn_state=KALDI / "adapted.state")
