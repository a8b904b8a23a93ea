"""lhotse's recordings and cuts, whose files, spans and labels are nested."""

import contextlib
from typing import TYPE_CHECKING, Any

from featpipe.errors import DataError, shown
from featpipe.io.corpora.keys import key_of, stated_key
from featpipe.io.corpora.settings import Reading
from featpipe.io.corpora.utterances import Utterance
from featpipe.io.formats.segments import SPAN_SECONDS

if TYPE_CHECKING:
    from featpipe.io.recipes.commands import Sox

_SAME_SECONDS = 1e-3


def is_lhotse(row: dict[str, Any]) -> bool:
    """Other manifests may have fields of these names too, but not of these shapes."""
    if "type" in row and str(row["type"]).endswith("Cut"):
        return True
    recording = row.get("recording", row)
    return isinstance(recording, dict) and "sources" in recording and _has_sources(recording)


def is_in_shar(row: dict[str, Any]) -> bool:
    """Whether its audio is the member of its id, in the tar beside its manifest."""
    return row.get("recording", row)["sources"][0]["type"] == "shar"


def lhotse_utterance(row: dict[str, Any], where: str, reading: Reading) -> Utterance:
    is_cut, options = not _has_sources(row), reading.options
    if is_cut and row.get("type", "MonoCut") not in ("MonoCut", "MultiCut", "Cut"):
        raise DataError(f"lhotse's {row['type']} cannot be read; only its recordings and the cuts of one recording can")
    if not (recording := row.get("recording") if is_cut else row):
        raise DataError("this cut has no recording")
    path, channel = _file_and_channel(recording["sources"], row["channel"] if is_cut else None)
    stated = stated_key(_field(row, options.key_field) if options.key_field else row.get("id"), path, options)
    key = stated or key_of(shown(path), whole_path=options.path_keys)
    fields = _all_fields(row) if reading.wants_all_fields else {}
    utterance = Utterance(key, where, path, fields=fields | {name: _field(row, name) for name in reading.named_fields})
    start, seconds = float(row.get("start", 0)), float(row.get("duration", 0))
    if not (0 <= start < 1e9 and 0 <= seconds < 1e9 and (seconds or not is_cut)):
        raise DataError(f"{seconds:g} s from {start:g} is not a time span")
    if options.spans and seconds:
        utterance.span, utterance.seconds = (start, start + seconds, channel, SPAN_SECONDS), seconds
        if is_cut and (start or seconds != recording.get("duration") or channel >= 0):
            utterance.details = (start, start + seconds, max(channel, 0)), -1
            utterance.key += "" if stated else f"-{round(1000 * start)}"
    elif channel >= 0:
        utterance.span = 0.0, -1.0, channel, SPAN_SECONDS
    if transforms := recording.get("transforms"):
        if not path:
            raise DataError("its recording has transforms, which are applied only to a file of its own")
        utterance.effects = tuple(map(_effect, transforms))
        utterance.details = utterance.span, [tuple(effect[:3]) for effect in utterance.effects]
    return utterance


def _effect(transform: dict[str, Any]) -> "Sox":
    from featpipe.io.recipes.commands import Sox

    name, settings = transform["name"], transform.get("kwargs")
    match name, settings:
        case "Speed", {"factor": int() | float() as factor} if 0.1 <= factor <= 10:
            return Sox(speed=factor)
        case "Volume", {"factor": int() | float() as factor} if 0 <= factor <= 1e6:
            return Sox(volume=factor)
        case "Resample", {"target_sampling_rate": int() as rate} if 1000 <= rate <= 1_000_000:
            return Sox(rate=rate)
    raise DataError(f"its recording has the transform {name} {settings!s:.60}, which featpipe does not apply")


def _has_sources(row: dict[str, Any]) -> bool:
    sources = row.get("sources")
    return isinstance(sources, list) and bool(sources) and isinstance(sources[0], dict) and "type" in sources[0]


def _file_and_channel(sources: list[dict[str, Any]], channels: int | list[int] | None) -> tuple[str, int]:
    """The channel is counted within the file. It is -1 if all the file's channels are wanted."""
    wanted = {channels} if isinstance(channels, int) else set(channels or ())
    sources = [source for source in sources if not wanted or wanted & set(source["channels"])]
    if len(sources) != 1:
        raise DataError(f"its audio lies in {len(sources)} files, and featpipe reads one; list mono cuts of it")
    [source] = sources
    if source["type"] not in ("file", "url", "shar"):
        raise DataError(f"its audio source is of the type {source['type']}, and a manifest may only name files")
    if source["type"] != "shar" and not (source["source"] and isinstance(source["source"], str)):
        raise DataError("its audio source names no file")
    if not wanted or wanted == set(source["channels"]):
        return source["source"], -1
    if len(wanted) > 1:
        raise DataError(f"it takes {len(wanted)} of its file's channels, which is neither one nor all; list mono cuts")
    return source["source"], source["channels"].index(*wanted)


def _field(cut: dict[str, Any], name: str) -> Any:
    """A cut that was trimmed to a supervision keeps the others that overlap it, so the one of its span decides."""
    every = cut.get("supervisions") or []
    if (value := _own_field(cut, name)) is not None or not every:
        return value
    own = [x for x in every if abs(x["start"]) < _SAME_SECONDS and abs(x["duration"] - cut["duration"]) < _SAME_SECONDS]
    first, *others = (_own_field(supervision, name) for supervision in own or every)
    if any(value != first for value in others):
        raise DataError(f"its supervisions differ in {name}; trim the cuts to their supervisions")
    return first


def _all_fields(cut: dict[str, Any]) -> dict[str, Any]:
    """Less those in which its supervisions differ."""
    fields = {}
    names = {name for x in [cut, *(cut.get("supervisions") or [])] for name in [*x, *(x.get("custom") or {})]}
    for name in sorted(names - {"recording", "sources", "supervisions", "custom", "features"}):
        with contextlib.suppress(DataError):
            fields[name] = _field(cut, name)
    return fields


def _own_field(item: dict[str, Any], name: str) -> Any:
    return item.get(name, (item.get("custom") or {}).get(name))
