"""The locks that keep two jobs from writing one file. On a file system without locks, they do nothing."""

import contextlib
import errno
import fcntl
import os

from featpipe.errors import OutputError

_TAKEN = (errno.EAGAIN, errno.EACCES)
_FAR_BYTE = 1 << 62


class BusyError(OutputError):
    """Another job is writing the file."""

    @classmethod
    def about(cls, name: str) -> "BusyError":
        return cls(f"cannot write {name}: another job is writing it")


def open_locked(path: str, flags: int, name: str) -> int:
    """Open a hidden file, and lock it until the descriptor is closed. `name` is what the user calls it."""
    while True:
        fd = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in _TAKEN:
                os.close(fd)
                raise BusyError.about(name) from None
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(fd), os.lstat(path)):
                return fd
        os.close(fd)  # The job that held the lock renamed or removed the file in the meantime.


def mark_as_growing(fd: int) -> None:
    """Mark a file that is written under its real name. A user may `flock` that name, so this locks one far byte."""
    with contextlib.suppress(OSError):
        fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _FAR_BYTE)


def refuse_if_growing(path: str, name: str) -> None:
    try:
        with open(path, "rb", buffering=0) as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, _FAR_BYTE)
            except OSError as error:
                if error.errno in _TAKEN:
                    raise BusyError.about(name) from None
    except (FileNotFoundError, PermissionError):
        pass
