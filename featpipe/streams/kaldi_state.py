"""A stream's online CMVN to and from Kaldi's <OnlineCmvnState> files."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.reference.online_cmvn import FROZEN
from featpipe.errors import OptionError
from featpipe.io.formats.cmvn_state import read_cmvn_state, write_cmvn_state
from featpipe.io.formats.stats import check_stats
from featpipe.streams.pool import Pool


def open_from_cmvn_state(pool: Pool, slot: int, name: str, *, key: str, speaker: Hashable = None) -> None:
    """Open a free slot with the file's speaker and frozen statistics. Its global ones must be the pipeline's."""
    stage, ours = _global_stats(pool)
    known, theirs, frozen = read_cmvn_state(name)
    if theirs is not None and (ours is None or ours.shape != theirs.shape or not np.allclose(ours, theirs, 1e-5, 0)):
        raise OptionError(
            f"{name} holds other global statistics than the pipeline; "
            "give OnlineCmvn the second of the matrices that featpipe.read_cmvn_state returns"
        )
    if frozen is not None:
        frozen = check_stats(frozen, f"the frozen statistics of {name}")
        known = np.zeros_like(frozen) if known is None else known
        if known.shape != frozen.shape:
            raise OptionError(f"the speaker's and the frozen statistics of {name} differ in dimension")
    pool.open([slot], keys=[key], speakers=[speaker], speaker_stats=[known])
    if frozen is not None:
        with pool.backend.active():
            pool.slots.own[stage][slot, FROZEN] = pool.backend.upload(frozen)
            pool.backend.wait()


def write_cmvn_state_of(pool: Pool, slot: int, name: str, *, binary: bool = True) -> None:
    stage, global_stats = _global_stats(pool)
    frozen = None
    if stage in pool.slots.own:
        with pool.backend.active():
            stats = pool.backend.download(pool.slots.own[stage][slot, FROZEN])
        frozen = stats if stats[0, -1] > 0 else None
    write_cmvn_state(name, pool.speaker_stats([slot])[0], global_stats, frozen, binary=binary)


def _global_stats(pool: Pool) -> tuple[int, NDArray[np.float64] | None]:
    index = pool.pipeline.adaptive_stage("Kaldi's CMVN state")
    stage: Any = pool.pipeline.stages[index]
    return index, stage.global_stats and stage.global_stats.value
