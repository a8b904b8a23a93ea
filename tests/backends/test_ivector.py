"""The i-vector kernels at sizes, and on matrices, that the tiny model of the other tests does not reach."""

import numpy as np
import pytest
from signals import assert_close

from featpipe.backends import get_backend
from featpipe.backends.base import NOT_FINITE, whole_chunks
from featpipe.backends.reference.ivector_solver import MAX_CONDITION, IvectorSolver
from featpipe.backends.reference.ivector_terms import IvectorTerms


def computed(device, spec, rows, sizes, width):
    backend = get_backend(device)
    with backend.active():
        chunks = whole_chunks(backend, backend.upload(np.float32(rows)), np.array(sizes))
        backend.kernel(spec)(chunks, out := backend.empty((len(rows), width), np.float32))
        return backend.download(out), backend.download(chunks.flags)


def terms_spec(rng, gaussians, dim, ivector_dim, selected, min_post):
    """Whole numbers, whose likelihoods are exact and often equal."""
    scores = np.vstack([rng.integers(-1, 2, (dim, gaussians)), -rng.integers(1, 3, (dim + 1, gaussians))]) / 4
    projections = rng.normal(size=(gaussians, dim, ivector_dim))
    return IvectorTerms(np.float32(scores), np.float32(projections), dim, True, selected, min_post, 0.5)


@pytest.mark.parametrize(
    "sizes",
    [(1, 1, 1, 1, 0.025), (3, 2, 5, 3, 0), (130, 7, 131, 32, 0), (512, 40, 100, 5, 0.025), (260, 5, 17, 9, 0.1)],
)
def test_terms_are_the_references_with_ties_going_to_the_first_gaussian(device, rng, sizes):
    spec, (_, dim, ivector_dim, selected, _) = terms_spec(rng, *sizes), sizes
    rows = np.hstack([rng.integers(-2, 3, (53, 2 * dim)), rng.choice([0, 0.02, 0.7, 1], (53, 1))])
    (got, flags), (want, _) = (
        computed(on, spec, rows, [3, 0, 50], ivector_dim + 2 * selected) for on in (device, "reference")
    )
    assert_close(got, want, atol=2e-5)
    assert_close(got[:, ivector_dim:-selected].sum(1), 0.5 * rows[:, -1], atol=1e-6)
    assert not flags.any()


@pytest.mark.parametrize(("column", "value"), [(0, np.nan), (0, 1e30), (3, np.inf), (6, np.nan)])
def test_a_frame_that_overflows_fails_only_its_utterance(device, rng, column, value):
    spec, rows = terms_spec(rng, 40, 3, 4, 2, 0.025), np.ones((9, 7))
    rows[4, column] = value
    out, flags = computed(device, spec, rows, [4, 0, 2, 3], 8)
    assert flags.tolist() == [0, 0, NOT_FINITE, 0] and np.isfinite(out).all()


def solved(device, matrix, linear):
    """One frame of one Gaussian, with a prior offset of 10. Returns the i-vector, and the exact one's equations."""
    dim, matrix, linear = len(linear), np.float32(matrix), np.float32(linear)
    spec = IvectorSolver(matrix[np.tril_indices(dim)][None], dim, 1, 10.0, 0, 1, repeat=False, greedy=False)
    [ivector], _ = computed(device, spec, [[*linear, 1, 0]], [1], dim)
    return ivector, np.float64(matrix) + np.eye(dim), linear - 10 * np.float64(matrix[0])


def with_eigenvalues(rng, values):
    vectors = np.linalg.qr(rng.normal(size=(len(values), len(values))))[0]
    return (vectors * values) @ vectors.T


@pytest.mark.parametrize("dim", [1, 2, 31, 33, 96, 100, 101, 200])
def test_an_easy_system_is_solved_exactly(device, rng, dim):
    ivector, matrix, linear = solved(device, with_eigenvalues(rng, rng.uniform(0, 1, dim)), rng.normal(size=dim))
    assert_close(ivector, np.linalg.solve(matrix, linear), atol=1e-5)


def test_a_start_that_is_exact_is_kept(device):
    assert not solved(device, np.zeros((5, 5)), np.zeros(5))[0].any()


@pytest.mark.parametrize("dim", [45, 100, 131])
def test_steps_that_do_harm_give_way_to_a_solution_with_floored_eigenvalues(device, rng, dim):
    stiff = with_eigenvalues(rng, np.geomspace(1, 1e6, dim))
    ivector, matrix, linear = solved(device, stiff, 10 * stiff[0] + rng.normal(0, 100, dim))
    values, vectors = np.linalg.eigh(matrix)
    expected = vectors @ (linear @ vectors / np.maximum(values, values[-1] / MAX_CONDITION))
    assert np.linalg.norm(ivector - expected) < 1e-4 * np.linalg.norm(expected)
