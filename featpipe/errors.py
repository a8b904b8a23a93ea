"""The errors that featpipe raises on purpose. Each message names what is at fault and, where it can, what to change."""

import errno
from typing import Self

_SHORTAGES = {
    errno.EMFILE: "raise the limit with ulimit -n, or use fewer shards or threads",
    errno.ENFILE: "the whole machine has too many open files",
    errno.ENOMEM: "use fewer threads, or a machine with more memory",
    errno.EAGAIN: "raise the limit on processes with ulimit -u, or use fewer threads",
}


class FeatpipeError(Exception):
    """The base of them all. A command prints it as one ERROR line, with no traceback."""


class OptionError(FeatpipeError, ValueError):
    """An option, argument, specifier or slot that cannot be used."""


class DataError(FeatpipeError, ValueError):
    """Input that is missing, damaged, of the wrong kind or past a limit.

    `cause` says what is wrong. `where` is like "wav.scp line 12", and `key` is the utterance's; either may be empty.
    """

    def __init__(self, cause: object, *, where: str = "", key: str = "") -> None:
        super().__init__(str(cause))
        self.cause, self.where, self.key = str(cause), where, key

    def __str__(self) -> str:
        location = ", ".join(filter(None, (self.where, self.key)))
        return f"{location}: {self.cause}" if location else self.cause

    def located(self, where: str = "", key: str = "") -> Self:
        """The same error, with `where` and `key` if it has none yet."""
        return type(self)(self.cause, where=self.where or where, key=self.key or key)


class SampleRateError(DataError):
    """Audio at another rate than a stage takes."""


class StateError(DataError):
    """Saved state that is damaged, or that belongs to another pipeline."""


class OutputError(FeatpipeError, OSError):
    """A write or an output command failed."""


class ResourceError(FeatpipeError, OSError):
    """The machine ran out of descriptors, memory or processes. That is fatal, and no fault of the input."""


class DeviceError(FeatpipeError, RuntimeError):
    """The device that was asked for cannot be used."""


class FeatpipeWarning(UserWarning):
    """Trouble that did not stop the work."""


def input_error(action: str, error: Exception) -> DataError | ResourceError:
    """What to raise when a system call fails on input. `action` is like "cannot open a.wav"."""
    text = f"{action}: {getattr(error, 'strerror', None) or error}"
    advice = _SHORTAGES.get(getattr(error, "errno", None) or 0)
    return ResourceError(f"{text}; {advice}") if advice else DataError(text)
