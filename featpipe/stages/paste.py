import contextlib
import functools
import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from featpipe.arrays import Array, namespace
from featpipe.backends.base import Backend, Chunks, Item, Kernel
from featpipe.engine.chain import Batch, Chain
from featpipe.engine.step import Signal, Step, Tape
from featpipe.engine.timing import WHOLE, Counts, Timing
from featpipe.errors import DataError, OptionError
from featpipe.options import option
from featpipe.stages.base import Stage, UtteranceParams, assembled, steps_of
from featpipe.stages.sources import Contents

if TYPE_CHECKING:
    from featpipe.pipeline import Pipeline


class Paste(Stage):
    """Give one input to several branches and set their frames side by side, as `paste-feats` does.

    A branch is a stage, a list of stages or a `Pipeline`, whose own device and seed are not used.
    """

    name = "paste"

    length_tolerance: int = option(0, "Frames by which the branches may differ; the longer ones are cut.", low=0)

    def __init__(self, *branches: "Stage | Sequence[Stage] | Pipeline", length_tolerance: int = 0) -> None:
        super().__init__(length_tolerance=length_tolerance)
        if len(branches) < 2:
            raise OptionError("Paste needs at least two branches, such as Paste(Mfcc(), [Pitch(), ProcessPitch()])")
        lists = [branch if isinstance(branch, Sequence) else getattr(branch, "stages", [branch]) for branch in branches]
        vars(self)["_branches"] = [tuple(stages) for stages in lists]

    @property
    def branches(self) -> list[tuple[Stage, ...]]:
        return vars(self)["_branches"]

    def loaded(self, allow_commands: bool) -> Self:
        branches = [assembled(stages, allow_commands) for stages in self.branches]
        if len({bool(stages[0].input_rate) for stages in branches}) > 1:
            raise OptionError("the branches of Paste must all take audio, or all take frames")
        return type(self)(*branches, length_tolerance=self.length_tolerance)

    @property
    def input_rate(self) -> float:
        return self.branches[0][0].input_rate

    @property
    def timing(self) -> Timing:
        timings = [stage.timing for stage in self.branches[0]]
        return WHOLE._replace(step=math.prod(t.step for t in timings), scale=math.prod(t.scale for t in timings))

    @property
    def sources(self) -> list[Contents]:
        return [source for stages in self.branches for stage in stages for source in stage.sources]

    @property
    def has_utterance_params(self) -> bool:
        return any(stage.has_utterance_params for stages in self.branches for stage in stages)

    def utterance_params(self, key: str, speaker: str | None) -> UtteranceParams:
        owns = [[stage.utterance_params(key, speaker) for stage in stages] for stages in self.branches]
        if any(own.values is not None for own in itertools.chain(*owns)):
            raise OptionError("a table, or a speaker's statistics, cannot be used inside Paste; apply it afterwards")
        return UtteranceParams(variant=tuple(tuple(own.variant for own in branch) for branch in owns))

    def steps(self, signal: Signal, variant: Sequence[Sequence[Hashable]] | None) -> list[Step]:
        variants = variant or [()] * len(self.branches)
        branches = [steps_of(stages, signal, own) for stages, own in zip(self.branches, variants, strict=True)]
        return [_SideBySide(branches, signal, self.length_tolerance)]

    def identity(self) -> list[Any]:
        return [*super().identity(), [[stage.identity() for stage in stages] for stages in self.branches]]

    def __repr__(self) -> str:
        return f"Paste({', '.join(str(list(b)) for b in self.branches)}, length_tolerance={self.length_tolerance})"


class _SideBySide(Step):
    flags_not_finite = True

    def __init__(self, branches: list[list[Step]], signal: Signal, tolerance: int) -> None:
        super().__init__(None, Signal(sum(steps[-1].output.dim for steps in branches)), timing=WHOLE)
        self.branches, self.signal, self.tolerance = branches, signal, tolerance

    def lengths(self, seen: Counts) -> list[Counts]:
        return [functools.reduce(lambda n, step: step.rows(n, True), steps, seen) for steps in self.branches]

    def rows(self, seen: Counts, ended: Any) -> Counts:
        rows = np.min(self.lengths(seen), 0) * ended
        return rows if np.ndim(rows) else int(rows)

    def check_lengths(self, sizes: NDArray[np.int64]) -> None:
        lengths = np.transpose(self.lengths(sizes))  # (utterances, branches)
        if len(unequal := lengths[np.ptp(lengths, 1) > self.tolerance]):
            raise DataError(
                f"cannot paste {' and '.join(map(str, unequal[0]))} frames "
                f"with --length-tolerance={self.tolerance}; raise it, or make --frame-shift and --snip-edges agree"
            )

    def bind(self, backend: Backend) -> Kernel:
        chains = [Chain(steps, self.signal, backend) for steps in self.branches]

        def paste(chunks: Chunks, out: Array) -> None:
            items, column = Item._make(chunks.items.T), 0
            sizes, kept = np.array(items.size), np.array(items.out_size)
            self.check_lengths(sizes)
            for chain in chains:
                data, lengths, flags, _ = chain.run(chunks.data, Batch(sizes, np.array(items.seed), chunks.gain))
                if len(data) > len(out):
                    dropped = (lengths - kept).cumsum() - (lengths - kept)
                    data = data[backend.upload(np.arange(len(out)) + dropped.repeat(kept))]
                out[:, column : column + chain.output.dim] = data
                chunks.flags |= backend.upload(flags)
                column += chain.output.dim

        return paste

    def outputs(self, tape: Tape, backend: Backend, seed: int) -> Iterator[Array]:
        from featpipe.engine.pieces import in_pieces

        def output_of(steps: list[Step]) -> Any:
            pieces = (tape[start : start + tape.piece] for start in range(0, len(tape), tape.piece))
            return contextlib.closing(in_pieces(Chain(steps, self.signal, backend), pieces, seed=seed))

        self.check_lengths(np.array([len(tape)]))
        with contextlib.ExitStack() as stack:
            sources = [stack.enter_context(output_of(steps)) for steps in self.branches]
            held = [backend.empty((0, steps[-1].output.dim), np.float32) for steps in self.branches]
            remaining = self.rows(len(tape), True)
            while remaining:
                held = [rows if len(rows) else next(source) for rows, source in zip(held, sources, strict=True)]
                count = min(remaining, *map(len, held))
                yield namespace(held[0]).concatenate([rows[:count] for rows in held], 1)
                held, remaining = [rows[count:] for rows in held], remaining - count
            for source in sources:  # A NaN after the last frame still fails the utterance.
                for _ in source:
                    pass
