import numpy as np
import pytest
from signals import frames, pack

from featpipe import Deltas, Pipeline, Ragged
from featpipe.errors import DataError, OptionError
from featpipe.interop.padded import from_padded, to_padded


def test_padding_is_dropped_and_put_back():
    ragged = from_padded(np.arange(12).reshape(3, 4), [2, 0, 3])
    assert [item.tolist() for item in ragged] == [[0, 1], [], [8, 9, 10]]
    padded, lengths = to_padded(ragged, -1)
    assert (padded.tolist(), lengths.tolist()) == ([[0, 1, -1], [-1, -1, -1], [8, 9, 10]], [2, 0, 3])
    assert to_padded(ragged, length=5)[0][2].tolist() == [8, 9, 10, 0, 0]


def test_batch_without_padding_is_not_copied():
    batch = frames(6, 2).reshape(2, 3, 2)
    assert np.shares_memory(from_padded(batch).data, batch)


def test_empty_batch_stays_empty():
    assert to_padded(from_padded(np.zeros((0, 5, 2))))[0].shape == (0, 0, 2)


@pytest.mark.parametrize("lengths", [[1], [1, 5], [-1, 2], [0.5, 1.0]])
def test_lengths_that_do_not_fit_are_refused(lengths):
    with pytest.raises(OptionError, match="2 whole numbers from 0 to 4"):
        from_padded(np.zeros((2, 4)), lengths)


def test_padding_never_cuts():
    with pytest.raises(OptionError, match="would cut"):
        to_padded(Ragged(np.zeros(4), [0, 4]), length=3)


def test_failed_item_is_not_passed_off_as_features():
    result = Pipeline([Deltas()])(pack([frames(3, 2), np.full((3, 2), np.nan, np.float32)]))
    with pytest.raises(DataError, match="item 1"):
        to_padded(result)


def test_a_pipelines_own_list_is_padded():
    items = Pipeline([Deltas()])([frames(3, 2), frames(0, 2), frames(5, 2)])
    padded, lengths = to_padded(items, -1)
    assert lengths.tolist() == [3, 0, 5]
    np.testing.assert_array_equal(padded, to_padded(pack(items), -1)[0])
    assert to_padded([])[0].shape == (0, 0)


@pytest.mark.parametrize(
    ("given", "message"),
    [(frames(3, 2), "not a ndarray"), ([frames(3, 2), frames(3, 4)], "differ only in their length")],
)
def test_what_is_no_batch_is_not_padded(given, message):
    with pytest.raises(ValueError, match=message):
        to_padded(given)


def test_a_channel_axis_is_shown_in_the_message_about_lengths():
    with pytest.raises(OptionError, match=r"shape \(2, 1, 400\).*time on axis 1"):
        from_padded(np.zeros((2, 1, 400)), [400, 300])
