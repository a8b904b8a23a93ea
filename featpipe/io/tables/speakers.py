"""Kaldi's maps between utterances and speakers."""

from collections.abc import Iterator
from typing import Any

from featpipe.errors import DataError
from featpipe.io.tables.reader import Entry, TableReader


def read_utt2spk(rspecifier: str, *, allow_commands: bool = True) -> dict[str, str]:
    speakers: dict[str, str] = {}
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
