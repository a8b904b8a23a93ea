"""The keys of utterances that have only a file's name."""

import re

_NOT_IN_KEY = re.compile(r"[\x00-\x20\x7f]")


def key_of(path: str, *, whole_path: bool = False) -> str:
    """A file's name, or its whole path, less the suffix."""
    folders, slash, name = path.rpartition("/")
    stem = name.rpartition(".")[0] or name
    return as_key(folders + slash + stem if whole_path else stem)


def as_key(name: str) -> str:
    """A space becomes an underscore."""
    return name if name.isprintable() and " " not in name else _NOT_IN_KEY.sub("_", name)


def suffix_of(path: str) -> str:
    return path[path.rfind(".") :]
