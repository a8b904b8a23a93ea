"""Writing a table: one entry, a batch of entries, or one long entry in chunks."""

import itertools
import re
import threading
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from featpipe import native
from featpipe.common import messages
from featpipe.errors import DataError, OptionError
from featpipe.io.files.buffers import Buffer, bytes_of
from featpipe.io.files.output import Output
from featpipe.io.files.transaction import Outputs
from featpipe.io.formats.forms import EncodedBatch, Kind, form_of, key_label, matrix_header, npy_header
from featpipe.io.rows import FLOAT, spooled
from featpipe.io.tables.destinations import FilePerKey, ScpWriter
from featpipe.io.tables.specifiers import Wspecifier, parse_wspecifier

if TYPE_CHECKING:
    from featpipe.backends.base import Backend
    from featpipe.common.arrays import Array
    from featpipe.io.matrices.encoder import ArchiveEncoder

_ARCHIVE_AND_LIST = re.compile(r"[^|].*,.+\.scp")


class TableWriter:
    """Writes values of one `kind` to `outputs`, which publishes them.

    Any thread may encode. One at a time may write to an archive, and several to a table with a file for each key.

    A value of the kind "audio" is (samples, rate). `compression` is one of Kaldi's methods, from 1 to 7.
    `resume_at` is a `position()` that an earlier attempt reached. With it, what is written outlasts a failure.
    """

    def __init__(
        self,
        wspecifier: str | Wspecifier,
        kind: Kind,
        outputs: Outputs,
        *,
        compression: int | None = None,
        in_place: bool = False,
        resume_at: int | None = None,
    ) -> None:
        self.spec = spec = parse_wspecifier(wspecifier) if isinstance(wspecifier, str) else wspecifier
        self._form = form_of(
            kind, binary=spec.binary, compression=compression, npy=spec.npy is not None, clips=not outputs.strict
        )
        self._is_matrix_archive = kind == "matrix" and spec.binary and spec.ark is not None
        self._is_matrix_folder = kind == "matrix" and spec.npy is not None
        self._compression, self._clips, self._encoders = compression, not outputs.strict, threading.local()
        self._in_place = in_place = in_place or spec.flush
        self._scp: ScpWriter | None = None
        self._destination: Output | FilePerKey  # An archive, or a file for each key
        if spec.ark is None:
            self._destination = FilePerKey(spec, outputs, in_place=in_place, resumable=resume_at is not None)
            if spec.npy is not None:
                outputs.make_folder(spec.npy)
            return
        if spec.scp is None and _ARCHIVE_AND_LIST.fullmatch(spec.ark):
            raise OptionError(f"ark:{spec.ark} would be one file; did you mean ark,scp:{spec.ark}?")
        self._destination = archive = outputs.open(spec.ark, in_place=in_place, resume_at=resume_at)
        if spec.scp is not None:
            self._scp = ScpWriter(spec.scp, outputs, in_place=in_place)
            if not archive.seekable:
                trouble = f"the scp {spec.scp} would point into {archive.name}, which is not a file"
                if outputs.strict:
                    raise OptionError(f"{trouble}; name a file for the archive, or leave the scp out")
                messages.warn(trouble)

    def write(self, key: str, value: Any) -> int:
        """Here and below, the result is the offset that an scp gives. A value that is refused leaves no trace."""
        return self.write_batch(self.encode([key], [value]))[0]

    def write_batch(self, batch: EncodedBatch) -> list[int]:
        if isinstance(self._destination, FilePerKey):
            return self._destination.write(batch)
        start = self._destination.tell()
        self._destination.write(*batch.buffers)
        return self._entered(self._destination, batch.keys, [start + offset for offset in batch.offsets])

    def write_chunks(self, key: str, chunks: Iterable[NDArray[np.float32]]) -> int:
        """Write one entry of any length. If taking its chunks raises DataError, nothing of it stays."""
        destination = self._destination
        is_plain = self._is_matrix_archive and not (self._compression or self._in_place)
        if is_plain and isinstance(destination, Output) and destination.seekable:
            return self._entered(destination, [key], [_write_and_correct(destination, key, chunks)])[0]
        with spooled(chunks) as rows:
            buffers = iter(self._form(key, rows))
            header = next(buffers)  # Values that the form cannot hold are refused here, before the key is written.
            if isinstance(destination, FilePerKey):
                output = destination.start(key)
            else:
                (output := destination).write(key_label(key))
            offset = output.tell()
            for buffer in itertools.chain([header], buffers):
                output.write(buffer)
        if isinstance(destination, FilePerKey):
            return destination.finish(output)
        return self._entered(destination, [key], [offset])[0]

    def encode(self, keys: Sequence[str], values: Iterable[Any]) -> EncodedBatch:
        return EncodedBatch.of(keys, map(self._encoded, keys, values))

    def encode_packed(
        self,
        backend: "Backend",
        keys: list[str],
        rows: "Array",
        sizes: NDArray[np.int64],
        keep: NDArray[np.bool_] | None = None,
        *,
        copy: bool = False,
    ) -> EncodedBatch:
        """Encode float32 `rows` on a device, of which each key has `sizes`. What cannot be encoded gets a problem.

        Unless `copy`, the result shares memory with `rows`, or with this thread's next result.
        """
        keep = np.ones(len(keys), bool) if keep is None else keep
        is_plain = keep.all() and not (copy or self._compression)
        if self._is_matrix_archive and native.load() and not (is_plain and backend.on_host):
            data, offsets, problems = self._encoder(backend).encode(keys, rows, sizes, keep)
            keys, offsets = list(itertools.compress(keys, (offsets >= 0).tolist())), offsets[offsets >= 0]
            return EncodedBatch(keys, [data.copy() if copy else data], (), offsets.tolist(), problems)
        if not backend.on_host:
            rows = self._encoder(backend).downloaded(rows)
        if is_plain and (self._is_matrix_archive or self._is_matrix_folder):
            return _around_rows(keys, rows, sizes.tolist(), self._is_matrix_folder)
        return self._encode_each(keys, np.split(rows.copy() if copy else rows, sizes.cumsum()[:-1]), keep)

    def adopt(self, keys: Sequence[str]) -> None:
        """With a file for each key: take over those that an earlier attempt finished."""
        if isinstance(self._destination, FilePerKey):
            self._destination.adopt(keys)

    def position(self) -> int:
        """The size of the archive so far. After `flush`, that much survives the death of the process."""
        return self._destination.tell() if isinstance(self._destination, Output) else 0

    def flush(self) -> None:
        if isinstance(self._destination, Output):
            self._destination.flush()
        if self._scp:
            self._scp.output.flush()

    def _encoder(self, backend: "Backend") -> "ArchiveEncoder":
        """Each thread has its own."""
        from featpipe.io.matrices.encoder import ArchiveEncoder

        if not hasattr(self._encoders, "own"):
            self._encoders.own = ArchiveEncoder(backend, self._compression, clips=self._clips)
        return self._encoders.own

    def _encoded(self, key: str, value: Any) -> list[Buffer]:
        try:
            return list(self._form(key, value))
        except DataError as error:
            raise error.located(key=key) from None

    def _encode_each(self, keys: list[str], values: list[Any], keep: NDArray[np.bool_]) -> EncodedBatch:
        encoded, problems = {}, {}
        for row in np.flatnonzero(keep).tolist():
            try:
                encoded[row] = self._encoded(keys[row], values[row])
            except DataError as error:
                problems[row] = error.cause
        return EncodedBatch.of([keys[row] for row in encoded], encoded.values())._replace(problems=problems)

    def _entered(self, archive: Output, keys: Sequence[str], offsets: list[int]) -> list[int]:
        """List entries that have been written to the archive in its scp. Returns their offsets."""
        if self._in_place or not archive.seekable:
            archive.flush()  # A pipe's consumer is not kept waiting, and an scp never runs ahead.
        if self._scp and self.spec.ark is not None:
            self._scp.write(keys, self.spec.ark, offsets)
            if self._in_place:
                self._scp.output.flush()
        return offsets


def _around_rows(keys: list[str], rows: NDArray[np.float32], sizes: list[int], npy: bool) -> EncodedBatch:
    """Plain matrices on the host are written from where they lie, which spares a copy of them all."""
    data, row_bytes = bytes_of(np.ascontiguousarray(rows, FLOAT)), rows.shape[1] * FLOAT.itemsize
    columns = rows.shape[1]
    header_of = {n: npy_header((n, columns), FLOAT) if npy else matrix_header(n, columns, FLOAT) for n in set(sizes)}
    edges = list(itertools.accumulate((size * row_bytes for size in sizes), initial=0))
    buffers: list[Buffer] = [b""] * (3 * len(keys))
    buffers[0::3] = map(key_label, keys)
    buffers[1::3] = map(header_of.__getitem__, sizes)
    buffers[2::3] = map(data.__getitem__, map(slice, edges, edges[1:]))
    starts = list(itertools.accumulate(map(len, buffers), initial=0))
    return EncodedBatch(keys, buffers, range(0, len(buffers), 3), starts[1::3])


def _write_and_correct(archive: Output, key: str, chunks: Iterable[NDArray[np.float32]]) -> int:
    """Write a matrix straight into a regular file. Its header gets the true length at the end."""
    start, length, header = archive.tell(), 0, matrix_header(0, 0, FLOAT)
    archive.write(label := key_label(key), header)
    try:
        for chunk in chunks:
            length += len(chunk)
            header = matrix_header(length, chunk.shape[1], FLOAT)
            archive.write(np.ascontiguousarray(chunk, FLOAT))
    except (DataError, MemoryError):
        archive.truncate(start)
        raise
    archive.patch(start + len(label), header)
    return start + len(label)
