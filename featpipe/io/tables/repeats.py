"""Noticing a key that comes twice."""

import numpy as np

from featpipe.io.files.key_map import KeyMap

RECENT_KEYS = 1 << 16
MOST_HASHES = 1 << 21  # For each thread of the job. A hash is the quickest way, and takes eight bytes.


class RepeatedKeys:
    def __init__(self, threads: int) -> None:
        self._recent: set[str] = set()
        self._earlier, self._most = np.empty(0, np.int64), threads * MOST_HASHES  # Sorted hashes
        self._unhashed = KeyMap[None]()  # Those that came after the hashes were full

    def among(self, keys: list[str]) -> list[str]:
        """Those of the next `keys` that have come before."""
        repeated = set(self._recent.intersection(keys))
        if len(self._earlier):
            hashes = np.fromiter(map(hash, keys), np.int64, len(keys))
            found = self._earlier.take(self._earlier.searchsorted(hashes), mode="clip") == hashes
            repeated.update(keys[row] for row in np.flatnonzero(found))
        if len(self._earlier) >= self._most:
            repeated.update(key for key in keys if not self._unhashed.add(key, None))
            return sorted(repeated)
        if len(distinct := set(keys)) < len(keys):
            last = {key: row for row, key in enumerate(keys)}
            repeated.update(key for row, key in enumerate(keys) if last[key] != row)
        self._recent |= distinct
        if len(self._recent) >= RECENT_KEYS:
            hashes = np.fromiter(map(hash, self._recent), np.int64, len(self._recent))
            self._earlier = np.concatenate([self._earlier, np.sort(hashes)])
            self._earlier.sort(kind="stable")
            self._recent.clear()
        return sorted(repeated)
