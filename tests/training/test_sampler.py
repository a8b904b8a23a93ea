import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from featpipe.training.sampler import WINDOW_BYTES, Columns, Dealing, plan_epoch


def corpus_of(count, block=1, nbytes=0, seconds=None):
    seconds = np.random.default_rng(count).uniform(0.5, 20, count) if seconds is None else np.full(count, seconds)
    return Columns(seconds, np.arange(count, dtype=np.uint32) // block, np.full(count, nbytes, np.uint32))


def planned(corpus, dealing, seed=0, epoch=0, earlier=()):
    rows = np.arange(len(corpus.seconds), dtype=np.uint32)
    return plan_epoch(corpus, rows, dealing, seed=seed, epoch=epoch, earlier=earlier)


def batches_of(plan, rank=0):
    rows, sizes = plan.of_rank(rank)
    return [batch.tolist() for batch in np.split(rows, sizes.cumsum())[:-1]]


def new_rows(plan, steps=None):
    """Of all the ranks, less the repeats."""
    ranks = (zip(batches_of(plan, rank)[:steps], plan.repeats[rank], strict=False) for rank in range(len(plan.spans)))
    return [row for batches in ranks for batch, is_repeat in batches if not is_repeat for row in batch]


corpora = st.builds(corpus_of, st.integers(1, 400), st.sampled_from([1, 7, 1000]), st.sampled_from([0, 20 << 20]))
bounds = st.sampled_from([(1.0, 0), (25.0, 0), (200.0, 0), (0.0, 1), (0.0, 2), (0.0, 16)])
dealings = st.builds(lambda ranks, bound: Dealing(ranks, *bound), st.integers(1, 20), bounds)
seeds = st.none() | st.integers(0, 2**64)


@settings(max_examples=300)
@given(corpora, dealings, seeds)
def test_each_utterance_comes_once_in_equal_steps_within_the_bound(corpus, dealing, seed):
    plan, count = planned(corpus, dealing, seed), len(corpus.seconds)
    assert sorted(new_rows(plan)) == list(range(count))
    assert plan.repeats.sum() == max(0, plan.steps * dealing.ranks - count) < dealing.ranks
    for rank in range(dealing.ranks):
        batches = batches_of(plan, rank)
        assert len(batches) == plan.steps
        for batch in batches:
            assert 1 <= len(batch) <= (dealing.batch_size or count)
            if dealing.batch_seconds and len(batch) > 1:
                assert len(batch) * corpus.seconds[batch].max() <= dealing.batch_seconds


@settings(max_examples=200)
@given(corpora, st.lists(st.tuples(dealings, st.floats(0, 1)), min_size=1, max_size=4), dealings, seeds)
def test_any_resumes_give_each_utterance_once(corpus, stops, last, seed):
    earlier, seen = [], []
    for dealing, share in stops:
        plan = planned(corpus, dealing, seed, earlier=earlier)
        earlier.append((dealing, steps := round(share * plan.steps)))
        now = {row for rank in range(dealing.ranks) for batch in batches_of(plan, rank)[:steps] for row in batch}
        seen += now
    assert sorted(seen + new_rows(planned(corpus, last, seed, earlier=earlier))) == list(range(len(corpus.seconds)))


@pytest.mark.parametrize("block", [1, 20])
def test_batches_are_full_and_tight(block):
    corpus = corpus_of(20_000, block, 200_000 * (block > 1))
    plan = planned(corpus, Dealing(4, 600, 0))
    padded = [len(batch) * corpus.seconds[batch].max() for rank in range(4) for batch in batches_of(plan, rank)]
    assert np.mean(padded) > 560 and corpus.seconds.sum() > 0.95 * sum(padded)


def test_the_seed_and_the_epoch_change_the_batches_and_their_order():
    corpus, dealing = corpus_of(5000), Dealing(1, 100, 0)
    first = batches_of(planned(corpus, dealing))
    assert first == batches_of(planned(corpus, dealing))
    for other in planned(corpus, dealing, seed=1), planned(corpus, dealing, epoch=1):
        assert len({*map(frozenset, first)} & {*map(frozenset, batches_of(other))}) < len(first) / 20
    assert abs(np.corrcoef([corpus.seconds[batch].max() for batch in first], range(len(first)))[0, 1]) < 0.15


def test_without_a_seed_every_epoch_is_the_same():
    corpus, dealing = corpus_of(500), Dealing(1, 100, 0)
    assert batches_of(planned(corpus, dealing, None, 0)) == batches_of(planned(corpus, dealing, None, 1))


@pytest.mark.parametrize("dealing", [Dealing(1, 0.3, 0), Dealing(1, 0, 3)])
def test_equal_lengths_fill_the_bound_exactly(dealing):
    assert set(map(len, batches_of(planned(corpus_of(900, seconds=0.1), dealing)))) == {3}


def test_a_count_leaves_one_smaller_batch_however_many_windows_there_are():
    sizes = list(map(len, batches_of(planned(corpus_of(20_003), Dealing(1, 0, 4)))))
    assert sorted(sizes)[:2] == [3, 4]


def test_a_rank_touches_little_more_than_its_share_of_the_blocks():
    corpus = corpus_of(6400, 100, 200_000)
    plan = planned(corpus, Dealing(8, 100, 0))
    assert max(len(set(corpus.blocks[plan.of_rank(rank)[0]])) for rank in range(8)) <= 10


def test_blocks_are_used_up_a_window_at_a_time():
    corpus = corpus_of(20_000, 10, 1 << 20)
    blocks = corpus.blocks[planned(corpus, Dealing(1, 100, 0)).of_rank(0)[0]]
    begun = np.sort(np.unique(blocks, return_index=True)[1])
    held = 10 * np.arange(1, len(begun) + 1) - begun  # Utterances that are read and not yet used
    assert WINDOW_BYTES / 2 < held.max() << 20 <= 1.05 * WINDOW_BYTES


@pytest.mark.parametrize(
    ("block", "expected"),
    [(1, [[11, 21, 4], [14, 7, 0], [17, 10, 13]]), (4, [[22, 15, 8], [13, 9, 2], [1, 11], [14, 0]])],
)
def test_the_plan_never_changes_since_saved_states_replay_it(block, expected):
    corpus = corpus_of(24, block)._replace(seconds=1 + np.arange(24) * 7 % 24 / 100)
    plan = planned(corpus, Dealing(2, 4, 0), seed=3, epoch=5, earlier=[(Dealing(3, 0, 2), 1)])
    assert batches_of(plan, 1) == expected
