"""What `--help` prints. The reference page is made from the same pieces."""

import inspect
from collections.abc import Iterable

import click

from featpipe.cli import commands
from featpipe.cli.command import Command
from featpipe.cli.flags import Flags
from featpipe.cli.stage_list import DEFAULT_STAGES, stage_options
from featpipe.common.options import Option
from featpipe.stages import STAGES

FLAG_COLUMN = 38
MAX_WIDTH = 120


def summary(text: str | None) -> str:
    return " ".join((text or "").partition("\n\n")[0].split())


def stage_text(name: str) -> str:
    return inspect.cleandoc(Flags(name).kind.__doc__ or "")


def with_default(field: Option) -> str:
    """The flag as one would type it to get its default."""
    value = field.default
    if isinstance(value, bool):
        value = str(value).lower()
    elif isinstance(value, float):
        value = f"{value:g}"
    elif isinstance(value, tuple):
        value = ":".join(map(str, value))
    return field.flag if field.name == "help" else f"{field.flag}={'' if value is None else value}"


def meaning(field: Option) -> str:
    return f"{field.help} One of: {', '.join(field.choices)}." if field.choices else field.help


def overview() -> str:
    out = click.HelpFormatter(max_width=MAX_WIDTH)
    out.write("Usage: featpipe COMMAND [FLAGS] ARGUMENTS\n")
    _write_text(out, "Kaldi's speech features and tools, fast on CPU and GPU. `featpipe COMMAND --help` says more.")
    _write_examples(out, ["featpipe run recordings/ ark,scp:feats.ark,feats.scp fbank --num-mel-bins=80 cmvn-online"])
    for title, names in commands.GROUPS.items():
        _write_list(out, title, [(name, summary(commands.load(name).help)) for name in names])
    return out.getvalue().rstrip("\n")


def help_of(command: Command, words: list[str]) -> str:
    """The help of the last stage that `words` name, or else of the command."""
    out = click.HelpFormatter(max_width=MAX_WIDTH)
    _write_help(out, command, words)
    return out.getvalue().rstrip("\n")


def _write_help(out: click.HelpFormatter, command: Command, words: list[str]) -> None:
    named = [word for word in words if word in STAGES] if command.takes_stages else []
    if named:
        out.write(f"Usage: featpipe {command.name} [FLAGS] INPUT OUTPUT ... {named[-1]} [--option=value ...] ...\n")
        _write_text(out, stage_text(named[-1]))
        _write_flags(out, "Options, with their defaults", stage_options(named[-1]).values())
        return
    out.write(f"Usage: {command.usage}\n")
    _write_text(out, command.help)
    _write_examples(out, command.examples)
    _write_flags(out, "Flags, with their defaults", command.options.values())
    if command.takes_stages:
        _write_list(out, "Stages", [(name, summary(stage_text(name))) for name in STAGES])
        out.write_paragraph()
        out.write_text(f"With none: {DEFAULT_STAGES}. `featpipe {command.name} STAGE --help` lists a stage's options.")


def _write_text(out: click.HelpFormatter, text: str) -> None:
    out.write_paragraph()
    with out.indentation():
        out.write_text(text)


def _write_examples(out: click.HelpFormatter, examples: list[str]) -> None:
    with out.section("Example" if len(examples) == 1 else "Examples"):
        for example in examples:
            out.write(f"  {example}\n")  # Never wrapped, so that it can be pasted.


def _write_flags(out: click.HelpFormatter, title: str, fields: Iterable[Option]) -> None:
    _write_list(out, title, [(with_default(field), meaning(field)) for field in fields])


def _write_list(out: click.HelpFormatter, title: str, rows: list[tuple[str, str]]) -> None:
    with out.section(title):
        out.write_dl(rows, col_max=FLAG_COLUMN)
