"""The items of a JSON array, one at a time. `json.loads` would take ten times the text's size."""

import json
import re
from collections.abc import Iterator
from typing import Any

from featpipe.io import limits

_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder()


def array_items(lines: Iterator[str]) -> Iterator[Any]:
    """`lines` are stripped and not blank, and the first starts with `[`. Raises JSONDecodeError."""
    text = _Text(lines)
    text.take("[")
    ended = text.take("]")
    while not ended:
        yield text.value()
        if not (ended := text.take("]")) and not text.take(","):
            raise json.JSONDecodeError("Expecting ',' or ']'", "", 0)
    if text.has_more():
        raise json.JSONDecodeError("Extra data", "", 0)


class _Text:
    """It holds whole lines, so no number or string is ever cut in two."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines, self._text, self._at = lines, "", 0

    def has_more(self) -> bool:
        self._at = space.end() if (space := _SPACE.match(self._text, self._at)) else self._at
        return self._at < len(self._text) or self._read()

    def take(self, mark: str) -> bool:
        found = self.has_more() and self._text[self._at] == mark
        self._at += found
        return found

    def value(self) -> Any:
        self.has_more()
        while True:
            try:
                value, self._at = _DECODER.raw_decode(self._text, self._at)
                return value
            except json.JSONDecodeError as error:
                if error.pos < len(self._text) or len(self._text) > limits.MAX_LINE_BYTES or not self._read():
                    raise

    def _read(self) -> bool:
        """At least doubles what is left, so that a long item is not parsed again for each of its lines."""
        rest = self._text[self._at :]
        parts, room = [rest] if rest else [], len(rest) + (1 << 16)
        while room > 0 and (line := next(self._lines, "")):
            parts.append(line)
            room -= len(line)
        self._text, self._at = "\n".join(parts), 0
        return len(self._text) > len(rest)
