"""Executables with the names of Kaldi's programs, which run ours."""

import os
import shlex
import site
import stat
import sys
from pathlib import Path

import featpipe
from featpipe.cli import commands
from featpipe.cli.command import Call, command, show
from featpipe.common import messages
from featpipe.common.options import Options, declared, option
from featpipe.errors import OptionError, OutputError
from featpipe.io.files.transaction import Outputs
from featpipe.io.recipes.commands import ReverberateOptions

HEADER = (
    b"#!/bin/sh\n# A featpipe shim, version 1. `featpipe shims` replaces files that start like this, and no others.\n"
)
# The tools that may stand on each line of an scp. A Kaldi program that reads it starts one for every utterance.
_AUDIO_TOOLS = ("wav-copy", "wav-reverberate")
_MATRIX_TOOLS = ("append-vector-to-feats", "concat-feats", "copy-feats", "copy-matrix", "paste-feats", "shift-feats")
_FLAGS_OF_KALDI = ("--print-args", "--binary", "--shift", "--length-tolerance")
_TO_KALDI = """\
# For one file on standard output, Kaldi's program is done before Python has started, so it runs if it is on the PATH.
kaldi_can_do() {{
    {condition}
    for _word; do
        case $_word in
            --impulse-response=*|--additive-signals=*|[!-]*)
                case $_word in *.wav|*.mat|*:[0-9]*|*'|'|*,) ;; *) return 1 ;; esac ;;
            -|{flags}) ;;
            *) return 1 ;;
        esac
    done
    [ "$_word" = - ]
}}
if kaldi_can_do "$@"; then
    set -f; IFS=:
    for _folder in $PATH; do
        _program=${{_folder:-.}}/{name}
        [ -f "$_program" ] && [ -x "$_program" ] || continue
        {{ read -r _line; read -r _line; }} < "$_program"
        case $_line in '# A featpipe shim'*) ;; *) exec "$_program" "$@" ;; esac
    done
fi
"""
_NOT_STRICT = """case $FEATPIPE_STRICT in ''|false) ;; *) return 1 ;; esac  # Kaldi accepts audio that is cut off."""


class ShimOptions(Options):
    exclude: str = option("", "Tools to leave to Kaldi, joined by commas. Their earlier shims are removed.")


@command("FOLDER", ShimOptions, example="~/featpipe-bin >> path.sh\n--exclude=copy-feats,wav-copy ~/featpipe-bin")
def shims(call: Call) -> None:
    """Make a recipe use featpipe under the names of Kaldi's programs.

    It writes an executable for each tool into FOLDER, and prints the line that puts FOLDER first on the PATH. Append
    that to the recipe's path.sh. The executables use this Python, whichever environment is active when they run.
    """
    folder = Path(call.args[0]).expanduser().absolute()
    if os.pathsep in str(folder):
        raise OptionError(f"the folder {call.args[0]!r} cannot stand in PATH; choose a name with no {os.pathsep!r}")
    tools = list(filter(commands.is_tool, commands.COMMANDS))
    excluded = call[ShimOptions].exclude.replace(",", " ").split()
    for name in excluded:
        if name not in tools:
            raise OptionError(f"--exclude: there is no shim called {name}{messages.suggestion(name, tools)}")
    paths = [folder / name for name in tools if name not in excluded]
    foreign = [path.name for path in paths if os.path.lexists(path) and not _is_shim(path)]
    if foreign:
        raise OutputError(f"{folder} has files that are not shims: {', '.join(foreign)}; choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    with Outputs(allow_commands=False) as outputs:
        for path in paths:
            outputs.open(str(path)).write(HEADER + os.fsencode(_script(path.name)))
    for path in paths:
        mode = path.stat().st_mode
        path.chmod(mode | (mode & 0o444) >> 2)  # Whoever may read it may run it.
    for name in excluded:
        if _is_shim(folder / name):
            (folder / name).unlink()
    messages.log(f"wrote {len(paths)} shims to {folder}")
    show(f'{_line_break()}export PATH={shlex.quote(str(folder))}:"$PATH"')


def _script(name: str) -> str:
    ours = f'exec {shlex.join([*_program(), name])} "$@"\n'
    if name not in _AUDIO_TOOLS + _MATRIX_TOOLS:
        return ours
    own_flags = [field.flag for field in declared(ReverberateOptions).values()] if name == "wav-reverberate" else []
    flags = "|".join(f"{flag}=*" for flag in (*_FLAGS_OF_KALDI, *own_flags))
    return _TO_KALDI.format(name=name, flags=flags, condition=_NOT_STRICT if name in _AUDIO_TOOLS else "") + ours


def _is_shim(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(HEADER)).startswith(HEADER.partition(b", version")[0])


def _program() -> list[str]:
    """This featpipe, with the modules that it finds now, also if it runs from a checkout or through $PYTHONPATH.

    With -E, Python ignores a recipe's PYTHONPATH and PYTHONHOME, but leaves them set for the commands that a tool
    starts. With -P, no file in a recipe's folder passes for a module.
    """
    home = str(Path(featpipe.__file__).parent.parent)
    installed = home in [*site.getsitepackages(), site.getusersitepackages()]
    listed = [] if sys.flags.ignore_environment else os.environ.get("PYTHONPATH", "").split(os.pathsep)
    folders = ([] if installed else [home]) + [folder for folder in listed if os.path.isabs(folder)]
    locate = f"import sys; sys.path[:0] = {folders!a}; " if folders else ""
    cache = ["-X", f"pycache_prefix={os.path.abspath(sys.pycache_prefix)}"] if sys.pycache_prefix else []
    return [sys.executable, "-E", "-P", *cache, "-c", f"{locate}from featpipe.__main__ import main; main()"]


def _line_break() -> str:
    """The file that we append to may not end with one."""
    output = os.fstat(1)
    return "\n" if stat.S_ISREG(output.st_mode) and output.st_size else ""
