"""Where the entries of a table go: one after another into an archive, or each into a file of its own."""

import os
import re
from collections.abc import Sequence
from typing import Protocol

from featpipe.errors import DataError, OutputError
from featpipe.io.files.atomic import PartialFile
from featpipe.io.files.lines import read_lines, words
from featpipe.io.files.output import Output
from featpipe.io.files.transaction import Outputs
from featpipe.io.formats.forms import Prepared, key_label

_OFFSET = re.compile(r"^[^|].*:\d+(\[.*\])?$")
_LISTING_HINT = "scp: alone reads where each key goes, and ark,scp:FILE.ark,FILE.scp makes an archive with its list"


class Destination(Protocol):
    def write(self, prepared: Prepared) -> list[int]:
        """Write whole entries, and return the offset of each value."""

    def start(self, key: str) -> Output:
        """Begin an entry, whose value the caller then writes to the result."""

    def finish(self, output: Output) -> None:
        """End the entry that `start` began."""


class Archive:
    def __init__(self, output: Output) -> None:
        self.output = output

    def write(self, prepared: Prepared) -> list[int]:
        start = self.output.tell()
        self.output.write_sized(prepared.buffers, prepared.size)
        return [start + offset for offset in prepared.offsets]

    def start(self, key: str) -> Output:
        self.output.write(key_label(key))
        return self.output

    def finish(self, output: Output) -> None:
        pass


class _Files:
    def __init__(self, outputs: Outputs, *, in_place: bool) -> None:
        self._outputs = outputs
        self._in_place = in_place

    def write(self, prepared: Prepared) -> list[int]:
        for key, value in zip(prepared.keys, prepared.values(), strict=True):
            output = self.start(key)
            output.write(*value)
            self.finish(output)
        return [0] * len(prepared.keys)

    def start(self, key: str) -> Output:
        key_label(key)  # Refuses what is no key
        return self._outputs.open(self._name(key))

    def finish(self, output: Output) -> None:
        output.close()
        if self._in_place and isinstance(output, PartialFile):
            output.publish()

    def _name(self, key: str) -> str:
        raise NotImplementedError


class ListedFiles(_Files):
    """The wspecifier `scp:LIST`, where each line gives a key and the place for its value."""

    def __init__(self, listing: str, outputs: Outputs, *, permissive: bool, in_place: bool) -> None:
        super().__init__(outputs, in_place=in_place)
        self._listing = listing
        self._permissive = permissive
        self._names: dict[str, str] = {}
        try:
            lines = list(read_lines(listing, allow_commands=outputs.allow_commands))
        except DataError as error:
            raise DataError(f"{error}; {_LISTING_HINT}") from None
        for number, line in lines:
            fields = words(line, 1)
            if len(fields) != 2:
                raise DataError(f"{listing} line {number}: expected a key and the place to write it")
            if _OFFSET.search(fields[1]):
                raise DataError(f"{listing} line {number}: cannot write into an archive; {_LISTING_HINT}")
            if fields[0] in self._names:
                raise DataError(f"{listing} line {number}: {fields[0]} is listed twice")
            self._names[fields[0]] = fields[1]

    def _name(self, key: str) -> str:
        name = self._names.get(key, os.devnull if self._permissive else None)
        if name is None:
            raise OutputError(f"{self._listing} does not say where to write {key}; {_LISTING_HINT}")
        return name


class NpyFolder(_Files):
    """The wspecifier `npy:FOLDER`."""

    def __init__(self, folder: str, outputs: Outputs, *, in_place: bool) -> None:
        super().__init__(outputs, in_place=in_place)
        self._folder = os.path.join(os.curdir, folder) if folder.startswith("|") else folder
        outputs.make_folder(folder)

    def _name(self, key: str) -> str:
        # With its slashes escaped, no key can leave the folder.
        return os.path.join(self._folder, key.replace("/", "%2F") + ".npy")


class Index:
    """An scp that points into one or several archives."""

    def __init__(self, wxfilename: str, outputs: Outputs, *, in_place: bool = False) -> None:
        self.output = outputs.open(wxfilename, in_place=in_place, index=True)

    def write(self, keys: Sequence[str], archives: Sequence[str] | str, offsets: Sequence[int]) -> None:
        """`archives` names the archive of each key, or the one archive of them all."""
        names = [archives] * len(keys) if isinstance(archives, str) else archives
        lines = [f"{key} {name}:{offset}\n" for key, name, offset in zip(keys, names, offsets, strict=True)]
        self.output.write("".join(lines).encode("utf-8", "surrogateescape"))
