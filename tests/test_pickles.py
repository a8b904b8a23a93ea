"""Pipelines that were pickled by a release, and those that reach workers by a fork."""

import multiprocessing
import pickle
from pathlib import Path

import numpy as np
import pytest
from pipelines import streamed
from signals import GOLDEN, assert_close

import featpipe as fp


@pytest.fixture(params=["0.1.0"])
def released(request):
    return np.load(GOLDEN / f"streams/pickles-{request.param}.npz")


@pytest.mark.parametrize("name", ["paste", "append_pitch", "tables"])
def test_a_released_pickle_keeps_its_fingerprint_and_its_frames(released, name):
    pipe = pickle.loads(released[f"{name}_pickle"].tobytes())
    assert pipe.fingerprint == str(released[f"{name}_fingerprint"])
    found = pipe(released["samples"], keys="k", speakers=["ann"], sample_rate=16000)
    assert_close(found, released[f"{name}_frames"], atol=1e-4)


def test_a_released_stream_with_tables_and_a_resampler_goes_on(released, device):
    stages = pickle.loads(released["tables_pickle"].tobytes()).stages
    stream = fp.Pipeline(stages, device=device, seed=3).stream(state=released["tables_state"].tobytes())
    rest = streamed(stream, [released["samples"][released["saved_at"] :]])
    assert 0 < len(rest) < len(released["tables_frames"])
    assert_close(rest, released["tables_frames"][-len(rest) :], atol=1e-2)


FORKED = {}


def mean_of(number):
    return -FORKED["pipe"](np.zeros((1, 40)), keys=f"s{number:04}").mean()


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
@pytest.mark.parametrize("table", ["ark:cmvn.txt", "ark:cat cmvn.txt |", "ark,s,cs:cat cmvn.txt |"])
def test_forked_workers_and_their_parent_get_each_keys_own_statistics(table, monkeypatch):
    Path("cmvn.txt").write_text("".join(f"s{n:04} [\n{f'{n} ' * 40}1\n{'1e9 ' * 40}0 ]\n" for n in range(3000)))
    monkeypatch.setitem(FORKED, "pipe", fp.Pipeline([fp.Cmvn(stats=table)], device="cpu"))
    assert mean_of(100) == 100
    with multiprocessing.get_context("fork").Pool(2) as workers:
        assert workers.map(mean_of, range(200, 3000, 70), 5) == list(range(200, 3000, 70))
    assert mean_of(2999) == 2999
    FORKED["pipe"].close()
