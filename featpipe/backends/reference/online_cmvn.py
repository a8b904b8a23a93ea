"""Online CMVN: each frame is normalised by the window that ends with it, filled up with prior statistics.

Beside the sliding sum of the window runs a sum that only adds, which replaces it at each multiple of the window's
length. So rounding and huge values are forgotten within two windows, and any such multiple is a place where work can
start from the rows before it and still give the same bits.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import NOT_FINITE, Chunks, Item
from featpipe.backends.reference.history import input_of, output_of, rows_at
from featpipe.common.arrays import Array

VARIANCE_FLOOR = 1e-20
# state["sums"] is float64 (slots, 3, 2, dim): the sum and the sum of squares of ...
WINDOW, FRESH, TOTAL = range(3)  # ... the window, the rows since the last multiple, and all rows before those.
# Utterance parameters are float64 (slots, 2, 2, dim + 1): Kaldi's statistics, absent where their count is 0, of ...
SPEAKER, FROZEN = range(2)  # ... the speaker's earlier utterances, and those that replace all others.


class OnlineCmvn(NamedTuple):
    """Flags items that are not finite. Keeps `cmn_window` rows of history, and its sums also after a last chunk."""

    cmn_window: int
    speaker_frames: int
    global_frames: int  # 0 if there are no global statistics
    global_means: NDArray[np.float64]  # (2, dim): of the values and of their squares
    norm_vars: bool
    skip: NDArray[np.bool_]  # (dim,): columns that pass unchanged


def smoothed(spec: OnlineCmvn, sums: Array, count: Array, params: Array) -> tuple[Array, Array]:
    """The sums (..., 2, dim) and counts (..., 1, 1) of windows, filled up from the priors or replaced when frozen."""
    speaker, frozen = params[..., SPEAKER, :, :], params[..., FROZEN, :, :]
    speaker_count, frozen_count = speaker[..., :1, -1:], frozen[..., :1, -1:]
    from_speaker = np.minimum(spec.cmn_window - count, np.minimum(spec.speaker_frames, speaker_count))
    from_global = np.minimum(spec.cmn_window - count - from_speaker, spec.global_frames)
    speaker_means = speaker[..., :-1] / np.where(speaker_count > 0, speaker_count, 1)
    sums = sums + from_speaker * speaker_means + from_global * spec.global_means
    count = count + from_speaker + from_global
    return np.where(frozen_count > 0, frozen[..., :-1], sums), np.where(frozen_count > 0, frozen_count, count)


class Kernel:
    def __init__(self, spec: OnlineCmvn) -> None:
        self.spec = spec

    def __call__(self, chunks: Chunks, out: Array) -> None:
        for index, item in enumerate(chunks):
            if np.isfinite(input_of(item, chunks)).all():
                self.normalise(chunks, item, output_of(item, out))
            else:
                chunks.flags[index] |= NOT_FINITE
                output_of(item, out)[...] = np.nan

    def normalise(self, chunks: Chunks, item: Item, out: Array) -> None:
        spec, window, dim = self.spec, self.spec.cmn_window, out.shape[1]
        kept = chunks.state["sums"][item.slot] if chunks.state else np.zeros((3, 2, dim))
        params = np.zeros((2, 2, dim + 1)) if chunks.utterance_params is None else chunks.utterance_params[item.slot]
        at, end = item.seen, item.seen + item.size
        while at < end:
            t = np.arange(at, min(end, at - at % window + window))
            x = rows_at(chunks, item, t)
            entering = _with_squares(x)
            leaving = _with_squares(rows_at(chunks, item, t - window)) if at >= window else 0
            sliding = kept[WINDOW] + np.cumsum(entering - leaving, 0)
            sums, count = smoothed(spec, sliding, np.minimum(t + 1, window)[:, None, None], params)
            mean, mean_square = (sums / count).transpose(1, 0, 2)
            spread = np.sqrt(np.maximum(mean_square - mean**2, VARIANCE_FLOOR)) if spec.norm_vars else 1
            out[t - item.seen] = np.where(spec.skip, x, (x - mean) / spread)
            at += len(t)
            kept[WINDOW], kept[FRESH] = sliding[-1], kept[FRESH] + entering.sum(0)
            if at % window == 0:
                kept[TOTAL] += kept[FRESH]
                kept[WINDOW], kept[FRESH] = kept[FRESH], 0


def _with_squares(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.stack([rows, rows**2], 1)
