"""Digests of what a job's results depend on, so that saved work is never mixed with that of another job."""

import hashlib
import os
import re
from collections.abc import Iterable

from featpipe.errors import OptionError
from featpipe.io.tables.specifiers import is_rspecifier, parse_rspecifier
from featpipe.jobs.source import is_file
from featpipe.jobs.task import Task
from featpipe.jobs.work import Utterance
from featpipe.program import Program

HASHED_BYTES = 256 << 20  # A larger file is known by its size and time.
_OFFSET_AND_RANGE = re.compile(r"(:\d+)?(\[[\d:,]*\])?$")


def job_digest(task: Task, pipeline: Program | None) -> str:
    """Of the options, and of the files that are not checked utterance by utterance."""
    options = task._replace(
        stages=(), progress=False, resume=True, num_frames="", utt2dur="", stats=str(not task.stats)
    )
    parts: list[object] = [options._asdict()]
    if pipeline:
        tables = [source.name for stage in pipeline.stages for source in stage.sources if source.is_table]
        parts += [pipeline.fingerprint, *(_contents(parse_rspecifier(name).name) for name in tables)]
    if is_rspecifier(task.source):
        spec = parse_rspecifier(task.source)
        if spec.kind == "ark" or task.segments:
            for name in filter(None, (spec.name, task.segments)):
                if (contents := _contents(name)) is None:
                    raise OptionError(f"--resume cannot tell whether '{name}' has changed; save it as a file first")
                parts.append(contents)
    return _digest(parts)


def inputs_digest(utterances: Iterable[Utterance], skipped: Iterable[bool]) -> str:
    """Of utterances' keys and speakers, where they come from, and the files behind those that were not skipped."""
    stamps: dict[str, object] = {}
    parts = []
    for utterance, is_skipped in zip(utterances, skipped, strict=True):
        location = utterance.location
        parts.append((utterance.key, utterance.index, utterance.speaker, location))
        if location and not is_skipped and (name := _OFFSET_AND_RANGE.sub("", location, 1)) not in stamps:
            stamps[name] = _stamp(name)
    return _digest([parts, stamps])


def _contents(name: str) -> object:
    if not is_file(name):
        return None
    if os.path.getsize(name) > HASHED_BYTES:
        return _stamp(name)
    with open(name, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _stamp(name: str) -> tuple[int, int] | None:
    try:
        status = os.stat(name)
    except (OSError, ValueError):
        return None
    return status.st_size, int(status.st_mtime)


def _digest(parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
