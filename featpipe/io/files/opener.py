"""The one opener of a corpus's manifests and shards, whether they lie on a disk or at a URL."""

import contextlib
import errno
import os
import re
import stat
from collections.abc import Iterator
from typing import IO

from featpipe.errors import DataError, FeatpipeError, input_error, shown

_URL = re.compile(r"[a-z][a-z0-9+]*://")


def is_url(name: str) -> bool:
    return "://" in name and bool(_URL.match(name))


class InputFile:
    """A file as it was when it was first seen, so that a change during a job is noticed."""

    def __init__(self, name: str) -> None:
        self.name, self.shown, self.is_remote = name, shown(name), is_url(name)
        self.is_gzipped = self.shown.lower().endswith((".gz", ".tgz"))
        self.stamp = self._stamp()  # Its size, its time or version, and its inode; empty for a pipe

    @property
    def size(self) -> int:
        return self.stamp[0] if self.stamp else 0

    @contextlib.contextmanager
    def open(self, *, read_ahead: bool = True) -> Iterator[IO[bytes]]:
        """Its bytes, unpacked if its name says gzip. Without `read_ahead`, a server sends only what is asked for."""
        import gzip
        import zlib

        try:
            with self.open_packed(read_ahead=read_ahead) as file:
                if self.is_gzipped:
                    with gzip.open(file) as unpacked:
                        yield unpacked  # type: ignore[misc]
                else:
                    yield file
                if not self.is_remote:
                    self.check_unchanged(file.fileno())
                elif not read_ahead:  # Blocks that are read ahead have been checked one by one.
                    self.check_unchanged()
        except FeatpipeError:
            raise
        except (OSError, EOFError, zlib.error) as error:
            raise self.failure(error) from None

    def failure(self, error: Exception) -> FeatpipeError:
        """What to raise for a library's error. gzip and pyarrow report damage as an OSError with no errno."""
        if isinstance(error, MemoryError):
            error = OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))
        if getattr(error, "errno", None):
            return input_error(f"cannot read {self.shown}", error)
        return DataError(f"{self.shown} is damaged, cut off or not what its suffix says: {error}")

    def check_unchanged(self, fd: int | None = None) -> None:
        """With `fd`, it checks the file that is open, which stays whole when another is moved to its name."""
        if self._stamp(fd) != self.stamp:
            raise DataError(f"{self.shown} was changed or replaced while the job read it; run the job again")

    def open_packed(self, *, read_ahead: bool = False) -> IO[bytes]:
        """Its bytes as they are stored."""
        if not self.is_remote:
            return open(self.name, "rb")
        from featpipe.io.files.remote import RemoteFile

        return RemoteFile(self.name, self.shown, self.stamp, self.check_unchanged, read_ahead=read_ahead)  # type: ignore[return-value]

    def _stamp(self, fd: int | None = None) -> list[int]:
        if self.is_remote:
            from featpipe.io.files.remote import remote_stamp

            return remote_stamp(self.name, self.shown)
        try:
            status = os.stat(self.name if fd is None else fd)
        except (OSError, ValueError) as error:
            raise input_error(f"cannot read {self.shown}", error) from None
        return [status.st_size, status.st_mtime_ns, status.st_ino] if stat.S_ISREG(status.st_mode) else []
