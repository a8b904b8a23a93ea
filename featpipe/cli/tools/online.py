"""The whole front end of Kaldi's online decoders, which a model's online.conf describes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.backends.base import Backend
from featpipe.cli.command import Call, command, show
from featpipe.cli.flags import Flags
from featpipe.cli.tools.cuda import Batching, OnGpu, on_gpu
from featpipe.cli.tools.staged import run_stages
from featpipe.common.options import Option, Options, option
from featpipe.engine.step import Signal, Step
from featpipe.io.audio.settings import AudioOptions
from featpipe.io.tables.writer import TableWriter
from featpipe.jobs.job import Job
from featpipe.jobs.settings import JobOptions
from featpipe.jobs.sink import Features, TableSink
from featpipe.jobs.task import Task
from featpipe.stages import stage_class
from featpipe.stages.base import Stage
from featpipe.stages.ivector import Ivector
from featpipe.stages.online_cmvn import OnlineCmvn
from featpipe.stages.online_conf import (
    SILENCE_OPTIONS,
    Chunking,
    FrontEnd,
    SilenceWeighting,
    connected,
    is_for_decoders,
)
from featpipe.stages.paste import Paste


class DecoderFlags(Flags):
    """What an online.conf may hold for a decoder. Kaldi's tools take just those of silence, whose names have a dot."""

    @property
    def options(self) -> dict[str, Option]:
        return SILENCE_OPTIONS

    def passes_over(self, name: str) -> bool:
        return is_for_decoders(name)


class Enquiry(Options):
    print_ivector_dim: bool = option(False, "Only print the i-vectors' dimension, which is 0 if there are none.")


class _UtteranceCmvn(OnlineCmvn):
    """Unlike Kaldi's decoders, its tool starts this CMVN afresh with each utterance."""

    def steps(self, signal: Signal, variant: int | None) -> list[Step]:
        steps: list[Any] = super().steps(signal, variant)
        steps[0].follows_speakers = False
        return steps


FRONT_END = FrontEnd, DecoderFlags(SilenceWeighting)


def _loaded_parts(call: Call, chunking: Chunking) -> dict[str, Stage]:
    parts, allowed = call[FrontEnd].parts(chunking.chunk_length), call[JobOptions].allow_commands
    kinds = {name: _UtteranceCmvn if name == OnlineCmvn.name else stage_class(name) for name in parts}
    return {name: kinds[name](**options).loaded(allowed) for name, options in parts.items()}


def _ivector_dim(parts: dict[str, Stage]) -> int:
    return sum(stage.dim for stage in parts.values() if isinstance(stage, Ivector))


@command(
    "[SPK2UTT-RSPECIFIER] [WAV-RSPECIFIER] [FEATS-WSPECIFIER]",
    *FRONT_END,
    Chunking,
    Enquiry,
    JobOptions,
    example="--config=online.conf ark:spk2utt scp:wav.scp ark:feats.ark",
)
def online2_wav_dump_features(call: Call) -> int:
    """Compute what an online decoder gives its network: features, and perhaps pitch and i-vectors, side by side.

    Utterances are taken in the order of SPK2UTT, and the i-vectors follow its speakers. The three arguments can be left
    out only with --print-ivector-dim.
    """
    if not call[Enquiry].print_ivector_dim and len(call.args) != 3:
        raise call.command.misused(f"too few arguments: it got {len(call.args)}")
    parts = _loaded_parts(call, call[Chunking])
    if call[Enquiry].print_ivector_dim:
        show(str(_ivector_dim(parts)))
        return 0
    return run_stages(
        call,
        connected(parts, Paste),
        spk2utt=call.args[0],
        speaker_order=True,
        audio=AudioOptions(channel=0),
        skip_empty=True,
    )


class _LastIvectors(TableSink):
    """Takes the last `dim` columns off the features, and writes those of the last frame to a table of their own."""

    def __init__(self, task: Task, job: Job, ivectors: TableWriter, dim: int) -> None:
        super().__init__(task, job.outputs)
        self._ivectors, self._dim = ivectors, dim

    def encode(self, backend: Backend, features: Features, *, must_copy: bool) -> Any:
        rows, kept = features.rows, np.flatnonzero(features.kept())
        edge = rows.shape[1] - self._dim
        last = backend.download(rows[backend.upload(features.sizes.cumsum()[kept] - 1)])[:, edge:]
        encoded = super().encode(backend, features._replace(rows=rows[:, :edge].copy()), must_copy=must_copy)
        return encoded, [features.keys[row] for row in kept], last

    def write(self, shard: int, encoded: Any) -> NDArray[np.int64]:
        features, keys, last = encoded
        self._ivectors.write_batch(self._ivectors.encode(keys, last))
        return super().write(shard, features)

    def write_long(
        self, backend: Backend, shard: int, key: str, seconds: float, pieces: Iterator[NDArray[np.float32]]
    ) -> int:
        last: list[NDArray[np.float32]] = []

        def features() -> Iterator[NDArray[np.float32]]:
            for piece in pieces:
                edge = piece.shape[1] - self._dim
                last[:] = [piece[-1, edge:].copy()]
                yield np.ascontiguousarray(piece[:, :edge])

        offset = super().write_long(backend, shard, key, seconds, features())
        self._ivectors.write(key, last[0])
        return offset


@command(
    "WAV-RSPECIFIER IVECTORS-WSPECIFIER FEATS-WSPECIFIER",
    *FRONT_END,
    OnGpu,
    example="--config=online.conf scp:wav.scp ark:ivectors.ark ark:feats.ark",
)
def compute_online_feats_cuda(call: Call) -> int:
    """Compute an online decoder's features, and each utterance's last i-vector, with --device=cuda.

    They are what online2-wav-dump-features gives if each utterance has a speaker of its own.
    """
    (source, ivectors, features), parts = call.args, _loaded_parts(call, Chunking())

    def make_sink(job: Job, task: Task) -> TableSink:
        return _LastIvectors(task, job, job.writer(ivectors, "vector"), _ivector_dim(parts))

    stages = connected(parts, Paste)
    return run_stages(
        call, stages, files=(source, features), make_sink=make_sink, audio=AudioOptions(channel=0), skip_empty=True
    )


compute_online_feats_batched_cuda = on_gpu(compute_online_feats_cuda, "compute-online-feats-batched-cuda", Batching)
