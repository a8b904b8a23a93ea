"""What lies under a `Pipeline`, for Python calls, streams and jobs alike: its loaded stages."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Hashable, Iterable, Mapping, Sequence, Sized
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from featpipe.backends import backend_for, device_name
from featpipe.backends.base import Backend
from featpipe.backends.reference.excerpt import Excerpt
from featpipe.common.arrays import Array, Origin
from featpipe.common.samples import FULL_SCALE, as_frames, as_packet, as_samples
from featpipe.engine.draws import hashed
from featpipe.engine.graph import Graph
from featpipe.engine.speakers import Speakers
from featpipe.engine.step import Signal, Step
from featpipe.engine.timing import Counts
from featpipe.errors import OptionError, SampleRateError
from featpipe.stages.base import Stage, assembled, input_rate_of, leaves_of, output_rate_of, steps_by_stage, steps_of
from featpipe.stages.lookup import BatchParams, Variants, look_up

if TYPE_CHECKING:
    from featpipe.stages.online_cmvn import OnlineCmvn

DEFAULT_KEY = "stream"
CACHED_GRAPHS = 64


class Drawn(NamedTuple):
    """What the audio stages make of some utterances."""

    seconds: NDArray[np.float64]  # Their lengths afterwards
    speeds: NDArray[np.float64]
    starts: NDArray[np.float64]  # Of the first crop, in seconds of the audio that reaches it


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
        if resample and not (self.stages and self.stages[0].name == "resample"):
            from featpipe.stages.resample import Resample

            if not (input_rate_of(self.stages) or output_rate_of(self.stages)):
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
        self.draws = any(stage.draws for stage in self.leaves)
        self.audio_stages = list(itertools.takewhile(lambda stage: stage.gives_audio, self.stages))
        self.output_rate = output_rate_of(self.stages)  # 0 if it gives frames
        self.gives_vector = bool(self.stages) and self.stages[-1].gives_vector
        self.sample_rate = input_rate_of(self.stages) or self.output_rate  # 0 if it takes frames
        self.prepare = as_samples if self.sample_rate else as_frames
        self.prepare_packet = as_packet if self.sample_rate else as_frames  # Of a live stream
        self._graphs = functools.lru_cache(CACHED_GRAPHS)(self._new_graph)
        self._audio_steps = functools.lru_cache(CACHED_GRAPHS)(self._new_audio_steps)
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

    def shaped(self, rows: Array) -> Array:
        """Packed or padded output, in the shape that a Python caller gets."""
        return rows[..., 0] if self.gives_vector else rows

    def graph(self, backend: Backend, signal: Signal, variants: Variants = (), guarded: bool = True) -> Graph:
        """Raises DataError if the stages cannot take this input."""
        with self._building:
            return self._graphs(backend, signal, variants, guarded, False)

    def audio_graph(self, backend: Backend, signal: Signal) -> Graph:
        """Of the audio stages alone. Like a pipeline that ends in audio, it gives a full scale of 1."""
        with self._building:
            return self._graphs(backend, signal, (), True, True)

    def check_speakers(self) -> None:
        """Raise OptionError if a stage would ignore the speakers that a caller has given."""
        for stage in self.leaves:
            stage.check_speakers()

    def seeds(self, keys: Sequence[str] | None, epoch: int = 0) -> Counts:
        """The seed of each utterance's draws and dither, or one number for all."""
        if self.draws:
            if keys is None:
                raise OptionError(
                    "this pipeline draws by each utterance's key, so give keys; or use pipeline.without_augmentation()"
                )
            return self.seeds_of_hashes(key_hashes(keys), epoch)
        if not self.uses_noise:
            return 0
        seeds = _varied(self._default_hash if keys is None else key_hashes(keys, self.seed), 0, epoch)
        return seeds.item() if keys is None else seeds

    def seeds_of_hashes(self, hashes: NDArray[np.uint64], epoch: int) -> NDArray[np.int64]:
        """The `seeds` of a pipeline that draws, from `key_hashes` that were stored."""
        return _varied(hashes, self.seed, epoch)

    def drawn(self, seeds: Counts, sizes: NDArray[np.int64], rate: float) -> Drawn:
        """From utterances' `seeds` and their samples at `rate`, with no audio and no device."""
        signal, speeds, starts = Signal(0, rate), np.ones(len(sizes)), None
        for stage, steps in self._audio_steps(signal):
            if stage.name == "speed":
                speeds *= np.take(stage.factors, steps[0].choices(seeds) if stage.draws else 0)
            if stage.name == "crop" and starts is None:
                starts = steps[0].starts(seeds, sizes) / signal.rate
            for step in steps:
                sizes, signal = sizes if step.keeps_length else step.rows(sizes, True, seeds), step.output
        return Drawn(sizes / signal.rate, speeds, np.zeros(len(sizes)) if starts is None else starts)

    def look_up(self, keys: Sequence[str], speakers: Sequence[Hashable] | None = None) -> BatchParams | None:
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

    def _new_graph(self, backend: Backend, signal: Signal, variants: Variants, guarded: bool, audio: bool) -> Graph:
        try:
            if audio:
                steps = [step for _, own in self._audio_steps(signal) for step in own]
            else:
                steps = steps_of(self.stages, signal, variants)
        except SampleRateError:
            if self.resample is not False or signal.rate == self.sample_rate or self.resamples:
                raise
            raise SampleRateError(
                f"the audio is {signal.rate:g} Hz but the pipeline takes {self.sample_rate:g} Hz; "
                "pass --resample=true, or in Python resample=True"
            ) from None
        if audio or self.output_rate:
            output = steps[-1].output if steps else signal
            if not audio and output.rate != self.output_rate:
                raise SampleRateError(
                    f"the audio is {output.rate:g} Hz but the pipeline gives {self.output_rate:g} Hz; begin it with "
                    f"the stage resample, and give that --sample-frequency={output.rate:g} to keep this rate"
                )
            steps.append(Step(Excerpt(1 / FULL_SCALE), output))
        return Graph(steps, signal, backend, guarded=guarded)

    def _new_audio_steps(self, signal: Signal) -> list[tuple[Any, list[Any]]]:
        """Each audio stage, and its steps."""
        return list(zip(self.audio_stages, steps_by_stage(self.stages, signal), strict=False))

    @functools.cached_property
    def _default_hash(self) -> NDArray[np.uint64]:
        return key_hashes([DEFAULT_KEY], self.seed)


def key_hashes(keys: Iterable[str], seed: int = 0) -> NDArray[np.uint64]:
    """These never change. Draws start from those with no seed, so an index of a corpus can store them."""
    from hashlib import blake2b

    digests = [blake2b(f"{seed} {key}".encode("utf-8", "surrogateescape"), digest_size=8).digest() for key in keys]
    return np.frombuffer(b"".join(digests), "<u8")


def _varied(hashes: NDArray[np.uint64], seed: int, epoch: int) -> NDArray[np.int64]:
    if not isinstance(epoch, int | np.integer) or epoch < 0:
        raise OptionError(f"epoch={epoch}: expected a whole number from 0")
    return (hashed(hashes ^ key_hashes([f"epoch {int(epoch)}"], seed)) if seed or epoch else hashes).view(np.int64)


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
