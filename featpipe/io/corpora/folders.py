"""Audio files that no list names: one file, those of a folder and its subfolders, or those that a pattern matches."""

import functools
import os
import re

import numpy as np

from featpipe import messages
from featpipe.errors import DataError, input_error
from featpipe.io.corpora.source import SAMPLE, Estimate, Listing, Reading, Source
from featpipe.io.files.stamps import file_stamps
from featpipe.io.formats.values import Opener
from featpipe.io.places import Places
from featpipe.io.tables.reader import Entry
from featpipe.io.tables.specifiers import named_as_audio, named_as_raw

_NOT_IN_KEY = re.compile(r"[\x00-\x20\x7f]")


class Files(Source):
    """`files` all lie below `root`."""

    def __init__(self, name: str, reading: Reading, files: list[str], root: str = "") -> None:
        super().__init__(name, reading)
        self._files, self._taken = files, 0
        self._opener = Opener("audio", allow_commands=False, raw=reading.raw)
        below = [file[len(root) :].lstrip("/") for file in files] if reading.path_keys else files
        self._keys = [key_of(file, whole_path=reading.path_keys) for file in below] if files != ["-"] else ["stdin"]
        if len(set(self._keys)) < len(files):
            self._refuse_shared_key()

    def take(self, count: int, nbytes: int) -> Listing | None:
        part = slice(self._taken, self._taken + count)
        self._taken, keys, files = part.stop, self._keys[part], self._files[part]
        if not keys:
            return None
        return Listing(keys, Places.of(files), list(zip(keys, files, strict=True)), self._entry, files)

    def estimate(self) -> Estimate:
        sample = self._files[:: len(self._files) // SAMPLE + 1]
        sizes = np.maximum(file_stamps(sample)[:, 0], 0).tolist()
        return Estimate.from_sample(len(self._files), list(zip(sample, sizes, strict=True)))

    def _entry(self, key: str, file: str) -> Entry:
        return Entry(key, self.name, functools.partial(self._opener, file), file)

    def _refuse_shared_key(self) -> None:
        first: dict[str, str] = {}
        for key, file in zip(self._keys, self._files, strict=True):
            if (other := first.setdefault(key, file)) != file:
                apart = os.path.dirname(other) != os.path.dirname(file) and not self.reading.path_keys
                advice = "pass --path-keys=true to make keys of the paths" if apart else "list them in a wav.scp"
                raise DataError(f"{other} and {file} would share the key {key}; {advice}")


def folder(name: str, reading: Reading) -> Files:
    """Subfolders are searched if that is asked for, or if the folder has no audio of its own."""
    is_wanted = functools.cache(named_as_raw if reading.raw else named_as_audio)
    found, subfolders = _contents(name)
    if reading.recursive or not any(is_wanted(suffix_of(file)) for file in found):
        found += _below(name, subfolders)
    elif subfolders:
        example = os.path.basename(min(subfolders))
        messages.warn(f"the subfolders of {name}, such as {example}, are not searched; --recursive=true would")
    files = sorted((file for file in found if is_wanted(suffix_of(file))), key=os.fsencode)
    if not files:
        if reading.raw:
            raise DataError(f"the folder {name} holds no .raw or .pcm files; list other names in a wav.scp")
        if any(map(named_as_raw, found)):
            raise DataError(f"the folder {name} seems to hold bare samples; describe them with --raw and --raw-rate")
        shards = next((suffix_of(file) for file in found if file.endswith((".tar", ".parquet"))), None)
        hint = (
            f"; for its shards, give a pattern in quotes, such as '{os.path.join(name, '*' + shards)}'"
            if shards
            else ""
        )
        raise DataError(f"the folder {name} holds no audio files{hint}")
    if others := len(found) - len(files):
        messages.log(f"{others} files in {name} are not named as audio is, and are passed over")
    return Files(name, reading, files, name)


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


def _contents(path: str) -> tuple[list[str], list[str]]:
    """Its files and its subfolders. Hidden ones, such as the ._ twins that macOS leaves, are left out."""
    try:
        with os.scandir(path) as items:
            shown = [item for item in items if item.name[0] != "."]
    except OSError as error:
        raise input_error(f"cannot read the folder {path}", error) from None
    subfolders = [item.path for item in shown if item.is_dir()]
    return [item.path for item in shown if not (subfolders and item.is_dir())], subfolders


def _below(root: str, subfolders: list[str]) -> list[str]:
    """Links to folders are followed, but never back into a folder that they lie in."""
    files: list[str] = []
    waiting: list[tuple[str, tuple[os.stat_result, ...]]] = [(path, (os.stat(root),)) for path in subfolders]
    while waiting:
        path, parents = waiting.pop()
        status = os.stat(path)
        if not any(os.path.samestat(status, parent) for parent in parents):
            found, deeper = _contents(path)
            files += found
            waiting += [(child, (*parents, status)) for child in deeper]
    return files
