"""The progress bar, for a terminal alone."""

import contextlib
import os
from collections.abc import Callable, Iterator

from featpipe.common import messages
from featpipe.io.corpora.source import Estimate
from featpipe.jobs.outcomes import FRAME_SECONDS, Outcomes

DELAY_SECONDS = 0.5  # A job that is over sooner shows no bar.
REFRESH_SECONDS = 0.2
_KNOWN_TOTAL = "{percentage:3.0f}% |{bar}| {desc}, {remaining} left"
_UNKNOWN_TOTAL = "{n} utterances, {desc}"


@contextlib.contextmanager
def progress_bar(wanted: bool, estimate: Callable[[], Estimate], done: int = 0) -> Iterator[Callable[[Outcomes], None]]:
    """Gives the function that advances it. `done` utterances were finished earlier. The bar is erased at the end."""
    if not wanted or not os.isatty(2):
        yield lambda outcomes: None
        return
    from tqdm import tqdm

    total, seconds = estimate().utterances, 0.0

    def advance(outcomes: Outcomes) -> None:
        nonlocal seconds
        seconds += outcomes.seconds.sum() or outcomes.frames.sum() * FRAME_SECONDS
        speed = seconds / max(1e-3, bar.format_dict["elapsed"])
        bar.set_description_str(f"{seconds / 3600:,.1f} h done, {speed:,.0f} x real time", refresh=False)
        if bar.total:  # It may be a guess.
            bar.total = max(bar.total, bar.n + len(outcomes.keys))
        bar.update(len(outcomes.keys))

    look = {"bar_format": _KNOWN_TOTAL if total else _UNKNOWN_TOTAL, "leave": False, "dynamic_ncols": _has_width()}
    pace = {"delay": DELAY_SECONDS, "mininterval": REFRESH_SECONDS, "miniters": 1, "smoothing": 0}
    messages.erase_line_first = True
    try:
        with tqdm(total=total or None, initial=done, **look, **pace) as bar:
            yield advance
    finally:
        messages.erase_line_first = False


def _has_width() -> bool:
    """Some terminals say that they have no columns, and tqdm would then draw nothing."""
    try:
        return os.get_terminal_size(2).columns > 0
    except OSError:
        return False
