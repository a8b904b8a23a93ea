"""Digests of all that a job's results depend on, so that saved work is never mixed with that of another job.

Each takes the version of a journal, since a released journal has to be checked by the digests that it was written with.
"""

import hashlib
import os
import pickle
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from featpipe.errors import shown
from featpipe.io.corpora.source import Source
from featpipe.io.files.stamps import HASHED_BYTES, file_digest, files_at, is_file
from featpipe.io.tables.digest import table_digest
from featpipe.io.tables.specifiers import is_rspecifier, parse_rspecifier
from featpipe.jobs.task import Task

_WHOLE_FILE = [0.0, -1.0, -1.0]  # Its start, end and channel
_UNDER_VERSION_1 = (
    "stages source sink source_kind sink_kind segments utt2spk spk2utt speaker_order channel min_duration lenient "
    "skip_empty guarded compression shards num_frames utt2dur stats resume progress"
)


# The names and defaults that journals hash, in their order. They are frozen. Any other is hashed unless it is None.
_RELEASED_DEFAULTS: dict[str, Any] = {
    "source": None,
    "sink": "",
    "source_kind": "",
    "sink_kind": "matrix",
    "segments": "",
    "utt2spk": "",
    "spk2utt": "",
    "speaker_field": "",
    "speaker_order": False,
    "recursive": False,
    "path_keys": False,
    "raw": None,
    "channel": -1,
    "downmix": False,
    "min_duration": 0.0,
    "lenient": False,
    "skip_empty": False,
    "guarded": True,
    "compression": None,
    "shards": 0,
    "num_frames": "",
    "utt2dur": "",
    "stats": "",
    "resume": False,
    "progress": False,
}


class Coding(NamedTuple):
    """How journals write the format of bare samples."""

    kind: str
    width: int
    order: str
    channels: int
    rate: int


def job_digest(task: Task, source: Source, version: int) -> str:
    """Of the options, and of the files that are not checked utterance by utterance."""
    program = task.program
    tables = [table for stage in (program.stages if program else ()) for table in stage.sources if table.is_table]
    options = _options(task)
    changed = {name: value for name, value in options.items() if value != _RELEASED_DEFAULTS.get(name)}
    if version > 1:
        return _digest([changed, program and program.fingerprint, [_table(x) for x in tables], source.fingerprint()])
    released = {name: options.get(name, ()) for name in _UNDER_VERSION_1.split()}
    parts: list[object] = [released, *(changed.keys() - released.keys()), *([program.fingerprint] if program else [])]
    parts += [_released_contents(parse_rspecifier(table.name).name) for table in tables]
    if is_rspecifier(task.source) and ((spec := parse_rspecifier(task.source)).kind == "ark" or task.segments):
        parts += map(_released_contents, filter(None, (spec.name, task.segments)))
    return _digest(parts)


def _options(task: Task) -> dict[str, Any]:
    """The task under the names that journals use. Only `run` keeps journals, so what it cannot vary is constant.

    A flag that was not given counts as its released default, so that the same command line resumes in any release.
    """
    given = {**vars(task.reading), **(vars(task.audio) if task.audio else {})}
    newer = {**task.reading.changed(), **(task.audio.changed() if task.audio else {})}
    raw = task.audio and task.audio.coding(task.sample_rate)
    return {
        **_RELEASED_DEFAULTS,
        **{name: value for name, value in given.items() if name in _RELEASED_DEFAULTS},
        **{name: newer[name] for name in newer if name not in (*_RELEASED_DEFAULTS, "raw_rate", "raw_channels")},
        "source": shown(task.source),
        "sink": task.sink,
        "segments": task.segments,
        "utt2spk": task.utt2spk,
        "spk2utt": task.spk2utt,
        "raw": raw and Coding(raw.kind, raw.width, raw.order, raw.channels, raw.rate),
        "min_duration": task.min_duration,
        "lenient": True,
        "compression": task.compression,
        "shards": task.shards,
        # Side outputs are written anew from the journal, so their names may differ. It has statistics only if asked to.
        "stats": str(not task.stats),
        "resume": True,
        "more_sources": [shown(name) for name in task.more_sources] or None,
        "fields": [name for name, _ in task.fields] or None,
        "epoch": task.epoch or None,
        "key_prefix": task.key_prefix or None,
    }


def inputs_digest(inputs: Sequence[tuple[Any, ...]], skipped: Container[int], version: int, segmented: bool) -> str:
    """Of a round's `RoundInputs.utterances`. The file of an utterance that was skipped may have changed."""
    if version == 2:
        inputs = [(*own[:5], own[-1]) for own in inputs]
    if version > 1:
        return _digest([own[:-1] if row in skipped else own for row, own in enumerate(inputs)])
    parts, stamps = [], {}
    for row, (key, index, speaker, location, *_, (size, time)) in enumerate(inputs):
        parts.append((key, index, speaker, location := None if segmented else location or None))
        if location and row not in skipped:
            stamps[files_at([location])[0]] = None if size < 0 else (size, int(time / 1e9))
    return _digest([parts, stamps])


def spellings_of(inputs: list[tuple[Any, ...]]) -> Iterator[list[tuple[Any, ...]]]:
    """The forms in which a round's `RoundInputs.utterances` may have been digested.

    A whole file's span is None unless another utterance of its listing has one, and a resumed job cuts other listings.
    """
    yield inputs
    for old, new in (None, _WHOLE_FILE), (_WHOLE_FILE, None):
        yield [(*own, (new if span == old else span, *labels), stamp) for *own, (span, *labels), stamp in inputs]


def _table(table: Any) -> object:
    is_given = isinstance(table.value, Mapping)
    return (
        hashlib.sha256(pickle.dumps(sorted(table.value.items()))).hexdigest() if is_given else table_digest(table.name)
    )


def _released_contents(name: str) -> object:
    if not is_file(name):
        return None
    status = os.stat(name)
    return (status.st_size, int(status.st_mtime)) if status.st_size > HASHED_BYTES else file_digest(name)


def _digest(parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
