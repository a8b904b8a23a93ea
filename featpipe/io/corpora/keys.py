"""The keys of utterances, from a field or from a file's name."""

import re

from featpipe.errors import DataError
from featpipe.io.corpora.settings import ReadingOptions

_NOT_IN_KEY = re.compile(r"[\x00-\x20\x7f]")


def stated_key(value: object, path: str, options: ReadingOptions) -> str:
    """From the value of a row's key field. It is empty if the key is to be made of the row's `path`."""
    if value is None or value == "":
        if options.key_field:
            raise DataError(f"it has no key in {options.key_field}")
        return ""
    return "" if options.path_keys and path and not options.key_field else as_key(str(value))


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
