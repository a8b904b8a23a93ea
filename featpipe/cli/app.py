"""`featpipe` itself: find the command, run it, and turn whatever goes wrong into a message and an exit status."""

import contextlib
import itertools
import os
import signal
from collections.abc import Sequence

from featpipe import __version__
from featpipe.cli import commands
from featpipe.cli.command import UsageError, show
from featpipe.common import messages
from featpipe.errors import FeatpipeError
from featpipe.io.formats.flags import is_flag, name_of
from featpipe.stages import STAGES

WRONG_USAGE = 1
FATAL = 255


def run_command(words: Sequence[str]) -> int:
    """Do `featpipe WORDS`, and return its exit status."""
    name, *rest = words or [""]
    if name == "help" and rest:
        name, *rest = *(["run"] if rest[0] in STAGES else []), *rest, "--help"
    with messages.speaking_as(name if name in commands.COMMANDS else "featpipe"):
        try:
            return _dispatch(name, rest)
        except UsageError as error:
            messages.error(str(error))
            _advise(error.advice)
            return WRONG_USAGE
        except BrokenPipeError:
            return 128 + signal.SIGPIPE
        except KeyboardInterrupt:
            return 128 + signal.SIGINT
        except Exception as error:
            if os.environ.get("FEATPIPE_DEBUG"):
                raise
            messages.error(_describe(error))
            return FATAL


def _dispatch(name: str, words: list[str]) -> int:
    """Help and completion are imported only when asked for: they need click, which is slow to load."""
    if name in commands.COMMANDS and not _asks_for_help(words):
        return commands.load(name).run(words)
    if not name and (instruction := os.environ.get(commands.COMPLETION_VARIABLE)):
        from featpipe.cli.completion import complete

        return complete(instruction)
    if name == "--version":
        show(f"featpipe {__version__}")
        return 0
    from featpipe.cli.help import help_of, overview

    if name in commands.COMMANDS:
        show(help_of(commands.load(name), words))
    elif name in ("--help", "-h", "help"):
        show(overview())
    elif name:
        raise UsageError(_unknown(name), "`featpipe --help` lists the commands.")
    else:
        _advise(overview())
        return WRONG_USAGE
    return 0


def _asks_for_help(words: list[str]) -> bool:
    flags = itertools.takewhile(lambda word: word != "--", words)
    return any(word == "-h" or (is_flag(word) and name_of(word) == "help") for word in flags)


def _advise(text: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"{text}\n".encode(errors="surrogateescape"))


def _unknown(name: str) -> str:
    if name.startswith("-"):
        return f"{name}: flags go after the command's name"
    if name in STAGES:
        return f"{name} is a stage, not a command; try `featpipe run INPUT OUTPUT {name}`"
    return f"there is no command called {name}{messages.suggestion(name, list(commands.COMMANDS))}"


def _describe(error: Exception) -> str:
    if isinstance(error, FeatpipeError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"out of memory. {error}".strip()
    return f"unexpected {type(error).__name__}: {error}; this is a bug, and FEATPIPE_DEBUG=1 shows where"
