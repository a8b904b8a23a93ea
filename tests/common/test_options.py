import dataclasses
import pickle

import numpy as np
import pytest
from pipelines import build
from signals import frames, speech, stats_of

import featpipe as fp
from featpipe.common.options import declared
from featpipe.errors import OptionError


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [("norm_vars", text, True) for text in ("", "true", "T", "1")]
    + [("norm_vars", text, False) for text in ("FALSE", "f", "0")]
    + [("cmn_window", "+30", 30), ("skip_dims", "1:20", (1, 20)), ("skip_dims", "", ()), ("global_stats", "", None)],
)
def test_text_is_read_as_kaldi_reads_it(name, text, value):
    assert declared(fp.OnlineCmvn)[name].parse(text) == value


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ("fbank --snip-edges=yes", "--snip-edges=yes: expected true or false"),
        ("fbank --num-mel-bins=8.5", "--num-mel-bins=8.5: expected a whole number"),
        ("fbank --num-mel-bins=2", "the least is 3"),
        ("fbank --dither=nan", "expected a finite number"),
        ("fbank --preemphasis-coefficient=2", "the most is 1"),
        ("fbank --window-type=haming", "did you mean hamming"),
        ("fbank --frame-length=0.1", "a frame takes 2 to"),
        ("fbank --frame-shift=0.01", "at least 1"),
        ("fbank --high-freq=9000", "Nyquist"),
        ("fbank --vtln-warp=0.9 --vtln-low=10", "--vtln-low=10"),
        ("mfcc --num-ceps=24", "--num-mel-bins=23"),
        ("cmvn --norm-means=false --norm-vars=true", "needs --norm-means"),
        ("cmvn --skip-dims=1,2", "joined by colons"),
        ("subsample --n=0", "keep nothing"),
        ("subsample --n=-2 --offset=1", "negative --n"),
        ("transform", "needs --matrix"),
        ("deltas fbank", "must be the first"),
        ("delta", "did you mean deltas"),
    ],
)
def test_a_bad_option_is_refused_by_name(stage, message):
    with pytest.raises(OptionError, match=message):
        build(stage)


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ("cmvn-online --skip-dims=23", "columns 0 to 22"),
        ("cmvn-online --global-stats=stats", "dimension 4, but the features have 23"),
        ("cmvn --stats=stats", "dimension 4, but the features have 23"),
        ("deltas --truncate=24", "dimension, 23"),
        ("transform --matrix=stats", "need 23, or 24"),
    ],
)
def test_an_option_that_does_not_fit_the_features_is_refused(stage, message):
    with pytest.raises(OptionError, match=message):
        build(f"fbank {stage}", stats=stats_of(frames(9, 4)))(speech(0.1))


@pytest.mark.parametrize("options", [{"dither": True}, {"dither": "1"}, {"snip_edges": 1}, {"num_mel_bins": 80.0}])
def test_a_keyword_of_the_wrong_type_is_refused(options):
    with pytest.raises(OptionError, match="expected"):
        fp.Fbank(**options)


def test_a_mistyped_keyword_gets_a_suggestion():
    with pytest.raises(OptionError, match="did you mean num_mel_bins"):
        fp.Fbank(num_mels_bins=80)
    with pytest.raises(OptionError, match="did you mean sample_frequency"):
        fp.Fbank(sample_rate=8000)


def test_options_are_frozen_and_show_only_what_was_changed():
    stage = fp.Fbank(num_mel_bins=np.int64(80), dither=1)
    with pytest.raises(dataclasses.FrozenInstanceError):
        stage.dither = 0
    assert repr(pickle.loads(pickle.dumps(stage))) == "Fbank(num_mel_bins=80)"
    assert repr(dataclasses.replace(stage, dither=0)) == "Fbank(dither=0.0, num_mel_bins=80)"
