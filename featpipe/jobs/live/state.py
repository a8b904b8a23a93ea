"""The file that carries streams and speakers from one call to the next. docs/saved-state.md gives its contents."""

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterator

from featpipe.common import messages
from featpipe.errors import OptionError, OutputError, StateError
from featpipe.io.files.transaction import Outputs
from featpipe.io.tables.specifiers import Wspecifier
from featpipe.streams.multiplexer import Multiplexer


def check_name(name: str, sink: Wspecifier) -> None:
    if name == "-" or (os.path.exists(name) and not os.path.isfile(name)):
        raise OptionError(f"--state={name} must name a regular file")
    if os.path.realpath(name) in (os.path.realpath(other) for other in (sink.ark, sink.scp) if other):
        raise OptionError(f"--state={name} would replace the output; give it a name of its own")


@contextlib.contextmanager
def locked(name: str) -> Iterator[None]:
    """Calls on one state file take turns. The lock is on a file beside it, since the state itself is replaced."""
    folder, stem = os.path.split(os.path.realpath(name))
    path = os.path.join(folder, f".{stem}.lock")
    while True:
        try:
            fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        except OSError as error:
            raise OutputError(f"cannot write {name}: {error.strerror}") from None
        try:
            _wait_for(fd, name)
            if os.fstat(fd).st_nlink:  # If the call before has removed this file, try again with a new one.
                try:
                    yield
                finally:
                    with contextlib.suppress(OSError):
                        os.unlink(path)
                return
        finally:
            os.close(fd)


def _wait_for(fd: int, name: str) -> None:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno not in (errno.EAGAIN, errno.EACCES):
            messages.warn(f"{name} cannot be locked ({error.strerror}); do not run two calls on it at once")
            return
        messages.log(f"waiting for another call to finish with {name}")
        fcntl.flock(fd, fcntl.LOCK_EX)


def load(name: str, live: Multiplexer) -> list[str]:
    """Returns the keys that are being skipped. A missing file is a fresh start."""
    try:
        with open(name, "rb") as file:
            notes = live.load(file.read())
    except FileNotFoundError:
        return []
    except (StateError, OSError) as error:
        raise StateError(f"{name}: {getattr(error, 'strerror', error)}; the file is left as it is") from None
    if not os.access(name, os.W_OK):
        raise OutputError(f"cannot write {name}: {os.strerror(errno.EACCES)}")
    return notes.get("failed", [])


def save(name: str, live: Multiplexer, skipping: list[str]) -> None:
    """Replace the file atomically."""
    with Outputs(durable=True) as outputs:
        outputs.open(os.path.abspath(name)).write(live.save({"failed": skipping}))
    messages.log(f"saved in {name}: {len(live)} open, {len(live.speakers)} speakers")


def remove(name: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(os.path.realpath(name))
