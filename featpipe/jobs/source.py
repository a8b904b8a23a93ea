"""A job's input: its utterances in order, and who speaks them."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from featpipe.errors import OptionError
from featpipe.io.tables.reader import Entry
from featpipe.io.tables.specifiers import is_rspecifier
from featpipe.jobs.job import Job
from featpipe.jobs.task import Task
from featpipe.jobs.work import Utterance

if TYPE_CHECKING:
    from featpipe.io.tables.random_access import RandomAccess


class Source(NamedTuple):
    utterances: Iterator[Utterance]
    ready: Callable[[], bool]  # Whether the next has begun to arrive


def kind_of(task: Task) -> str:
    return task.source_kind or ("audio" if task.stages and task.stages[0].input_rate else "matrix")


def is_file(name: str) -> bool:
    """Whether `name` can be read again, by any process."""
    return name != "-" and not name.startswith(("/dev/std", "/dev/fd/", "/proc/")) and os.path.isfile(name)


def open_source(job: Job, task: Task) -> Source:
    kind, speakers = kind_of(task), _speakers(job, task)
    if task.segments and kind != "audio":
        raise OptionError(f"--segments cuts audio, and the first stage, {task.stages[0].name}, takes features")
    if task.speaker_order and speakers is not None:
        table = job.lookup(task.source, kind)
        return Source(_dealt(_listed(table, speakers), task, speakers), table.ready)
    entries, ready = _entries(job, task, kind)
    return Source(_dealt((Utterance(entry.key, entry) for entry in entries), task, speakers), ready)


def _entries(job: Job, task: Task, kind: str) -> tuple[Iterable[Entry], Callable[[], bool]]:
    files = None
    if task.lenient and kind == "audio" and not is_rspecifier(task.source):
        from featpipe.io.audio.files import file_entries

        files = file_entries(task.source)
    if task.segments:
        from featpipe.io.audio.segments import segment_entries

        find = job.lookup(task.source, kind).entry if files is None else {entry.key: entry for entry in files}.get
        allowed = job.options.allow_commands
        return segment_entries(task.segments, find, any_channels=task.channel >= 0, allow_commands=allowed), _always
    if files is not None:
        return files, _always
    reader = job.reader(task.source, kind)
    return reader, reader.ready


def _always() -> bool:
    return True


def _speakers(job: Job, task: Task) -> dict[str, str] | None:
    if not task.utt2spk and not task.spk2utt:
        return None
    from featpipe.io.tables.speakers import read_spk2utt, read_utt2spk

    allowed = job.options.allow_commands
    if task.utt2spk:
        return read_utt2spk(task.utt2spk, allow_commands=allowed)
    return {key: name for name, keys in read_spk2utt(task.spk2utt, allow_commands=allowed).items() for key in keys}


def _listed(table: "RandomAccess", keys: Iterable[str]) -> Iterator[Utterance]:
    for key in keys:
        if entry := table.entry(key):
            yield Utterance(key, entry)
        else:
            yield Utterance(key, Entry(key, table.name, None), problem=f"{table.name} has no entry for it")


def _dealt(utterances: Iterable[Utterance], task: Task, speakers: Mapping[str, str] | None) -> Iterator[Utterance]:
    """Speakers, or else utterances, go to the shards in turn as they first appear."""
    shards = task.shards or 1
    homes: dict[str, int] = {}
    for index, utterance in enumerate(utterances):
        utterance.index, utterance.where, utterance.location = index, utterance.entry.where, utterance.entry.location
        if speakers is None:
            utterance.shard = index % shards
        elif (speaker := speakers.get(utterance.key)) is None:
            utterance.problem = f"{task.utt2spk or task.spk2utt} gives it no speaker"
        else:
            utterance.speaker, utterance.shard = speaker, homes.setdefault(speaker, len(homes) % shards)
        yield utterance
