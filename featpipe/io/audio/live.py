"""Audio that is read as it arrives, from a microphone's pipe or a file."""

import numpy as np
from numpy.typing import NDArray

from featpipe import messages
from featpipe.errors import DataError
from featpipe.io.audio.header import Header
from featpipe.io.audio.reading import check_trailer, read_header, read_samples, warn_of_cut
from featpipe.io.audio.samples import Coding, check_format
from featpipe.io.files.input import Input
from featpipe.io.formats.values import named
from featpipe.io.rows import Rows, piece_rows

RAW_FORMATS = {"s16le": ("int", 2), "f32le": ("float", 4)}


class LiveAudio:
    """WAV or SPHERE, or bare samples in the format `raw` with that `rate` and those `channels`.

    A compressed format works too, but only once all of it has arrived.
    """

    def __init__(self, source: Input, raw: str = "", *, rate: int = 0, channels: int = 1) -> None:
        self._source = source
        self._header = Header(None, None)
        self._taken = 0  # Bytes, or samples if the format is compressed
        self._part = b""  # Of a sample that has not all arrived
        self._ended = False
        self._format: Coding | Rows
        try:
            if raw:
                check_format(channels, rate)
                self._format = Coding(*RAW_FORMATS[raw], "<", channels, rate)
            elif (header := read_header(source, in_archive=False)) and header.coding:
                self._format, self._header = header.coding, header
            else:
                self._format = read_samples(source, header, in_archive=False)
        except DataError as error:
            raise named(DataError(f"{error}{'' if raw else '; bare samples need --raw'}"), source) from None
        self.rate = self._format.rate
        self.channels = self._format.shape[1] if isinstance(self._format, Rows) else self._format.channels

    def read(self, count: int) -> NDArray[np.int16] | NDArray[np.float32]:
        """Up to `count` samples of each channel, and none only at the end. Waits for the first of them alone."""
        count = min(count, piece_rows(self.channels))
        if isinstance(self._format, Coding):
            data = self._whole_blocks(count * self._format.block, self._format.block)
            return self._format.decode(np.frombuffer(data, np.uint8), self._source.name)
        samples = np.empty((min(count, self._format.shape[0] - self._taken), self.channels), self._format.dtype)
        self._format.read_into(samples, self._taken)
        self._taken += len(samples)
        return samples

    def _whole_blocks(self, size: int, block: int) -> bytearray:
        data, stated = bytearray(self._part), self._header.size
        while not self._ended and len(data) < size and (len(data) < block or self._source.ready()):
            wanted = size - len(data) if stated is None else min(size - len(data), stated - self._taken)
            if wanted and (piece := self._source.read_some(wanted)):
                data += piece
                self._taken += len(piece)
            elif len(data) >= block:
                break  # What has arrived goes out before the end is looked into.
            else:
                self._end(len(data))
        whole = len(data) - len(data) % block
        self._part = bytes(data[whole:])
        del data[whole:]
        return data

    def _end(self, spare_bytes: int) -> None:
        self._ended = True
        if self._header.size is None:
            if spare_bytes:
                messages.warn(f"{self._source.name} ends in the middle of a sample, which is dropped")
        elif self._taken < self._header.size:
            warn_of_cut(self._source.name, self._taken, self._header.size)
        elif self._source.ready():
            check_trailer(self._source, self._header)
