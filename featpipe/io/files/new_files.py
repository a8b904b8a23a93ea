"""A batch of files that do not exist yet, written natively under the hidden names that `PartialFile` would give them.

Native code declines a file that would replace another, one with something left under a hidden name, and any failure.
The caller writes those through `PartialFile`, which also explains what is wrong.
"""

import contextlib
import itertools
import os
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from featpipe import native
from featpipe.io.files.atomic import partial_name
from featpipe.io.files.buffers import Buffer, address_of
from featpipe.io.files.locks import BusyError
from featpipe.io.files.output import size_of, write_error
from featpipe.io.files.stamps import file_stamps

_SHORT_NAME = 50  # Characters, of up to four bytes each


class NewFiles:
    """`folder` is a path with no symbolic link in it. If `resumable`, the hidden files outlast a failure."""

    def __init__(self, folder: str, names: Sequence[str], *, resumable: bool) -> None:
        prefix = os.path.join(folder, "")
        self.targets = [prefix + name for name in names]
        self._hidden = _hidden_names(folder, names, resumable)
        self._other_hidden = _hidden_names(folder, names, not resumable)
        self._resumable = resumable
        self._stamps = np.full((len(names), 2), -1, np.int64)

    def write(self, values: Sequence[Sequence[Buffer]]) -> NDArray[np.int64]:
        """Each value is a header and a body. Returns each file's time of modification, or -1 if it is declined."""
        if kernels := native.load():
            names = itertools.chain.from_iterable(zip(self._hidden, self.targets, self._other_hidden, strict=True))
            parts = np.array([(len(header), address_of(body), size_of(body)) for header, body in values], np.int64)
            headers = b"".join(header for header, _ in values)
            kernels.write_new_files(os.fsencode("\0".join([*names, ""])), headers, parts, len(parts), self._stamps)
        self._other_hidden = []  # A job may keep millions of files until it publishes.
        return self._stamps[:, 1]

    def settle(self) -> None:
        """So many files cannot all stay locked, so this checks that no other job has written one since."""
        if (is_taken := (self._stamps[:, 0] >= 0) & ~self._are_ours()).any():
            raise BusyError.about(self.targets[is_taken.argmax()])

    def publish(self, *, again: bool = False) -> None:
        """With `again`, it goes on after a signal has cut it short."""
        for hidden, target in self._written():
            try:
                if not again or os.path.exists(hidden):
                    os.replace(hidden, target)
            except OSError as error:
                raise write_error(target, error) from None
        self._stamps[:] = -1

    def abandon(self) -> None:
        for hidden in () if self._resumable else itertools.compress(self._hidden, self._are_ours()):
            with contextlib.suppress(OSError):
                os.unlink(hidden)

    def _written(self) -> Iterator[tuple[str, str]]:
        """The hidden name and the target of each file that was not declined."""
        return itertools.compress(zip(self._hidden, self.targets, strict=True), (self._stamps[:, 0] >= 0).tolist())

    def _are_ours(self) -> NDArray[np.bool_]:
        return (self._stamps[:, 0] >= 0) & (file_stamps(self._hidden) == self._stamps).all(1)


def _hidden_names(folder: str, names: Sequence[str], resumable: bool) -> list[str]:
    """`partial_name` of each. A short name needs no shortening, so the work is done once for all of those."""
    before, _, after = partial_name(os.path.join(folder, "*"), resumable=resumable).rpartition("*")
    return [
        before + name + after if len(name) <= _SHORT_NAME else partial_name(f"{folder}/{name}", resumable=resumable)
        for name in names
    ]
