"""Kaldi's maps between utterances and speakers."""

import re

from featpipe.errors import DataError
from featpipe.io import limits
from featpipe.io.files.input import open_input
from featpipe.io.files.lines import Lines
from featpipe.io.files.stamps import is_file
from featpipe.io.tables.reader import TableReader
from featpipe.io.tables.specifiers import parse_rspecifier

_PLAIN_PAIRS = re.compile(r"(?:[!-~]{1,4096} [!-~]+\n)*+")
_LINES_AT_ONCE = 1 << 14


def speaker_map(utt2spk: str, spk2utt: str, allow_commands: bool) -> dict[str, str] | None:
    """Each key's speaker, in the order of whichever of the two tables is named. None if neither is."""
    if utt2spk or spk2utt:
        return (read_utt2spk if utt2spk else read_spk2utt)(utt2spk or spk2utt, allow_commands=allow_commands)
    return None


def read_utt2spk(rspecifier: str, *, allow_commands: bool = True) -> dict[str, str]:
    if speakers := _plain_map(rspecifier):
        return speakers
    with TableReader(rspecifier, "token", allow_commands=allow_commands) as reader:
        for entry, speaker in reader.values():
            if (earlier := speakers.setdefault(entry.key, speaker)) != speaker:
                raise DataError(f"{entry.key} has two speakers, {earlier} and {speaker}", where=entry.where)
            limits.check_key_count(len(speakers), rspecifier)
    return speakers


def read_spk2utt(rspecifier: str, *, allow_commands: bool = True) -> dict[str, str]:
    names, speakers = set[str](), dict[str, str]()
    with TableReader(rspecifier, "tokens", allow_commands=allow_commands) as reader:
        for entry, keys in reader.values():
            if entry.key in names:
                cause = f"the speaker {entry.key} has a second line; is this an utt2spk file?"
                raise DataError(cause, where=entry.where)
            names.add(entry.key)
            for key in keys:
                if key in speakers:
                    raise DataError(f"{key} stands under both {speakers[key]} and {entry.key}", where=entry.where)
                speakers[key] = entry.key
            limits.check_key_count(len(speakers), rspecifier)
    return speakers


def _plain_map(rspecifier: str) -> dict[str, str]:
    """A file with two ASCII words on each line and no key twice, read many lines at a time. Empty for anything else."""
    spec, speakers, names, count = parse_rspecifier(rspecifier), dict[str, str](), dict[str, str](), 0
    if spec.kind != "ark" or spec.permissive or not is_file(spec.name):
        return {}
    with open_input(spec.name) as source:
        lines = Lines(source)
        while texts := lines.take(_LINES_AT_ONCE)[1]:
            if not _PLAIN_PAIRS.fullmatch(text := "\n".join(texts) + "\n"):
                return {}
            fields, count = text.split(), count + len(texts)
            shared = map(names.setdefault, fields[1::2], fields[1::2])  # One string for each speaker
            speakers.update(zip(fields[::2], shared, strict=True))
            limits.check_key_count(count, rspecifier)
    return speakers if len(speakers) == count else {}
