"""The ways in which Parquet packs integers."""

import itertools
from collections.abc import Callable, Iterator

Read = Callable[[int], bytes | memoryview]  # Gives that many bytes, or fewer at the end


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


def runs(read: Read, width: int, count: int) -> Iterator[int]:
    """Levels or dictionary indices of `width` bits, in runs that are either bit-packed or one value repeated."""
    while count:
        length, is_packed = divmod(varint(read), 2)
        if not (length := min(count, 8 * length if is_packed else length)):
            raise Malformed("a list of numbers has an empty run")
        if is_packed:
            yield from _unpacked(read, width, length)
        else:
            yield from itertools.repeat(next(_unpacked(read, (width + 7) // 8 * 8, 1)), length)
        count -= length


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


def _unpacked(read: Read, width: int, count: int) -> Iterator[int]:
    for done in range(0, count, 8):
        group = min(8, count - done)
        if 8 * len(packed := read((group * width + 7) // 8)) < group * width:
            raise Malformed("a list of numbers ends early")
        bits = int.from_bytes(packed, "little")
        yield from ((bits >> place * width) % (1 << width) for place in range(group))
