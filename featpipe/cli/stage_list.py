"""The stages that follow a command's files, and `--pipeline`."""

import os
from collections import deque
from collections.abc import Container, Iterable
from typing import Any

from featpipe.cli.flags import Config, Flags, options_of
from featpipe.common.options import Option, Options, option
from featpipe.errors import OptionError
from featpipe.io.formats.flags import FlagReader
from featpipe.io.tables.specifiers import is_wspecifier
from featpipe.stages import STAGES, stage_class
from featpipe.stages.base import Stage

DEFAULT_STAGES = "fbank --num-mel-bins=80 cmvn-online"


class PipelineChoice(Options):
    pipeline: str = option(
        "",
        "A preset, a TOML file, or a model's folder or online.conf. A later stage changes it, or is added.",
    )


def stage_options(name: str) -> dict[str, Option]:
    return options_of([Flags(name), Flags(Config)])


def owner_advice(name: str) -> str:
    """The end of a message about a stage's option that stands among the command's flags."""
    owner = next((stage for stage in STAGES if name in stage_options(stage)), None)
    return f"; put it after the files and the name of its stage, such as {owner}" if owner else ""


def misplaced_files(output: str, following: Iterable[str]) -> str:
    """What is wrong if a stage, or a second input, stands where OUTPUT belongs."""
    if output in STAGES:
        return f"INPUT and OUTPUT must both come before the stage {output}"
    if not is_wspecifier(output) and is_wspecifier(next((word for word in following if not os.path.isfile(word)), "")):
        return "there can be only one INPUT; for several audio files, name their folder or an scp that lists them"
    return ""


def read_stages(
    words: Iterable[str], pipeline: str, command_flags: Container[str], *, trusted: bool, before_stats: bool = False
) -> list[Stage]:
    """From `STAGE --option=value ... STAGE ...`. Only `trusted` config and pipeline files may name commands."""
    rest = deque(words)
    if not rest and not pipeline:
        rest.extend(DEFAULT_STAGES.split())

    def elsewhere(name: str) -> str:
        return "; it is the command's own, so put it before the files" if name in command_flags else ""

    named: list[tuple[str, dict[str, Any]]] = []
    while rest:
        name = rest.popleft()
        reader = FlagReader(stage_options(name), f"the stage {name}", elsewhere)
        reader.take(rest)
        values = reader.guarded_values(trusted=trusted)
        named.append((name, {key: value for key, value in values.items() if key != "help"}))
    if pipeline:
        from featpipe.models.pipeline_file import stages_from

        return stages_from(pipeline, named, trusted=trusted, before_stats=before_stats)
    return [_stage(name, values) for name, values in named]


def _stage(name: str, values: dict[str, Any]) -> Stage:
    try:
        return stage_class(name)(**values)
    except OptionError as error:
        raise OptionError(f"{name}: {error}") from None
