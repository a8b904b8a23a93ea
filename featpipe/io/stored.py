"""Where a listing's bytes lie, as the C code of io/stored.h takes it."""

import ctypes
import os

import numpy as np
from numpy.typing import NDArray

from featpipe.io.files.buffers import address_of
from featpipe.io.listing import Listing


def stored_columns(listing: Listing) -> tuple[bytes | None, NDArray[np.int64], NDArray[np.int64]]:
    """The names, each with its NUL, the offsets and the lengths. Contents have no names, and addresses for offsets."""
    if listing.contents is None:
        names = _encoded("\0".join([*listing.files, ""]))
        if names.count(0) != len(listing):  # Some name is one that no file can have.
            names = b"".join(_encoded("" if "\0" in name else name) + b"\0" for name in listing.files)
        return names, np.ascontiguousarray(listing.offsets), np.ascontiguousarray(listing.lengths)
    if set(map(type, listing.contents)) == {bytes}:
        addresses = np.frombuffer(bytes((ctypes.c_char_p * len(listing))(*listing.contents)), np.int64)
    else:
        addresses = np.fromiter(map(address_of, listing.contents), np.int64)
    return None, addresses, np.fromiter(map(len, listing.contents), np.int64)


def _encoded(names: str) -> bytes:
    try:
        return os.fsencode(names)
    except UnicodeEncodeError:
        return b""
