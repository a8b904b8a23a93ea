import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, Protocol, Self

from featpipe.common.options import option
from featpipe.engine.step import Join, Signal, Step
from featpipe.engine.timing import NEVER, Timing, overall
from featpipe.errors import OptionError
from featpipe.stages.base import Stage, assembled, input_needed, input_rate_of, placed_steps, steps_of
from featpipe.stages.sources import Contents


class HasStages(Protocol):
    @property
    def stages(self) -> Sequence[Stage]: ...


class Paste(Stage):
    """Give one input to several branches and set their frames side by side, as `paste-feats` does.

    A branch is a stage, a list of stages or a `Pipeline`, whose own device and seed are not used. An empty list gives
    the input frames as they are. It streams if all of its branches do.
    """

    name = "paste"

    length_tolerance: int = option(0, "Frames by which the branches may differ; the longer ones are cut.", low=0)

    def __init__(self, *branches: Stage | Sequence[Stage] | HasStages, length_tolerance: int = 0) -> None:
        super().__init__(length_tolerance=length_tolerance)
        if len(branches) < 2:
            raise OptionError("Paste needs at least two branches, such as Paste(Mfcc(), [Pitch(), ProcessPitch()])")
        if names := [branch for branch in branches if isinstance(branch, str)]:
            raise OptionError(f"a branch is a stage, a list of stages or a Pipeline, not the name {names[0]!r}")
        lists = [branch if isinstance(branch, Sequence) else getattr(branch, "stages", [branch]) for branch in branches]
        vars(self)["_branches"] = [tuple(stages) for stages in lists]

    @property
    def branches(self) -> list[tuple[Stage, ...]]:
        return vars(self)["_branches"]

    def loaded(self, allow_commands: bool) -> Self:
        branches = [assembled(stages, allow_commands) if stages else () for stages in self.branches]
        if last := next((stages[-1] for stages in branches if stages and stages[-1].gives_audio), None):
            raise OptionError(f"{last.name} gives audio, so in a branch a stage such as fbank must follow it")
        if len({bool(input_rate_of(stages)) for stages in branches}) > 1:
            raise OptionError("the branches of Paste must all take audio, or all take frames")
        if last := next((stages[-1] for stages in branches if stages and stages[-1].must_be_last), None):
            raise OptionError(f"{last.name} must be the last stage of the whole pipeline, not of a branch")
        return self.with_branches(branches)

    def with_branches(self, branches: Iterable[Sequence[Stage]]) -> Self:
        return type(self)(*branches, length_tolerance=self.length_tolerance)

    @property
    def input_rate(self) -> float:
        return input_rate_of(self.branches[0])

    @property
    def timing(self) -> Timing:
        first, *others = (overall([stage.timing for stage in stages]) for stages in self.branches)
        return first._replace(hold=NEVER) if any(timing.needs_whole for timing in others) else first

    def accepts_rate(self, rate: float) -> bool:
        return all(next(stage for stage in stages if stage.input_rate).accepts_rate(rate) for stages in self.branches)

    def input_needed(self, rows: int) -> int:
        return max(input_needed(stages, rows) for stages in self.branches)

    @property
    def sources(self) -> list[Contents]:
        return [source for stages in self.branches for stage in stages for source in stage.sources]

    def steps(self, signal: Signal, variant: None) -> list[Step]:
        return steps_of([self], signal)

    def placed_steps(self, signal: Signal, places: Iterator[tuple[int, Hashable]]) -> list[Step]:
        branches = [list(itertools.chain(*placed_steps(stages, signal, places))) for stages in self.branches]
        return [Join(branches, signal, length_tolerance=self.length_tolerance)]

    def identity(self) -> list[Any]:
        return [*super().identity(), [[stage.identity() for stage in stages] for stages in self.branches]]

    def __repr__(self) -> str:
        return f"Paste({', '.join(str(list(b)) for b in self.branches)}, length_tolerance={self.length_tolerance})"
