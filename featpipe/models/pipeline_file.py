"""Pipelines written down: TOML files of `[[stage]]` tables, and the presets among them."""

import os
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from featpipe.common.messages import suggestion
from featpipe.common.options import Option, declared
from featpipe.errors import OptionError
from featpipe.stages import stage_class
from featpipe.stages.base import Stage
from featpipe.stages.normalisation import CmvnStage
from featpipe.stages.paste import Paste

VERSION = 1  # A file may say `version = 1`, and is of that version if it does not.
Written = tuple[str, dict[str, Any]]  # A stage's name and options


def config_folder() -> Path:
    """Inside the package once it is installed; beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / "configs" if (package / "configs").is_dir() else package.with_name("configs")


def presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(config_folder().glob("*.toml"))}


def stages_from(
    name: str,
    changes: Iterable[tuple[str, Mapping[str, Any]]] = (),
    *,
    trusted: bool = False,
    before_stats: bool = False,
) -> list[Stage]:
    """The stages of a preset or a file, which may name commands only if it is `trusted`.

    A change sets options of the file's stage of its name, or else adds that stage: before the file's own if it gives
    audio, and otherwise at the end. With `before_stats`, a CMVN need not have any yet.
    """
    stages = _read(name)
    for stage, written in _with_branches(stages):
        fields = declared(_class_of(stage))
        written |= {key: fields[key].from_file(written[key], trusted=trusted) for key in fields.keys() & written}
        if before_stats and issubclass(_class_of(stage), CmvnStage):
            written.pop("required", None)
    own = list(_with_branches(stages))
    added_at = int(stages[0][0] == "resample")  # Where the next audio stage goes
    for stage, options in changes:
        if not isinstance(options, Mapping):
            raise OptionError(f'changes go by stage, as in {{"fbank": {{"dither": 0}}}}, not {stage!r}: {options!r}')
        matches = [values for other, values in own if other == stage]
        if any(values is not matches[0] for values in matches):  # An online.conf may use one stage in two branches.
            raise OptionError(f"{name} has {len(matches)} stages called {stage}, so it is unclear which to change")
        if matches:
            matches[0].update(options)
        elif _class_of(stage).gives_audio:
            stages.insert(added_at, (stage, dict(options)))
            added_at += 1
        else:
            stages.append((stage, dict(options)))
    try:
        return [_made(stage, options) for stage, options in stages]
    except OptionError as error:
        raise OptionError(f"{name}: {error}") from None


def _with_branches(stages: Iterable[Written]) -> Iterator[Written]:
    for name, options in stages:
        yield name, options
        for branch in options.get("branches", ()):
            yield from _with_branches(branch)


def _written_paste(*branches: list[Written], **options: Any) -> Written:
    return Paste.name, {"branches": branches, **options}


def _class_of(stage: str) -> type[Stage]:
    return Paste if stage == Paste.name else stage_class(stage)  # A command line has no way to write branches.


def _made(stage: str, options: dict[str, Any]) -> Stage:
    for name in options.pop("required", ()):
        if (value := options.get(name)) is None or (isinstance(value, str) and not value):
            raise OptionError(
                f"its stage {stage} needs a value that only you know: add `{stage} --{name.replace('_', '-')}=...` "
                f'after the files, or in Python changes={{"{stage}": {{"{name}": ...}}}}'
            )
    branches = [[_made(*inner) for inner in branch] for branch in options.pop("branches", ())]
    return _class_of(stage)(*branches, **options)


def _read(name: str) -> list[Written]:
    known = presets()
    path = known.get(name, Path(name))
    if parts := _kaldi_model(path):
        from featpipe.stages.online_conf import connected

        return connected({part[0]: part for part in parts.items()}, _written_paste)
    if path.suffix == ".conf" and (config_folder() / name).exists():
        raise OptionError(f"{name} holds the flags of one stage, not a pipeline; give it to that stage as --config")
    if not path.exists():
        hint = suggestion(name, list(known)) or f"; the presets are {', '.join(known)}"
        raise OptionError(f"{name} is neither a file nor a preset{hint}")
    if path.is_dir() or path.suffix.lower() == ".json":
        from featpipe.models.config import read_model_config

        return [(stage.name, stage.changed()) for stage in read_model_config(path)]
    try:
        content = path.read_bytes()
        document = tomllib.loads(content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"))
        if document.pop("version", VERSION) != VERSION:
            raise OptionError(f"this featpipe reads pipeline files of version {VERSION}; upgrade it")
        tables = document.pop("stage", None)
        if document:
            raise OptionError(f"unknown key {next(iter(document))}; each stage is a [[stage]] table")
        if not tables or not _is_list_of_tables(tables):
            raise OptionError("expected one or more [[stage]] tables")
        return [_stage(table, path.parent) for table in tables]
    except (OSError, ValueError, RecursionError) as error:
        raise OptionError(f"{name}: {error}") from None


def _kaldi_model(path: Path) -> dict[str, dict[str, Any]] | None:
    """The options of each stage, if `path` is an online.conf or the folder of one of Kaldi's online models."""
    if path.is_dir():
        from featpipe.models.kaldi_folders import read_kaldi_folder

        return read_kaldi_folder(path)
    if path.suffix.lower() == ".conf" and path.exists():
        from featpipe.stages.online_conf import read_online_conf

        return read_online_conf(str(path))
    return None


def _stage(table: dict[str, Any], folder: Path) -> Written:
    name = table.pop("name", None)
    if not isinstance(name, str):
        raise OptionError('each [[stage]] needs a name, such as name = "fbank"')
    required = table.pop("required", [])
    if not isinstance(required, list):
        raise OptionError('required must list the options that a user has to give, such as required = ["stats"]')
    options: dict[str, Any] = {"required": [_field(name, str(key)).name for key in required]}
    if name == Paste.name:
        branches = table.pop("branches", None)
        if not isinstance(branches, list) or not all(map(_is_list_of_tables, branches)):
            raise OptionError('paste needs lists of stages, such as branches = [[{name = "mfcc"}], [{name = "fbank"}]]')
        options["branches"] = [[_stage(inner, folder) for inner in branch] for branch in branches]
    for key, value in table.items():
        field = _field(name, key)
        options[field.name] = beside(folder, value) if field.read else field.accept(value)
    return name, options


def _is_list_of_tables(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(table, dict) for table in value)


def _field(stage: str, key: str) -> Option:
    fields = declared(_class_of(stage))
    if (field := fields.get(key.replace("-", "_"))) is None:
        raise OptionError(f"{stage} has no option {key}{suggestion(key, [f.flag[2:] for f in fields.values()])}")
    return field


def beside(folder: Path, source: Any) -> Any:
    """A file's name, alone or in an rspecifier, taken from `folder`. Commands, URLs and - stay as they are."""
    from featpipe.io.tables.specifiers import is_rspecifier

    if not isinstance(source, str):  # It may be a list of names, or the contents themselves.
        return [beside(folder, part) for part in source] if isinstance(source, list) else source
    prefix = source[: source.index(":") + 1] if is_rspecifier(source) else ""
    name = source.removeprefix(prefix)
    is_file = name not in ("", "-") and not name.rstrip().endswith("|") and "://" not in name
    return prefix + os.path.join(folder, name) if is_file else source
