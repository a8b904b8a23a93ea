"""What the header of a WAV or a SPHERE file says."""

from typing import NamedTuple

from featpipe.errors import DataError
from featpipe.io.audio.samples import Coding
from featpipe.io.files.input import Input


class Header(NamedTuple):
    coding: Coding | None  # None for a compressed WAV
    size: int | None  # Bytes of samples. None if they run to the end of the input.
    trailer: int = 0  # Bytes that follow the samples, according to the RIFF size
    format_chunk: bytes = b""
    order: str = "<"
    flaw: str = ""  # How it contradicts itself

    @property
    def kaldi_reads(self) -> bool:
        return bool(self.format_chunk and not self.flaw and self.coding and self.coding[:2] == ("int", 2))


def read_header_bytes(source: Input, count: int) -> bytes:
    data = source.read(count)
    if len(data) < count:
        raise DataError("the audio is cut off inside its header")
    return data
