"""Finds out whether a job is about to replace a file that it has read."""

import os
import re
from collections.abc import Collection, Iterable, Iterator

from featpipe.io.corpora.layouts import LAYOUTS, input_files
from featpipe.io.corpora.settings import Reading
from featpipe.io.files.opener import is_url
from featpipe.io.files.stamps import files_at, names_in_command
from featpipe.io.tables.reader import TableReader
from featpipe.io.tables.specifiers import is_rspecifier, named_as_audio, named_as_raw, parse_rspecifier


def replaced_input(inputs: Iterable[str], fields: Collection[str], replaced: Collection[str]) -> str | None:
    """The first of the `replaced` files, given by their real paths, that one of the `inputs` is or points into.

    `fields` are those that are read from a data directory. It reads the lists once more, which costs nothing to
    the many jobs that never ask.
    """
    base_names, seen = set(map(os.path.basename, replaced)), set()
    for name in inputs:
        for file in _files_of(name, fields, base_names):
            if file not in seen and os.path.isfile(file) and os.path.realpath(file) in replaced:
                return file
            seen.add(file)
    return None


def partly_listed_archive(rspecifier: str, kind: str, replaced: Collection[str]) -> str | None:
    """The first of the `replaced` files that is an archive with more entries than this scp lists."""
    if not os.path.isfile((spec := parse_rspecifier(rspecifier)).name):
        return None
    archives = filter(os.path.isfile, set(_listed_files(spec.name, set())))
    for archive in {os.path.realpath(file) for file in archives}.intersection(replaced):
        with (
            TableReader(rspecifier, kind, allow_commands=False) as scp,
            TableReader(f"ark,p:{archive}", kind, allow_commands=False) as entries,
        ):
            if {entry.key for entry in entries} - {entry.key for entry in scp}:
                return archive
    return None


def _files_of(name: str, fields: Collection[str], base_names: set[str]) -> Iterator[str]:
    if not is_rspecifier(name):
        files = _files_at(name) if name == "-" or name.endswith("|") or is_url(name) else _corpus_files(name, fields)
    elif (spec := parse_rspecifier(name)).kind == "npy":
        files = [os.path.join(spec.name, base_name) for base_name in base_names]
    else:
        files = _files_at(spec.name)
    yield from files
    is_list = is_rspecifier(name) and spec.kind == "scp" and not spec.name.endswith("|")
    for file in files:
        if (is_list or file.endswith(".scp")) and os.path.isfile(file):
            yield from _listed_files(os.path.realpath(file), base_names)


def _corpus_files(name: str, fields: Collection[str]) -> list[str]:
    """An earlier job's outputs are no input, though a data directory may hold them or a pattern match them."""
    files = input_files(name, Reading())
    folders = {os.path.dirname(file) for file in files if os.path.basename(file) == "wav.scp"}
    read = ["wav.scp", "segments", *("utt2spk" if field == "speaker" else field for field in fields)]
    return [name, *filter(_is_corpus_file, files), *(os.path.join(x, file) for x in folders for file in read)]


def _is_corpus_file(name: str) -> bool:
    return bool(named_as_audio(name) or named_as_raw(name) or any(map(name.lower().endswith, LAYOUTS)))


def _listed_files(scp: str, base_names: set[str]) -> Iterator[str]:
    """The archives, and of the other files, which may be millions, those that are named like a replaced one."""
    marks = {":", *(os.path.splitext(name)[1] or name for name in base_names)}  # Few lines have one of these.
    with open(scp, "rb") as lines:
        for line in filter(re.compile(os.fsencode("|".join(map(re.escape, marks)))).search, lines):
            location = os.fsdecode(line).split(None, 1)[-1].strip()
            yield from (x for x in _files_at(location) if ":" in location or os.path.basename(x) in base_names)


def _files_at(location: str) -> list[str]:
    if location == "-":
        return ["/dev/stdin"]
    return names_in_command(location) if location.endswith("|") else files_at([location])
