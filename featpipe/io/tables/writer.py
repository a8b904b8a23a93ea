"""Writing a table: whole entries, batches of them, or one long entry in pieces."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from featpipe.common import messages
from featpipe.errors import DataError, OptionError, OutputError
from featpipe.io.files.buffers import Buffer, FileSpan
from featpipe.io.files.output import Output
from featpipe.io.files.transaction import Outputs
from featpipe.io.formats.forms import Htk, Layout, Prepared, form_of, key_label
from featpipe.io.rows import Rows, piece_rows
from featpipe.io.tables.destinations import Archive, Destination, Files, Index
from featpipe.io.tables.long_entry import LongEntry, PatchedEntry, SpooledEntry
from featpipe.io.tables.specifiers import Wspecifier, parse_wspecifier

_ARCHIVE_AND_LIST = re.compile(r"[^|].*,.+\.scp")
_LEAST_SPAN_BYTES = 1 << 14  # Less is quicker to read and gather than to copy by system calls of its own.


class TableWriter:
    """Writes values of one `kind` to `outputs`, which publishes them. One thread at a time may write.

    A value of the kind "audio" is (samples, rate). `compression` is one of Kaldi's methods, from 1 to 7.
    `resume_at` is a `position()` that an earlier attempt reached. With it, what is written outlasts a failure.
    """

    def __init__(
        self,
        wspecifier: str | Wspecifier,
        kind: str | Htk,
        outputs: Outputs,
        *,
        compression: int | None = None,
        in_place: bool = False,
        resume_at: int | None = None,
    ) -> None:
        self.spec = spec = parse_wspecifier(wspecifier) if isinstance(wspecifier, str) else wspecifier
        self.form = form_of(kind, binary=spec.binary, compression=compression, npy=spec.npy is not None)
        self._in_place = in_place = in_place or spec.flush
        self._archive: Archive | None = None
        self._index: Index | None = None
        self._entry: LongEntry | None = None
        self._destination: Destination
        if spec.ark is None:
            self._destination = Files(spec, outputs, in_place=in_place, resumable=resume_at is not None)
            if spec.npy is not None:
                outputs.make_folder(spec.npy)
        elif spec.scp is None and _ARCHIVE_AND_LIST.fullmatch(spec.ark):
            raise OptionError(f"ark:{spec.ark} would be one file; did you mean ark,scp:{spec.ark}?")
        else:
            self._destination = self._archive = Archive(outputs.open(spec.ark, in_place=in_place, resume_at=resume_at))
            if spec.scp is not None:
                self._index = Index(spec.scp, outputs, in_place=in_place)
                if not self._archive.output.seekable:
                    messages.warn(f"the scp {spec.scp} points into {self._archive.output.name}, which is not a file")

    def write(self, key: str, value: Any) -> None:
        self.write_prepared(Prepared.of([key], [self.form.encode(key, value)]))

    def write_many(self, keys: Sequence[str], values: Sequence[Any]) -> None:
        self.write_prepared(self.form.prepare(keys, values))

    def encode(self, key: str, value: Any) -> list[Buffer]:
        """For `Prepared.of`. Any thread may call it."""
        return list(self.form.encode(key, value))

    def write_batch(
        self,
        keys: Sequence[str],
        rows: NDArray[Any],
        sizes: Sequence[int] | NDArray[np.int64],
        starts: Iterable[int] | None = None,
    ) -> None:
        """Write matrices of `sizes` rows each. They lie one after another in `rows`, or else begin at `starts`."""
        counts = sizes.tolist() if isinstance(sizes, np.ndarray) else sizes
        starts = itertools.accumulate(counts, initial=0) if starts is None else starts
        self.write_prepared(self.form.prepare_rows(keys, rows, starts, counts))

    def write_prepared(self, prepared: Prepared) -> list[int]:
        """Returns the offset that an scp gives for each entry."""
        self._check_idle()
        offsets = self._destination.write(prepared)
        self._written(prepared.keys, offsets)
        return offsets

    def write_rows(self, key: str, rows: Rows) -> None:
        """Copy a matrix or a recording of any length. If it cannot be read, nothing of it stays in the table."""
        length, columns = rows.shape
        if span := self._span_of(rows):
            self._write_unchanged([(key, rows)], [span])
            return
        if length <= piece_rows(columns):
            self.write(key, (rows.read(), rows.rate) if rows.rate else rows.read())
            return
        self.write_pieces(key, rows.pieces(), rate=rows.rate)

    def write_pieces(self, key: str, pieces: Iterator[NDArray[Any]], *, rate: int = 0) -> int:
        """Write one entry from one or more pieces, and return its offset. If taking them raises, nothing stays."""
        first = next(pieces)
        self.begin(key, first.shape[1], first.dtype, rate=rate)
        try:
            for piece in itertools.chain([first], pieces):
                self.append(piece)
            return self.commit()
        except (DataError, MemoryError):
            self.abort()
            raise

    def write_group(self, entries: Sequence[tuple[str, Rows]]) -> None:
        """`write_rows` for a few matrices. Where it can, it makes all the headers before it touches any rows."""
        spans = [self._span_of(rows) for _, rows in entries]
        if all(span or self._is_piece(rows) for span, (_, rows) in zip(spans, entries, strict=True)):
            self._write_unchanged(entries, spans)
        else:
            for key, rows in entries:
                self.write_rows(key, rows)

    def begin(self, key: str, columns: int, dtype: DTypeLike, *, rate: int = 0) -> None:
        """Begin an entry whose length is not known yet. `commit` or `abort` ends it."""
        self._check_idle()
        key_label(key)
        layout = Layout(key, columns, self.form.stored_dtype(np.dtype(dtype)), rate)
        if self._archive and self._archive.output.seekable and self.form.is_plain and not self._in_place:
            self._entry = PatchedEntry(layout, self.form, self._archive)
        else:
            self._entry = SpooledEntry(layout, self.form, self._destination)

    def append(self, rows: NDArray[Any]) -> None:
        self._open_entry().append(rows)

    def commit(self) -> int:
        """Returns the offset that an scp gives for the entry."""
        entry = self._open_entry()
        offset = entry.commit()
        self._entry = None
        self._written([entry.layout.key], [offset])
        return offset

    def abort(self) -> None:
        """Take back the entry that was begun, if there is one."""
        entry, self._entry = self._entry, None
        if entry:
            entry.abort()

    def adopt(self, keys: Sequence[str]) -> None:
        """With a file for each key: take over those that an earlier attempt finished."""
        if isinstance(self._destination, Files):
            self._destination.adopt(keys)

    @property
    def archive(self) -> Output | None:
        return self._archive.output if self._archive else None

    def position(self) -> int:
        """The size of the archive so far. After `flush`, that much survives the death of the process."""
        return self._archive.output.tell() if self._archive else 0

    def flush(self) -> None:
        for part in (self._archive, self._index):
            if part:
                part.output.flush()

    def _span_of(self, rows: Rows) -> FileSpan | None:
        """The bytes of the rows in their file, if the system can copy those as they are."""
        span = rows.span()
        return span if span and len(span) >= _LEAST_SPAN_BYTES and self.form.keeps(rows.dtype) else None

    def _is_piece(self, rows: Rows) -> bool:
        """Whether the rows can be read at once, and written as they are."""
        return self.form.keeps(rows.dtype) and 0 < rows.shape[0] <= piece_rows(rows.shape[1])

    def _write_unchanged(self, entries: Sequence[tuple[str, Rows]], spans: Iterable[FileSpan | None]) -> None:
        """Rows that have no span are written as soon as they are read, while they are still in the cache."""
        self._check_idle()
        headers = [self.form.header(x.shape[0], Layout(key, x.shape[1], x.dtype, x.rate)) for key, x in entries]
        offsets = []
        for (key, rows), header, span in zip(entries, headers, spans, strict=True):
            body = np.empty(0) if span else rows.read()
            output = self._destination.start(key)
            offsets.append(output.tell())
            output.write_sized([header, body], len(header) + body.nbytes)
            if span:
                try:
                    output.write_span(span)
                except DataError as error:  # Skipping is no way out once a part has been written.
                    raise OutputError(f"cannot finish writing {key}: {error}") from None
            self._destination.finish(output, offsets[-1])
        self._written([key for key, _ in entries], offsets)

    def _written(self, keys: Sequence[str], offsets: Sequence[int]) -> None:
        if self._archive and (self._in_place or not self._archive.output.seekable):
            self._archive.output.flush()  # A pipe's consumer is not kept waiting, and an scp never runs ahead.
        if self._index and self.spec.ark is not None:
            self._index.write(keys, self.spec.ark, offsets)
            if self._in_place:
                self._index.output.flush()

    def _check_idle(self) -> None:
        if self._entry:
            raise OptionError(f"the entry {self._entry.layout.key} must be committed or aborted first")

    def _open_entry(self) -> LongEntry:
        if not self._entry:
            raise OptionError("no entry has been begun")
        return self._entry
