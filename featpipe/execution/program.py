"""What lies under a `Pipeline`, for Python calls, streams and jobs alike: its loaded stages."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Hashable, Iterable, Mapping, Sequence, Sized
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from featpipe.backends import backend_for, device_name
from featpipe.backends.base import Backend
from featpipe.common.arrays import Array, Origin
from featpipe.common.samples import as_frames, as_packet, as_samples
from featpipe.engine.graph import Graph
from featpipe.engine.speakers import Speakers
from featpipe.engine.step import Signal
from featpipe.engine.timing import Counts
from featpipe.errors import OptionError, SampleRateError
from featpipe.stages.base import Stage, assembled, input_rate_of, leaves_of, steps_of
from featpipe.stages.lookup import Lookup, Variants, look_up

if TYPE_CHECKING:
    from featpipe.stages.online_cmvn import OnlineCmvn

DEFAULT_KEY = "stream"
CACHED_GRAPHS = 64


class Program:
    """Stages with their files read, a seed and a device. The arguments are those of `Pipeline`.

    `resample` is None for a caller that has no such option, so that no message suggests it.
    """

    def __init__(
        self,
        stages: Iterable[Stage],
        *,
        device: str | None = None,
        seed: int = 0,
        allow_commands: bool = True,
        resample: bool | None = None,
    ) -> None:
        self.stages, self.resample = assembled(stages, allow_commands), resample
        if resample and self.stages[0].name != "resample":
            from featpipe.stages.resample import Resample

            if not input_rate_of(self.stages):
                raise OptionError(f"--resample=true is for audio, but {self.stages[0].name} takes frames")
            self.stages = (Resample(), *self.stages)
        self.device = device_name(device)
        if not isinstance(seed, int | np.integer):
            raise OptionError(f"--seed={seed}: expected a whole number")
        self.seed = int(seed)
        self.leaves = leaves_of(self.stages)  # Variants and utterance parameters go by the places in this list.
        self.has_utterance_params = any(stage.has_utterance_params for stage in self.leaves)
        self.follows_speakers = any(stage.follows_speakers for stage in self.leaves)
        self.uses_noise = any(stage.uses_noise for stage in self.leaves)
        self.resamples = any(stage.name == "resample" for stage in self.leaves)
        self.sample_rate = input_rate_of(self.stages)  # 0 if it takes frames
        self.prepare = as_samples if self.sample_rate else as_frames
        self.prepare_packet = as_packet if self.sample_rate else as_frames  # Of a live stream
        self._graphs = functools.lru_cache(CACHED_GRAPHS)(self._new_graph)
        self._building = threading.Lock()  # Or each of a job's threads would build the same graph.

    def backend_for(self, origin: Origin) -> Backend:
        return backend_for(self.device, origin)

    def signal_of(self, data: Array, sample_rate: Any) -> Signal:
        """Of prepared `data`, whose `sample_rate` the caller may have given."""
        if sample_rate is None:
            if self.resamples:
                raise OptionError("this pipeline resamples audio of any rate, so give that rate as sample_rate=")
            return Signal(0, self.sample_rate) if self.sample_rate else Signal(data.shape[1])
        if isinstance(sample_rate, Sequence) or getattr(sample_rate, "ndim", 0) > 0:
            raise OptionError("sample_rate must be one number; make a call for the utterances of each rate")
        with contextlib.suppress(TypeError):
            if self.sample_rate and 1 <= sample_rate < np.inf:
                return Signal(0, float(sample_rate))
        raise OptionError(f"sample_rate={sample_rate}: expected a rate in Hz, and only for audio")

    def graph(self, backend: Backend, signal: Signal, variants: Variants = (), guarded: bool = True) -> Graph:
        """Raises DataError if the stages cannot take this input."""
        with self._building:
            return self._graphs(backend, signal, variants, guarded)

    def check_speakers(self) -> None:
        """Raise OptionError if a stage would ignore the speakers that a caller has given."""
        for stage in self.leaves:
            stage.check_speakers()

    def seeds(self, keys: Sequence[str] | None) -> Counts:
        """The seed of each utterance's noise, or one number for all."""
        if not self.uses_noise:
            return 0
        return self._default_seed if keys is None else self._hashed(keys)

    def look_up(self, keys: Sequence[str], speakers: Sequence[Hashable] | None = None) -> Lookup | None:
        """What the stages' tables hold, if they have any. Ask in input order: a table may be a sorted pipe."""
        return look_up(self.leaves, keys, speakers) if self.has_utterance_params else None

    @functools.cached_property
    def fingerprint(self) -> str:
        import hashlib
        import json

        return hashlib.sha256(json.dumps([self.seed, [stage.identity() for stage in self.stages]]).encode()).hexdigest()

    @functools.cached_property
    def whole_stage(self) -> str | None:
        """The name of the first stage that needs the whole utterance, or None if all can stream."""
        for stage in self.stages:
            for leaf in leaves_of([stage]):
                if leaf.timing.needs_whole:
                    return stage.name if leaf is stage else f"{leaf.name} in {stage.name}"
        return None

    def online_cmvn(self, purpose: str) -> "tuple[str, OnlineCmvn]":
        """The one online CMVN, which `purpose` needs, and the key of its utterance parameters."""
        from featpipe.stages.online_cmvn import OnlineCmvn

        found = [(str(place), stage) for place, stage in enumerate(self.leaves) if isinstance(stage, OnlineCmvn)]
        if len(found) != 1:
            raise OptionError(f"{purpose} needs exactly one cmvn-online stage, and this pipeline has {len(found)}")
        return found[0]

    def restore_cmvn(self, speakers: Speakers, stats: Mapping[str, NDArray[np.float64]]) -> None:
        """Give `speakers` Kaldi's statistics by name, which is how version 0.1 saved them."""
        for _, names in itertools.groupby(stats, lambda name: stats[name].shape):
            key, alike = self.online_cmvn("a speaker's saved statistics")[0], list(names)
            speakers.assign(alike, [(key, np.array([stats[name] for name in alike]))])

    def close(self) -> None:
        """Close the tables that stages read from."""
        for stage in self.leaves:
            for source in stage.sources:
                source.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Program, device=self.device, seed=self.seed, resample=self.resample), (self.stages,)

    def _new_graph(self, backend: Backend, signal: Signal, variants: Variants, guarded: bool) -> Graph:
        try:
            return Graph(steps_of(self.stages, signal, variants), signal, backend, guarded=guarded)
        except SampleRateError:
            if self.resample is not False or signal.rate == self.sample_rate or self.stages[0].name == "resample":
                raise
            raise SampleRateError(
                f"the audio is {signal.rate:g} Hz but the pipeline takes {self.sample_rate:g} Hz; "
                "pass --resample=true, or in Python resample=True"
            ) from None

    @functools.cached_property
    def _default_seed(self) -> int:
        return self._hashed([DEFAULT_KEY]).item()

    def _hashed(self, keys: Sequence[str]) -> NDArray[np.int64]:
        from hashlib import blake2b

        texts = (f"{self.seed} {key}".encode(errors="surrogateescape") for key in keys)
        return np.frombuffer(b"".join([blake2b(text, digest_size=8).digest() for text in texts]), "<i8")


class HasProgram(Protocol):
    _program: Program


def program_of(pipeline: HasProgram | Program) -> Program:
    return pipeline if isinstance(pipeline, Program) else pipeline._program


def check_one_each(count: int, **sequences: Any) -> None:
    for name, values in sequences.items():
        if values is None:
            continue
        is_single = isinstance(values, str | bytes) or getattr(values, "ndim", None) == 0
        if is_single or not isinstance(values, Sized) or len(values) != count:
            raise OptionError(f"{name} must have one entry for each of the {count} items")


def keys_and_speakers(count: int, keys: Any, speakers: Any) -> tuple[list[str] | None, list[Hashable] | None]:
    """A caller's, checked and as lists. The elements of a tensor would all differ as names."""
    if isinstance(speakers, Mapping):
        raise OptionError("speakers must be a list in the order of the items, such as [utt2spk[key] for key in keys]")
    check_one_each(count, keys=keys, speakers=speakers)
    return _as_list(keys), _as_list(speakers)


def _as_list(values: Any) -> list[Any] | None:
    if values is None:
        return None
    return values.tolist() if hasattr(values, "tolist") else list(values)


def before_cmvn(stages: Sequence[Stage]) -> Sequence[Stage]:
    """The stages that give what enters the first CMVN, or else all. The files of the others need not exist yet."""
    return stages if (found := _before_cmvn(stages)) is None else found


def _before_cmvn(stages: Sequence[Stage]) -> list[Stage] | None:
    from featpipe.stages.normalisation import CmvnStage

    for place, stage in enumerate(stages):
        if isinstance(stage, CmvnStage):
            return list(stages[:place])
        for branch in stage.branches:
            if (inside := _before_cmvn(branch)) is not None:
                return [*stages[:place], *inside]
    return None
