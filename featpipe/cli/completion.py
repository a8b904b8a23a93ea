"""Shell completion of commands, flags, their values and stages."""

import click
from click.shell_completion import CompletionItem, get_completion_class, shell_complete

from featpipe.cli import commands
from featpipe.cli.command import Call, Command, command, show
from featpipe.cli.stage_list import stage_options
from featpipe.common.options import Option
from featpipe.io.formats.flags import is_flag, name_of
from featpipe.models.pipeline_file import presets
from featpipe.stages import STAGES


@command("SHELL", example="bash > ~/.local/share/bash-completion/completions/featpipe")
def completion(call: Call) -> None:
    """Print the script that makes the Tab key complete featpipe's commands, flags and stages.

    SHELL is bash, zsh or fish. To try it, run `eval "$(featpipe completion bash)"`.
    """
    shell = get_completion_class(call.args[0])
    if shell is None:
        raise call.command.misused(f"there is no completion for {call.args[0]}; expected bash, zsh or fish")
    show(shell(_Commands("featpipe"), {}, "featpipe", commands.COMPLETION_VARIABLE).source())


def complete(instruction: str) -> int:
    """Answer the script that `completion` printed. Returns the exit status."""
    return shell_complete(_Commands("featpipe"), {}, "featpipe", commands.COMPLETION_VARIABLE, instruction)


class _Commands(click.Group):
    """The table of commands as click sees it."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(commands.COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _Completer(commands.load(cmd_name)) if cmd_name in commands.COMMANDS else None


class _Completer(click.Command):
    def __init__(self, command: Command) -> None:
        super().__init__(command.name, help=command.help, add_help_option=False)
        self._command = command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.args = args  # click's own parser knows neither Kaldi's flags nor stages.
        return args

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        return candidates(self._command, ctx.args, incomplete)


def candidates(command: Command, words: list[str], incomplete: str) -> list[CompletionItem]:
    """What may follow `words`. Bash makes a word of each "=" and ":"."""
    options, field, files, joined = command.options, None, 0, False
    for word in words:
        if word in ("=", ":"):
            joined = True
        elif field or joined:
            field, joined = None, False
        elif is_flag(word):
            field = options.get(name_of(word))
            field = None if field is None or "=" in word or isinstance(field.default, bool) else field
        elif command.takes_stages and files >= command.least and word in STAGES:
            options = stage_options(word)
        else:
            files += 1
    if incomplete.startswith("-"):
        items = [CompletionItem(other.flag, help=other.help) for other in options.values()]
    elif field:
        items = [CompletionItem(value) for value in _values(field)]
    elif command.takes_stages and files >= command.least and not joined:
        items = [CompletionItem(name) for name in STAGES]
    else:
        items = []
    return [item for item in items if item.value.startswith(incomplete)] or [CompletionItem(incomplete, type="file")]


def _values(field: Option) -> list[str]:
    if field.name == "device":
        return ["auto", "cpu", "cuda", "reference"]
    return list(presets() if field.name == "pipeline" else field.choices)
