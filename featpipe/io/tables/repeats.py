"""Noticing a key that comes twice, with eight bytes of memory for each key."""

import numpy as np

RECENT_KEYS = 1 << 16


class RepeatedKeys:
    def __init__(self) -> None:
        self._recent: set[str] = set()
        self._earlier = np.empty(0, np.int64)  # The sorted hashes of all the others

    def among(self, keys: list[str]) -> list[str]:
        """Those of the next `keys` that have come before."""
        repeated = set(self._recent.intersection(keys))
        if len(self._earlier):
            hashes = np.fromiter(map(hash, keys), np.int64, len(keys))
            found = self._earlier.take(self._earlier.searchsorted(hashes), mode="clip") == hashes
            repeated.update(keys[row] for row in np.flatnonzero(found))
        if len(distinct := set(keys)) < len(keys):
            last = {key: row for row, key in enumerate(keys)}
            repeated.update(key for row, key in enumerate(keys) if last[key] != row)
        self._recent |= distinct
        if len(self._recent) >= RECENT_KEYS:
            hashes = np.fromiter(map(hash, self._recent), np.int64, len(self._recent))
            self._earlier = np.sort(np.concatenate([self._earlier, np.sort(hashes)]), kind="stable")
            self._recent.clear()
        return sorted(repeated)
