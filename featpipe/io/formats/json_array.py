"""The items of a JSON array, one at a time. `json.loads` would take ten times the text's size."""

import json
import re
from collections.abc import Iterator
from typing import Any

from featpipe.io import limits

_NOT_SPACE = re.compile(r"\S")
_STEP = 1 << 16
_DECODER = json.JSONDecoder()


def array_items(lines: Iterator[str]) -> Iterator[Any]:
    """The first of `lines` starts with `[`. Raises ValueError."""
    text = _Text(lines)
    text.take("[")
    ended = text.take("]")
    while not ended:
        yield text.value()
        if not (ended := text.take("]")) and not text.take(","):
            raise ValueError("Expecting ',' or ']'")
    if text.has_more():
        raise ValueError("Extra data")


class _Text:
    """It holds the next item and a little more, however long the lines are."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._pieces = (
            line[start : start + _STEP] + "\n" * (start + _STEP > len(line))
            for line in lines
            for start in range(0, len(line) + 1, _STEP)
        )
        self._text, self._at = "", 0

    def has_more(self) -> bool:
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read():
                return False
        self._at = found.start()
        return True

    def take(self, mark: str) -> bool:
        found = self.has_more() and self._text[self._at] == mark
        self._at += found
        return found

    def value(self) -> Any:
        self.has_more()
        if len(self._text) - self._at < _STEP // 2:  # A number that is cut in two would parse.
            self._read()
        while True:
            try:
                value, self._at = _DECODER.raw_decode(self._text, self._at)
                return value
            except json.JSONDecodeError:
                if len(self._text) - self._at > (limit := limits.MAX_JSON_CHARACTERS):
                    raise ValueError(f"an item is damaged, or past the limit of {limit} characters") from None
                if not self._read():
                    raise

    def _read(self) -> bool:
        """Doubles what is left, up to the limit, so that a long item is parsed only a few times."""
        parts = [rest := self._text[self._at :]]
        room = max(_STEP, min(len(rest), limits.MAX_JSON_CHARACTERS - len(rest)))
        while room > 0 and (piece := next(self._pieces, "")):
            parts.append(piece)
            room -= len(piece)
        if len(parts) > 1:
            self._text, self._at = "".join(parts), 0
        return len(parts) > 1
