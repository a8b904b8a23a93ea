"""The progress bar, for a terminal alone."""

import os
from typing import Self

from tqdm import tqdm

from featpipe import messages
from featpipe.jobs.outcomes import FRAME_SECONDS, Outcomes

DELAY_SECONDS = 0.5  # A job that is over sooner shows no bar.
REFRESH_SECONDS = 0.2
_KNOWN_TOTAL = "{percentage:3.0f}% |{bar}| {desc}, {remaining} left"
_UNKNOWN_TOTAL = "{n} utterances, {desc}"


class Progress:
    """`total` is the number of utterances, or 0 if that is unknown. The bar is erased at the end."""

    def __init__(self, total: int) -> None:
        self._seconds = self._resumed_seconds = 0.0
        self._bar = tqdm(
            total=total or None,
            bar_format=_KNOWN_TOTAL if total else _UNKNOWN_TOTAL,
            leave=False,
            delay=DELAY_SECONDS,
            mininterval=REFRESH_SECONDS,
            miniters=1,
            smoothing=0,
            dynamic_ncols=_has_width(),
        )

    def __enter__(self) -> Self:
        messages.erase_line_first = True
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()
        messages.erase_line_first = False

    def advance(self, outcomes: Outcomes) -> None:
        bar = self._bar
        self._seconds += outcomes.seconds.sum() or outcomes.frames.sum() * FRAME_SECONDS
        speed = (self._seconds - self._resumed_seconds) / max(1e-3, bar.format_dict["elapsed"])
        bar.set_description_str(f"{self._seconds / 3600:,.1f} h done, {speed:,.0f} x real time", refresh=False)
        if bar.total:  # It may be a guess.
            bar.total = max(bar.total, bar.n + len(outcomes.keys))
        bar.update(len(outcomes.keys))

    def restart_clock(self) -> None:
        """What was counted so far was done earlier, and says nothing of the speed."""
        self._resumed_seconds, self._bar.initial = self._seconds, self._bar.n
        self._bar.start_t = self._bar._time()


def _has_width() -> bool:
    """Some terminals say that they have no columns, and tqdm would then draw nothing."""
    try:
        return os.get_terminal_size(2).columns > 0
    except OSError:
        return False
