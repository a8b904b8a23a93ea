"""Messages for people: Kaldi-style lines on standard error in a command, Python warnings in a library."""

import contextlib
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterator

from featpipe.errors import FeatpipeWarning, without_secrets

MAX_REPEATS = 5
MAX_TOPICS = 10_000  # Each of millions of missing files may make one.
MAX_LINE = 2000

erase_line_first = False  # While a progress bar is showing
_programs: list[str] = []  # The latest speaks. Blocks in different threads may end in any order.
_repeats: Counter[str] = Counter()


@contextlib.contextmanager
def speaking_as(program: str) -> Iterator[None]:
    """Within the block, messages are lines on standard error that carry the name of `program`."""
    _programs.append(program)
    try:
        yield
    finally:
        for topic, count in _repeats.items():
            if count > MAX_REPEATS:
                _print("WARNING", f"{topic}: {count} times in all, of which the first {MAX_REPEATS} are shown")
        _repeats.clear()
        _programs.remove(program)


def log(text: str) -> None:
    """Report progress or a result. A library keeps quiet."""
    if _programs:
        _print("LOG", text)


def warn(text: str, *, topic: str | None = None) -> None:
    """Report trouble. Past the first few, warnings that share a `topic` are only counted."""
    if not _programs:
        warnings.warn(without_secrets(text), FeatpipeWarning, stacklevel=3)
        return
    if topic and (topic in _repeats or len(_repeats) < MAX_TOPICS):
        _repeats[topic] += 1
        if _repeats[topic] > MAX_REPEATS:
            return
    _print("WARNING", text)


def error(text: str) -> None:
    _print("ERROR", text)


def suggestion(word: str, known: list[str]) -> str:
    """The end of a message about a mistyped `word`: "; did you mean X?", or nothing."""
    import difflib

    # Most toolkits say "rate" for Kaldi's "frequency", and the nearest spelling would be --sample-scale.
    word = re.sub(r"sampl(?:e|ing)([-_])rate", r"sample\1frequency", word)
    word = re.sub(r"^(-*)sr$", r"\1sample-frequency", word)  # librosa's name
    close = difflib.get_close_matches(word, known, n=1)
    return f"; did you mean {close[0]}?" if close else ""


def _print(level: str, text: str) -> None:
    if len(text := without_secrets(text)) > MAX_LINE:
        text = f"{text[: MAX_LINE // 2]} ... {text[-MAX_LINE // 2 :]}"
    erase = "\r\x1b[K" if erase_line_first else ""
    [program] = _programs[-1:] or ["featpipe"]
    # One write keeps the lines of several threads and processes apart, and keys come out as the bytes they were.
    with contextlib.suppress(OSError):
        os.write(2, f"{erase}{level} ({program}): {text}\n".encode(errors="surrogateescape"))
