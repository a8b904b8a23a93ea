"""The arguments of `pipe.loader`, checked."""

import math
import os
import sys
from typing import Any

import numpy as np

from featpipe.backends.base import Backend
from featpipe.common.messages import suggestion
from featpipe.common.options import Options, declared, option
from featpipe.errors import OptionError
from featpipe.execution.program import Program
from featpipe.jobs.run_settings import CorpusOptions, reader_settings

_INSTEAD = {"epoch": "set_epoch", "strict": "max_skipped", "failed_keys": "loader.skipped"}  # Of a job's options


class LoaderOptions(Options):
    batch_seconds: float = option(0.0, "A bound on a batch's count times its longest utterance.", low=0)
    batch_size: int = option(0, "A bound on a batch's count.", low=0, high=2**31)
    shuffle: bool = option(True, "Give each epoch its own batches, in its own order.")
    seed: int = option(0, "Varies the shuffling.")
    min_seconds: float = option(0.0, "Leave out shorter utterances.", low=0)
    max_seconds: float = option(sys.float_info.max, "Leave out longer utterances.", low=0)
    framework: str = option("", "`torch` gives tensors.", choices=("torch",))
    audio: bool = option(False, "Give the audio too, as it is after the audio stages.")
    index: str = option("", "A file from `featpipe index`.")
    max_skipped: int = option(100, "More unreadable utterances than this in an epoch raise DataError.", low=0)

    def check(self) -> None:
        if bool(self.batch_seconds) == bool(self.batch_size):
            raise OptionError("give either batch_seconds or batch_size, above 0")


def checked_options(program: Program, keywords: dict[str, Any]) -> tuple[LoaderOptions, CorpusOptions, Backend]:
    """The loader's own options, the flags for reading, and where it computes. None stands for a default."""
    known = [*declared(LoaderOptions), *declared(CorpusOptions), "shard", "fields", "resample"]
    for name in keywords.keys() - known:
        raise OptionError(f"a loader has no option {name}{suggestion(name, known)}")
    given = {name: x for name, x in keywords.items() if x is not None and (name, x) != ("max_seconds", math.inf)}
    options = LoaderOptions(**{name: given.pop(name) for name in declared(LoaderOptions) if name in given})
    flags, backend = reader_settings(program, {"progress": True, **given})  # The bar is for indexing.
    _check_uses(program, flags, options)
    return options, flags, backend


def checked_shard(shard: Any) -> tuple[int, int]:
    """This rank, and the number of ranks."""
    name, pair = ("shard", shard) if shard is not None else ("RANK and WORLD_SIZE", _launched_shard())
    is_pair = isinstance(pair, tuple | list) and len(pair) == 2 and all(isinstance(x, int | np.integer) for x in pair)
    if not (is_pair and 0 <= pair[0] < pair[1]):
        raise OptionError(f"{name} must give a rank from 0 and the number of ranks, not {pair!r}")
    return int(pair[0]), int(pair[1])


def _launched_shard() -> list[Any]:
    rank, ranks = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    if rank and ranks:
        return [int(text) if text.isdecimal() else text for text in (rank, ranks)]
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return [distributed.get_rank(), distributed.get_world_size()]  # As after torch.multiprocessing.spawn
    return [0, 1] if rank in ("", "0") and ranks in ("", "1") else [rank, ranks]


def _check_uses(program: Program, flags: CorpusOptions, options: LoaderOptions) -> None:
    if options.audio and not program.sample_rate:
        raise OptionError("audio=True needs a pipeline that takes audio, and this one takes features")
    for name in _INSTEAD.keys() & vars(flags).keys():
        raise OptionError(f"a loader has no option {name}; use {_INSTEAD[name]}")
    if flags.utt2spk or flags.spk2utt or flags.speaker_field:
        program.check_speakers()
        if program.follows_speakers:
            raise OptionError(
                "a stage would adapt to each speaker's earlier utterances, and a loader gives them in no order; "
                "name no speakers, or store the features with `featpipe run` and load those"
            )
