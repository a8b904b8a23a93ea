"""The file that carries streams and speakers from one call to the next. docs/streaming.md gives its contents."""

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterator

import numpy as np

from featpipe import messages
from featpipe.envelope import seal, unseal
from featpipe.errors import OptionError, OutputError, StateError
from featpipe.io.files.transaction import Outputs
from featpipe.io.tables.specifiers import Wspecifier
from featpipe.jobs.live.streams import Streams
from featpipe.streams.saved import check_fingerprint

KIND = "state of streams by key"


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
            if os.fstat(fd).st_nlink:  # Else the call before has removed it, and others will lock a new one.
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


def load(name: str, streams: Streams) -> None:
    """A missing file is a fresh start."""
    try:
        with open(name, "rb") as file:
            _restore(file.read(), streams)
    except FileNotFoundError:
        return
    except (StateError, OSError) as error:
        raise StateError(f"{name}: {getattr(error, 'strerror', error)}; the file is left as it is") from None
    if not os.access(name, os.W_OK):
        raise OutputError(f"cannot write {name}: {os.strerror(errno.EACCES)}")


def _restore(data: bytes, streams: Streams) -> None:
    facts, arrays = unseal(KIND, data)
    check_fingerprint(streams.pipeline, facts)
    try:
        for index, (key, speaker) in enumerate(facts["streams"]):
            streams.restore(key, speaker, arrays[f"stream/{index}"].tobytes())
        streams.failed = dict.fromkeys(facts["failed"])
        if "speakers" in arrays:
            streams.speakers.restore(arrays["speakers"].tobytes())
        else:  # Version 0.1 kept only online CMVN's statistics.
            stats = {speaker: arrays[f"speaker/{index}"] for index, speaker in enumerate(facts["speakers"])}
            streams.pipeline.restore_cmvn(streams.speakers, stats)
    except StateError:
        raise
    except (KeyError, TypeError, ValueError):
        raise StateError("the state lacks a part") from None


def save(name: str, streams: Streams) -> None:
    """Replace the file atomically."""
    facts = {
        "pipeline": streams.pipeline.fingerprint,
        "streams": [[key, stream.speaker] for key, stream in streams.by_key.items()],
        "failed": list(streams.failed),
    }
    states = (np.frombuffer(stream.pool.save(stream.slot), np.uint8) for stream in streams.by_key.values())
    arrays = {f"stream/{index}": state for index, state in enumerate(states)}
    speakers = {"speakers": np.frombuffer(streams.speakers.saved(), np.uint8)}
    with Outputs(durable=True) as outputs:
        outputs.open(os.path.abspath(name)).write(seal(KIND, facts, {**arrays, **speakers}))


def remove(name: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(os.path.realpath(name))
