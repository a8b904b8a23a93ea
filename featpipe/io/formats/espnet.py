"""The entries that ESPnet adds to Kaldi's archives: a mark, a size, and then a whole audio or .npy file."""

from featpipe.errors import DataError
from featpipe.io.files.buffers import Store
from featpipe.io.files.input import Input
from featpipe.io.matrices.matrix import read_exactly

AUDIO, NPY = b"AUDIO", b"NPY"


def take_body(source: Input, mark: bytes) -> Store:
    """The file inside the entry at which `source` stands. A byte gives the width of its little-endian size."""
    header = read_exactly(source, len(mark) + 1)
    if not header.startswith(mark) or not 1 <= header[-1] <= 8:
        raise DataError(f"this starts like an {mark.decode()} entry of ESPnet, but states no size")
    size = int.from_bytes(read_exactly(source, header[-1]), "little")
    body = source.take(min(size, 1 << 62))
    if len(body) < size:
        raise DataError(f"the entry is cut off after {len(body)} of its {size} bytes")
    return body
