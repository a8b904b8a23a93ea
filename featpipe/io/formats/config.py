"""Kaldi's --config files: one `--flag=value` a line, with `#` comments."""

from featpipe.errors import DataError, OptionError
from featpipe.io.files.lines import read_lines


def read_config(name: str) -> list[tuple[str, str]]:
    """Returns ("FILE line N", flag) for each flag. As in Kaldi, `name` is never run as a command."""
    try:
        lines = list(read_lines(name, allow_commands=False))
    except DataError as error:
        raise OptionError(f"config file: {error}") from None
    flags = []
    for number, line in lines:
        where = f"{name} line {number}"
        if not (text := line.partition("#")[0].strip()):
            continue
        flag, equals, value = text.partition("=")
        if not flag.startswith("--") or len(flag.split()) > 1 or not flag.strip("- \t"):
            raise OptionError(f"{where}: expected --flag=value, not {text!r}")
        flags.append((where, f"{flag.strip()}{equals}{value.strip()}"))
    return flags
