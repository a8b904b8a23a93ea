"""From packed rows on a device to the bytes of an archive.

The size of every entry follows from its shape, so the host lays the batch out first. The device then writes each body
in its final place, and the host puts the keys and headers between them.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe import native
from featpipe.backends.base import Backend
from featpipe.common.arrays import Array
from featpipe.errors import DataError
from featpipe.io import limits
from featpipe.io.formats.forms import key_label
from featpipe.io.matrices.compressed import CANNOT_COMPRESS, FEW_ROWS, FORMS, check_range, form_for
from featpipe.io.matrices.layout import GROUP_COLUMNS, MATRIX, launch, launch_tiles

_SPARE_BYTES = 4  # The GPU writes whole words, and so up to three bytes past the last entry.


class Encoded(NamedTuple):
    data: NDArray[np.uint8]  # The entries, one after another
    offsets: NDArray[np.int64]  # Of each key's value, or -1 if it was not kept or has a problem
    problems: dict[int, str]  # Why some cannot be compressed, by their rows


class ArchiveEncoder:
    """`method` is Kaldi's compression method, or None for plain floats. Each thread needs its own encoder.

    With `clips`, values outside a method's fixed range are clipped rather than refused.
    """

    def __init__(self, backend: Backend, method: int | None, *, clips: bool = False) -> None:
        self._backend, self._method, self._clips = backend, method, clips
        self._buffer = np.empty(0, np.uint8)
        self._forms, self._fixed = (FORMS[b"FM"], FORMS[b"FM"]), None  # For few rows, and for more
        if method is not None:
            (short, self._fixed), (long, _) = form_for(method, FEW_ROWS), form_for(method, FEW_ROWS + 1)
            self._forms = FORMS[short], FORMS[long]

    def encode(
        self, keys: list[str], rows: Array, sizes: NDArray[np.int64], keep: NDArray[np.bool_] | None = None
    ) -> Encoded:
        """Encode the float32 `rows`, of which each key has `sizes`. The result is valid until the next call."""
        count, columns, kernels = len(keys), rows.shape[1], native.load()
        sizes, rows = np.ascontiguousarray(sizes, np.int64), self._backend.upload(rows)
        keep = np.ones(count, bool) if keep is None else np.ascontiguousarray(keep, bool)
        limits.check_shape(0, columns)
        if not count == len(sizes) == len(keep):
            raise ValueError("there must be one size for each key")
        assert kernels, "without the C code, the writer encodes each matrix by itself"
        table, offsets = np.empty(count, MATRIX), np.empty((3, count), np.int64)
        labels = _labels(keys)
        rules = FEW_ROWS, *self._forms, *(self._fixed or (0, 0))
        size = kernels.plan_entries(labels, len(labels), sizes, keep, count, *rows.shape, *rules, table, offsets)
        if size < 0:
            for key in keys:
                key_label(key)
            raise ValueError("the sizes must add up to the number of rows")
        on_host = self._backend.on_host or not rows.size
        if on_host:
            data = self._room(size)
        else:
            table, data = self._write_bodies_on_gpu(table, rows, sizes, size)
        failed, extremes = np.empty(count, bool), np.zeros((count, 2), np.float32)
        values = rows if self._backend.on_host else None
        kernels.finish_entries(labels, table, offsets, count, columns, values, data, failed, extremes)
        problems = dict.fromkeys(np.flatnonzero(failed).tolist(), CANNOT_COMPRESS)
        if self._fixed:
            for row, (least, greatest) in enumerate(extremes.tolist()):
                try:
                    check_range(least, greatest, self._fixed, clips=self._clips)
                except DataError as error:
                    problems.setdefault(row, error.cause)
        if problems:  # That is rare, so the batch is simply encoded again without them.
            others = keep.copy()
            others[list(problems)] = False
            return self.encode(keys, rows, sizes, others)._replace(problems=problems)
        return Encoded(data, np.where(keep, offsets[1], -1), {})

    def downloaded(self, rows: Array) -> NDArray[Any]:
        """The `rows` as they are, brought to the host at full speed. They are valid until the next call."""
        return self._backend.download(rows, self._room(rows.nbytes).view(rows.dtype).reshape(rows.shape))

    def _room(self, size: int) -> NDArray[np.uint8]:
        if size > len(self._buffer):  # Batches differ a little in size, and pinning memory is slow.
            self._buffer = self._backend.staging_buffer(size + size // 3)
        return self._buffer[:size]

    def _write_bodies_on_gpu(
        self, table: NDArray[Any], rows: Array, sizes: NDArray[np.int64], size: int
    ) -> tuple[NDArray[Any], NDArray[np.uint8]]:
        """The table travels in front of the entries, so that one copy also brings back each matrix's extremes."""
        from featpipe.backends.cuda import driver

        count, columns, front = len(table), rows.shape[1], table.nbytes
        host = self._room(front + size + _SPARE_BYTES)
        both = self._backend.empty(len(host), np.uint8)
        driver.copy_to(both.data.ptr, table.tobytes())
        data, (short, long) = both[front:], self._forms
        if self._method is None:
            launch_tiles("copy_plain", both, count, rows, data)
        else:
            launch_tiles("find_extremes", both, count, rows)
            if long == FORMS[b"CM"]:
                launch("compress_columns", count * -(-columns // GROUP_COLUMNS), both, columns, rows, data)
            if long != FORMS[b"CM"] or (short != long and sizes.min() <= FEW_ROWS):
                launch_tiles("compress_even", both, count, rows, data)
        self._backend.download(both, host)
        return host[:front].view(MATRIX), host[front : front + size]


def _labels(keys: list[str]) -> bytes:
    """Each key with its space."""
    try:
        return " ".join([*keys, ""]).encode("utf-8", "surrogateescape")
    except (TypeError, UnicodeEncodeError):
        return b"".join(map(key_label, keys))  # This raises, and names the key.
