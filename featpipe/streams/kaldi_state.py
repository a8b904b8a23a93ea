"""A stream's online CMVN to and from Kaldi's <OnlineCmvnState> files."""

from collections.abc import Hashable

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.reference.online_cmvn import FROZEN
from featpipe.errors import OptionError
from featpipe.io.formats.cmvn_state import read_cmvn_state, write_cmvn_state
from featpipe.io.formats.stats import check_stats
from featpipe.streams import cmvn
from featpipe.streams.group import StreamGroup


def open_from_cmvn_state(group: StreamGroup, slot: int, name: str, *, key: str, speaker: Hashable = None) -> None:
    """Open a free slot with the file's speaker and frozen statistics. Its global ones must be the pipeline's."""
    stage, ours = _global_stats(group)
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
    group.open(np.array([slot]), keys=[key], speakers=[speaker], speaker_stats=[known])
    if frozen is not None:
        with group.backend.active():
            group.slots.utterance_params[stage][slot, FROZEN] = group.backend.upload(frozen)
            group.backend.wait()


def write_cmvn_state_of(group: StreamGroup, slot: int, name: str, *, binary: bool = True) -> None:
    stage, global_stats = _global_stats(group)
    frozen = None
    if stage in group.slots.utterance_params:
        with group.backend.active():
            stats = group.backend.download(group.slots.utterance_params[stage][slot, FROZEN])
        frozen = stats if stats[0, -1] > 0 else None
    [speaker] = cmvn.speaker_stats(group.slots, stage, np.array([slot]))
    write_cmvn_state(name, speaker, global_stats, frozen, binary=binary)


def _global_stats(group: StreamGroup) -> tuple[str, NDArray[np.float64] | None]:
    key, stage = group.program.online_cmvn("Kaldi's CMVN state")
    return key, stage.global_stats and stage.global_stats.value
