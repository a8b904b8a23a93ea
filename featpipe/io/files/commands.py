"""The shell commands that tables read from and write to. None outlives this process's errors or signals."""

import atexit
import contextlib
import fcntl
import os
import signal
import threading
import time
import weakref
from typing import Any

from featpipe.errors import DataError

PIPE_BYTES = 1 << 20
GRACE_SECONDS = 1.0

_running: set["Command"] = set()
# Our own open inputs on a standard input that is a pipe. While there is one, a command gets none of it: ffmpeg, in a
# list that is read from there, would swallow the lines after its own.
standard_readers: weakref.WeakSet[object] = weakref.WeakSet()


class Command:
    """`text`, run by the shell. `fd` is our end of a pipe from its output or, with `writes`, to its input."""

    def __init__(self, text: str, *, writes: bool = False, allow_commands: bool = True) -> None:
        self.text = text = text.strip()
        if not allow_commands:
            raise DataError(f"'{text}' is a command, and commands are not allowed (--allow-commands=false)")
        self.status: int | None = None  # Negative for a signal.
        self._reaping = threading.RLock()
        self._pid, self.fd = _spawn(text, writes)
        _running.add(self)

    def finish(self) -> str | None:
        """Close the pipe and wait. Returns how the command failed, or None if it did not."""
        self._close_pipe()
        with self._reaping:
            self._reap(0)
        if not self.status:
            return None
        how = f"was killed by signal {-self.status}" if self.status < 0 else f"exited with status {self.status}"
        return f"the command '{self.text}' {how}"

    def dismiss(self) -> None:
        """For a command whose further output is not wanted: a closed pipe lets it end in its own way."""
        self._close_pipe()
        self._ends_within(GRACE_SECONDS)
        self.kill()

    def kill(self) -> None:
        """End the command and all that it started. The pipe closes last, lest a cut-off input pass for a whole one."""
        self._end()
        self._close_pipe()

    def _end(self) -> None:
        if self.status is not None:
            return
        for number in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(OSError):
                os.killpg(self._pid, number)
            self._ends_within(GRACE_SECONDS)

    def _ends_within(self, seconds: float) -> None:
        deadline, pause = time.monotonic() + seconds, 1e-4
        while self.status is None and time.monotonic() < deadline:
            if self._reaping.acquire(blocking=False):  # Else another thread is waiting for it.
                try:
                    self._reap(os.WNOHANG)
                finally:
                    self._reaping.release()
            if self.status is None:
                time.sleep(pause)
                pause = min(2 * pause, 0.02)

    def _reap(self, flags: int) -> None:
        if self.status is not None:
            return
        try:
            pid, status = os.waitpid(self._pid, flags)
        except ChildProcessError:  # The host program ignores SIGCHLD, so the status is gone.
            pid, status = self._pid, 0
        if pid:
            self.status = os.waitstatus_to_exitcode(status)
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


os.register_at_fork(after_in_child=_running.clear)


def widen_pipe(fd: int) -> None:
    """Where the system allows it, let both ends of a pipe work for longer between switches."""
    with contextlib.suppress(OSError, AttributeError):
        fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, PIPE_BYTES)


def _spawn(text: str, writes: bool) -> tuple[int, int]:
    ours = theirs = -1
    try:
        ours, theirs = os.pipe()[:: -1 if writes else 1]
        widen_pipe(ours)
        actions: list[tuple[Any, ...]] = [(os.POSIX_SPAWN_DUP2, theirs, 0 if writes else 1)]
        if standard_readers and not writes:
            actions.append((os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0))
        pid = os.posix_spawn(
            "/bin/sh",
            ["sh", "-c", text],
            os.environ,
            file_actions=actions,
            setsid=True,  # One signal then reaches the whole pipeline.
            setsigmask=(),
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these, and children would inherit that.
        )
    except (OSError, ValueError) as error:
        if ours >= 0:
            os.close(ours)
        raise DataError(f"cannot start the command '{text}': {error}") from None
    finally:
        if theirs >= 0:
            os.close(theirs)
    return pid, ours
