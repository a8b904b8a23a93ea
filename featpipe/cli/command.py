"""How to declare a command: its arguments, its `Options` classes, an example, and a function of the `Call`.

@command("INPUT OUTPUT", CopyOptions, JobOptions, example="scp:feats.scp ark:-")
def copy_feats(call: Call) -> int:
    '''Copy features.'''
"""

import contextlib
import functools
import inspect
import os
import shlex
import sys
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from featpipe.cli import commands
from featpipe.cli.flags import Config, Flags, options_of
from featpipe.common.options import Option, Options, option
from featpipe.errors import OptionError, OutputError
from featpipe.io.formats.flags import FlagReader, is_flag

if TYPE_CHECKING:
    from featpipe.stages.base import Stage

Kind = TypeVar("Kind", bound=Options)
FlagSet = Flags | type[Options] | str
Function = Callable[["Call"], int | None]  # It returns the exit status.


class Standard(Config):
    print_args: bool = option(False, "Echo the command line to standard error.")
    verbose: int = option(0, "Accepted for Kaldi's sake; there is one level of messages.")


class UsageError(OptionError):
    """The wrong arguments, which have an exit status of their own."""

    def __init__(self, problem: str, advice: str) -> None:
        super().__init__(problem)
        self.advice = advice


class Call:
    """One use of a command: `args` are its positional arguments, and `call[Kind]` is its options of that class."""

    def __init__(self, command: "Command", values: dict[str, Any], args: list[str], stage_words: list[str]) -> None:
        self.command, self.values, self.args, self._stage_words = command, values, args, stage_words

    def __getitem__(self, kind: type[Kind]) -> Kind:
        return self.make(kind)

    def make(self, kind: type[Kind], **more: Any) -> Kind:
        """Like `call[kind]`, with further options. It is at its defaults if the command does not offer it."""
        offered = (flags for flags in self.command.flag_sets if issubclass(flags.kind, kind))
        return next(offered, Flags(kind, hide=self.values)).make(self.values, **more)

    def stage(self, name: str, **more: Any) -> "Stage":
        """The stage of that name among the command's options."""
        return self.make(Flags(name).kind, **more)  # type: ignore[return-value]

    def stages(self, *, before_stats: bool = False) -> "list[Stage]":
        """Those named after the files and by `--pipeline`, or else the default ones."""
        from featpipe.cli.stage_list import read_stages

        pipeline, trusted = self.values.get("pipeline", ""), self.values.get("allow_commands", False)
        return read_stages(
            self._stage_words, pipeline, self.command.options, trusted=trusted, before_stats=before_stats
        )


class Command:
    """A command that reads its words as Kaldi's programs do. `help.py` and `completion.py` describe it."""

    def __init__(
        self, name: str, help: str, function: Function, usage: str, sets: Sequence[FlagSet], example: str, stages: bool
    ) -> None:
        self.name, self.help, self.function = name, help, function
        self.declared = usage, sets, example  # As `command` was given them
        self.takes_stages, self.is_tool = stages, commands.is_tool(name)
        self.usage = f"featpipe {name} [FLAGS] {usage}{' [STAGE [--option=value ...]] ...' * stages}".strip()
        self.examples = [f"featpipe {name} {line}".strip() for line in example.split("\n")]
        self.least = sum(word[0] != "[" and "..." not in word for word in usage.split())
        self.most = sys.maxsize if "..." in usage else len(usage.split())
        self.flag_sets = [flags if isinstance(flags, Flags) else Flags(flags) for flags in sets]
        if stages:
            from featpipe.cli.stage_list import PipelineChoice

            self.flag_sets.insert(0, Flags(PipelineChoice))
        self.flag_sets.append(Flags(Standard, print_args=self.is_tool))

    @functools.cached_property
    def options(self) -> dict[str, Option]:
        return options_of(self.flag_sets)

    def run(self, words: list[str]) -> int:
        """Returns the exit status."""
        return self.function(self.read(words)) or 0

    def read(self, given: list[str]) -> Call:
        words = deque(given)
        args: list[str] = []
        reader = FlagReader(self.options, self.name, self._where_else, self._passes_over)
        reader.take(words)
        while words and not (self.takes_stages and len(args) == self.most):
            word = words.popleft()
            if word == "--":
                count = self.least - len(args) if self.takes_stages else len(words)
                args += [words.popleft() for _ in range(min(count, len(words)))]
            elif is_flag(word):
                raise self.misused(f"{word} must come before the files")
            elif word[0:1] == "-" and word[1:2].isalpha() and not os.path.exists(word):
                raise self.misused(f"{word}: a flag starts with two dashes, as in --name=value")
            else:
                args.append(word)
                if not self.is_tool:
                    reader.take(words)
        call = Call(self, reader.values, args, list(words))
        if call[Standard].print_args:
            with contextlib.suppress(OSError):
                os.write(2, os.fsencode(f"{shlex.join([self.name, *given])}\n"))
        if not self.least <= len(args) <= self.most:
            raise self.misused(f"too {'few' if len(args) < self.least else 'many'} arguments: it got {len(args)}")
        if "" in args[-self.least :]:
            raise self.misused("an argument is empty; is a shell variable unset?")
        if self.takes_stages:
            from featpipe.cli.stage_list import misplaced_files

            if problem := misplaced_files(args[-1], words):
                raise self.misused(problem)
        return call

    def _passes_over(self, name: str) -> bool:
        return any(flags.passes_over(name) for flags in self.flag_sets)

    def _where_else(self, name: str) -> str:
        if not self.takes_stages:
            return ""
        from featpipe.cli.stage_list import owner_advice

        return owner_advice(name)

    def misused(self, problem: str) -> UsageError:
        lines = [f"Usage:   {self.usage}", f"Example: {self.examples[0]}", f"More:    featpipe {self.name} --help"]
        return UsageError(problem, "\n".join(lines))


def command(usage: str, *options: FlagSet, example: str, stages: bool = False) -> Callable[[Function], Command]:
    """Declare the command that is named after the function, with its docstring for help.

    `usage` names the arguments, as in "INPUT [OUTPUT]" or "FIRST [MORE...] OUTPUT". Each of `options` is an `Options`
    class, a stage's name or a `Flags`. Each line of `example` is what follows the name in one. With `stages`, stages
    may follow the arguments.
    """

    def declare(function: Function) -> Command:
        name, help = function.__name__.replace("_", "-"), inspect.getdoc(function) or ""
        return Command(name, help, function, usage, options, example, stages)

    return declare


def show(text: str) -> None:
    """Print a line on standard output. A failed write is an error."""
    data = memoryview(f"{text}\n".encode(errors="surrogateescape"))
    try:
        while data:
            data = data[os.write(1, data) :]
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(f"cannot write standard output: {error.strerror}") from None
