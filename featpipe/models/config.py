"""Find a model's extractor settings, check them, and make the stages that they describe."""

import json
import math
import typing
from pathlib import Path
from typing import Any

from featpipe.errors import OptionError
from featpipe.models.extractors import EXTRACTORS
from featpipe.stages.base import Stage

EXTRACTOR_FILE, PROCESSOR_FILE, MODEL_FILE = "preprocessor_config.json", "processor_config.json", "config.json"
MAX_BYTES = 16 << 20  # Some files list their whole filter bank.
EXPECTED = {
    bool: "true or false",
    int: "a whole number above 0",
    float: "a number",
    str: "text",
    list: "a list",
    dict: "an object",
}


def read_model_config(path: Path) -> list[Stage]:
    """The stages of a model's folder, or of the JSON file that has its extractor's settings."""
    if path.is_dir():
        path = _file_in(path)
    document = _document(path)
    settings = _section(document) or document
    if "feature_extractor_type" not in settings and (model := path.with_name(MODEL_FILE)).is_file():
        settings = _extractor_of(_document(model)) | settings
    try:
        return _stages(settings)
    except (ValueError, ArithmeticError) as error:
        raise OptionError(f"{path}: {error}") from None


def _file_in(folder: Path) -> Path:
    """As in transformers, a processor's file comes first if it has the settings."""
    if (folder / PROCESSOR_FILE).is_file() and _section(_document(folder / PROCESSOR_FILE)):
        return folder / PROCESSOR_FILE
    if not (folder / EXTRACTOR_FILE).exists():
        raise OptionError(
            f"{folder} is a folder with no {EXTRACTOR_FILE}, conf/online.conf or Vosk model; "
            "name a model's folder, a file or a preset"
        )
    return folder / EXTRACTOR_FILE


def _document(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MB")
        document = json.loads(content)
        if not isinstance(document, dict):
            raise ValueError("expected a JSON object")
    except (OSError, ValueError, RecursionError) as error:
        raise OptionError(f"{path} cannot be read as a model's settings: {error}") from None
    return document


def _section(document: dict[str, Any]) -> dict[str, Any] | None:
    """Where a processor's file keeps them."""
    section = document.get("feature_extractor", document.get("audio_processor"))
    return section if isinstance(section, dict) else None


def _extractor_of(model: dict[str, Any]) -> dict[str, Any]:
    """What a model's own file says of its extractor."""
    kinds = (kind for kind, known in EXTRACTORS.items() if model.get("model_type") in known.model_types)
    return {
        "feature_extractor_type": model.get("feature_extractor_type") or next(kinds, None),
        "auto_map": model.get("auto_map"),
    }


def _stages(settings: dict[str, Any]) -> list[Stage]:
    kind, supported = settings.get("feature_extractor_type"), ", ".join(EXTRACTORS)
    if not isinstance(kind, str):
        raise OptionError(f"it has no feature_extractor_type; expected a {EXTRACTOR_FILE} for one of {supported}")
    if kind not in EXTRACTORS:
        raise OptionError(f"the extractor {kind} is not supported; these are: {supported}")
    if isinstance(code := settings.get("auto_map"), dict) and "AutoFeatureExtractor" in code:
        raise OptionError(f"its auto_map replaces {kind} with the model's own code, which featpipe cannot follow")
    make, known, _ = EXTRACTORS[kind]
    return make(**{name: _checked(name, settings[name], known[name]) for name in known if name in settings})


def _checked(name: str, value: Any, annotation: Any) -> Any:
    kind, *optional = typing.get_args(annotation) or [annotation]
    kind = typing.get_origin(kind) or kind
    if value is None and optional:
        return None
    if kind in (int, float) and type(value) in (int, float):
        if math.isfinite(value) and (kind is float or value == int(value) > 0):
            return kind(value)
    elif type(value) is kind:
        return value
    raise OptionError(f"{name} is {json.dumps(value)[:40]}; expected {EXPECTED[kind]}")
