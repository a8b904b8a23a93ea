"""Audio files that no list names: one file, those of a folder and its subfolders, or those that a pattern matches."""

import contextlib
import fnmatch
import functools
import glob
import itertools
import os
import re
from collections.abc import Iterable, Iterator

import numpy as np

from featpipe.common import messages
from featpipe.errors import DataError, FeatpipeError, input_error
from featpipe.io.corpora.source import SAMPLE, Estimate, Listing, Reading, Source
from featpipe.io.files.key_map import KeyMap
from featpipe.io.files.spooled_list import SpooledList, groups_of, in_order
from featpipe.io.files.stamps import file_stamps
from featpipe.io.formats.values import Opener
from featpipe.io.places import Places
from featpipe.io.tables.reader import Entry
from featpipe.io.tables.specifiers import named_as_audio, named_as_raw

_NOT_IN_KEY = re.compile(r"[\x00-\x20\x7f]")
_FILES_AT_ONCE = 1 << 14
Folder = tuple[str, tuple[tuple[int, int], ...]]  # Its path, and the device and inode of each that it lies in


class Files(Source):
    """`files` all lie below `root`."""

    def __init__(self, name: str, reading: Reading, files: Iterable[str], root: str = "") -> None:
        super().__init__(name, reading)
        self._opener = Opener("audio", allow_commands=False, raw=reading.raw)
        self._files = KeyMap[str](reading.threads)
        for group in groups_of(files, _FILES_AT_ONCE):
            below = [file[len(root) :].lstrip("/") for file in group] if reading.path_keys else group
            keys = [key_of(file, whole_path=reading.path_keys) for file in below] if group != ["-"] else ["stdin"]
            if self._files.add_many(keys, group) is not None:
                self._refuse_shared_key(keys, group)
        self._untaken = self._files.pairs()

    def take(self, count: int, nbytes: int) -> Listing | None:
        if not (pairs := list(itertools.islice(self._untaken, count))):
            return None
        keys, files = map(list, zip(*pairs, strict=True))
        return Listing(keys, Places.of(files), pairs, self._entry, files)

    def estimate(self) -> Estimate:
        sample = [file for _, file in itertools.islice(self._files.pairs(), 0, None, len(self._files) // SAMPLE + 1)]
        sizes = np.maximum(file_stamps(sample)[:, 0], 0).tolist()
        return Estimate.from_sample(len(self._files), list(zip(sample, sizes, strict=True)))

    def _entry(self, key: str, file: str) -> Entry:
        return Entry(key, self.name, functools.partial(self._opener, file), file)

    def _refuse_shared_key(self, keys: list[str], files: list[str]) -> None:
        for key, file in zip(keys, files, strict=True):
            if (other := self._files.setdefault(key, file)) != file:
                apart = os.path.dirname(other) != os.path.dirname(file) and not self.reading.path_keys
                advice = "pass --path-keys=true to make keys of the paths" if apart else "list them in a wav.scp"
                raise DataError(f"{other} and {file} would share the key {key}; {advice}")


def folder(name: str, reading: Reading) -> Files:
    """Subfolders are searched if that is asked for, or if the folder has no audio of its own."""
    is_wanted = functools.lru_cache(named_as_raw if reading.raw else named_as_audio)
    files, others, subfolders = SpooledList[str](), SpooledList[str](), SpooledList[Folder]()

    def add(found: Iterable[str]) -> None:
        for file in found:
            (files if is_wanted(suffix_of(file)) else others).append(file)

    add(_contents((name, ()), subfolders))
    if files and subfolders and not reading.recursive:
        example = os.path.basename(min(subfolders)[0])
        messages.warn(f"the subfolders of {name}, such as {example}, are not searched; --recursive=true would")
    else:
        add(_below(subfolders))
    if not files:
        raise DataError(f"the folder {name} {_why_no_audio(name, reading, others)}")
    if others:
        messages.log(f"{len(others)} files in {name} are not named as audio is, and are passed over")
    return Files(name, reading, in_order(files, os.fsencode), name)


def matching(pattern: str) -> Iterator[str]:
    """What `glob.iglob` gives. That would hold all the names of a folder, so it only finds the folders."""
    folders, name = os.path.split(pattern)
    if not glob.has_magic(name):
        yield from glob.iglob(pattern, recursive=True)
        return
    if name == "**":
        folders, name = pattern, "*"
    here = [""] if set(folders.split("/")) <= {"", "**"} and not os.path.isabs(folders) else []  # glob leaves it out.
    fits = re.compile(("" if name[0] == "." else r"(?!\.)") + fnmatch.translate(name)).match
    for path in itertools.chain(here, glob.iglob(os.path.join(folders, ""), recursive=True)):
        with contextlib.suppress(OSError), os.scandir(path or os.curdir) as items:
            yield from (path + item.name for item in items if fits(item.name))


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


def _why_no_audio(name: str, reading: Reading, found: Iterable[str]) -> str:
    if reading.raw:
        return "holds no .raw or .pcm files; list other names in a wav.scp"
    if any(map(named_as_raw, found)):
        return "seems to hold bare samples; describe them with --raw and --raw-rate"
    if shards := next((suffix_of(file) for file in found if file.endswith((".tar", ".parquet"))), None):
        pattern = os.path.join(name, "*" + shards)
        return f"holds no audio files; for its shards, give a pattern in quotes, such as '{pattern}'"
    return "holds no audio files"


def _contents(folder: Folder, subfolders: SpooledList[Folder]) -> Iterator[str]:
    """Gives its files, and adds to `subfolders`. Hidden ones, such as the ._ twins that macOS leaves, are left out.

    Links to folders are followed, but never back into a folder that they lie in.
    """
    path, parents = folder
    try:
        status = os.stat(path)
        if (identity := (status.st_dev, status.st_ino)) in parents:
            return
        with os.scandir(path) as items:
            for item in items:
                if item.name[0] != "." and item.is_dir():
                    subfolders.append((item.path, (*parents, identity)))
                elif item.name[0] != ".":
                    yield item.path
    except FeatpipeError:  # Of the temporary file
        raise
    except OSError as error:
        raise input_error(f"cannot read the folder {path}", error) from None


def _below(folders: SpooledList[Folder]) -> Iterator[str]:
    while folders:
        level, folders = folders, SpooledList()
        for each in level:
            yield from _contents(each, folders)
