"""Sizes at which the GPU splits its work differently."""

import numpy as np
import pytest
from signals import assert_close, assert_same, frames, pack, speech, stats_of

import featpipe as fp
from featpipe.backends.cuda import online_cmvn, spectral
from featpipe.backends.cuda.runtime import launcher
from featpipe.common.cupy_loader import load_cupy

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("threads", [1, 3, 384])
def test_online_cmvn_gives_the_same_bits_for_any_tile_length(monkeypatch, threads):
    stages = [fp.OnlineCmvn(cmn_window=50, global_stats=stats_of(frames(99, 7)), norm_vars=True)]
    batch = pack([frames(rows, 7, rows) for rows in (1, 4000, 0, 50, 777)])
    pipeline = fp.Pipeline(stages, device="cuda")
    stream = pipeline.stream()
    streamed = np.concatenate([stream.push(piece) for piece in np.array_split(batch[1], 90)])
    monkeypatch.setattr(online_cmvn, "RESIDENT_THREADS", threads)
    result = pipeline(batch)
    assert_close(result.data, fp.Pipeline(stages, device="reference")(batch).data)
    assert_same(result[1], streamed)
    stream = pipeline.stream()
    assert_same(np.concatenate([stream.push(piece) for piece in np.split(batch[1], [73, 2001])]), streamed)


def test_fbank_gives_the_same_bits_when_a_group_takes_several_frames(monkeypatch):
    pipeline = fp.Pipeline([fp.Fbank(snip_edges=False)], device="cuda")
    batch = pack([speech(seconds) for seconds in (3, 0.001, 0.05, 2.5)])
    expected = pipeline(batch).data
    monkeypatch.setattr(spectral, "multiprocessors", lambda: 1)
    assert_same(pipeline(batch).data, expected)


@pytest.mark.parametrize(("dtype", "step"), [(np.float64, 1), (np.float32, 2)])
def test_a_launch_refuses_an_array_of_the_wrong_type_or_with_strides(dtype, step):
    data = load_cupy().zeros(8, dtype)[::step]
    with pytest.raises(TypeError, match="data"):
        launcher("guard.cu", "guard")(1, 1, None, 0, 0, 1, data, 1, 1, 1, None)
