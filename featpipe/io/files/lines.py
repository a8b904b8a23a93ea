"""Reading text by lines. A BOM, CRLF, blank lines, outer spaces and a missing last newline change nothing."""

import itertools
import re
from collections.abc import Iterator

from featpipe.errors import DataError
from featpipe.io import limits
from featpipe.io.files.input import BUFFER_BYTES, Input, open_input

BOM = b"\xef\xbb\xbf"
NOT_IN_KEY = re.compile(rb"[\x00-\x20\x7f]")
STRAY_RETURN = "a carriage return stands inside the line; end lines with LF or CRLF"
_SPACE = re.compile(r"[ \t\n\r\f\v]+")  # Only ASCII white space ends a key.


def decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def words(line: str, most_splits: int = 0) -> list[str]:
    """The words of a line that `read_lines` gave. With `most_splits`, the last is the rest of the line."""
    return _SPACE.split(line, most_splits) if line else []


def quoted(data: bytes) -> str:
    """The start of some unexpected bytes, fit for a message."""
    return repr(data[:24])[1:] + ("..." if len(data) > 24 else "")


def skip_bom(source: Input) -> None:
    """At the start of what may be text: pass over a UTF-8 mark, and refuse the wider encodings by name."""
    if source.peek(1) not in (b"\xef", b"\xff", b"\xfe"):
        return
    if source.peek(2) in (b"\xff\xfe", b"\xfe\xff"):
        raise DataError(f"{source.name} is UTF-16 text; save it as UTF-8, or convert it with iconv -f UTF-16 -t UTF-8")
    if source.peek(3) == BOM:
        source.skip(3)


def read_lines(rxfilename: str, *, allow_commands: bool = True) -> Iterator[tuple[int, str]]:
    """The number and the stripped text of each line that is not blank."""
    with open_input(rxfilename, allow_commands=allow_commands) as source:
        yield from Lines(source)


class Lines:
    """`read_lines` for an input that is open. `take` gives many lines at once, with no Python for each."""

    def __init__(self, source: Input) -> None:
        self._source = source
        self._numbers: list[int] = []
        self._texts: list[str] = []
        self._at = 0  # The next of those to hand out
        self._error: DataError | None = None  # What follows them
        self._partial = bytearray()
        self._count = 0
        self._started = self._ended = False

    def ready(self) -> bool:
        """Whether the next line, or the end, has arrived."""
        while self._needs_more() and self._source.ready():
            self._read()
        return not self._needs_more()

    def take(self, count: int) -> tuple[list[int], list[str]]:
        """The numbers and texts of up to `count` lines. It waits only for the first, and gives none at the end."""
        while self._needs_more() or (
            len(self._texts) - self._at < count and not (self._ended or self._error) and self._source.ready()
        ):
            self._read()
        if self._error and self._at == len(self._texts):
            raise self._error
        part = slice(self._at, min(self._at + count, len(self._texts)))
        self._at = part.stop
        return self._numbers[part], self._texts[part]

    def give_back(self, count: int) -> None:
        """The last lines that `take` has just given."""
        self._at -= count

    def __iter__(self) -> Iterator[tuple[int, str]]:
        while (block := self.take(BUFFER_BYTES))[0]:
            yield from zip(*block, strict=True)

    def _needs_more(self) -> bool:
        return self._at == len(self._texts) and not (self._ended or self._error)

    def _read(self) -> None:
        """An error waits until the lines before it have been taken."""
        del self._numbers[: self._at], self._texts[: self._at]
        self._at = 0
        try:
            if not self._started:
                self._started = True
                skip_bom(self._source)
            data = self._source.read_some(BUFFER_BYTES)
            self._ended = not data
            whole, newline, rest = data.rpartition(b"\n")
            if newline or self._ended:
                self._add(bytes(self._partial) + whole)
                self._partial.clear()
            self._partial += rest
            if len(self._partial) > (limit := limits.MAX_LINE_BYTES):
                raise DataError(f"{self._source.name} line {self._count + 1} is longer than the limit of {limit} bytes")
        except DataError as error:
            self._error = error

    def _add(self, block: bytes) -> None:
        # Files that were joined with cat have a BOM in the middle too.
        lines = list(map(bytes.strip, block.removeprefix(BOM).replace(b"\n" + BOM, b"\n").split(b"\n")))
        joined = b"\n".join(lines)
        odd = [at for at in (joined.find(b"\0"), joined.find(b"\r")) if at >= 0]
        good = joined.count(b"\n", 0, min(odd)) if odd else len(lines)
        texts = decode(joined).split("\n")[:good]
        self._numbers += itertools.compress(itertools.count(self._count + 1), texts)
        self._texts += filter(None, texts)
        self._count += good
        if odd:
            raise DataError(_why_not_text(lines[good]), where=f"{self._source.name} line {self._count + 1}")


def _why_not_text(line: bytes) -> str:
    if b"\0" not in line:
        return STRAY_RETURN
    if b" \0B" in line or b" RIFF" in line:
        return "this is a binary archive, not text; read it with ark:"
    if line.startswith(b"RIFF"):
        return "this is audio, not a list; list it in a wav.scp, as a key and its path"
    return "this is binary data or UTF-16, not UTF-8 text"
