from pathlib import Path

import numpy as np
import pytest
from pipelines import build, in_pieces
from signals import assert_close, assert_same, frames

import featpipe as fp

STAGE = "cmvn --norm-vars=true --unbiased=true --variance-epsilon=0.5 --deviation-epsilon=0.25"


def test_the_unbiased_deviation_and_the_epsilons(device):
    x = frames(6, 4)
    assert_close(build(STAGE, device)(x), (x - x.mean(0)) / (np.sqrt(x.var(0, ddof=1) + 0.5) + 0.25), atol=1e-5)
    assert_close(build(STAGE, device)(x[:1]), np.zeros((1, 4)), atol=1e-6)


def test_a_long_utterance_in_pieces_gives_the_bits_of_a_batch(device):
    """On a GPU, the former's scale is worked out on the host and the latter's on the device."""
    pipeline, x = build(STAGE, device), frames(9000, 3)
    assert_same(np.concatenate(in_pieces(pipeline, np.array_split(x, 5))), pipeline(x), device)


def test_speakers_are_not_ignored_unless_that_is_meant():
    x = [frames(6, 4, seed) for seed in range(2)]
    with pytest.raises(fp.OptionError, match="--per-utterance=true"):
        build("cmvn")(x, speakers=["ann", "ann"])
    assert_same(build("cmvn --per-utterance=true")(x, speakers=["ann", "ann"])[1], build("cmvn")(x[1]))
    with fp.write_table("ark:in.ark") as table:
        table["a"] = x[0]
    Path("utt2spk").write_text("a ann\n")
    with pytest.raises(fp.OptionError, match="compute-cmvn-stats --spk2utt"):
        fp.run("ark:in.ark", "ark:out.ark", build("cmvn"), utt2spk="ark:utt2spk")
