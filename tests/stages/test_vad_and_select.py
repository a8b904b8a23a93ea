import numpy as np
import pytest
from pipelines import build, cut, in_pieces, streamed
from signals import assert_same, frames, pack

import featpipe as fp
from featpipe.errors import DataError, OptionError


def test_each_utterance_has_its_own_threshold_and_votes(device):
    energies = [np.float32(column).reshape(-1, 1) for column in ([0, 20, 20, 0, 0], [], [40, 10, 10, 60], [11])]
    decisions = build("vad --vad-frames-context=1 --vad-proportion-threshold=0.5", device)(energies)
    assert [rows[:, 0].tolist() for rows in decisions] == [[1, 1, 1, 0, 0], [], [1, 0, 0, 1], [1]]


@pytest.mark.parametrize("context", [0, 1, 24, 25, 26, 70, 499, 500, 10**9])
def test_a_long_utterance_is_voted_on_in_pieces_whatever_the_context(device, context, rng):
    x = np.float32(rng.normal(10, 4, (500, 2)))
    share = (x[:, 0] > 5 + x[:, 0].mean() / 2).mean() - 0.001  # So that every voter may tip the vote
    pipeline = build(f"vad --vad-frames-context={context} --vad-proportion-threshold={share}", device)
    assert_same(np.concatenate(in_pieces(pipeline, np.array_split(x, 7), piece_bytes=25 * 4)), pipeline(x))
    x[-1, 0] = np.inf
    with pytest.raises(DataError, match="NaN"):
        in_pieces(pipeline, np.array_split(x, 7), piece_bytes=25 * 4)


@pytest.mark.parametrize("context", [0, 1, 5, 300])
@pytest.mark.parametrize("length", [0, 3, 700])
def test_a_fixed_threshold_streams(device, rng, context, length):
    x = np.float32(rng.normal(10, 4, (length, 2)))
    flags = "--vad-energy-mean-scale=0 --vad-energy-threshold=10 --vad-proportion-threshold=0.5"
    pipeline = build(f"vad {flags} --vad-frames-context={context}", device)
    voters = [x[max(t - context, 0) : t + context + 1, 0] > 10 for t in range(length)]
    expected = [2 * loud.sum() >= len(loud) for loud in voters]
    assert streamed(pipeline.stream(), cut(x, rng, 40))[:, 0].tolist() == pipeline(x)[:, 0].tolist() == expected
    assert pipeline.look_ahead == context + 1


def test_a_nan_fails_its_utterance_rather_than_silence_it(device):
    good = frames(9, 2)
    assert build("vad", device)(pack([np.insert(good, 3, np.nan, 0), good])).failed.tolist() == [True, False]


@pytest.mark.parametrize("share", [0, 1])
def test_a_share_that_decides_nothing_is_refused(share):
    with pytest.raises(OptionError, match="between 0 and 1"):
        fp.Vad(vad_proportion_threshold=share)


def test_selection_streams(device, rng):
    x, pipeline = frames(20, 14), build("select --columns=13,9-11,2-0,5-5", device)
    assert_same(streamed(pipeline.stream(), cut(x, rng)), x[:, [13, 9, 10, 11, 2, 1, 0, 5]])


@pytest.mark.parametrize("columns", ["", "a", "1,,2", "-1", "1-", "1-2-3", "1:3"])
def test_a_malformed_selection_is_refused(columns):
    with pytest.raises(OptionError, match="expected a list such as"):
        fp.Select(columns=columns)


def test_a_column_that_is_not_there_is_refused():
    with pytest.raises(OptionError, match="column 999999999: the features have columns 0 to 3"):
        build("select --columns=0-999999999")(frames(2, 4))
