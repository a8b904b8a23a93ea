"""The ways in which Parquet packs integers."""

import itertools
from collections.abc import Callable

import numpy as np

Read = Callable[[int], bytes | memoryview]  # Gives that many bytes, or fewer at the end
_POWERS_OF_TWO = 2 ** np.arange(64, dtype=np.uint64)


class Malformed(ValueError):
    """The bytes break the format. The caller names the file."""


def varint(read: Read) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := read(1)):
            break
        value |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return value
    raise Malformed("a number has no end")


def signed_varint(read: Read) -> int:
    value = varint(read)
    return value >> 1 ^ -(value & 1)


def runs(read: Read, width: int, count: int) -> list[int]:
    """Levels or dictionary indices of `width` bits, in runs that are either bit-packed or one value repeated."""
    numbers: list[int] = []
    while len(numbers) < count:
        length, is_packed = divmod(varint(read), 2)
        if not (length := min(count - len(numbers), 8 * length if is_packed else length)):
            raise Malformed("a list of numbers has an empty run")
        if is_packed:
            numbers += _unpacked(read, width, length)
        else:
            numbers += [int.from_bytes(_bits(read, width), "little")] * length
    return numbers


def deltas(read: Read, count: int) -> list[int]:
    """Lengths, as blocks of bit-packed differences. A block has parts of equal size, each with a width of its own."""
    block, parts, stated, first = varint(read), varint(read), varint(read), signed_varint(read)
    if stated != count or not 0 < 8 * parts <= block < 1 << 20:
        raise Malformed("a list of lengths has a wrong header")
    steps = [first]
    while len(steps) < count:
        least = signed_varint(read)
        for width in read(parts):
            if len(steps) < count:
                steps += [least + step for step in _unpacked(read, width, block // parts)]
    return [length % 2**32 for length in itertools.accumulate(steps[:count])]


def _unpacked(read: Read, width: int, count: int) -> list[int]:
    if width > 64:
        raise Malformed(f"a list has numbers of {width} bits")
    bits = np.unpackbits(np.frombuffer(_bits(read, count * width), np.uint8), count=count * width, bitorder="little")
    return (bits.reshape(count, width) @ _POWERS_OF_TWO[:width]).tolist()


def _bits(read: Read, count: int) -> bytes | memoryview:
    if 8 * len(packed := read((count + 7) // 8)) < count:
        raise Malformed("a list of numbers ends early")
    return packed
