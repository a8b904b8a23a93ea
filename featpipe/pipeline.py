"""Stages in a row, on a device."""

import functools
import itertools
import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from featpipe.arrays import Array, Origin, namespace, origin_of
from featpipe.backends import backend_for, device_name
from featpipe.backends.base import Backend
from featpipe.engine.chain import NOT_FINITE_REASON, Batch, Chain, Result
from featpipe.engine.speakers import Speakers
from featpipe.engine.step import Signal
from featpipe.errors import DataError, OptionError
from featpipe.inputs import as_frames, as_samples, packed
from featpipe.ragged import Ragged, offsets_of
from featpipe.stages.base import Stage, UtteranceParams, assembled, steps_of

if TYPE_CHECKING:
    from featpipe.streams import Pool, Stream

DEFAULT_KEY = "stream"
CACHED_CHAINS = 64


class Pipeline:
    """Call it on one utterance, a list or a `Ragged`; or make a `stream` or a `pool` for live input.

    `device` is "cpu", "cuda[:N]", "reference" or "auto", which computes where the input is; the default is
    $FEATPIPE_DEVICE, else "auto". `seed` varies the dither. Files that the stages name are read now; with
    `allow_commands=False`, a name that is a shell command is refused.
    """

    def __init__(
        self, stages: Iterable[Stage], *, device: str | None = None, seed: int = 0, allow_commands: bool = True
    ) -> None:
        self.stages = assembled(stages, allow_commands)
        self.device = device_name(device)
        if not isinstance(seed, int | np.integer):
            raise OptionError(f"--seed={seed}: expected a whole number")
        self.seed = int(seed)
        self.has_utterance_params = any(stage.has_utterance_params for stage in self.stages)
        self.sample_rate = self.stages[0].input_rate  # 0 if it takes frames
        self.prepare = as_samples if self.sample_rate else as_frames
        self.chain = functools.lru_cache(CACHED_CHAINS)(self._chain)

    @classmethod
    def load(
        cls, name: str | os.PathLike[str], changes: Mapping[str, Mapping[str, Any]] | None = None, **settings: Any
    ) -> Self:
        """From a preset or a TOML file. `changes` are options by stage, such as `{"cmvn": {"stats": "am.mvn"}}`."""
        from featpipe.pipeline_file import stages_from

        return cls(stages_from(os.fspath(name), (changes or {}).items()), **settings)

    def __call__(
        self,
        batch: Any,
        *,
        keys: Sequence[str] | str | None = None,
        speakers: Sequence[Hashable] | None = None,
        sample_rate: float | None = None,
    ) -> Any:
        """Float32 frames, as the kind of array and of batch that came in.

        `keys` vary the dither and select from tables. Utterances of one of `speakers` adapt online CMVN in turn.
        `sample_rate` is that of the audio, where the first stage is allowed to resample it.
        """
        single = not isinstance(batch, Ragged | list | tuple)
        arrays = [batch] if single else [batch.data] if isinstance(batch, Ragged) else batch
        if not arrays:
            return []
        origin = origin_of(arrays[0])
        if len(arrays) > 1 and any(origin_of(array) != origin for array in arrays):
            raise DataError("the utterances of a list must be one kind of array, on one device")
        keys = [keys] if isinstance(keys, str) else keys
        with origin.ordered():
            items = [self.prepare(origin.unwrap(array)) for array in arrays]
            sizes = batch.lengths if isinstance(batch, Ragged) else np.array([len(x) for x, _ in items], np.int64)
            result = self._offline(self.backend_for(origin), *packed(items), sizes, keys, speakers, sample_rate)
            output = result.ragged(origin.wrap(result.data))
        if isinstance(batch, Ragged):
            output.failed |= batch.failed  # The rows of an item that failed earlier may look like any others.
            return output
        if np.count_nonzero(output.failed):
            index = int(output.failed.argmax())
            raise DataError(f"utterance {index if keys is None else keys[index]} cannot be used: {NOT_FINITE_REASON}")
        return output.data if single else list(output)

    def stream(self, **options: Any) -> "Stream":
        """One live stream; see `Stream` for the options."""
        from featpipe.streams import Stream

        return Stream(self, **options)

    def pool(self, capacity: int, *, sample_rate: float | None = None) -> "Pool":
        """Room for `capacity` live streams, whose state stays on the device."""
        from featpipe.streams import Pool

        return Pool(self, capacity, sample_rate=sample_rate)

    @property
    def look_ahead(self) -> int | None:
        """The samples, or frames, that must have come before the first frame comes out. None if it takes them all."""
        rows = 1
        for stage in reversed(self.stages):
            if stage.timing.needs_whole:
                return None
            rows = stage.timing.needed(rows)
        return rows

    @functools.cached_property
    def fingerprint(self) -> str:
        """Equal for pipelines that give the same results, on whatever device."""
        import hashlib
        import json

        return hashlib.sha256(json.dumps([self.seed, [stage.identity() for stage in self.stages]]).encode()).hexdigest()

    def close(self) -> None:
        """Close the tables that stages read from."""
        for stage in self.stages:
            for source in stage.sources:
                source.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), device=self.device, seed=self.seed), (self.stages,)

    def __repr__(self) -> str:
        return f"Pipeline({list(self.stages)}, device={self.device!r}, seed={self.seed})"

    # The rest serves streams and jobs.

    def backend_for(self, origin: Origin) -> Backend:
        return backend_for(self.device, origin)

    def signal_of(self, data: Array, sample_rate: float | None) -> Signal:
        if sample_rate is not None and not (self.sample_rate and 1 <= sample_rate < np.inf):
            raise OptionError(f"sample_rate={sample_rate}: expected a rate in Hz, and only for audio")
        return Signal(rate=sample_rate or self.sample_rate) if self.sample_rate else Signal(data.shape[1])

    def _chain(
        self, backend: Backend, signal: Signal, variants: tuple[Hashable, ...] = (), guarded: bool = True
    ) -> Chain:
        return Chain(steps_of(self.stages, signal, variants), signal, backend, guarded=guarded)

    def seed_of(self, key: str) -> int:
        """The seed of an utterance's noise."""
        from hashlib import blake2b

        digest = blake2b(f"{self.seed} {key}".encode(errors="surrogateescape"), digest_size=8).digest()
        return int.from_bytes(digest, "little", signed=True)

    @functools.cached_property
    def default_seed(self) -> int:
        return self.seed_of(DEFAULT_KEY)

    def own(self, key: str, speaker: Hashable = None) -> tuple[UtteranceParams, ...]:
        """What each stage's table holds for an utterance. Needed only if `has_utterance_params`."""
        return tuple(stage.utterance_params(key, None if speaker is None else str(speaker)) for stage in self.stages)

    def adaptive_stage(self, purpose: str) -> int:
        """The place of the stage that keeps a speaker's statistics."""
        places = [index for index, stage in enumerate(self.stages) if stage.name == "cmvn-online"]
        if len(places) != 1:
            raise OptionError(f"{purpose} needs exactly one cmvn-online stage, and this pipeline has {len(places)}")
        return places[0]

    def follows_speakers(self) -> bool:
        """Whether a speaker's utterances adapt it in turn. Only one stage can keep their statistics."""
        adaptive = any(stage.name == "cmvn-online" for stage in self.stages)
        if adaptive:
            self.adaptive_stage("following speakers")
        return adaptive

    def _offline(
        self,
        backend: Backend,
        data: Array,
        gain: float,
        sizes: NDArray[np.int64],
        keys: Sequence[str] | None,
        speakers: Sequence[Hashable] | None,
        sample_rate: float | None,
    ) -> Result:
        check_one_each(len(sizes), keys=keys, speakers=speakers)
        followed = speakers if speakers is not None and self.follows_speakers() else None
        signal = self.signal_of(data, sample_rate)
        if not any(signal) or (self.has_utterance_params and not len(sizes)):
            return Result(np.empty((0, 0), np.float32), sizes, np.zeros(len(sizes), np.int32))
        seeds = self.default_seed if keys is None else np.array(list(map(self.seed_of, keys)), np.int64)
        ledger = Speakers()

        def run(data: Array, items: slice, owns: Sequence[tuple[UtteranceParams, ...]]) -> Result:
            own = {stage: backend.upload(values) for stage, values in own_values(owns).items()}
            carried = None if followed is None else (ledger, followed[items])
            batch = Batch(sizes[items], seeds if keys is None else np.asarray(seeds)[items], gain, own, carried)
            return self.chain(backend, signal, variants_of(owns[0]) if owns else ()).run(data, batch)

        with backend.active():
            data = backend.upload(data)
            if not self.has_utterance_params:
                return run(data, slice(None), [])
            results, offsets, start = [], offsets_of(sizes), 0
            for _, group in itertools.groupby(self.owns(len(sizes), keys, speakers), variants_of):
                end = start + len(owns := list(group))
                results.append(run(data[offsets[start] : offsets[end]], slice(start, end), owns))
                start = end
            parts, counts, flags, _ = zip(*results, strict=True)
            return Result(namespace(data).concatenate(parts), np.concatenate(counts), np.concatenate(flags))

    def owns(
        self, count: int, keys: Sequence[str] | None, speakers: Sequence[Hashable] | None
    ) -> list[tuple[UtteranceParams, ...]]:
        return [
            self.own(DEFAULT_KEY if keys is None else keys[index], None if speakers is None else speakers[index])
            for index in range(count)
        ]


def variants_of(own: Sequence[UtteranceParams]) -> tuple[Hashable, ...]:
    return tuple(part.variant for part in own)


def own_values(owns: Sequence[Sequence[UtteranceParams]]) -> dict[int, NDArray[Any]]:
    """The values of utterances of one variant, by stage, with a row for each utterance."""
    columns = enumerate([part.values for part in parts] for parts in zip(*owns, strict=True))
    return {stage: np.array(values) for stage, values in columns if values[0] is not None}


def check_one_each(count: int, **sequences: Any) -> None:
    for name, values in sequences.items():
        if values is not None and (isinstance(values, str) or len(values) != count):
            raise OptionError(f"{name} must have one entry for each of the {count} items")
