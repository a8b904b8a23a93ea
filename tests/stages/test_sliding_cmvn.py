import numpy as np
import pytest
from pipelines import build, cut, streamed
from signals import assert_close, assert_same, frames, pack

import featpipe as fp


@pytest.mark.parametrize("center", ["true", "false"])
@pytest.mark.parametrize(("window", "least"), [(1, 0), (2, 1), (7, 3), (7, 30), (40, 5), (41, 41)])
def test_each_way_that_the_windows_edges_move(device, rng, center, window, least):
    """The lengths put the utterance's end before, at and after each frame where an edge starts or stops."""
    stages = f"cmvn-sliding --cmn-window={window} --min-cmn-window={least} --center={center}"
    items = [frames(rows, 3, rows) for rows in (*range(10), 29, 30, 31, 40, 41, 42, 61, 130)]
    pipeline = build(stages, device)
    result = pipeline(pack(items))
    assert_close(result.data, build(stages)(pack(items)).data, atol=1e-5)
    for x, whole in list(zip(items, result, strict=True))[-8:]:
        assert_same(streamed(pipeline.stream(), cut(x, rng, 8)), whole, device)


@pytest.mark.parametrize("good_rows", [0, 5, 19, 20, 57])
def test_a_nan_fails_the_push_that_brings_it_even_if_no_frame_comes_out(device, good_rows):
    stream = build("cmvn-sliding --cmn-window=20 --center=true", device).stream()
    stream.push(frames(good_rows, 3))
    with pytest.raises(fp.DataError, match="NaN"):
        stream.push(np.float32([[0, np.inf, 0]]))
