"""What a stage is: options, and the steps that they make for a given input."""

import dataclasses
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

from numpy.typing import NDArray

from featpipe.engine.step import Signal, Step
from featpipe.engine.timing import IMMEDIATE, Timing
from featpipe.errors import OptionError
from featpipe.options import Options, declared
from featpipe.stages.sources import Contents


class UtteranceParams(NamedTuple):
    """What a stage's table holds for one utterance."""

    variant: Hashable = None  # Passed to `Stage.steps`. Only utterances of one variant share a batch.
    values: NDArray[Any] | None = None  # Passed to the kernel. All of one variant have one shape.


class Stage(Options):
    name: ClassVar[str]

    @property
    def input_rate(self) -> float:
        """The sample rate that it expects, or 0 if it takes frames."""
        return 0

    @property
    def timing(self) -> Timing:
        """Of the whole stage, for input at its own rate."""
        return IMMEDIATE

    def steps(self, signal: Signal, variant: Any) -> list[Step]:
        """Raises DataError if just this input cannot be used, and OptionError if the job makes no sense."""
        raise NotImplementedError

    def joined(self, previous: "Stage") -> "list[Stage]":
        """What stands in a pipeline for this stage and the one before it."""
        return [previous, self]

    @property
    def sources(self) -> list[Contents]:
        return [value for value in vars(self).values() if isinstance(value, Contents)]

    @property
    def has_utterance_params(self) -> bool:
        """Whether `own` must be asked about each utterance."""
        return any(source.is_table for source in self.sources)

    def utterance_params(self, key: str, speaker: str | None) -> UtteranceParams:
        """Raises DataError if a table has nothing usable. Ask in input order: the table may be a sorted pipe."""
        return UtteranceParams()

    def loaded(self, allow_commands: bool) -> Self:
        """A copy in which each option that names a file is a `Contents` with the file's checked contents."""
        contents = {
            name: field.read(value, allow_commands)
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
        loaded = stage.loaded(allow_commands)
        stages += loaded.joined(stages.pop()) if stages else [loaded]
    if not stages:
        raise OptionError("a pipeline needs at least one stage")
    for stage in stages[1:]:
        if stage.input_rate:
            raise OptionError(f"{stage.name} takes audio, so it must be the first stage")
    return tuple(stages)


def steps_of(stages: Sequence[Stage], signal: Signal, variants: Sequence[Hashable] = ()) -> list[Step]:
    """The steps of loaded stages, each fed by the one before."""
    steps: list[Step] = []
    for index, stage in enumerate(stages):
        for step in stage.steps(steps[-1].output if steps else signal, variants[index] if variants else None):
            step.stage = index
            steps.append(step)
    return steps
