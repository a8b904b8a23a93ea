"""Audio that is read as it arrives, from a microphone's pipe or a file."""

import numpy as np
from numpy.typing import NDArray

from featpipe.errors import DataError
from featpipe.io.audio import raw, reading, wav
from featpipe.io.audio.checks import accepted, report_flaw
from featpipe.io.audio.header import Header
from featpipe.io.audio.recording import check_scale
from featpipe.io.audio.samples import Coding
from featpipe.io.files.input import Input
from featpipe.io.formats.values import named
from featpipe.io.rows import Rows, piece_rows


class LiveAudio:
    """WAV or SPHERE, or bare samples with the coding `bare`.

    A compressed format works too, but only once all of it has arrived.
    """

    def __init__(self, source: Input, bare: Coding | None = None, *, allow_damaged: bool = False) -> None:
        self._source, self.name, self._allow_damaged = source, source.name, allow_damaged
        self._is_bare = bool(bare)
        self._latest = b""  # The last bytes that were given out, since another file's header may begin among them
        self._header = Header(None, None)
        self._taken = 0  # Bytes, or samples if the format is compressed
        self._part = b""  # Of a sample that has not all arrived
        self._ended = False
        self._format: Coding | Rows
        try:
            if bare:
                self._format = bare
            elif (header := reading.read_header(source, in_archive=False)) and header.coding:
                self._format, self._header = header.coding, header
                self._report(header.flaw)
            else:
                whole = reading.read_samples(source, header, in_archive=False)
                self._format = accepted(whole, allow_damaged=allow_damaged)
        except DataError as error:
            raise named(error, source) from None
        self.rate = self._format.rate
        self.channels = self._format.shape[1] if isinstance(self._format, Rows) else self._format.channels

    def read(self, count: int) -> NDArray[np.int16] | NDArray[np.float32]:
        """Up to `count` samples of each channel, and none only at the end. Waits for the first of them alone."""
        count = min(count, piece_rows(self.channels))
        if isinstance(self._format, Coding):
            data = self._whole_blocks(count, self._format)
            self._check_for_header(data)
            samples = self._format.decode(np.frombuffer(data, np.uint8))
            if samples.dtype.kind == "f":
                check_scale(samples)
            return samples
        samples = np.empty((min(count, self._format.shape[0] - self._taken), self.channels), self._format.dtype)
        self._format.read_into(samples, self._taken)
        self._taken += len(samples)
        return samples

    def _check_for_header(self, data: bytearray) -> None:
        if self._is_bare and not self._latest:
            raw.refuse_header(data, self.name)
        elif not self._is_bare and self._header.size is None and wav.SECOND_FILE in self._latest + data:
            self._report(reading.JOINED)
        self._latest = (self._latest + data)[1 - len(wav.SECOND_FILE) :]

    def _whole_blocks(self, count: int, coding: Coding) -> bytearray:
        size, block = count * coding.block, coding.block
        data, stated = bytearray(self._part), self._header.size
        while not self._ended and len(data) < size and (len(data) < block or self._source.ready()):
            wanted = size - len(data) if stated is None else min(size - len(data), stated - self._taken)
            if wanted and (piece := self._source.read_some(wanted)):
                data += piece
                self._taken += len(piece)
            elif len(data) >= block:
                break  # What has arrived goes out before the end is looked into.
            else:
                self._end(coding)
        whole = len(data) - len(data) % block
        self._part = bytes(data[whole:])
        del data[whole:]
        return data

    def _end(self, coding: Coding) -> None:
        self._ended = True
        if self._is_bare:
            self._report(raw.MID_SAMPLE if self._taken % coding.block else "")
        elif self._header.size is None:
            self._report(reading.open_end_flaw(self._taken, coding))
        elif self._taken < self._header.size:
            self._report(reading.cut_off(self._taken, self._header.size))
        else:  # This waits for the end of the input, since more audio may come at any time.
            self._report(reading.trailer_flaw(self._source, self._header))

    def _report(self, flaw: str) -> None:
        if flaw:
            report_flaw(f"{self.name} {flaw}", allow_damaged=self._allow_damaged)
