"""Kaldi's maps between utterances and speakers."""

import contextlib
import re

from featpipe.errors import DataError
from featpipe.io.files.input import open_input
from featpipe.io.files.key_map import KeyMap
from featpipe.io.files.lines import Lines
from featpipe.io.files.spooled_list import groups_of
from featpipe.io.files.stamps import is_file
from featpipe.io.formats.scalars import read_many_words
from featpipe.io.tables.reader import TableReader
from featpipe.io.tables.specifiers import parse_rspecifier

_PLAIN_PAIRS = re.compile(r"(?:[!-~]{1,4096} [!-~]+\n)*+")
_KEYS_AT_ONCE = 1 << 14


def speaker_map(utt2spk: str, spk2utt: str, allow_commands: bool, threads: int) -> KeyMap[str] | None:
    """Each key's speaker, in the order of whichever of the two tables is named. None if neither is."""
    if utt2spk or spk2utt:
        read = read_utt2spk if utt2spk else read_spk2utt
        return read(utt2spk or spk2utt, allow_commands=allow_commands, threads=threads)
    return None


def read_utt2spk(rspecifier: str, *, allow_commands: bool = True, threads: int = 1) -> KeyMap[str]:
    if (speakers := _plain_map(rspecifier, threads)) is not None:
        return speakers
    speakers = KeyMap(threads)
    with TableReader(rspecifier, "token", allow_commands=allow_commands) as reader:
        for entry, speaker in reader.values():
            if not speakers.add(entry.key, speaker) and speakers[entry.key] != speaker:
                raise DataError(f"{entry.where}: {entry.key} has two speakers, {speakers[entry.key]} and {speaker}")
    return speakers


def read_spk2utt(rspecifier: str, *, allow_commands: bool = True, threads: int = 1) -> KeyMap[str]:
    names, speakers = KeyMap[None](threads), KeyMap[str](threads)
    with open_spk2utt(rspecifier, allow_commands=allow_commands) as reader:
        for entry, keys in reader.values():
            if not names.add(entry.key, None):
                raise DataError(f"{entry.where}: the speaker {entry.key} has a second line; is this an utt2spk file?")
            for group in groups_of(keys, _KEYS_AT_ONCE):
                if key := speakers.add_many(group, [entry.key] * len(group)):
                    raise DataError(f"{entry.where}: {key} stands under both {speakers[key]} and {entry.key}")
    return speakers


def open_spk2utt(rspecifier: str, *, allow_commands: bool) -> TableReader:
    """Each value can be gone through once. One speaker may have millions of utterances."""
    return TableReader(rspecifier, "tokens", allow_commands=allow_commands, read=read_many_words)


def _plain_map(rspecifier: str, threads: int) -> KeyMap[str] | None:
    """A short cut for a file with two ASCII words on each line and no key twice. None for anything else."""
    spec, speakers = parse_rspecifier(rspecifier), KeyMap[str](threads)
    if spec.kind != "ark" or not is_file(spec.name):
        return None
    with contextlib.suppress(DataError), open_input(spec.name) as source:
        lines = Lines(source)
        while texts := lines.take(_KEYS_AT_ONCE)[1]:
            if not _PLAIN_PAIRS.fullmatch(text := "\n".join(texts) + "\n"):
                return None
            fields = text.split()
            # One string for each speaker. Some Pythons would never free those of `sys.intern`.
            names = list(map(dict[str, str]().setdefault, fields[1::2], fields[1::2]))
            if speakers.add_many(fields[::2], names):
                return None
        return speakers
    return None
