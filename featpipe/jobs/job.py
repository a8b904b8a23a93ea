"""The one failure policy of every command."""

import contextlib
import signal
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, TypeVar

from featpipe.common import messages
from featpipe.io.files.output import ConsumerGone
from featpipe.io.files.transaction import Outputs
from featpipe.io.tables.reader import Entry, TableReader
from featpipe.jobs.settings import JobOptions
from featpipe.jobs.signals import unwinding

if TYPE_CHECKING:
    from featpipe.io.rows import Rows
    from featpipe.io.tables.random_access import RandomAccess
    from featpipe.io.tables.writer import TableWriter

INCOMPLETE = 1
CONSUMER_GONE = 128 + signal.SIGPIPE

T = TypeVar("T")


class Job:
    """Owns a command's inputs and outputs, and counts what was done and skipped.

    A clean end of the block publishes the outputs and sets `status`. An error or a signal discards them and ends the
    commands that were started. A consumer that closes our pipe ends the block quietly.
    """

    def __init__(self, options: JobOptions | None = None) -> None:
        self.options = options or JobOptions()
        self.outputs = Outputs(allow_commands=self.options.allow_commands)
        self.may_be_idle = False  # Whether doing nothing is a success
        self.status = self.num_done = self.num_skipped = 0
        self.on_skip: Callable[[str, str], None] | None = (
            None  # For a caller in Python: it gets the key and the reason.
        )
        self.complaint: str | None = None  # Why the status is not 0
        self._strict = self.options.is_strict
        self._afterwards: list[tuple[Callable[[], None], bool]] = []

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.enter_context(unwinding())
            stack.push(self._tidy)
            report = stack.enter_context(Outputs(allow_commands=self.options.allow_commands))
            self._failed_keys = report.open(self.options.failed_keys) if self.options.failed_keys else None
            stack.enter_context(self.outputs)
            stack.push(self._before_publishing)
            self._stack = stack.pop_all()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        try:
            self._stack.__exit__(kind, error, traceback)
        except ConsumerGone as late:
            error = late
        if isinstance(error, ConsumerGone):
            self.status = CONSUMER_GONE
            return True
        if error is None:
            self._conclude()
        return False

    def hold(self, resource: contextlib.AbstractContextManager[T]) -> T:
        """Enter `resource` until the job ends. Leaving it comes before publishing, so it can still fail the job."""
        return self._stack.enter_context(resource)

    def afterwards(self, action: Callable[[], None], *, even_on_failure: bool = False) -> None:
        """Call `action` once the outputs are published, and after the actions that are added later."""
        self._afterwards.append((action, even_on_failure))

    def reader(self, rspecifier: str, kind: str) -> TableReader:
        return self.hold(TableReader(rspecifier, kind, allow_commands=self.options.allow_commands))

    def values(self, rspecifier: str, kind: str) -> Iterator[tuple[str, Any]]:
        """Each key and value. An entry that cannot be read is fatal, or is skipped under the option `p`."""
        return self.readable(self.reader(rspecifier, kind), Entry.value)

    def rows(self, rspecifier: str, kind: str) -> "Iterator[tuple[str, Rows]]":
        """Like `values`, with only the header read. Each is closed when the next is taken."""
        for key, rows in self.readable(self.reader(rspecifier, kind), Entry.open):
            with rows:
                yield key, rows

    def readable(self, reader: TableReader, read: Callable[[Entry], T]) -> Iterator[tuple[str, T]]:
        """Like `values`, with what `read` makes of each entry."""
        return ((entry.key, value) for entry, value in reader.values(read, self.skip))

    def lookup(self, rspecifier: str, kind: str) -> "RandomAccess":
        """A table whose `get(key)` gives a value or None."""
        from featpipe.io.tables.random_access import RandomAccess

        return self.hold(RandomAccess(rspecifier, kind, allow_commands=self.options.allow_commands))

    def writer(
        self, wspecifier: str, kind: Any, *, compression: int | None = None, in_place: bool = False
    ) -> "TableWriter":
        from featpipe.io.tables.writer import TableWriter

        return TableWriter(wspecifier, kind, self.outputs, compression=compression, in_place=in_place)

    def done(self, count: int = 1) -> None:
        self.num_done += count

    def skip(self, key: str, reason: object) -> None:
        text = " ".join(str(reason).splitlines()).replace(f", {key}: ", ": ", 1)
        self.num_skipped += 1
        # Thousands may be skipped for one cause, such as their sample rate.
        messages.warn(f"skipped {key}: {text}", topic=f"skipped because {text.partition(': ')[2] or text}")
        if self.on_skip:
            self.on_skip(key, text)
        if self._failed_keys:
            self._failed_keys.write(f"{key} {text}\n".encode(errors="surrogateescape"))

    def _all_failed(self) -> bool:
        return bool(self.num_skipped) and not self.num_done and not self.may_be_idle

    def _before_publishing(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None and self._failed_keys:
            self._failed_keys.flush()
        if self._all_failed():  # As with a mistaken path or stage. Empty files must not replace good ones.
            self.outputs.discard()

    def _tidy(self, failure: type[BaseException] | None, *_: object) -> None:
        for action, even_on_failure in reversed(self._afterwards):
            if even_on_failure or failure is None:
                action()

    def _conclude(self) -> None:
        count = f"{self.num_done} done, {self.num_skipped} skipped"
        if self._all_failed():
            self.complaint = f"{count}; no output is written"
        elif self.num_skipped and self._strict:
            self.complaint = f"{count}; the rest is written, and --strict=false would accept that"
        elif not self.num_done and not self.may_be_idle:
            self.complaint = "nothing was done"
        self.status = INCOMPLETE if self.complaint else 0
        if not self.complaint:
            messages.log(count)
        elif not self.on_skip:
            (messages.error if self.num_skipped else messages.warn)(self.complaint)
