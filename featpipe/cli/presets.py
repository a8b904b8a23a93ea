"""The pipelines and Kaldi config files that come with featpipe."""

import json
from pathlib import Path

from featpipe.cli.command import Call, command, show
from featpipe.common.messages import suggestion
from featpipe.common.options import declared
from featpipe.errors import OptionError
from featpipe.models.pipeline_file import beside, config_folder, stages_from
from featpipe.models.pipeline_file import presets as pipelines
from featpipe.stages.base import Stage
from featpipe.stages.paste import Paste


@command("[NAME]", example="\nicefall\nmfcc_hires.conf\nmodel/preprocessor_config.json")
def presets(call: Call) -> None:
    """List the ready-made pipelines and Kaldi config files, or print one.

    Given a model's folder or its preprocessor_config.json, print that model's pipeline as a pipeline file.
    """
    configs = {path.name: path for path in sorted(config_folder().glob("*.conf"))}
    known = pipelines() | configs
    if not call.args:
        width = max(map(len, known), default=0)
        for title, files in (
            ("Pipelines, for --pipeline=NAME:", pipelines()),
            (f"In {config_folder()}, for --config:", configs),
        ):
            show("\n".join([title, *(f"  {name:{width}}  {_title(path)}" for name, path in files.items())]))
    elif (name := call.args[0].removesuffix(".toml")) in known:
        show(known[name].read_text(encoding="utf-8").rstrip())
    elif Path(call.args[0]).exists():
        show("\n\n".join("\n".join(["[[stage]]", *_settings(stage)]) for stage in stages_from(call.args[0])))
    else:
        hint = suggestion(name, list(known)) or "; `featpipe presets` lists them"
        raise OptionError(f"there is no preset or file called {name}{hint}")


def _settings(stage: Stage) -> list[str]:
    """The lines of a stage's table in a pipeline file."""
    values: dict[str, object] = {"name": stage.name}
    fields = declared(type(stage))
    for key, value in stage.changed().items():  # A file's name must hold wherever these lines are saved.
        values[key] = beside(Path.cwd(), value) if fields[key].read else value
    values |= {"branches": stage.branches} if isinstance(stage, Paste) else {}
    return [f"{key.replace('_', '-')} = {_as_toml(value)}" for key, value in values.items()]


def _as_toml(value: object) -> str:
    if isinstance(value, Stage):
        return f"{{{', '.join(_settings(value))}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_as_toml, value))}]"
    return json.dumps(value, ensure_ascii=False)  # JSON's numbers, booleans and strings are TOML's too.


def _title(path: Path) -> str:
    """A file says what it is for in a comment on its first line."""
    first = path.read_text(encoding="utf-8").partition("\n")[0]
    return first.removeprefix("#").strip() if first.startswith("#") else ""
