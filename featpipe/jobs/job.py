"""The one failure policy of every command."""

import contextlib
import os
import signal
from collections.abc import Callable, Iterable
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, TypeVar

from featpipe.common import messages
from featpipe.errors import DataError, OptionError
from featpipe.io.files.output import ConsumerGone
from featpipe.io.files.transaction import Outputs
from featpipe.io.tables.reader import TableReader
from featpipe.io.tables.specifiers import Wspecifier, is_rspecifier, parse_rspecifier, parse_wspecifier
from featpipe.jobs.settings import JobOptions
from featpipe.jobs.signals import unwinding

if TYPE_CHECKING:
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
        self._strict = self.options.is_strict
        self.outputs = Outputs(allow_commands=self.options.allow_commands, strict=self._strict)
        self.may_be_idle = False  # Whether doing nothing is a success
        self.status = self.num_done = self.num_skipped = self.num_left_out = 0
        # For a caller in Python, who raises the complaint itself. It gets the key and the reason.
        self.on_skip: Callable[[str, str], None] | None = None
        self.complaint: str | None = None  # Why the status is not 0
        self._inputs: list[str] = []
        self._lists: dict[str, str] = {}  # The kind of values of each input that is an scp
        self._fields: list[str] = []
        self._refusal = ""  # Why the outputs are discarded, although there was no error
        self._before: list[Callable[[], None]] = []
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

    def reads(self, *names: str, kind: str = "", fields: Iterable[str] = ()) -> None:
        """Name tables or corpora, and their fields. A job will not replace them if anything would be lost by it."""
        self._lists |= {n: kind for n in names if kind and is_rspecifier(n) and parse_rspecifier(n).kind == "scp"}
        self._inputs += filter(None, names)
        self._fields += fields
        self.refuse_inputs([self.options.failed_keys], "--failed-keys would destroy it")

    def refuse_inputs(self, outputs: Iterable[str | None], reason: str) -> None:
        """Raise if one of these files is an input."""
        if name := self._own_input({os.path.realpath(output) for output in outputs if output}):
            raise OptionError(f"{name} is an input too, and {reason}; choose another name")

    def claim(self, spec: Wspecifier, fingerprint: str | None) -> None:
        """Refuse a table that would spoil earlier data. `fingerprint` is that of the pipeline that fills it, if any."""
        if folder := spec.npy:
            from featpipe.jobs.npy_folder import check_folder, mark_folder

            check_folder(folder, fingerprint)
            self._before.append(lambda: mark_folder(folder, fingerprint))
        if spec.flush:
            self.refuse_inputs((spec.ark, spec.scp), "writing in place would destroy it")

    def reader(self, rspecifier: str, kind: str, *, whole: bool = False) -> TableReader:
        self.reads(rspecifier, kind=kind)
        return self.hold(TableReader(rspecifier, kind, allow_commands=self.options.allow_commands, whole=whole))

    def lookup(self, rspecifier: str, kind: str, *, whole: bool = False) -> "RandomAccess":
        """A table whose `get(key)` gives a value or None."""
        from featpipe.io.tables.random_access import RandomAccess

        self.reads(rspecifier, kind=kind)
        return self.hold(RandomAccess(rspecifier, kind, allow_commands=self.options.allow_commands, whole=whole))

    def writer(
        self,
        wspecifier: str,
        kind: Any,
        *,
        compression: int | None = None,
        in_place: bool = False,
        fingerprint: str | None = None,
    ) -> "TableWriter":
        """`fingerprint` is that of the pipeline whose features it gets, if that is known."""
        from featpipe.io.tables.writer import TableWriter

        spec = parse_wspecifier(wspecifier)
        self.claim(spec._replace(flush=spec.flush or in_place), fingerprint)
        return TableWriter(wspecifier, kind, self.outputs, compression=compression, in_place=in_place)

    def done(self, count: int = 1) -> None:
        self.num_done += count

    def skip(self, key: str, reason: object) -> None:
        error = reason if isinstance(reason, DataError) else DataError(reason)
        cause = " ".join(error.cause.splitlines())
        text = str(DataError(cause, where=error.where, key="" if error.key == key else error.key))
        self.num_skipped += 1
        # Thousands may be skipped for one cause, such as their sample rate.
        messages.warn(f"skipped {key}: {text}", topic=f"skipped because {cause}")
        if self.on_skip:
            self.on_skip(key, text)
        if self._failed_keys:
            self._failed_keys.write(f"{key} {text}\n".encode(errors="surrogateescape"))

    @property
    def has_lost_all(self) -> bool:
        """As with a mistaken path, stage or filter. Empty files must then not replace good ones.

        Only for an empty input does a job that is not strict write them, as Kaldi does.
        """
        return bool(self.num_skipped or self.num_left_out or self._strict) and not (self.num_done or self.may_be_idle)

    def _before_publishing(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is not None:
            return
        if self._failed_keys:
            self._failed_keys.flush()
        if self.has_lost_all:
            self._refusal = "no output is written"
        elif (self.num_skipped or self.num_left_out) and (name := self._own_input(self.outputs.replaced())):
            self._refusal = f"no output is written, since the input {name} would lose what was skipped or left out"
        elif name := self._partly_read_archive():
            self._refusal = f"no output is written, since {name} would lose the entries that the input does not list"
        if self._refusal:
            self.outputs.discard()
            return
        for action in self._before:
            action()

    def _own_input(self, paths: set[str]) -> str | None:
        """One of these files, given by their real paths, that the job reads."""
        if not any(map(os.path.isfile, paths)):
            return None
        from featpipe.jobs.own_inputs import replaced_input

        return replaced_input(self._inputs, self._fields, paths)

    def _partly_read_archive(self) -> str | None:
        if not (self._lists and (replaced := self.outputs.replaced())):
            return None
        from featpipe.jobs.own_inputs import partly_listed_archive

        found = (partly_listed_archive(scp, kind, replaced) for scp, kind in self._lists.items())
        return next(filter(None, found), None)

    def _tidy(self, failure: type[BaseException] | None, *_: object) -> None:
        for action, even_on_failure in reversed(self._afterwards):
            if even_on_failure or failure is None:
                action()

    def _conclude(self) -> None:
        count = f"{self.num_done} done, {self.num_skipped} skipped"
        if self.num_left_out:
            count += f", {self.num_left_out} left out by --min-duration"
        elif not (self.num_done or self.num_skipped or self.may_be_idle):
            count = "nothing was done"
        if self._refusal:
            self.complaint = f"{count}; {self._refusal}"
        elif self.num_skipped and self._strict:
            option = "strict=False" if self.on_skip else "--strict=false"
            self.complaint = f"{count}; the rest is written, and {option} would accept that"
        elif not self.num_done and not self.may_be_idle:
            self.complaint = count
        self.status = INCOMPLETE if self.complaint else 0
        if not self.complaint:
            messages.log(count)
        elif not self.on_skip:
            (messages.error if self.num_skipped or self._refusal else messages.warn)(self.complaint)
