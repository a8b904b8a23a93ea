"""Places, as the C code of io/stored.h takes them."""

import ctypes
import os

import numpy as np
from numpy.typing import NDArray

from featpipe.io.places import Places


def place_columns(places: Places) -> tuple[bytes | None, NDArray[np.int64], NDArray[np.int64]]:
    """The names, each with its NUL, the offsets and the lengths. Contents have no names, and addresses for offsets."""
    if places.contents is None:
        names = _encoded("\0".join([*places.files, ""]))
        if names.count(0) != len(places):  # Some name is one that no file can have.
            names = b"".join(_encoded("" if "\0" in name else name) + b"\0" for name in places.files)
        return names, np.ascontiguousarray(places.offsets), np.ascontiguousarray(places.lengths)
    if set(map(type, places.contents)) == {bytes}:
        addresses = np.frombuffer(bytes((ctypes.c_char_p * len(places))(*places.contents)), np.int64)
    else:
        addresses = np.fromiter(map(_address, places.contents), np.int64)
    return None, addresses, np.fromiter(map(len, places.contents), np.int64)


def _address(contents: bytes | memoryview) -> int:
    """ctypes is ten times as quick as NumPy at this, but takes only what can be written."""
    if not (view := memoryview(contents)) or view.readonly:
        return np.frombuffer(view, np.uint8).ctypes.data
    return ctypes.addressof(ctypes.c_char.from_buffer(view))


def _encoded(names: str) -> bytes:
    try:
        return os.fsencode(names)
    except UnicodeEncodeError:
        return b""
