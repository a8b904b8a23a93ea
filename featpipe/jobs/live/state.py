"""The file that carries streams and speakers from one call to the next. docs/saved-state.md gives its contents."""

import contextlib
import errno
import os
import time
from collections.abc import Iterator

from featpipe.common import messages
from featpipe.errors import OptionError, OutputError, StateError
from featpipe.io.files.locks import BusyError, open_locked
from featpipe.io.files.output import write_error
from featpipe.io.files.transaction import Outputs
from featpipe.io.tables.specifiers import Wspecifier
from featpipe.streams.multiplexer import Multiplexer

RETRYING_SECONDS = 0.01


def check_name(name: str, sink: Wspecifier) -> None:
    if name == "-" or (os.path.exists(name) and not os.path.isfile(name)):
        raise OptionError(f"--state={name} must name a regular file")
    if os.path.realpath(name) in (os.path.realpath(other) for other in (sink.ark, sink.scp) if other):
        raise OptionError(f"--state={name} would replace the output; give it a name of its own")


@contextlib.contextmanager
def locked(name: str) -> Iterator[None]:
    """Calls on one state file take turns. The lock is on a file beside it, since the state itself is replaced."""
    folder, stem = os.path.split(os.path.realpath(name))
    fd = _wait_for_lock(path := os.path.join(folder, f".{stem}.lock"), name)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            os.unlink(path)
        os.close(fd)


def _wait_for_lock(path: str, name: str) -> int:
    has_waited = False
    while True:
        try:
            return open_locked(path, os.O_RDWR | os.O_CREAT, name)
        except BusyError:
            if not has_waited:
                messages.log(f"waiting for another call to finish with {name}")
            has_waited = True
            time.sleep(RETRYING_SECONDS)
        except OSError as error:
            raise write_error(name, error) from None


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
