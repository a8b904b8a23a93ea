"""A regular file that is written under a hidden name beside its own, and renamed when it is complete."""

import contextlib
import errno
import fcntl
import os
import zlib
from collections.abc import Sequence

from featpipe.errors import OutputError
from featpipe.io.files.buffers import Buffer
from featpipe.io.files.output import Output, write_error

_MAX_STEM_BYTES = 200  # File systems allow 255 for a name.


def partial_name(target: str, *, resumable: bool) -> str:
    """The same for every attempt, so that a rerun clears away what `kill -9` left."""
    folder, stem = os.path.split(os.fsencode(target))
    if len(stem) > _MAX_STEM_BYTES:
        stem = b"%s-%08x" % (stem[:_MAX_STEM_BYTES], zlib.crc32(stem))
    return os.fsdecode(os.path.join(folder, b".%s.%s" % (stem, b"resume" if resumable else b"partial")))


class PartialFile(Output):
    """Becomes `target`, a path with no symbolic link in it, on `publish`.

    With `in_place` that happens on the first write, so that a job which fails sooner harms no earlier file.
    With `resume_at` it goes on from that offset of an earlier attempt, and is itself kept for a later one.
    """

    seekable = True

    def __init__(self, name: str, target: str, *, in_place: bool, resume_at: int | None) -> None:
        self.target = target
        self._in_place = in_place
        self._resumable = resume_at is not None
        self._path: str | None = partial_name(target, resumable=self._resumable)
        fd = _create(self._path, name) if resume_at is None else _reopen(self._path, name, resume_at)
        super().__init__(name, fd, position=resume_at or 0)

    def publish(self) -> None:
        if self._path is not None:
            try:
                os.replace(self._path, self.target)
            except OSError as error:
                raise write_error(self.name, error) from None
            self._path = None

    def is_waiting(self) -> bool:
        """Whether it is still under its hidden name. The disk is asked, since a signal may have cut `publish` short."""
        return self._path is not None and os.path.exists(self._path)

    def remove_earlier(self) -> None:
        """Remove the file that this one will replace."""
        if self._path is not None:
            with contextlib.suppress(OSError):
                os.unlink(self.target)

    def abandon(self) -> None:
        if self._path is not None and not self._resumable:
            with contextlib.suppress(OSError):
                os.unlink(self._path)
        super().abandon()

    def _send(self, buffers: Sequence[Buffer], size: int) -> None:
        super()._send(buffers, size)
        if self._in_place:
            self.publish()


def _create(path: str, name: str) -> int:
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    try:
        return _locked(os.open(path, flags, 0o666), name)
    except FileExistsError:
        os.close(_locked(os.open(path, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK), name))
        os.unlink(path)
        return _locked(os.open(path, flags, 0o666), name)


def _reopen(path: str, name: str, offset: int) -> int:
    fd = _locked(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666), name)
    if os.fstat(fd).st_size < offset:
        os.close(fd)
        raise OutputError(f"cannot resume {name}: {path} is missing or cut short; run again without --resume")
    os.ftruncate(fd, offset)
    os.lseek(fd, offset, os.SEEK_SET)
    return fd


def _locked(fd: int, name: str) -> int:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.EACCES):  # Any other error means a file system without locks.
            os.close(fd)
            raise OutputError(f"cannot write {name}: another job is writing it") from None
    return fd
