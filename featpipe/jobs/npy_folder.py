"""The record of which pipeline has filled an `npy:` folder, so that no folder mixes the features of two."""

import contextlib
import json
import os

from featpipe.errors import OptionError, StateError
from featpipe.io.files.output import write_error

RECORD = ".featpipe.json"
VERSION = 1


def check_folder(folder: str, fingerprint: str | None) -> None:
    """Refuse a folder of another pipeline. `fingerprint` is None for a command that cannot tell what it writes."""
    recorded = _recorded(folder)
    if recorded not in (None, fingerprint) and any(name.endswith(".npy") for name in os.listdir(folder)):
        raise OptionError(
            f"npy:{folder} holds the features of another pipeline; name another folder, or empty this one. "
            f"To mix them on purpose, delete {os.path.join(folder, RECORD)}"
        )


def mark_folder(folder: str, fingerprint: str | None) -> None:
    """Call it just before the files get their names. Several jobs may do so at once, as those of a job array do."""
    check_folder(folder, fingerprint)
    if not os.path.isdir(folder) or _recorded(folder) == fingerprint:
        return
    path = os.path.join(folder, RECORD)
    try:
        with open(hidden := f"{path}.{os.urandom(8).hex()}", "x") as file:
            json.dump({"version": VERSION, "pipeline": fingerprint}, file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(hidden, path)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.unlink(hidden)
        raise write_error(path, error) from None


def _recorded(folder: str) -> str | None:
    if not os.path.exists(path := os.path.join(folder, RECORD)):
        return None
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError), open(path, "rb") as file:
        if (record := json.load(file))["version"] == VERSION:
            return record["pipeline"]
    raise StateError(f"{path} is unreadable, or from a later version of featpipe; delete it to use the folder as it is")
