"""The shell commands that tables read from and write to. None outlives this process's errors or signals."""

import atexit
import contextlib
import fcntl
import os
import signal
import weakref
from typing import TYPE_CHECKING

from featpipe.errors import DataError, input_error

if TYPE_CHECKING:
    import subprocess

PIPE_BYTES = 1 << 20
GRACE_SECONDS = 1.0

_running: set["ShellCommand"] = set()
# Our open readers of a piped standard input. While there is one, commands get /dev/null instead: if a list comes that
# way, an ffmpeg in it would otherwise swallow the lines after its own.
standard_readers: weakref.WeakSet[object] = weakref.WeakSet()


class ShellCommand:
    """`text`, run by the shell. `fd` is our end of a pipe from its output or, with `writes`, to its input."""

    def __init__(self, text: str, *, writes: bool = False, allow_commands: bool = True) -> None:
        self.text = text = text.strip()
        if not allow_commands:
            raise DataError(f"'{text}' is a command, which runs only with --allow-commands=true")
        self._process, self.fd = _start(text, writes)
        _running.add(self)

    def finish(self) -> str | None:
        """Close the pipe and wait. Returns how the command failed, or None if it did not."""
        self._close_pipe()
        self._wait(None)
        if not (status := self._process.returncode):
            return None
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        return f"the command '{self.text}' {how}"

    def dismiss(self) -> None:
        """Stop a command whose further output is not wanted. It first gets time to notice the closed pipe."""
        self._close_pipe()
        self._wait(GRACE_SECONDS)
        self.kill()

    def kill(self) -> None:
        """End the command and all that it started. The pipe closes last, so it never sees a clean end."""
        self._end()
        self._close_pipe()

    def _end(self) -> None:
        if self not in _running:  # It has ended, or it belongs to the process that this one was forked from.
            return
        for number in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, number)
            self._wait(GRACE_SECONDS)

    def _wait(self, seconds: float | None) -> None:
        from subprocess import TimeoutExpired

        with contextlib.suppress(TimeoutExpired):
            self._process.wait(seconds)
            _running.discard(self)

    def _close_pipe(self) -> None:
        fd, self.fd = self.fd, -1
        if fd >= 0:
            os.close(fd)


@atexit.register
def kill_all() -> None:
    """End every running command, which also frees any thread that is blocked on one."""
    for command in list(_running):
        command._end()


def _disown_all() -> None:
    """A forked worker that kept a command's pipe open would keep the command, and so its parent, from finishing."""
    for command in _running:
        if command.fd >= 0:
            # The number stays taken, since others hold it, but writing to it now fails.
            with contextlib.suppress(OSError), open(os.devnull, "rb") as nothing:
                os.dup2(nothing.fileno(), command.fd, inheritable=False)
    _running.clear()


os.register_at_fork(after_in_child=_disown_all)


def widen_pipe(fd: int) -> None:
    """Enlarge a pipe where the system allows it, so that its two ends wait for each other less often."""
    with contextlib.suppress(OSError, AttributeError):
        fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, PIPE_BYTES)


def _start(text: str, writes: bool) -> "tuple[subprocess.Popen[bytes], int]":
    """Returns the shell, and our end of its pipe."""
    import subprocess

    ours = theirs = -1
    try:
        ours, theirs = os.pipe()[:: -1 if writes else 1]
        widen_pipe(ours)
        process = subprocess.Popen(
            ["sh", "-c", text],
            executable="/bin/sh",
            stdin=theirs if writes else subprocess.DEVNULL if standard_readers else None,
            stdout=None if writes else theirs,
            close_fds=False,  # A command may name a descriptor that we inherited, such as /dev/fd/63.
            start_new_session=True,  # One signal then reaches the whole pipeline.
        )
    except (OSError, ValueError) as error:
        if ours >= 0:
            os.close(ours)
        raise input_error(f"cannot start the command '{text}'", error) from None
    finally:
        if theirs >= 0:
            os.close(theirs)
    return process, ours
