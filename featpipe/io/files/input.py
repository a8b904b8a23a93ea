"""Kaldi's names for things to read: a file, `file:offset`, `command |`, or `-` for standard input."""

import contextlib
import os
import re
import select
import stat
from typing import Self

import numpy as np

from featpipe.errors import DataError, input_error
from featpipe.io import limits
from featpipe.io.files.buffers import CLOSED, Buffer, ByteRange, File, Held, Store, bytes_of
from featpipe.io.files.commands import PIPE_BYTES, ShellCommand, standard_readers, widen_pipe
from featpipe.io.files.spool import Spool

HEADER_BYTES = 512  # The first read after a seek is small, as often only a header is wanted. Later reads grow.
BUFFER_BYTES = 1 << 16
_NOT_SPACE = re.compile(rb"\S")


class CommandFailed(DataError):
    """Its cause names the command."""


class Closing:
    """A block that ends well calls `close`, which may raise. One that fails calls `abort`, so its error stands."""

    def close(self) -> None:
        raise NotImplementedError

    def abort(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure:
            self.abort()
        else:
            self.close()


class Input(Closing):
    """A buffered reader. It never waits for more bytes than were asked for, so live pipes work."""

    fd: int | None = None  # Of a regular file.
    for_whole_matrices = False  # If so, a value past the limit for those is refused before it is copied from a pipe.
    read_ahead = 0  # The fewest bytes to ask the system for at a time

    def __init__(self, name: str, position: int = 0) -> None:
        self.name = name
        self._buffer, self._at = b"", 0
        self._next = position  # Of the byte after the buffer.
        self._ahead = HEADER_BYTES

    def tell(self) -> int:
        return self._next - len(self._buffer) + self._at

    def peek(self, count: int) -> bytes:
        while len(self._buffer) - self._at < count and self._fill(count):
            pass
        return self._buffer[self._at : self._at + count]

    def buffered(self) -> memoryview:
        """What has been fetched and not yet consumed."""
        return memoryview(self._buffer)[self._at :]

    def read(self, count: int) -> bytes:
        """`count` bytes, or fewer at the end."""
        if count > BUFFER_BYTES:
            parts = []
            while count and (part := self.read_some(min(count, limits.PIECE_BYTES))):
                parts.append(part)
                count -= len(part)
            return b"".join(parts)
        data = self.peek(count)
        self._at += len(data)
        return data

    def read_some(self, count: int) -> bytes:
        """What has arrived, up to `count` bytes. Empty only at the end."""
        if self._at == len(self._buffer):
            self._fill(count)
        data = self._buffer[self._at : self._at + count]
        self._at += len(data)
        return data

    def readinto(self, buffer: Buffer) -> int:
        """Fill `buffer` unless the input ends first; returns the count."""
        view = bytes_of(buffer)
        done = min(len(view), len(self._buffer) - self._at)
        view[:done] = memoryview(self._buffer)[self._at : self._at + done]
        self._at += done
        while done < len(view) and (count := self._fetch_into(view[done:])):
            self._next += count
            self._ahead = HEADER_BYTES
            done += count
        return done

    def match(self, pattern: re.Pattern[bytes]) -> re.Match[bytes] | None:
        """Consume `pattern` if it matches within the buffer. On None, the caller parses the slow way."""
        if self._at == len(self._buffer):
            self._fill(1)
        if found := pattern.match(self._buffer, self._at):
            self._at = found.end()
        return found

    def read_until(self, end: re.Pattern[bytes], limit: int) -> bytes:
        """The bytes before the next one that matches `end`, or `limit` bytes if that comes first."""
        parts = []
        while True:
            start = self._at
            found = end.search(self._buffer, start, start + limit)
            self._at = found.start() if found else min(len(self._buffer), start + limit)
            parts.append(self._buffer[start : self._at])
            limit -= self._at - start
            if found or not limit or not self._fill(1):
                return b"".join(parts)

    def skip_space(self, *, wait: bool = True) -> bool:
        """Pass over white space; returns whether something else follows."""
        while self._at == len(self._buffer) or not (found := _NOT_SPACE.search(self._buffer, self._at)):
            self._at = len(self._buffer)
            if not (wait or self.ready()) or not self._fill(1):
                return False
        self._at = found.start()
        return True

    def skip(self, count: int) -> int:
        """Pass over `count` bytes, or fewer at the end; returns how many."""
        left = count
        while left and (part := self.read_some(min(left, limits.PIECE_BYTES))):
            left -= len(part)
        return count - left

    def take(self, count: int | None = None) -> Store:
        """The next `count` bytes (fewer at the end; None for all that remain), to be read later, even after `close`."""
        if count is not None and count <= limits.SPOOL_MEMORY_BYTES:
            held = np.empty(count, np.uint8)
            return Held(held[: self.readinto(held)])
        if self.for_whole_matrices and count:
            limits.check_matrix_bytes(count)
        spool, piece = Spool(), np.empty(1 << 20, np.uint8)
        while size := self.readinto(piece if count is None else piece[: count - len(spool)]):
            spool.write(piece[:size])
        return spool

    def ready(self) -> bool:
        """Whether a read would return at once."""
        return True

    def close(self) -> None:
        """Raises DataError if the command that was read from has failed."""
        self.abort()

    def abort(self) -> None:
        """Close at once. A command is killed, and its exit status is ignored."""

    def _fill(self, wanted: int) -> bool:
        data = self._fetch(max(wanted, self._ahead, self.read_ahead))
        self._ahead = min(8 * self._ahead, BUFFER_BYTES)
        self._buffer, self._at = self._buffer[self._at :] + data, 0
        self._next += len(data)
        return bool(data)

    def _fetch(self, count: int) -> bytes:
        space = np.empty(min(count, PIPE_BYTES), np.uint8).data
        return space[: self._fetch_into(space)].tobytes()

    def _fetch_into(self, view: memoryview) -> int:
        raise NotImplementedError


class StoreInput(Input):
    """Bytes in memory, or that were taken from another input. `take` only moves the position."""

    def __init__(self, store: Store, name: str, position: int = 0) -> None:
        super().__init__(name, position)
        self._store = store

    def take(self, count: int | None = None) -> Store:
        start, size = self.tell(), len(self._store) - self.tell()
        size = size if count is None else min(size, count)
        self._buffer, self._at, self._next = b"", 0, start + size
        return ByteRange(self._store, start, size)

    def _fetch_into(self, view: memoryview) -> int:
        view = view[: len(self._store) - self._next]
        self._store.read_into(view, self._next)
        return len(view)


class BytesInput(StoreInput):
    def __init__(self, data: bytes, name: str) -> None:
        super().__init__(Held(data), name)


class FileInput(Input):
    """A regular file. `skip` and `take` only move the position."""

    def __init__(self, file: File, size: int, name: str, position: int = 0) -> None:
        super().__init__(name, position)
        self.file, self.fd, self.size = file, file.fd, size

    def skip(self, count: int) -> int:
        if count <= (buffered := len(self._buffer) - self._at):
            self._at += count
            return count
        here = self._next - buffered
        if here + count > self.size:
            self.size = os.fstat(self.file.fd).st_size  # It may have grown.
            count = max(0, min(count, self.size - here))
        self._buffer, self._at, self._next, self._ahead = b"", 0, here + count, HEADER_BYTES
        return count

    def take(self, count: int | None = None) -> Store:
        return ByteRange(self.file, self.tell(), self.skip(1 << 62 if count is None else count))

    def abort(self) -> None:
        self.file, self.fd = CLOSED, None

    def _fetch(self, count: int) -> bytes:
        return self.file.read(self._next, count)

    def _fetch_into(self, view: memoryview) -> int:
        return self.file.fill(view, self._next)


class PipeInput(Input):
    """A pipe, terminal or device. If a command fails, every read at its end raises DataError, and so does `close`."""

    copy: Spool | None = None  # If set, it gets all that is read.

    def __init__(self, origin: File | ShellCommand, name: str) -> None:
        super().__init__(name)
        self._origin: File | ShellCommand | None = origin  # None after the end.
        self._process = os.getpid()
        self._failure: str | None = None

    def read_arrived(self, view: memoryview, least: int) -> int:
        """Read `least` bytes, or fewer at the end, and whatever more has arrived and fits."""
        done = self.readinto(view[: len(self.buffered())])
        with contextlib.suppress(DataError):  # The bytes before it must not be lost, and the next read raises it again.
            while done < len(view) and (done < least or self.ready()) and (count := self._fetch_into(view[done:])):
                self._next += count
                done += count
        return done

    def unread(self, data: memoryview) -> None:
        """Give back the end of what `read_arrived` has read."""
        if self.buffered():  # Then they came from the buffer, and are still there.
            self._at -= len(data)
        else:
            self._buffer, self._at = bytes(data), 0

    def ready(self) -> bool:
        return self._at < len(self._buffer) or self._origin is None or _readable(self._origin.fd, 0)

    def close(self) -> None:
        try:
            command = self._origin
            if isinstance(command, ShellCommand) and os.getpid() == self._process and self.skip_space():
                command.dismiss()
            if self._failure:
                raise CommandFailed(self._failure)
        finally:
            self.abort()

    def abort(self) -> None:
        standard_readers.discard(self)
        origin, self._origin, self._failure = self._origin, None, None
        if isinstance(origin, ShellCommand):
            origin.kill()

    def _fetch_into(self, view: memoryview) -> int:
        while (origin := self._origin) is not None:
            if os.getpid() != self._process:  # Parent and child would each get only some of the bytes.
                raise DataError(f"{self.name} is a pipe that was opened before this process was forked; use a file")
            try:
                count = os.readv(origin.fd, [view])
            except BlockingIOError:  # Whoever shares standard input has made it non-blocking.
                _readable(origin.fd, None)
                continue
            except OSError as error:
                raise input_error(f"cannot read {self.name}", error) from None
            if count:
                if self.copy is not None:
                    self.copy.write(view[:count])
                return count
            self._failure = origin.finish() if isinstance(origin, ShellCommand) else None
            self._origin = None
        if self._failure:
            raise CommandFailed(self._failure)
        return 0


def open_input(
    rxfilename: str, *, allow_commands: bool = True, archives: dict[str, tuple[File, int]] | None = None
) -> Input:
    """`archives` is a cache of open files, so that an scp's entries do not each open their archive again."""
    if rxfilename.endswith("|"):
        return PipeInput(ShellCommand(rxfilename[:-1], allow_commands=allow_commands), f"'{rxfilename}'")
    if rxfilename.startswith("|"):
        raise DataError(f"'{rxfilename}' is a command to write to; one to read from ends with |")
    path, _, offset = rxfilename.rpartition(":")
    if not (path and offset.isascii() and offset.isdigit() and len(offset) < 19):
        return open_path(rxfilename)
    known = archives.get(path) if archives is not None else None
    if known is None:
        if not os.path.exists(path) and os.path.exists(rxfilename):  # A name such as "12:30".
            return open_path(rxfilename)
        with open_path(path) as whole:
            if not isinstance(whole, FileInput):
                raise DataError(f"{rxfilename}: an offset needs a regular file")
            known = whole.file, whole.size
        if archives is not None:
            if len(archives) >= limits.OPEN_ARCHIVES:
                archives.clear()
            archives[path] = known
    return FileInput(*known, rxfilename, int(offset))


def open_path(path: str) -> Input:
    """A file by its plain name, which is never a command or an offset; or "-" for standard input."""
    standard = path in ("-", "")
    name = "standard input" if standard else path
    try:
        file = File(os.dup(0) if standard else os.open(path, os.O_RDONLY), name)
        status = os.fstat(file.fd)
    except (OSError, ValueError) as error:
        raise input_error(f"cannot open {name}", error) from None
    if stat.S_ISDIR(status.st_mode):
        raise DataError(f"cannot read {name}: it is a folder")
    if stat.S_ISREG(status.st_mode):
        return FileInput(file, status.st_size, name, os.lseek(file.fd, 0, os.SEEK_CUR) if standard else 0)
    widen_pipe(file.fd)
    pipe = PipeInput(file, name)
    if standard or path == "/dev/stdin":
        standard_readers.add(pipe)
    return pipe


def _readable(fd: int, milliseconds: int | None) -> bool:
    poll = select.poll()
    poll.register(fd, select.POLLIN)
    return bool(poll.poll(milliseconds))
