"""The errors that featpipe raises on purpose. Each message names what is at fault and, where it can, what to change."""

import errno
import re
from typing import Self

_SHORTAGES = {
    errno.EMFILE: "raise the limit with ulimit -n, or use fewer shards or threads",
    errno.ENFILE: "the whole machine has too many open files",
    errno.ENOMEM: "use fewer threads, or a machine with more memory",
    errno.EAGAIN: "raise the limit on processes with ulimit -u, or use fewer threads",
}
# A password may have a slash, as people paste it. Only digits between a colon and a slash are a port.
_URL_USER = r"(?<=://)(?:[^/]*|[^/:\[]*:(?!\d+/)[^@]*)@"


def shown(name: str) -> str:
    """A name fit for messages and keys: a URL loses its user, its password and its query, which may be signed."""
    if "://" not in name:
        return name
    name = re.sub(_URL_USER, "", name)
    plain, _, query = name.partition("?")
    return plain if name.lower().startswith("http") or "=" in query else name  # Otherwise ? is part of a pattern.


def without_secrets(text: str) -> str:
    """A URL may also stand where none is read, such as in an scp or inside a command."""
    return re.sub(r"\b\w+://[^\s'\"]*[^\s'\":;]", lambda url: shown(url[0]), text) if "://" in text else text


class FeatpipeError(Exception):
    """The base of them all. A command prints it as one ERROR line, with no traceback."""

    def __str__(self) -> str:
        return without_secrets(super().__str__())

    def __repr__(self) -> str:
        return without_secrets(super().__repr__())


class OptionError(FeatpipeError, ValueError):
    """An option, argument, specifier or slot that cannot be used."""


class DataError(FeatpipeError, ValueError):
    """Input that is missing, damaged, of the wrong kind or past a limit.

    `cause` says what is wrong. `where` is like "wav.scp line 12", and `key` is the utterance's; either may be empty.
    """

    def __init__(self, cause: object, *, where: str = "", key: str = "") -> None:
        self.cause, self.where, self.key = without_secrets(str(cause)), without_secrets(where), key
        super().__init__(self.cause)

    def __str__(self) -> str:
        location = ", ".join(filter(None, (self.where, self.key)))
        return f"{without_secrets(location)}: {self.cause}" if location else self.cause

    def located(self, where: str = "", key: str = "") -> Self:
        """The same error, with `where` and `key` if it has none yet."""
        return type(self)(self.cause, where=self.where or where, key=self.key or key)


class Unreachable(DataError):
    """Input whose bytes could not be had. Unlike damage, that may pass, or hold on only one machine."""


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
    return ResourceError(f"{text}; {advice}") if advice else Unreachable(text)
