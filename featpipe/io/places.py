"""Where the values of a batch lie, as columns."""

import dataclasses
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclasses.dataclass(slots=True)
class Places:
    """What native code needs to read many values in one call. It declines those that it cannot read."""

    files: list[str]  # A plain file's name. It is empty for anything else, such as a command.
    offsets: NDArray[np.int64]  # The byte at which the value starts, or -1 if it is the whole file
    lengths: NDArray[np.int64]  # Its bytes, where a container states them; otherwise -1
    segments: NDArray[np.float64] | None = None  # (count, 3): start and end in seconds (-1: the end), channel (-1: any)
    contents: list[bytes] | None = None  # The values themselves, in place of `files`, if they were read already

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, part: slice) -> Self:
        columns = self.files, self.offsets, self.lengths, self.segments, self.contents
        return type(self)(*(None if column is None else column[part] for column in columns))  # type: ignore[arg-type]
