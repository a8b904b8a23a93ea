"""One open output: a file, a pipe, a device or a command, written with few system calls and no copies."""

import contextlib
import os
import select
from collections.abc import Sequence

from featpipe.errors import OutputError
from featpipe.io.files.buffers import Buffer, bytes_of, pieces_of
from featpipe.io.files.commands import ShellCommand
from featpipe.io.files.spool import Spool

_GATHER_BYTES = 1 << 16  # Writes smaller than this are gathered in memory.
_SMALL_BYTES = 1 << 10  # Buffers that are smaller on average are quicker to join than to list for the system.
_MAX_BUFFERS = 1024  # IOV_MAX of Linux and macOS


class ConsumerGone(OutputError):
    """Whoever read our pipe has closed it, as `head` does."""


def size_of(buffer: Buffer) -> int:
    return len(buffer) if isinstance(buffer, (bytes, bytearray)) else buffer.nbytes


def write_error(name: str, error: OSError) -> OutputError:
    if isinstance(error, OutputError):
        return error
    if isinstance(error, BrokenPipeError):
        return ConsumerGone(f"the reader of {name} has gone")
    return OutputError(f"cannot write {name}: {error.strerror}")


class Output:
    """Owns the descriptor `fd`. One thread at a time may use it.

    A `held` output keeps everything in a spool until it is closed.
    """

    seekable = False

    def __init__(self, name: str, fd: int, *, position: int = 0, held: bool = False) -> None:
        self.name = name
        self._held = Spool() if held else None
        self._fd = fd
        self._position = position
        self._gathered = bytearray()

    @property
    def held(self) -> bool:
        return self._held is not None

    def write(self, *buffers: Buffer) -> None:
        size = sum(map(size_of, buffers))
        self._position += size
        if self._held is not None:
            self._held.write(b"".join(buffers))
        elif len(self._gathered) + size < _GATHER_BYTES:
            self._gathered += b"".join(buffers)
        else:
            self._send(buffers, size)

    def tell(self) -> int:
        return self._position

    def flush(self) -> None:
        if self._gathered:
            self._send((), 0)

    def patch(self, offset: int, data: bytes) -> None:
        """Overwrite earlier bytes of a seekable output."""
        self.flush()
        try:
            os.pwrite(self._fd, data, offset)
        except OSError as error:
            raise self._error(error) from None

    def truncate(self, offset: int) -> None:
        """Take back everything from `offset` on, in a seekable output."""
        self.flush()
        try:
            os.ftruncate(self._fd, offset)
            self._position = os.lseek(self._fd, offset, os.SEEK_SET)
        except OSError as error:
            raise self._error(error) from None

    def close(self) -> None:
        if self._fd < 0:
            return
        held, self._held = self._held, None
        for piece in pieces_of(held) if held else ():
            self._send([piece], len(piece))
        self.flush()
        try:
            self._release()
        except OSError as error:  # Network file systems report a full disk only now.
            raise self._error(error) from None

    def abandon(self) -> None:
        """Close without writing what is still in memory."""
        with contextlib.suppress(OSError):
            self._release()

    def _release(self) -> None:
        fd, self._fd = self._fd, -1
        if fd >= 0:
            os.close(fd)

    def _error(self, error: OSError) -> OutputError:
        return write_error(self.name, error)

    def _send(self, buffers: Sequence[Buffer], size: int) -> None:
        if size < _SMALL_BYTES * len(buffers):
            buffers = [b"".join(buffers)]
        left = [self._gathered, *buffers]
        size += len(self._gathered)
        self._gathered = bytearray()
        while size:
            try:
                written = os.writev(self._fd, left[:_MAX_BUFFERS])
            except BlockingIOError:  # Some parents hand over a non-blocking standard output.
                waiter = select.poll()
                waiter.register(self._fd, select.POLLOUT)
                waiter.poll()
                continue
            except OSError as error:
                raise self._error(error) from None
            size -= written
            if size:
                left = _after(left, written)


class CommandOutput(Output):
    """The standard input of a shell command. Closing waits for the command, which must succeed."""

    def __init__(self, command: ShellCommand, *, held: bool) -> None:
        super().__init__(f"the command '{command.text}'", command.fd, held=held)
        self._command = command

    def abandon(self) -> None:
        self._fd = -1
        self._command.kill()

    def _release(self) -> None:
        self._fd = -1
        if failure := self._command.finish():
            raise OutputError(f"cannot write the output: {failure}")

    def _error(self, error: OSError) -> OutputError:
        if not isinstance(error, BrokenPipeError):
            return super()._error(error)
        self._release()
        return OutputError(f"cannot write the output: {self.name} ended before it had read all of it")


def _after(buffers: list[Buffer], count: int) -> list[Buffer]:
    """What is left of `buffers` past their first `count` bytes."""
    for index, buffer in enumerate(buffers):
        size = size_of(buffer)
        if count < size:
            return [bytes_of(buffer)[count:], *buffers[index + 1 :]]
        count -= size
    return []
