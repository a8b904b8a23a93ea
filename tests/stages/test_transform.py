"""`splice` and `transform` run as one step."""

import ivectors
import numpy as np
import pytest
from pipelines import build, cut, in_pieces, streamed
from signals import assert_same, frames, pack

import featpipe as fp
from featpipe.engine.step import Signal


@pytest.mark.parametrize(("left", "right"), [(3, 3), (0, 2), (5, 0), (40, 1)])
@pytest.mark.parametrize(("dim", "height", "offset"), [(40, 40, 1), (13, 47, 0), (4, 3, 1)])
def test_the_fused_step_gives_the_bits_of_the_two_apart(device, rng, left, right, dim, height, offset):
    splice = f"splice --left-context={left} --right-context={right}"
    matrix = frames(height, (left + 1 + right) * dim + offset) / 1000
    items = [frames(rows, dim, rows) for rows in (75, 0, 1, 33, 4)]
    expected = build("transform --matrix=lda", device, lda=matrix)(build(splice, device)(pack(items)))
    fused = build(f"{splice} transform --matrix=lda", device, lda=matrix)
    assert_same(fused(pack(items)).data, expected.data, device)
    assert_same(streamed(fused.stream(), cut(items[0], rng, 9)), expected[0], device)


def test_the_fused_step_takes_each_speakers_matrix(device):
    maps, x = {name: frames(3, 13, seed) / 100 for seed, name in enumerate("ab")}, frames(20, 4)
    splice = "splice --left-context=1 --right-context=1"
    results = build(f"{splice} transform --matrix=maps", device, maps=maps)([x, x], speakers=["b", "a"])
    for name, result in zip("ba", results, strict=True):
        assert_same(result, build("transform --matrix=map", device, map=maps[name])(build(splice)(x)), device)


@pytest.mark.parametrize(
    ("before", "fuses"), [("splice", True), ("subsample --n=2", False), ("subsample --n=-2", False), ("deltas", False)]
)
def test_only_a_step_that_keeps_the_frame_rate_and_only_moves_rows_is_fused(before, fuses):
    [previous] = build(before).stages[0].steps(Signal(2), None)
    transform = build("transform --matrix=lda", lda=np.ones((2, previous.output.dim))).stages[0]
    [step] = transform.steps(previous.output, None)
    assert (step.fused(previous) is not None) == fuses


def test_saved_state_numbers_the_steps_as_if_they_were_apart():
    """Released versions saved it so."""
    stream = build("splice transform --matrix=lda deltas", lda=np.ones((2, 18))).stream()
    stream.push(frames(20, 2))
    assert [name for name in (b"0/history", b"1/history", b"2/history") if name in stream.save()] == [
        b"0/history",
        b"2/history",
    ]


def test_a_long_recordings_greedy_ivectors_are_transformed_a_piece_at_a_time():
    ivectors.unpack()
    greedy = fp.Ivector.from_config(ivectors.CONF, repeat=True, greedy_ivector_extractor=True)
    pipeline = fp.Pipeline([greedy, fp.Transform(matrix=frames(2, ivectors.IVECTOR_DIM))], device="cpu")
    x = frames(100, ivectors.FEATURE_DIM)
    output = in_pieces(pipeline, [x], piece_bytes=1000)
    assert max(map(len, output)) < 20
    assert_same(np.concatenate(output), pipeline(x))
