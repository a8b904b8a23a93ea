import pickle
from pathlib import Path

import numpy as np
import pytest
from ivectors import CONF, FEATURE_DIM, IVECTOR_DIM, assert_like_ivectors, by_kaldi, table, unpack
from pipelines import cut, in_pieces
from signals import assert_same, pack

import featpipe as fp


@pytest.fixture(autouse=True)
def features(in_empty_folder):
    unpack()
    return table("ark:feats.ark")


def pipeline(device, **changes):
    return fp.Pipeline([fp.Ivector.from_config(CONF, **changes)], device=device)


def drawn(rng, device):
    """A pipeline with options at random, some of them small enough to be reached in a few frames."""
    options = {
        "ivector_period": int(rng.choice([1, 3, 10, 40])),
        "repeat": bool(rng.integers(2)),
        "max_count": float(rng.choice([0, 2])),
        "max_remembered_frames": float(rng.choice([25, 1000])),
        "online_cmvn_iextractor": bool(rng.integers(2)),
        "num_gselect": int(rng.choice([1, 5, 12])),
        "cmvn_config": {"cmn_window": int(rng.choice([7, 600]))},
    }
    print(options)
    return pipeline(device, **options)


def test_interleaved_speakers_get_kaldis_ivectors(device, features):
    keys = ["a1", "b2", "a2", "b1", "a3"]
    got = pipeline(device)([features[key] for key in keys], speakers=[key[0] for key in keys])
    for key, ivectors in zip(keys, got, strict=True):
        assert_like_ivectors(ivectors, by_kaldi("extractor.conf  ark:spk2utt ark:feats")[key])


@pytest.mark.parametrize("seed", range(8))
def test_any_cuts_and_save_points_give_the_bits_of_one_call(device, features, seed):
    rng = np.random.default_rng(seed)
    pipe, utterances = drawn(rng, device), [features[key][: rng.integers(60)] for key in ("a1", "a2", "a3", "b1")]
    adapted = {}
    for utterance, expected in zip(utterances, pipe(utterances, speakers=["ann"] * 4), strict=True):
        stream, rows = pipe.stream(**adapted), []
        for chunk in cut(utterance, rng, 6):
            rows.append(stream.push(chunk))
            if rng.random() < 0.5:
                stream = pipe.stream(state=stream.save())
        assert_same(np.concatenate([*rows, stream.finish()]), expected, device)
        adapted = {"speaker_state": stream.speaker_state()}


@pytest.mark.parametrize("seed", range(3))
def test_a_pool_gives_each_stream_the_bits_of_one_call(device, features, seed):
    rng = np.random.default_rng(seed)
    pipe, slots = drawn(rng, device), rng.permutation(4)[:3]
    pool = pipe.pool(4)
    for keys in ("a3", "b2", "a2"), ("a2", "b1", "b2"):  # The second round finds the slots used.
        pool.open(slots)
        steps = zip(*(cut(features[key], rng, 4) for key in keys), strict=True)
        results = [pool.push(slots, pack(chunks), last=[step == 3] * 3) for step, chunks in enumerate(steps)]
        for index, key in enumerate(keys):
            assert_same(np.concatenate([result[index] for result in results]), pipe(features[key]), device)


@pytest.mark.parametrize("repeat", [False, True])
def test_a_greedy_ivector_does_not_stream_but_a_long_utterance_can_come_in_pieces(device, features, rng, repeat):
    pipe = pipeline(device, greedy_ivector_extractor=True, repeat=repeat)
    assert_same(np.concatenate(in_pieces(pipe, cut(features["a3"], rng))), pipe(features["a3"]), device)
    with pytest.raises(fp.OptionError, match="ivector"):
        pipe.stream()


def test_a_stream_saved_on_one_back_end_goes_on_on_another(device, features):
    (stream := pipeline("reference").stream()).push(features["a1"][:45])
    stream = pipeline(device).stream(state=stream.save())
    rest = np.concatenate([stream.push(features["a1"][45:]), stream.finish()])
    assert_like_ivectors(rest, by_kaldi("extractor.conf  ark:spk2utt ark:feats")["a1"][5:])


def test_an_ivector_comes_as_soon_as_its_frames_context_is_there(device, features):
    stream = pipeline(device).stream()
    assert [len(stream.push(row[None])) for row in features["a1"][:14]] == [0, 0, 1, *[0] * 9, 1, 0]


@pytest.mark.parametrize("value", [np.nan, 3e38])
def test_an_utterance_that_fails_teaches_its_speaker_nothing(device, features, value):
    pipe, spoilt = pipeline(device), features["b1"].copy()
    spoilt[20] = value
    result = pipe(pack([features["a1"], spoilt, features["a3"]]), speakers=["ann"] * 3)
    assert result.failed.tolist() == [False, True, False]
    assert_same(result[2], pipe([features["a1"], features["a3"]], speakers=["ann"] * 2)[1], device)


@pytest.mark.parametrize("options", [{}, {"repeat": True}, {"greedy_ivector_extractor": True}])
def test_no_frames_give_no_ivectors(device, options):
    assert pipeline(device, **options)(np.zeros((0, FEATURE_DIM), np.float32)).shape == (0, IVECTOR_DIM)


def test_saved_state_depends_on_the_models_contents_and_not_on_their_names(features):
    (stream := pipeline("reference").stream()).push(features["a1"])
    Path("moved.ie").write_bytes(Path("model/final.ie").read_bytes())
    same = pipeline("reference", ivector_extractor="moved.ie", splice_config={"left_context": 2, "right_context": 2})
    pickle.loads(pickle.dumps(same)).stream(state=stream.save())
    for change in {"cmvn_config": "short_cmvn.conf"}, {"ivector_extractor": "text.ie"}:
        with pytest.raises(fp.StateError):
            pipeline("reference", **change).stream(state=stream.save())


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"diag_ubm": None}, "needs --diag-ubm;"),
        ({"diag_ubm": "stiff.dubm"}, "stiff.dubm has 1 Gaussians of dimension 30"),
        ({"splice_config": {}}, "66 columns, but the given options joins 9 frames"),
        ({"splice_config": "short_cmvn.conf"}, "short_cmvn.conf line 1: .* no flag --cmn-window"),
        ({"cmvn_config": "absent.conf"}, "absent.conf"),
        ({"cmvn_config": {"global_stats": np.ones((2, 14))}}, "cannot set global_stats"),
    ],
)
def test_parts_that_do_not_fit_are_named(changes, words):
    with pytest.raises(fp.OptionError, match=words):
        pipeline("reference", **changes)


def test_features_of_another_dimension_are_refused(features):
    with pytest.raises(fp.OptionError, match=r"final\.ie takes features of dimension 13, but these have 12"):
        pipeline("reference")(features["a1"][:, :12])
