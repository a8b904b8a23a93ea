"""The container of all that featpipe saves for itself: versioned, checksummed, and free of code.

docs/saved-state.md gives the layout. Every version that was released must stay readable.
"""

import hashlib
import json
import math
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.errors import StateError

MAGIC = b"FEATPIPE"
VERSION = 1
_PREFIX = struct.Struct("<8sIQ")  # Magic, version, bytes of JSON
_DIGEST_BYTES = 32
_TYPES = ("|u1", "<i2", "<i4", "<i8", "<f4", "<f8")


def seal(kind: str, facts: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> bytes:
    stored = {name: np.asarray(array, array.dtype.newbyteorder("<")) for name, array in arrays.items()}
    listing = [[name, array.dtype.str, array.shape] for name, array in stored.items()]
    header = json.dumps({"kind": kind, "facts": facts, "arrays": listing}).encode()
    body = b"".join([_PREFIX.pack(MAGIC, VERSION, len(header)), header, *(x.tobytes() for x in stored.values())])
    return body + hashlib.sha256(body).digest()


def unseal(kind: str, data: bytes) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """The facts and the arrays, which are read-only views of `data`."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise StateError(f"{kind} must be bytes, not {type(data).__name__}")
    if len(data) < _PREFIX.size + _DIGEST_BYTES or data[: len(MAGIC)] != MAGIC:
        raise StateError(f"this is not featpipe's {kind}")
    body = memoryview(data)[:-_DIGEST_BYTES]
    if hashlib.sha256(body).digest() != data[-_DIGEST_BYTES:]:
        raise StateError(f"the {kind} is damaged: its checksum is wrong")
    _, version, header_bytes = _PREFIX.unpack_from(body)
    if version != VERSION:
        raise StateError(f"the {kind} has format version {version}, and this featpipe reads {VERSION}; upgrade it")
    try:
        at = _PREFIX.size + header_bytes
        header, arrays = json.loads(bytes(body[_PREFIX.size : at])), {}
        for name, dtype, shape in header["arrays"]:
            end = at + math.prod(map(int, shape)) * np.dtype(_TYPES[_TYPES.index(dtype)]).itemsize
            arrays[name], at = np.frombuffer(body[at:end], dtype).reshape(shape), end
        found, facts = header["kind"], dict(header["facts"])
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        raise StateError(f"the {kind} is malformed") from None
    if found != kind:
        raise StateError(f"expected {kind}, but this is {found}")
    return facts, arrays
