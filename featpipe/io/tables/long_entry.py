"""An entry that arrives in pieces. Its header states its length, which is known only at the end."""

import contextlib
from abc import ABC, abstractmethod
from typing import Any

from numpy.typing import NDArray

from featpipe.errors import DataError
from featpipe.io.files.output import Output
from featpipe.io.files.spool import Spool
from featpipe.io.formats.forms import Form, Layout
from featpipe.io.rows import StoredRows
from featpipe.io.tables.destinations import Archive, Destination


class LongEntry(ABC):
    def __init__(self, layout: Layout, form: Form, store: Output | Spool) -> None:
        self.layout = layout
        self._form = form
        self._store = store
        self._length = 0

    def append(self, rows: NDArray[Any]) -> None:
        if not len(rows):
            return
        if rows.shape[1:] != (self.layout.columns,):
            raise DataError(f"{self.layout.key}: expected rows of {self.layout.columns} values, not {rows.shape}")
        self._form.header(self._length + len(rows), self.layout)  # Too long an entry is refused as soon as it is one.
        self._store.write(self._form.stored(rows, self.layout))
        self._length += len(rows)

    @abstractmethod
    def commit(self) -> int:
        """Finish the entry, and return the offset of its value."""

    @abstractmethod
    def abort(self) -> None:
        """Leave no trace of the entry."""


class PatchedEntry(LongEntry):
    """Goes straight into an archive that is a regular file, and has its header corrected afterwards."""

    def __init__(self, layout: Layout, form: Form, archive: Archive) -> None:
        self._start = archive.output.tell()
        self._output = archive.start(layout.key)
        self._offset = self._output.tell()
        self._output.write(form.header(0, layout))
        super().__init__(layout, form, self._output)

    def commit(self) -> int:
        self._output.patch(self._offset, self._form.header(self._length, self.layout))
        return self._offset

    def abort(self) -> None:
        self._output.truncate(self._start)


class SpooledEntry(LongEntry):
    """Waits in a spool, because its destination cannot be corrected or its form needs all the rows."""

    def __init__(self, layout: Layout, form: Form, destination: Destination) -> None:
        self._spool = Spool()
        self._destination = destination
        super().__init__(layout, form, self._spool)

    def commit(self) -> int:
        with contextlib.closing(self._spool):
            rows = StoredRows(self._spool, (self._length, self.layout.columns), self.layout.dtype)
            buffers = iter(self._form.encode_rows(rows, self.layout))
            first = next(buffers)  # Values that the form cannot hold are refused here, before the key is written.
            output = self._destination.start(self.layout.key)
            offset = output.tell()
            output.write(first)
            for buffer in buffers:
                output.write(buffer)
            return self._destination.finish(output, offset)

    def abort(self) -> None:
        self._spool.close()
