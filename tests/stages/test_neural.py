import numpy as np
import pytest
from neural import gru_weights
from pipelines import build, cut, in_pieces, streamed
from signals import assert_close

from featpipe import Gru, LayerNorm, Pipeline, Ragged, ops
from featpipe.errors import FeatpipeError
from featpipe.ragged import offsets_of


def assert_same(found, expected, device):
    """The reference rounds its float64 state between chunks; the others keep every bit."""
    assert_close(found, expected, atol=1e-6 if device == "reference" else 0)


@pytest.mark.parametrize("fixed_point", [False, True])
def test_a_front_end_gives_the_same_frames_streamed_saved_pooled_and_offline(device, rng, fixed_point):
    text = f"fbank --dither=0 cmvn-online layer-norm --weights=norm gru --weights=rnn --fixed-point={fixed_point}"
    norm = dict(zip(["weight", "bias"], rng.standard_normal((2, 23)), strict=True))
    pipe = build(text, device, norm=norm, rnn=gru_weights(rng, 23, 20, layers=2))
    sounds = [rng.integers(-3000, 3000, size, np.int16) for size in (3000, 100, 4500)]
    offline = pipe(sounds)
    assert offline[0].shape == (17, 20)
    assert_same(streamed(pipe.stream(), cut(sounds[0], rng)), offline[0], device)

    stream = pipe.stream()
    head = stream.push(sounds[2][:2000])
    assert_same(np.vstack([head, streamed(pipe.stream(state=stream.save()), [sounds[2][2000:]])]), offline[2], device)

    pool = pipe.pool(5)
    for _ in range(2):  # A slot that is used again starts afresh.
        turns = []
        for turn, chunks in enumerate(zip(*(cut(sound, rng, 3) for sound in sounds), strict=True)):
            batch = Ragged(np.concatenate(chunks), offsets_of(list(map(len, chunks))))
            turns.append(pool.push(np.array([4, 0, 2]), batch, last=np.full(3, turn == 2)))
        for parts, expected in zip(zip(*turns, strict=True), offline, strict=True):
            assert_same(np.concatenate(parts), expected, device)


def test_the_stages_compute_what_the_functions_do(device, rng):
    x, (weight, bias) = rng.standard_normal((9, 5), np.float32), rng.standard_normal((2, 5))
    weights = gru_weights(rng, 5, 4, layers=2, bidirectional=True)
    pipe = build(
        "layer-norm --weights=norm --eps=0.1 reverse gru --weights=rnn",
        device,
        norm={"weight": weight, "bias": bias},
        rnn=weights,
    )
    expected, _ = ops.gru(ops.layer_norm(x, weight, bias, 0.1, device=device)[::-1], weights, device=device)
    first, empty, found = pipe([x[:4], x[:0], x])
    assert (first.shape, empty.shape) == ((4, 8), (0, 8))
    assert_same(found, expected, device)


@pytest.mark.parametrize("text", ["reverse", "gru --weights=rnn", "gru --weights=rnn --fixed-point=true"])
@pytest.mark.parametrize("frames", [0, 3, 23])
def test_a_long_utterance_goes_through_whole_utterance_stages_in_pieces(device, rng, text, frames):
    x = rng.standard_normal((frames, 4), np.float32)
    pipe = build(text, device, rnn=gru_weights(rng, 4, 3, layers=2, bidirectional=True))
    parts = in_pieces(pipe, cut(x, rng), piece_bytes=7 * 16)
    assert all(len(part) <= 7 for part in parts)
    assert_same(np.concatenate([pipe(x[:0]), *parts]), pipe(x), device)


@pytest.mark.parametrize("text", ["reverse", "gru --weights=rnn"])
def test_whole_utterance_stages_refuse_to_stream(rng, text):
    pipe = build(text, rnn=gru_weights(rng, 4, 3, bidirectional=True))
    with pytest.raises(ValueError, match=text.split()[0]):
        pipe.stream().push(np.zeros((2, 4)))


@pytest.mark.parametrize("text", ["layer-norm", "gru --weights=rnn", "gru --weights=rnn --fixed-point=true"])
def test_a_nan_fails_its_utterance_and_touches_no_other(device, rng, text):
    x, pipe = rng.standard_normal((9, 4), np.float32), build(text, device, rnn=gru_weights(rng, 4, 3))
    x[4, 1] = np.nan
    result = pipe(Ragged(x, [0, 3, 6, 9]))
    assert result.failed.tolist() == [False, True, False]
    assert_same(np.vstack([result[0], result[2]]), np.vstack(pipe([x[:3], x[6:]])), device)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weight_hh_l1": None}, "has no tensor weight_hh_l1"),
        ({"bias_ih_l0": None}, "has no tensor bias_ih_l0"),
        ({"bias_hh_l999999": np.zeros(9)}, "has no tensor weight_hh_l2"),
        ({"weight_ih_l0_reverse": np.zeros((9, 4))}, "has no tensor weight_hh_l0_reverse"),
        ({"weight_hh_l0": np.zeros((12, 3))}, r"weight_hh_l0 has the shape \(12, 3\), and should have \(9, 3\)"),
        ({"weight_ih_l0": np.zeros(9)}, r"weight_ih_l0 has the shape \(9\)"),
        ({"weight_ih_l1": np.zeros((9, 4))}, r"weight_ih_l1 has the shape \(9, 4\), and should have \(9, 3\)"),
        ({"bias_hh_l1": np.full(9, np.inf)}, "bias_hh_l1 holds a NaN or an infinity"),
        ({"bias_hh_l1": np.zeros(9, np.int8)}, "bias_hh_l1 holds int8"),
    ],
)
def test_a_missing_or_misshapen_tensor_is_named_before_any_input(rng, changes, message):
    np.savez("rnn.npz", **{name: x for name, x in (gru_weights(rng, 4, 3, 2) | changes).items() if x is not None})
    with pytest.raises(FeatpipeError, match=f"rnn.npz.*{message}"):
        Pipeline([Gru(weights="rnn.npz")])


@pytest.mark.parametrize("kind", [Gru, LayerNorm])
def test_a_prefix_needs_weights(kind):
    with pytest.raises(ValueError, match="--weights"):
        kind(prefix="encoder")


def test_weights_for_another_dimension_are_refused(rng):
    for stage in [Gru(weights=gru_weights(rng, 4, 3)), LayerNorm(weights={"bias": np.ones(4)})]:
        with pytest.raises(ValueError, match="dimension 4, and these have dimension 5"):
            Pipeline([stage], device="reference")(np.zeros((2, 5)))
    with pytest.raises(ValueError, match=r"bias has the shape \(3\), and should have \(4\)"):
        Pipeline([LayerNorm(weights={"weight": np.ones(4), "bias": np.ones(3)})])


def test_a_module_is_found_among_the_weights_of_a_whole_model(rng):
    rnn, norm = gru_weights(rng, 4, 3), {"weight": np.arange(4.0)}
    model = {f"net.rnn.{name}": x for name, x in rnn.items()} | {"norm.weight": norm["weight"], "out.weight": np.eye(3)}
    whole = Pipeline([LayerNorm(weights=model, prefix="norm."), Gru(weights=model)])
    assert whole.fingerprint == Pipeline([LayerNorm(weights=norm), Gru(weights=rnn)]).fingerprint
    assert whole.fingerprint != Pipeline([LayerNorm(weights=norm), Gru(weights=gru_weights(rng, 4, 3))]).fingerprint
    with pytest.raises(ValueError, match="choose one with --prefix: norm, out"):
        Pipeline([LayerNorm(weights=model)])
    with pytest.raises(ValueError, match=r"has no tensor rnn\.weight_ih_l0; it holds net\.rnn\.bias_hh_l0"):
        Pipeline([Gru(weights=model, prefix="rnn")])
