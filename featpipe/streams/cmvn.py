"""Online CMVN's statistics of live streams, as Kaldi's matrices of (2, dim + 1). `key` names the stage."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.reference.online_cmvn import FROZEN, SPEAKER
from featpipe.common.arrays import to_numpy
from featpipe.engine.slots import Indices, Slots
from featpipe.errors import OptionError
from featpipe.stages.sources import stats_file

if TYPE_CHECKING:
    from featpipe.stages.online_cmvn import OnlineCmvnStep

Stats = NDArray[np.float64]


def speaker_stats(state: Slots, key: str, slots: Indices) -> Stats:
    """Each slot's speaker, with the slot's latest stream added unless that failed."""
    with state.backend.active():
        if not state.graph and key in state.utterance_params:
            return state.backend.download(state.utterance_params[key])[slots, SPEAKER]
        step, params, fields, frames = _read(state, key, slots, "there are no speaker statistics yet")
    return params[:, SPEAKER] + step.stream_totals(fields, frames)


def utterance_stats(state: Slots, key: str, slots: Indices) -> Stats:
    with state.backend.active():
        step, _, fields, frames = _read(state, key, slots, "there are no statistics yet")
    return step.stream_totals(fields, frames)


def freeze(state: Slots, key: str, slots: Indices) -> None:
    backend = state.backend
    with backend.active():
        step, params, fields, frames = _read(state, key, slots, "there is nothing to freeze")
        params[:, FROZEN] = step.present_stats(fields, frames, params)
        if not (params[:, FROZEN, 0, -1] + state.flags[slots] > 0).all():
            raise OptionError("there is nothing to freeze: a stream has had no frame, and has no prior statistics")
        state.params(key, step.params_shape)[backend.upload(slots)] = backend.upload(params)
        backend.wait()


def with_speaker_stats(defaults: Stats | None, given: Any) -> Stats:
    """The utterance parameters of each slot. A count of 0, as from a stream with no frames, is as good as None."""
    loaded = {
        index: stats_file(os.fspath(stats), True).value if isinstance(stats, str | os.PathLike) else to_numpy(stats)
        for index, stats in enumerate(given)
        if stats is not None
    }
    shapes = {stats.shape for stats in loaded.values()} | (set() if defaults is None else {defaults.shape[2:]})
    if len(shapes) > 1 or len(shape := shapes.pop()) != 2 or shape[0] != 2 or shape[1] < 2:
        raise OptionError("speaker_stats must all have one shape, (2, dim + 1)")
    params = np.zeros((len(given), 2, *shape)) + (0 if defaults is None else defaults)
    params[list(loaded), SPEAKER] = list(loaded.values())
    if not np.isfinite(params).all() or (params[:, SPEAKER, 0, -1] < 0).any():
        raise OptionError("speaker_stats must be finite, with a count of 0 or more")
    return params


def _read(
    state: Slots, key: str, slots: Indices, lack: str
) -> "tuple[OnlineCmvnStep, Stats, dict[str, NDArray[Any]], NDArray[np.int64]]":
    """The step, and host copies of its utterance parameters, its fields and the frames that it has had."""
    if not state.graph:
        raise OptionError(f"{lack}: no features have come")
    step: Any
    node, step = next(pair for pair in state.graph.speaker_steps.items() if pair[1].params_key == key)
    params = np.zeros((len(slots), *step.params_shape))
    if key in state.utterance_params:
        params = state.backend.download(state.utterance_params[key][state.backend.upload(slots)])
    return step, params, *state.progress(node, slots)
