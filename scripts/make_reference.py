"""Write docs/reference.md from the declarations of the commands and the stages."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from featpipe.cli import commands
from featpipe.cli.command import Command, Standard
from featpipe.cli.flags import Flags
from featpipe.cli.help import meaning, stage_text, summary, with_default
from featpipe.common.options import Option
from featpipe.jobs.settings import JobOptions
from featpipe.stages import STAGES

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
STANDARD = Flags(Standard, print_args=True).options
JOB = Flags(JobOptions).options
INTRODUCTION = """\
# Reference

Every command and stage. `scripts/make_reference.py` writes this page from their declarations.

A flag is `--name=value` or `--name value`, and a bare boolean flag means true. Case does not matter, and `_` stands for
`-`. The tables show each flag with its default. In Python a stage's option `--num-mel-bins` is the keyword
`num_mel_bins`, and in a pipeline file it is the key `num-mel-bins`."""


def page() -> str:
    return "\n\n".join(_blocks()) + "\n"


def _blocks() -> Iterator[str]:
    yield INTRODUCTION
    rows = [f"| {title} | {_links(names)} |" for title, names in commands.GROUPS.items()]
    yield "\n".join(["| purpose | commands |", "| --- | --- |", *rows, f"| Stages | {_links(STAGES, '-stage')} |"])
    yield "## Flags of every command"
    yield _flags(STANDARD.values())
    yield "## Job flags"
    yield _flags(JOB.values())
    for title, names in commands.GROUPS.items():
        yield f"## {title}"
        for name in names:
            yield from _command(commands.load(name))
    yield "## Stages"
    for name in STAGES:
        kind = Flags(name).kind
        yield f"### {name} stage"
        yield f"{_paragraphs(stage_text(name))}\n\nIn Python: `featpipe.{kind.__name__}`."
        if options := Flags(name).options:
            yield _flags(options.values())


def _command(command: Command) -> Iterator[str]:
    yield f"### {command.name}"
    yield _paragraphs(command.help or "")
    yield "\n".join(f"    {line}" for line in [command.usage, *command.examples])
    own = {name: field for name, field in command.options.items() if name not in STANDARD}
    shared = []
    for flags in command.flag_sets:
        stage = getattr(flags.kind, "name", None)
        if stage in STAGES and flags.options:
            less = "".join(f", less `--{name.replace('_', '-')}`" for name in flags.hide)
            shared.append(f"the options of the [{stage} stage](#{stage}-stage){less}")
            own = {name: field for name, field in own.items() if name not in flags.options}
    if job := [own.pop(name).flag for name, field in JOB.items() if own.get(name) == field]:
        shared.append(f"the [job flags](#job-flags) {', '.join(f'`{flag}`' for flag in job)}")
    if shared:
        yield f"It takes {'; '.join(shared)}{'; and these:' if own else '.'}"
    if own:
        yield _flags(own.values())


def _paragraphs(text: str) -> str:
    return "\n\n".join(map(summary, text.split("\n\n")))


def _links(names: Iterable[str], suffix: str = "") -> str:
    return " ".join(f"[{name}](#{name}{suffix})" for name in names)


def _flags(fields: Iterable[Option]) -> str:
    rows = (f"| `{with_default(field)}` | {_escaped(meaning(field))} |" for field in fields)
    return "\n".join(["| flag | meaning |", "| --- | --- |", *rows])


def _escaped(text: str) -> str:
    return re.sub(r"([|*<])", r"\\\1", text)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
