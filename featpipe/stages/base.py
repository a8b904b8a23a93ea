"""What a stage is: options, and the steps that they make for a given input."""

import dataclasses
import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self

from numpy.typing import NDArray

from featpipe.common.options import Options, declared
from featpipe.engine.draws import DrawingStep
from featpipe.engine.step import Join, Signal, SpeakerStep, Step
from featpipe.engine.timing import IMMEDIATE, Timing
from featpipe.errors import OptionError
from featpipe.stages.sources import Contents

USUAL_RATE = 16000.0  # Of a pipeline in which no stage names a rate


class UtteranceParams(NamedTuple):
    """What a stage's table holds for one utterance."""

    variant: Hashable = None  # Passed to `Stage.steps`. Only utterances of one variant share a batch.
    values: NDArray[Any] | None = None  # Passed to the kernel. All of one variant have one shape.


class Stage(Options):
    name: ClassVar[str]
    gives_audio: ClassVar[bool] = False  # It turns audio into audio, and so comes before the stage that makes frames.
    gives_vector: ClassVar[bool] = False  # If it is the last, Python gets its one column without that axis.
    draws: ClassVar[bool] = False  # It is augmentation, which needs keys. A `DrawingStep` gets its draws as parameters.
    must_be_last: ClassVar[bool] = False  # Its step `drops_rows`.
    follows_speakers: ClassVar[bool] = False  # It has a `SpeakerStep`.

    @property
    def input_rate(self) -> float:
        """The sample rate that it expects, or 0 if it takes frames or `gives_audio` at any rate."""
        return 0

    @property
    def output_rate(self) -> float:
        """The sample rate that it gives if no features follow, or 0 if it names none."""
        return 0

    @property
    def timing(self) -> Timing:
        """Of the whole stage, for input at its own rate."""
        return IMMEDIATE

    @property
    def uses_noise(self) -> bool:
        """Whether its kernels read an utterance's seed. Otherwise no time is spent on hashing keys."""
        return bool(getattr(self, "dither", 0))

    @property
    def branches(self) -> "Sequence[Sequence[Stage]]":
        """The stages inside it."""
        return ()

    def with_branches(self, branches: "Iterable[Sequence[Stage]]") -> "Stage":
        """The same stage with others inside it."""
        return self

    def accepts_rate(self, rate: float) -> bool:
        """Whether it takes audio at `rate` as it comes, if need be through Kaldi's resampler."""
        allowed = getattr(self, "allow_downsample" if rate > self.input_rate else "allow_upsample", False)
        return rate == self.input_rate or allowed

    def input_needed(self, rows: int) -> int:
        """The fewest input rows that yield `rows` while the utterance goes on."""
        return self.timing.needed(rows)

    def steps(self, signal: Signal, variant: Any) -> list[Step]:
        """Raises DataError if just this input cannot be used, and OptionError if the job makes no sense."""
        raise NotImplementedError

    def placed_steps(self, signal: Signal, places: Iterator[tuple[int, Hashable]]) -> list[Step]:
        """Its steps in a pipeline. `places` gives the place and the variant of each stage of `leaves_of` in turn."""
        place, variant = next(places)
        steps = self.steps(signal, variant)
        inner = list(_flattened(steps))
        adapting: list[Step] = [step for step in inner if isinstance(step, SpeakerStep)]
        if adapting and not self.follows_speakers:
            raise OptionError(f"{self.name} has a step that adapts to speakers, so it must set follows_speakers = True")
        if any(step.timing.needs_whole for step in steps) and not self.timing.needs_whole:
            raise OptionError(f"{self.name} has a step that needs the whole utterance, so its timing must say so too")
        for step in inner:
            step.params_key = "" if adapting else str(place)
        for number, step in enumerate(adapting):  # Their parameters are their speaker's state, so each has its own.
            step.params_key = f"{place}.{number}" if number else str(place)
        return steps

    def joined(self, previous: "Stage") -> "list[Stage]":
        """What stands in a pipeline for this stage and the one before it."""
        return [previous, self]

    def after(self, earlier: "list[Stage]") -> "list[Stage]":
        """What stands in a pipeline for this stage and all before it."""
        return [*earlier[:-1], *self.joined(earlier[-1])] if earlier else [self]

    def before(self, later: "Sequence[Stage]") -> "Stage":
        """The stage that makes its steps, which may depend on the stages that follow."""
        return self

    @property
    def sources(self) -> list[Contents]:
        return [value for value in vars(self).values() if isinstance(value, Contents)]

    @property
    def has_utterance_params(self) -> bool:
        """Whether `utterance_params` must be asked about each utterance."""
        return any(source.is_table for source in self.sources)

    def utterance_params(self, key: str, speaker: str | None) -> UtteranceParams:
        """Raises DataError if a table has nothing usable. Ask in input order: the table may be a sorted pipe."""
        return UtteranceParams()

    def check_speakers(self) -> None:
        """Raise OptionError if it would ignore the speakers that a caller has given."""

    def loaded(self, allow_commands: bool) -> Self:
        """A copy in which each option that names a file is a `Contents` with the file's checked contents."""
        contents = {
            name: field.load(value, allow_commands)
            for name, field in declared(type(self)).items()
            if field.read and (value := getattr(self, name)) is not None and not isinstance(value, Contents)
        }
        return dataclasses.replace(self, **contents) if contents else self

    def identity(self) -> list[Any]:
        """What decides its results, as JSON. Defaults are left out, so a new option leaves saved work valid."""
        fields = declared(type(self))
        values = {name: value for name, value in self.changed().items() if not fields[name].cosmetic}
        return [self.name, {name: v.digest() if isinstance(v, Contents) else v for name, v in sorted(values.items())}]


def assembled(given: Iterable[Stage], allow_commands: bool) -> tuple[Stage, ...]:
    """The stages, loaded and joined, in an order that makes sense."""
    if isinstance(given, str):
        raise OptionError(f"expected a list of stages; for a preset or a file, use Pipeline.load({given!r})")
    stages: list[Stage] = []
    for stage in [given] if isinstance(given, Stage) else given:
        if not isinstance(stage, Stage):
            raise OptionError(f"a pipeline is made of stages, such as Fbank(), not of {stage!r}")
        if stages and stages[-1].must_be_last:
            raise OptionError(f"{stages[-1].name} must be the last stage, but {stage.name} follows it")
        stages = stage.loaded(allow_commands).after(stages)
    for previous, stage in itertools.pairwise(stages):
        takes_audio = bool(stage.input_rate) or stage.gives_audio
        if takes_audio and not previous.gives_audio:
            raise OptionError(
                f"{stage.name} takes audio, so it must be the first stage, or follow one that gives audio"
            )
        if previous.gives_audio and not takes_audio:
            raise OptionError(
                f"{previous.name} gives audio, and {stage.name} takes frames; put fbank or its kin between"
            )
    return tuple(stages)


def leaves_of(stages: Iterable[Stage]) -> list[Stage]:
    """The stages in the order that they are written in, with the branches of each in its place."""
    nested = (leaves_of(itertools.chain(*stage.branches)) if stage.branches else [stage] for stage in stages)
    return [leaf for leaves in nested for leaf in leaves]


def input_rate_of(stages: Iterable[Stage]) -> float:
    """The sample rate of the first stage that names one, or 0 if the stages take frames."""
    return next((stage.input_rate for stage in stages if stage.input_rate), 0)


def output_rate_of(stages: Sequence[Stage]) -> float:
    """The sample rate of the audio that the stages end in, or 0 if they end in frames."""
    if stages and not stages[-1].gives_audio:
        return 0
    return next(filter(None, (stage.output_rate or stage.input_rate for stage in reversed(stages))), USUAL_RATE)


def without_draws(stages: Iterable[Stage]) -> list[Stage]:
    return [stage.with_branches(map(without_draws, stage.branches)) for stage in stages if not stage.draws]


def input_needed(stages: Sequence[Stage], rows: int) -> int:
    """`Stage.input_needed` of stages in a row."""
    for stage in reversed(stages):
        rows = stage.input_needed(rows)
    return rows


def steps_of(stages: Sequence[Stage], signal: Signal, variants: Sequence[Hashable] = ()) -> list[Step]:
    """The steps of loaded stages, each fed by the one before. `variants` has one for each of their leaves, or none."""
    return [step for steps in steps_by_stage(stages, signal, variants) for step in steps]


def steps_by_stage(stages: Sequence[Stage], signal: Signal, variants: Sequence[Hashable] = ()) -> Iterator[list[Step]]:
    """The same, a stage at a time, so that a caller may stop early."""
    drawing: dict[str, int] = {}
    for steps in placed_steps(stages, signal, enumerate(variants or itertools.repeat(None))):
        for step in _flattened(steps):
            if isinstance(step, DrawingStep):
                step.place = drawing.setdefault(step.params_key, len(drawing))
        yield steps


def placed_steps(
    stages: Sequence[Stage], signal: Signal, places: Iterator[tuple[int, Hashable]]
) -> Iterator[list[Step]]:
    for place, stage in enumerate(stages):
        steps = stage.before(stages[place + 1 :]).placed_steps(signal, places)
        signal = steps[-1].output if steps else signal
        yield steps


def _flattened(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        yield from _flattened(itertools.chain(*step.branches)) if isinstance(step, Join) else [step]
