"""The outputs of a table other than an archive: a file for each key, and the scp that points into archives."""

import functools
import os
import re
from collections.abc import Callable, Sequence

from featpipe.errors import DataError, OutputError
from featpipe.io import limits
from featpipe.io.files.atomic import PartialFile, partial_name
from featpipe.io.files.buffers import Buffer
from featpipe.io.files.lines import read_lines, words
from featpipe.io.files.output import Output
from featpipe.io.files.stamps import file_stamps
from featpipe.io.files.transaction import Outputs
from featpipe.io.formats.forms import EncodedBatch, key_label
from featpipe.io.tables.specifiers import Wspecifier

_OFFSET = re.compile(r"^[^|].*:\d+(\[.*\])?$")
_SCP_HINT = "scp: alone reads where each key goes, and ark,scp:FILE.ark,FILE.scp makes an archive with its list"


class FilePerKey:
    """A file for each key. In place of an offset, each has its modification time, which `holds` checks.

    If `resumable`, files that are finished stay under their hidden names when the job fails.
    """

    def __init__(self, spec: Wspecifier, outputs: Outputs, *, in_place: bool = False, resumable: bool = False) -> None:
        self._outputs, self._in_place, self._resumable = outputs, in_place, resumable
        self._folder = spec.npy and os.path.realpath(spec.npy)
        self._name = functools.partial(npy_path, spec.npy) if spec.npy else _listed_names(spec, outputs.allow_commands)

    def write(self, batch: EncodedBatch) -> list[int]:
        """Write whole entries, and return the time of each."""
        values = batch.values()
        stamps = self._write_natively(batch.keys, values)
        for row in [row for row, stamp in enumerate(stamps) if stamp < 0]:
            output = self.start(batch.keys[row])
            output.write(*values[row])
            stamps[row] = self.finish(output)
        return stamps

    def start(self, key: str) -> Output:
        """Open the file of one entry, which the caller writes and then gives to `finish`."""
        key_label(key)  # This raises for an illegal key.
        return self._outputs.open(self._name(key), resume_at=0 if self._resumable else None)

    def finish(self, output: Output) -> int:
        output.close()
        if self._in_place and isinstance(output, PartialFile):
            output.publish()
        self._outputs.set_aside(output)
        return output.stamp if isinstance(output, PartialFile) else -1

    def holds(self, keys: Sequence[str], stamps: Sequence[int]) -> bool:
        """Whether an earlier attempt's files are all there, hidden or published. Released journals have stamps of 0."""
        names = list(map(self._name, keys))
        hidden, published = (file_stamps(column)[:, 1] for column in (list(map(_hidden, names)), names))
        return all(
            stamp == -1 or stamp == (shown if kept < 0 else kept) or (stamp == 0 and shown >= 0)
            for stamp, kept, shown in zip(stamps, hidden.tolist(), published.tolist(), strict=True)
        )

    def adopt(self, keys: Sequence[str]) -> None:
        """Publish the hidden files of an earlier attempt together with this one's."""
        names = list(map(self._name, keys))
        for name, size in zip(names, file_stamps(list(map(_hidden, names)))[:, 0].tolist(), strict=True):
            if size >= 0:
                (output := self._outputs.open(name, resume_at=size)).close()
                self._outputs.set_aside(output)

    def _write_natively(self, keys: Sequence[str], values: list[list[Buffer]]) -> list[int]:
        """The stamps of the .npy files that are new, and -1 for the others."""
        if not self._folder or self._in_place or set(map(len, values)) != {2}:
            return [-1] * len(keys)
        from featpipe.io.files.new_files import NewFiles

        files = NewFiles(self._folder, list(map(_npy_name, keys)), resumable=self._resumable)
        return self._outputs.write_new(files, values)


def _hidden(name: str) -> str:
    return partial_name(os.path.realpath(name), resumable=True)


def npy_path(folder: str, key: str) -> str:
    """For the wspecifier `npy:FOLDER`."""
    folder = os.path.join(os.curdir, folder) if folder.startswith("|") else folder
    return os.path.join(folder, _npy_name(key))


def _npy_name(key: str) -> str:
    """With its slashes escaped, no key can leave the folder."""
    return key.replace("/", "%2F") + ".npy"


def _listed_names(spec: Wspecifier, allow_commands: bool) -> Callable[[str], str]:
    """For the wspecifier `scp:LIST`, where each line gives a key and the file or command that gets its value."""
    scp, names = spec.scp or "", dict[str, str]()
    try:
        for number, line in read_lines(scp, allow_commands=allow_commands):
            key, *rest = words(line, 1)
            if not rest:
                raise DataError("expected a key and where to write it", where=f"{scp} line {number}")
            if _OFFSET.search(rest[0]):
                raise DataError("cannot write into an archive", where=f"{scp} line {number}")
            if key in names:
                raise DataError(f"{key} is listed twice", where=f"{scp} line {number}")
            limits.check_key_count(number, scp)
            names[key] = rest[0]
    except DataError as error:
        raise DataError(f"{error.cause}; {_SCP_HINT}", where=error.where) from None

    def name_of(key: str) -> str:
        if key not in names and not spec.permissive:
            raise OutputError(f"{scp} does not say where to write {key}; {_SCP_HINT}")
        return names.get(key, os.devnull)

    return name_of


class ScpWriter:
    """An scp that points into one or several archives."""

    def __init__(self, wxfilename: str, outputs: Outputs, *, in_place: bool = False) -> None:
        self.output = outputs.open(wxfilename, in_place=in_place, index=True)

    def write(self, keys: Sequence[str], archives: Sequence[str] | str, offsets: Sequence[int]) -> None:
        """`archives` names the archive of each key, or the one archive of them all."""
        names = [archives] * len(keys) if isinstance(archives, str) else archives
        lines = [f"{key} {name}:{offset}\n" for key, name, offset in zip(keys, names, offsets, strict=True)]
        self.output.write("".join(lines).encode("utf-8", "surrogateescape"))
