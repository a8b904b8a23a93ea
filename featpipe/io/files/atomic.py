"""A regular file that is written under a hidden name beside its own, and renamed when it is complete."""

import contextlib
import errno
import os
import zlib
from collections.abc import Sequence

from featpipe.errors import OutputError
from featpipe.io.files.buffers import Buffer
from featpipe.io.files.locks import BusyError, mark_as_growing, open_locked, refuse_if_growing
from featpipe.io.files.output import Output, write_error

_MAX_STEM_BYTES = 200  # File systems allow 255 for a name.
_MOST_SYNCED_ONE_BY_ONE = 1000  # Each takes a few milliseconds.


def partial_name(target: str, *, resumable: bool) -> str:
    """The same for every attempt, so that a rerun clears away what `kill -9` left."""
    folder, stem = os.path.split(os.fsencode(target))
    if len(stem) > _MAX_STEM_BYTES:
        stem = b"%s-%08x" % (stem[:_MAX_STEM_BYTES], zlib.crc32(stem))
    return os.fsdecode(os.path.join(folder, b".%s.%s" % (stem, b"resume" if resumable else b"partial")))


def force_to_disk(paths: Sequence[str]) -> None:
    """Return when these files would survive a power cut."""
    if len(paths) > _MOST_SYNCED_ONE_BY_ONE:
        os.sync()
        return
    for path in paths:
        try:
            fd = os.open(path, os.O_WRONLY)
            try:
                os.fsync(fd)
            finally:
                os.close(fd)
        except OSError as error:
            if error.errno != errno.EINVAL:  # Some file systems cannot do it.
                raise write_error(path, error) from None


class PartialFile(Output):
    """Becomes `target`, a path with no symbolic link in it, on `publish`. It is locked for as long as it is open.

    With `in_place` that happens on the first write, so that a job which fails sooner harms no earlier file.
    With `resume_at` it goes on from that offset of an earlier attempt, and is itself kept for a later one.
    """

    seekable = True
    replaces = False  # Whether its name had a file when it was opened

    def __init__(self, name: str, target: str, *, in_place: bool, resume_at: int | None) -> None:
        self.target = target
        self._in_place = in_place
        self._resumable = resume_at is not None
        self._path: str | None = partial_name(target, resumable=self._resumable)
        self._closed_as: tuple[int, int] | None = None
        fd = _create(self._path, name) if resume_at is None else open_locked(self._path, os.O_WRONLY | os.O_CREAT, name)
        super().__init__(name, fd, position=resume_at or 0)
        try:
            self._leftover = self._check_other_writers()
            self._inherit_permissions()
            if resume_at is not None:
                self._go_to(resume_at)
        except BaseException:
            self._resumable = self._resumable and os.fstat(fd).st_size > 0
            self.abandon()
            raise
        if in_place:
            mark_as_growing(fd)

    def settle(self) -> None:
        """Bring out any error that closing would, and keep the lock. Network file systems report a full disk then."""
        if self._fd >= 0:
            self.flush()
            try:
                os.close(os.dup(self._fd))
            except OSError as error:
                raise self._error(error) from None
        elif self._path is not None and self._closed_as != _identity(self._path):
            raise BusyError.about(self.name)

    @property
    def hidden_path(self) -> str | None:
        """None once it is published."""
        return self._path

    @property
    def stamp(self) -> int:
        """When it was last written, in nanoseconds, once it is closed."""
        return self._closed_as[1] if self._closed_as else 0

    def publish(self) -> None:
        if self._path is not None:
            try:
                os.replace(self._path, self.target)
            except OSError as error:
                raise write_error(self.name, error) from None
            self._path = None
            if self._leftover:
                with contextlib.suppress(OSError):
                    os.unlink(self._leftover)

    def is_waiting(self) -> bool:
        """Whether it is still under its hidden name. The disk is asked, since a signal may have cut `publish` short."""
        return self._path is not None and os.path.exists(self._path)

    def remove_earlier(self) -> None:
        """Remove the file that this one will replace."""
        if self._path is not None:
            with contextlib.suppress(OSError):
                os.unlink(self.target)

    def close(self) -> None:
        """A job with a file for each key cannot keep them all locked, so `settle` checks for another writer instead."""
        if self._fd >= 0:
            super().close()
            self._closed_as = _identity(self._path) if self._path else None

    def abandon(self) -> None:
        if self._path is not None and not self._resumable:
            with contextlib.suppress(OSError):
                if self._fd >= 0 or self._closed_as in (None, _identity(self._path)):
                    os.unlink(self._path)
        super().abandon()

    def _check_other_writers(self) -> str | None:
        """Jobs with and without --resume use different hidden names. Returns the other one, if it is left over."""
        refuse_if_growing(self.target, self.name)
        other = partial_name(self.target, resumable=not self._resumable)
        try:
            os.close(open_locked(other, os.O_WRONLY, self.name))
        except (FileNotFoundError, PermissionError):
            return None
        return other

    def _inherit_permissions(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            earlier = os.stat(self.target)
            self.replaces = True
            for owner in (-1, earlier.st_uid):  # Any member may set the group, and only root the owner.
                with contextlib.suppress(OSError):
                    os.fchown(self._fd, owner, earlier.st_gid)
            with contextlib.suppress(OSError):
                os.fchmod(self._fd, earlier.st_mode & 0o777)

    def _go_to(self, offset: int) -> None:
        size = os.fstat(self._fd).st_size
        if size < offset:
            raise OutputError(
                f"cannot resume {self.name}: {self._path} is missing or cut short; run again without --resume"
            )
        if size > offset:
            os.ftruncate(self._fd, offset)
        os.lseek(self._fd, offset, os.SEEK_SET)

    def _send(self, buffers: Sequence[Buffer], size: int) -> None:
        super()._send(buffers, size)
        if self._in_place:
            self.publish()


def _create(path: str, name: str) -> int:
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    while True:
        with contextlib.suppress(FileExistsError):
            return open_locked(path, flags, name)
        with contextlib.suppress(FileNotFoundError), open(open_locked(path, os.O_WRONLY, name), "wb", buffering=0):
            os.unlink(path)  # A job that was killed left it.


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns
