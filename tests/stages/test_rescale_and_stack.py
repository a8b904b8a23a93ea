import numpy as np
import pytest
from pipelines import build, cut, streamed
from signals import assert_close, assert_same, frames

import featpipe as fp
from featpipe.errors import OptionError


@pytest.mark.parametrize("mean", ["1:2:-3", [1, 2, -3], np.array([[1.0, 2, -3]])], ids=repr)
def test_rescale_takes_one_number_or_one_for_each_column(device, mean):
    x = frames(7, 3)
    assert_close(fp.Pipeline([fp.Rescale(mean=mean, deviation=4)], device=device)(x), (x - [1, 2, -3]) / 4)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--mean=1:2", "--mean has 2 numbers"),
        ("--deviation=1:0:1", "cannot hold 0"),
        ("--mean=1,5", "a number, or numbers joined by colons"),
        ("--mean=nan", "a number, or numbers joined by colons"),
    ],
)
def test_rescale_refuses_what_does_not_fit(flag, message):
    with pytest.raises(OptionError, match=message):
        build(f"rescale {flag}")(frames(2, 3))


@pytest.mark.parametrize("rows", [1, 2, 3, 10, 11])
@pytest.mark.parametrize(("width", "step"), [(2, 2), (3, 2), (2, 5)])
def test_stacking_without_padding_keeps_whole_groups(device, rows, width, step, rng):
    x, pipeline = frames(rows, 4), build(f"stack --frames={width} --step={step} --pad=false", device)
    wanted = np.reshape([x[at : at + width] for at in range(0, rows - width + 1, step)], (-1, 4 * width))
    assert_same(pipeline(x), wanted)
    assert_same(streamed(pipeline.stream(), cut(x, rng)), wanted)
