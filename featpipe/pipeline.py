"""Stages in a row, on a device."""

import functools
import os
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from featpipe.common.arrays import origin_of
from featpipe.common.samples import packed
from featpipe.engine.speakers import Speakers
from featpipe.errors import DataError, OptionError
from featpipe.execution.executor import Executor
from featpipe.execution.program import Program, keys_and_speakers
from featpipe.ragged import Ragged
from featpipe.stages.base import Stage, input_needed, without_draws

if TYPE_CHECKING:
    from featpipe.jobs.run_settings import Corpus
    from featpipe.streams import Pool, Stream
    from featpipe.streams.multiplexer import Multiplexer
    from featpipe.training.loader import Loader


class Pipeline:
    """Call it on one utterance, a list or a `Ragged`; or make a `stream`, `pool` or `multiplexer` for live input.

    `device` is "cpu", "cuda[:N]", "reference" or "auto", which computes where the input is; the default is
    $FEATPIPE_DEVICE, else "auto". `seed` varies draws and dither. Files that the stages name are read now; with
    `allow_commands=False`, a name that is a shell command is refused. With `resample=True`, audio may have any rate.
    """

    def __init__(
        self,
        stages: Iterable[Stage],
        *,
        device: str | None = None,
        seed: int = 0,
        allow_commands: bool = True,
        resample: bool = False,
    ) -> None:
        program = Program(stages, device=device, seed=seed, allow_commands=allow_commands, resample=bool(resample))
        self._program = program
        self.stages, self.device, self.seed = program.stages, program.device, program.seed
        self.sample_rate = program.sample_rate  # 0 if it takes frames

    @classmethod
    def load(
        cls, name: str | os.PathLike[str], changes: Mapping[str, Mapping[str, Any]] | None = None, **settings: Any
    ) -> Self:
        """From a preset, a TOML file, a model's folder or its preprocessor_config.json, or Kaldi's online.conf.

        `changes` are options by stage, such as `{"cmvn": {"stats": "am.mvn"}}`. A command that the file names runs
        only if `allow_commands=True` is given in so many words.
        """
        from featpipe.models.pipeline_file import stages_from

        if not isinstance(changes or {}, Mapping):
            raise OptionError(f'changes go by stage, as in {{"fbank": {{"dither": 0}}}}, not {changes!r}')
        trusted = bool(settings.get("allow_commands"))
        return cls(stages_from(os.fspath(name), (changes or {}).items(), trusted=trusted), **settings)

    def __call__(
        self,
        batch: Any,
        *,
        keys: Sequence[str] | str | None = None,
        speakers: Sequence[Hashable] | None = None,
        sample_rate: float | None = None,
        epoch: int = 0,
    ) -> Any:
        """Float32 frames, or samples at a full scale of 1, as the kind of array and of batch that came in.

        `keys` and `epoch` decide what is drawn and the dither, and keys select from tables. Stages that adapt do so to
        each of `speakers` in turn.
        `sample_rate` is that of the audio, if it may differ from the pipeline's. A pipeline that resamples needs it.
        """
        single = not isinstance(batch, Ragged | list | tuple)
        arrays = [batch] if single else [batch.data] if isinstance(batch, Ragged) else batch
        if not arrays:
            return []
        origin = origin_of(arrays[0])
        if len(arrays) > 1 and any(origin_of(array) != origin for array in arrays):
            raise DataError("the utterances of a list must be one kind of array, on one device")
        program, keys = self._program, [keys] if isinstance(keys, str) else keys
        backend = program.backend_for(origin)
        with origin.ordered():
            items = [program.prepare(origin.unwrap(array)) for array in arrays]
            sizes = batch.lengths if isinstance(batch, Ragged) else np.array([len(x) for x, _ in items], np.int64)
            data, gain = packed(items)
            keys, speakers = keys_and_speakers(len(sizes), keys, speakers)
            signal = program.signal_of(data, sample_rate)
            if speakers and any(speaker is not None for speaker in speakers):
                program.check_speakers()
            turn = Speakers(backend).reserve(speakers) if speakers and program.follows_speakers else None
            with backend.active():
                run = Executor(program, backend, epoch=epoch).run
                result = run(backend.upload(data), sizes, signal, keys=keys, speakers=speakers, turn=turn, gain=gain)
            if result.refusals:
                raise DataError(result.refusals[min(result.refusals)])
            output = result.ragged(origin.wrap(program.shaped(result.data)))
        if isinstance(batch, Ragged):
            output.failed |= batch.failed  # The rows of an item that failed earlier may look like any others.
            return output
        result.check(keys)
        return output.data if single else list(output)

    def without_augmentation(self) -> Self:
        """The same pipeline without the stages that draw, as for evaluation. Dither stays."""
        stages = without_draws(self.stages)
        if not stages and not self.sample_rate:  # An empty pipeline would take audio.
            from featpipe.stages.rescale import Rescale

            stages = [Rescale()]
        return type(self)(stages, device=self.device, seed=self.seed)

    def stream(self, **options: Any) -> "Stream":
        """One live stream; see `Stream` for the options."""
        from featpipe.streams import Stream

        return Stream(self, **options)

    def pool(self, capacity: int, *, sample_rate: float | None = None) -> "Pool":
        """Room for `capacity` live streams, whose state stays on the device."""
        from featpipe.streams import Pool

        return Pool(self, capacity, sample_rate=sample_rate)

    def multiplexer(
        self,
        *,
        max_streams: int = 16384,
        idle_seconds: float | None = 60,
        max_backlog: int = 4 << 20,
        max_speakers: int | None = None,
    ) -> "Multiplexer":
        """Live streams by key, which any thread may feed; see `Multiplexer` for the limits."""
        from featpipe.streams.multiplexer import Multiplexer

        return Multiplexer(
            self._program,
            max_streams=max_streams,
            idle_seconds=idle_seconds,
            max_backlog=max_backlog,
            max_speakers=max_speakers,
        )

    def read(
        self,
        source: "Corpus",
        *,
        batch_seconds: float = 600,
        shard: tuple[int, int] = (0, 1),
        **flags: Any,
    ) -> Iterator[tuple[list[str], Ragged]]:
        """The keys and features of a corpus, in input order and on the pipeline's device, computed ahead by threads.

        A batch holds at most `batch_seconds` of audio, or one utterance. `shard` is this reader's rank and the number
        of ranks. `source` and `flags` are the INPUT of `featpipe run` and its flags for reading.
        For training, use `loader`.
        """
        from featpipe.corpus import read

        return read(self._program, source, batch_seconds, shard, flags)

    def loader(self, source: "Corpus", **options: Any) -> "Loader":
        """Shuffled, padded batches of a corpus, for training on any number of ranks; see `Loader` for the options."""
        from featpipe.training.loader import Loader

        return Loader(self._program, source, **options)

    @property
    def look_ahead(self) -> int | None:
        """The samples, or frames, that must have come before the first frame comes out. None if it takes them all."""
        return None if any(stage.timing.needs_whole for stage in self.stages) else input_needed(self.stages, 1)

    @property
    def fingerprint(self) -> str:
        """Equal for pipelines that give the same results, on whatever device."""
        return self._program.fingerprint

    def close(self) -> None:
        """Close the tables that stages read from."""
        self._program.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), device=self.device, seed=self.seed), (self.stages,)

    def __repr__(self) -> str:
        return f"Pipeline({list(self.stages)}, device={self.device!r}, seed={self.seed})"
