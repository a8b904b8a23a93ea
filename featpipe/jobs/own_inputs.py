"""Finds out whether a job is about to replace a file that it has read."""

import glob
import os
from collections.abc import Collection, Iterable, Iterator

from featpipe.io.files.stamps import files_at, names_in_command
from featpipe.io.tables.specifiers import is_rspecifier, parse_rspecifier


def replaced_input(inputs: Iterable[str], replaced: Collection[str]) -> str | None:
    """The first of the `replaced` files, given by their real paths, that one of the `inputs` is or points into.

    It reads the lists once more, which costs nothing to the many jobs that never ask.
    """
    base_names, seen = set(map(os.path.basename, replaced)), set()
    for name in inputs:
        for file in _files_of(name, base_names):
            if file not in seen and os.path.isfile(file) and os.path.realpath(file) in replaced:
                return file
            seen.add(file)
    return None


def _files_of(name: str, base_names: set[str]) -> Iterator[str]:
    if not is_rspecifier(name):
        files = [*_files_at(name), name, os.path.join(name, "wav.scp"), *glob.glob(name)]
    elif (spec := parse_rspecifier(name)).kind == "npy":
        files = [os.path.join(spec.name, base_name) for base_name in base_names]
    else:
        files = _files_at(spec.name)
    yield from files
    is_list = is_rspecifier(name) and spec.kind == "scp" and not spec.name.endswith("|")
    for file in files:
        if (is_list or file.endswith(".scp")) and os.path.isfile(file):
            yield from _listed_files(os.path.realpath(file), base_names)


def _listed_files(scp: str, base_names: set[str]) -> Iterator[str]:
    """The archives, and of the other files, which may be millions, those that are named like a replaced one."""
    with open(scp, "rb") as lines:
        for fields in (os.fsdecode(line).split(None, 1) for line in lines):
            location = fields[-1].strip() if fields else ""
            yield from (x for x in _files_at(location) if ":" in location or os.path.basename(x) in base_names)


def _files_at(location: str) -> list[str]:
    if location == "-":
        return ["/dev/stdin"]
    return names_in_command(location) if location.endswith("|") else files_at([location])
