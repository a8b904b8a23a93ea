"""Sizes at which the GPU splits its work differently."""

import numpy as np
import pytest
from signals import assert_close, assert_same, frames, pack, speech, stats_of

import featpipe as fp
from featpipe.backends.cuda.runtime import launcher
from featpipe.common.cupy_loader import load_cupy

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("longest", [4000, 100_000, 300_000])
def test_online_cmvn_gives_the_same_bits_for_any_tile_length(longest):
    """On an H100, a tile grows by a window for every 65,000 of these rows."""
    stages = [fp.OnlineCmvn(cmn_window=50, global_stats=stats_of(frames(99, 39)), norm_vars=True)]
    batch = pack([frames(rows, 39, rows) for rows in (1, longest, 0, 50, 777)])
    pipeline = fp.Pipeline(stages, device="cuda")
    stream = pipeline.stream()
    streamed = np.concatenate([stream.push(piece) for piece in np.array_split(batch[1], 90)])
    result = pipeline(batch)
    assert_close(result.data, fp.Pipeline(stages, device="reference")(batch).data)
    assert_same(result[1], streamed)
    stream = pipeline.stream()
    assert_same(np.concatenate([stream.push(piece) for piece in np.split(batch[1], [73, 2001])]), streamed)


def test_fbank_gives_the_same_bits_when_a_group_takes_several_frames():
    """On an H100, a group takes one frame more for at most every 68,000 in the batch."""
    pipeline = fp.Pipeline([fp.Fbank(snip_edges=False)], device="cuda")
    waves, keys = [speech(seconds) for seconds in (3, 0.001, 0.05, 2.5)], list("abcd")
    expected = pipeline(pack(waves), keys=keys).data
    assert_same(pipeline(pack(waves * 300), keys=keys * 300).data, np.tile(expected, (300, 1)))


@pytest.mark.parametrize(("dtype", "step"), [(np.float64, 1), (np.float32, 2)])
def test_a_launch_refuses_an_array_of_the_wrong_type_or_with_strides(dtype, step):
    data = load_cupy().zeros(8, dtype)[::step]
    with pytest.raises(TypeError, match="data"):
        launcher("guard.cu", "guard")(1, 1, None, 0, 0, 1, data, 1, 1, 1, None)
