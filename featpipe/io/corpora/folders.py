"""Audio files that no list names: one file, those of a folder and its subfolders, or those that a pattern matches."""

import functools
import itertools
import os
from collections.abc import Iterator

import numpy as np

from featpipe.errors import DataError, input_error
from featpipe.io import limits
from featpipe.io.corpora.keys import key_of
from featpipe.io.corpora.settings import Reading
from featpipe.io.corpora.source import SAMPLE, Estimate, Source, refuse_fields
from featpipe.io.files.stamps import file_stamps
from featpipe.io.formats.values import Opener
from featpipe.io.listing import Listing
from featpipe.io.tables.reader import Entry


class FilesSource(Source):
    """`files` all lie below `root`."""

    def __init__(self, name: str, reading: Reading, files: list[str], root: str = "") -> None:
        super().__init__(name, reading)
        refuse_fields(name, reading)
        self._opener = Opener("audio", allow_commands=False, raw=reading.raw)
        if reading.options.path_keys:
            keys = [key_of(file[len(root) :].lstrip("/"), whole_path=True) for file in files]
        else:
            keys = list(map(key_of, files))
        self._keys, self._files, self._taken = ["stdin"] if files == ["-"] else keys, files, 0
        if len(set(keys)) < len(keys):
            self._refuse_shared_key()

    def take(self, count: int, nbytes: int) -> Listing | None:
        part = slice(self._taken, self._taken + count)
        keys, files, self._taken = self._keys[part], self._files[part], part.stop
        entries = list(zip(keys, files, strict=True))
        return Listing.of(files, keys, entries=entries, make_entry=self._entry) if keys else None

    def estimate(self) -> Estimate:
        sample = self._files[:: len(self._files) // SAMPLE + 1]
        sizes = np.maximum(file_stamps(sample)[:, 0], 0).tolist()
        return Estimate.from_sample(len(self._files), list(zip(sample, sizes, strict=True)))

    def _entry(self, key: str, file: str) -> Entry:
        return Entry(key, "" if file == self.name else self.name, functools.partial(self._opener, file), file)

    def _refuse_shared_key(self) -> None:
        seen: dict[str, str] = {}
        for key, file in zip(self._keys, self._files, strict=True):
            if (other := seen.setdefault(key, file)) != file:
                apart = os.path.dirname(other) != os.path.dirname(file) and not self.reading.options.path_keys
                advice = "pass --path-keys=true to make keys of the paths" if apart else "list them in a wav.scp"
                raise DataError(f"{other} and {file} would share the key {key}; {advice}")


def files_in(folder: str, *, recursive: bool) -> list[str]:
    """Hidden files and folders, such as the ._ twins that macOS leaves, are left out."""
    files = list(itertools.islice(_walk(folder, recursive, ()), limits.MAX_KEYS + 1))
    limits.check_key_count(len(files), folder)
    return files


def _walk(folder: str, recursive: bool, parents: tuple[tuple[int, int], ...]) -> Iterator[str]:
    """Links to folders are followed, but never back into one of `parents`, which are devices and inodes."""
    subfolders = []
    try:
        status = os.stat(folder)
        if (identity := (status.st_dev, status.st_ino)) in parents:
            return
        with os.scandir(folder) as items:
            for item in items:
                if item.name[0] != "." and item.is_dir():
                    subfolders.append(item.path)
                elif item.name[0] != ".":
                    yield item.path
    except OSError as error:
        raise input_error(f"cannot read the folder {folder}", error) from None
    for subfolder in subfolders if recursive else ():
        yield from _walk(subfolder, recursive, (*parents, identity))
