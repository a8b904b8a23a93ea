"""Kaldi's maps between utterances and speakers."""

import contextlib
import re
import sys
from collections.abc import Iterator
from typing import Any

from featpipe.errors import DataError
from featpipe.io.files.input import open_input
from featpipe.io.files.lines import Lines
from featpipe.io.files.stamps import is_file
from featpipe.io.tables.reader import Entry, TableReader
from featpipe.io.tables.specifiers import parse_rspecifier

_PLAIN_PAIRS = re.compile(r"(?:[!-~]{1,4096} [!-~]+\n)*+")


def speaker_map(utt2spk: str, spk2utt: str, *, allow_commands: bool) -> dict[str, str] | None:
    """Each key's speaker, in the order of whichever of the two tables is named. None if neither is."""
    if utt2spk:
        return read_utt2spk(utt2spk, allow_commands=allow_commands)
    if spk2utt:
        return {
            key: name for name, keys in read_spk2utt(spk2utt, allow_commands=allow_commands).items() for key in keys
        }
    return None


def read_utt2spk(rspecifier: str, *, allow_commands: bool = True) -> dict[str, str]:
    if (speakers := _plain_map(rspecifier)) is not None:
        return speakers
    speakers = {}
    for entry, speaker in _entries(rspecifier, "token", allow_commands):
        if speakers.setdefault(entry.key, speaker) != speaker:
            raise DataError(f"{entry.where}: {entry.key} has two speakers, {speakers[entry.key]} and {speaker}")
    return speakers


def read_spk2utt(rspecifier: str, *, allow_commands: bool = True) -> dict[str, list[str]]:
    utterances: dict[str, list[str]] = {}
    speakers: dict[str, str] = {}
    for entry, keys in _entries(rspecifier, "tokens", allow_commands):
        if entry.key in utterances:
            raise DataError(f"{entry.where}: the speaker {entry.key} has a second line; is this an utt2spk file?")
        utterances[entry.key] = keys
        for key in keys:
            if key in speakers:
                raise DataError(f"{entry.where}: {key} stands under both {speakers[key]} and {entry.key}")
            speakers[key] = entry.key
    return utterances


def _entries(rspecifier: str, kind: str, allow_commands: bool) -> Iterator[tuple[Entry, Any]]:
    with TableReader(rspecifier, kind, allow_commands=allow_commands) as reader:
        yield from reader.values()


def _plain_map(rspecifier: str) -> dict[str, str] | None:
    """A short cut for a file with two ASCII words on each line and no key twice. None for anything else."""
    spec, pairs, count = parse_rspecifier(rspecifier), dict[str, str](), 0
    if spec.kind != "ark" or not is_file(spec.name):
        return None
    with contextlib.suppress(DataError), open_input(spec.name) as source:
        lines = Lines(source)
        while texts := lines.take(1 << 14)[1]:
            if not _PLAIN_PAIRS.fullmatch(text := "\n".join(texts) + "\n"):
                return None
            fields, count = text.split(), count + len(texts)
            pairs.update(zip(fields[::2], map(sys.intern, fields[1::2]), strict=True))
        return pairs if len(pairs) == count else None
    return None
