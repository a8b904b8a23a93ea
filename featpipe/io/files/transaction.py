"""The outputs of one job: all of its files appear when it succeeds, and none when it fails."""

import contextlib
import errno
import itertools
import os
import re
import stat
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Self

from featpipe.errors import OptionError, OutputError
from featpipe.io.files.atomic import PartialFile, force_to_disk
from featpipe.io.files.buffers import Buffer
from featpipe.io.files.commands import ShellCommand, widen_pipe
from featpipe.io.files.output import CommandOutput, Output, write_error

if TYPE_CHECKING:
    from featpipe.io.files.new_files import NewFiles

_STANDARD = {"": 1, "-": 1, "/dev/stdout": 1, "/dev/stderr": 2}


class Outputs:
    """A context manager that publishes what was opened through it on a clean exit, and discards it on an exception.

    A file that replaces an earlier one reaches the disk before it gets its name, so that a power cut leaves one of the
    two. With `durable`, every file does.
    """

    def __init__(self, *, allow_commands: bool = True, durable: bool = False, strict: bool = True) -> None:
        self.strict = strict  # Whether a writer refuses what Kaldi only warns of
        self.allow_commands = allow_commands
        self.durable = durable
        self._data: list[Output] = []
        self._indexes: list[Output] = []
        self._targets: set[str] = set()
        self._finished: dict[str, PartialFile] = {}  # By their targets
        self._lock = threading.Lock()  # For those two. The tables of a job may be written by different threads.
        self._new: list[NewFiles] = []
        self._folders: list[str] = []
        self._obsolete: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        try:
            if kind is None:
                self.publish()
        finally:
            self.discard()

    def open(
        self, wxfilename: str, *, in_place: bool = False, index: bool = False, resume_at: int | None = None
    ) -> Output:
        """Open a file, `-` or `| command`. It need not be closed.

        An `index`, such as an scp, points into the other outputs, and so comes out after them even through a pipe.
        `resume_at` (0 at first) makes a file outlast a failure, hidden, for another attempt to go on from there.
        """
        if "\0" in wxfilename:
            raise OptionError(f"{wxfilename!r} cannot be the name of an output")
        try:
            output = self._open(wxfilename, in_place, index and not in_place, resume_at)
        except OSError as error:
            raise write_error(wxfilename, error) from None
        (self._indexes if index else self._data).append(output)
        return output

    def write_new(self, files: "NewFiles", values: Sequence[Sequence[Buffer]]) -> list[int]:
        """Write the files, and return their stamps. One that gets -1 is left to `open`."""
        targets = set(files.targets)
        with self._lock:
            is_repeated = len(targets) < len(files.targets) or not self._finished.keys().isdisjoint(targets)
            if self.durable or is_repeated or not self._targets.isdisjoint(targets):
                return [-1] * len(files.targets)
            self._targets |= targets
            self._new.append(files)
        stamps = files.write(values)
        with self._lock:
            self._targets.difference_update(itertools.compress(files.targets, stamps < 0))
        return stamps.tolist()

    def make_folder(self, name: str) -> None:
        """Make the folder if it is missing. A job that fails removes it again."""
        if not os.path.isdir(name):
            try:
                os.mkdir(name)
            except OSError as error:
                raise write_error(name, error) from None
            self._folders.append(name)

    def set_aside(self, output: Output) -> None:
        """For a closed output that will not be touched again. A table with a file for each key may have millions."""
        if isinstance(output, PartialFile):
            with self._lock:
                self._finished[output.target] = output
                self._targets.remove(output.target)
        self._data.remove(output)

    def remove_obsolete(self, name: str) -> None:
        """Remove the file `name` when the outputs are published, unless it is one of them."""
        self._obsolete.append(name)

    def replaced(self) -> set[str]:
        """The real paths of the files that `publish` would replace or remove."""
        targets = {file.target for file in self._files() if file.replaces and file.hidden_path}
        return targets | set(map(os.path.realpath, filter(os.path.isfile, self._obsolete)))

    def publish(self) -> None:
        everything = self._data + self._indexes
        # Whatever can fail comes before the first rename. Files close last, as that ends their locks.
        for output in everything:
            output.flush()
        for output in everything:
            if not output.seekable and not output.held:
                output.close()
        for file in self._files():
            file.settle()
        for files in self._new:
            files.settle()
        force_to_disk([file.hidden_path for file in self._to_sync() if file.hidden_path])
        for name in self._obsolete:  # First, since on some file systems A.npy is another name for a new a.npy.
            if os.path.isfile(name) and os.path.realpath(name) not in self._finished:
                _remove(name)
        try:
            self._rename(lambda _: True)
        except BaseException as error:
            if not isinstance(error, OSError):  # After a signal, a whole new set is better than half of one.
                self._rename(PartialFile.is_waiting, again=True)
            raise
        for output in everything:
            output.close()
        self._forget()

    def discard(self) -> None:
        for output in self._everything():
            output.abandon()
        for files in self._new:
            files.abandon()
        for folder in self._folders:
            with contextlib.suppress(OSError):
                os.rmdir(folder)
        self._forget()

    def _forget(self) -> None:
        self._data, self._indexes, self._targets, self._finished, self._folders = [], [], set(), {}, []
        self._obsolete, self._new = [], []

    def _everything(self) -> Iterator[Output]:
        return itertools.chain(self._finished.values(), self._data, self._indexes)

    def _files(self) -> Iterator[PartialFile]:
        return (output for output in self._everything() if isinstance(output, PartialFile))

    def _to_sync(self) -> list[PartialFile]:
        """Also the new archives beside a replaced file, since a replaced scp may point into them."""
        if not (replacing := [file for file in self._files() if file.replaces or self.durable]):
            return []
        beside = [output for output in self._data if isinstance(output, PartialFile)]
        return list(dict.fromkeys(replacing + beside))

    def _rename(self, wanted: Callable[[PartialFile], bool], *, again: bool = False) -> None:
        for index in self._indexes:  # An earlier scp must not be seen pointing into a new archive.
            if isinstance(index, PartialFile) and wanted(index):
                index.remove_earlier()
        for files in self._new:
            files.publish(again=again)
        for file in filter(wanted, self._files()):
            file.publish()

    def _open(self, name: str, in_place: bool, held: bool, resume_at: int | None) -> Output:
        if name.startswith("|"):
            command = ShellCommand(name[1:], writes=True, allow_commands=self.allow_commands)
            return CommandOutput(command, held=held)
        if name.rstrip().endswith("|"):
            raise OptionError(f"'{name}' is a command to read from; one to write to begins with '|'")
        if (fd := _descriptor(name)) is not None:
            return _stream("standard output" if fd == 1 else name, os.dup(fd), held)
        with contextlib.suppress(FileNotFoundError):
            if not stat.S_ISREG(os.stat(name).st_mode):
                return _stream(name, os.open(name, os.O_WRONLY), held)
            if not os.access(name, os.W_OK):  # A rename would replace even a file that its owner has protected.
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        if name.endswith("/"):
            raise OSError(errno.EISDIR, "it names a folder")
        target = os.path.realpath(name)
        with self._lock:
            if target in self._targets or target in self._finished:
                raise OptionError(f"{name} would be written twice; give each output a name of its own")
            self._targets.add(target)
        return PartialFile(name, target, in_place=in_place, resume_at=resume_at)


def _remove(name: str) -> None:
    try:
        os.unlink(name)
    except OSError as error:
        raise OutputError(f"cannot remove {name}, which is out of date: {error.strerror}") from None


def _descriptor(name: str) -> int | None:
    """The open descriptor that `name` stands for. Even if it leads to a regular file, that is the shell's."""
    match = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d{1,6})", name) if "/fd/" in name else None
    return int(match[1]) if match else _STANDARD.get(name)


def _stream(name: str, fd: int, held: bool) -> Output:
    widen_pipe(fd)
    # No program reads a device, and writing at once shows a failure before any file is replaced.
    return Output(name, fd, held=held and not stat.S_ISCHR(os.fstat(fd).st_mode))
