"""A FLAC encoder that makes every choice at random, and so reaches the corners that real encoders leave alone."""

import itertools
import math

import numpy as np

SIZE_CODES = {192: 1} | {144 << code: code for code in range(2, 6)} | {1 << code: code for code in range(8, 16)}
RATE_CODES = {8000: 4, 16000: 5, 44100: 9, 48000: 10}
DEPTH_CODES = {8: 1, 12: 2, 16: 4, 20: 5, 24: 6, 32: 7}


def bits(value, width):
    return format(int(value) % (1 << width), f"0{width}b") if width else ""


def packed(text):
    text += "0" * (-len(text) % 8)
    return int(text, 2).to_bytes(len(text) // 8)


def crc(data, polynomial):
    width, value = polynomial.bit_length() - 1, 0
    for byte in data:
        value ^= byte << (width - 8)
        for _ in range(8):
            value = value << 1 ^ (polynomial if value >> (width - 1) else 0)
    return value.to_bytes(width // 8)


def with_crc16(data):
    return data + crc(data, 0x18005)


def coded_number(number):
    if number < 128:
        return bytes([number])
    more = next(more for more in range(1, 7) if number < 1 << (5 * more + 6))
    tail = [0x80 | number >> 6 * i & 63 for i in reversed(range(more))]
    return bytes([0xFF80 >> more & 0xFF | number >> 6 * more, *tail])


def partition(values, parameter_bits, rng):
    codes = [2 * value if value >= 0 else -2 * value - 1 for value in values]
    width = max(codes, default=0).bit_length()
    rice = max(0, width - int(rng.integers(0, 8)))  # Up to 127 zeros in a row
    if rice >= (1 << parameter_bits) - 1 or rng.random() < 0.15:
        return "1" * parameter_bits + bits(width, 5) + "".join(bits(value, width) for value in values)
    while sum(code >> rice for code in codes) > 8 * len(codes) and rice < (1 << parameter_bits) - 2:
        rice += 1
    return bits(rice, parameter_bits) + "".join("0" * (code >> rice) + "1" + bits(code, rice) for code in codes)


def residual(values, size, order, rng):
    method = int(rng.integers(2))
    splits = int(rng.choice([n for n in range(9) if size % (1 << n) == 0 and size >> n > order]))
    edges = [0, *range((size >> splits) - order, size - order + 1, size >> splits)]
    parts = [partition(values[start:end], 4 + method, rng) for start, end in itertools.pairwise(edges)]
    return bits(method, 2) + bits(splits, 4) + "".join(parts)


def subframe(samples, depth, rng):
    common = int(np.bitwise_or.reduce(samples))
    wasted = (common & -common).bit_length() - 1 if common else 0
    samples, depth = samples >> wasted, depth - wasted
    size, flag = len(samples), "1" + "0" * (wasted - 1) + "1" if wasted else "0"
    if (samples == samples[0]).all():
        return bits(0, 7) + flag + bits(samples[0], depth)
    if rng.random() < 0.4:
        order, shift = int(rng.integers(min(size, 5))), 0
        kind, settings = 8 + order, ""
        coefficients = [(-1) ** i * math.comb(order, i + 1) for i in range(order)]
    else:
        order = int(rng.integers(1, min(size, rng.choice([5, 9, 13, 33]))))
        precision = int(rng.integers(1, 16))
        shift = int(rng.integers(max(0, precision - 3), 16))
        coefficients = rng.integers(-1 << precision - 1, 1 << precision - 1, order)
        kind, settings = 31 + order, bits(precision - 1, 4) + bits(shift, 5)
        settings += "".join(bits(coefficient, precision) for coefficient in coefficients)
    sums = np.convolve(samples, np.array([0, *coefficients], np.int64))[order:size]
    values = samples[order:] - (sums >> shift)
    if rng.random() < 0.1 or abs(values).max() >= 1 << 30:
        return bits(1, 7) + flag + "".join(bits(sample, depth) for sample in samples)
    warm_up = "".join(bits(sample, depth) for sample in samples[:order])
    return bits(kind, 7) + flag + warm_up + settings + residual(values.tolist(), size, order, rng)


def frame_header(number, size, rate, depth, channel_code, counts_samples, rng):
    size_code = int(rng.choice([SIZE_CODES.get(size, 7), 6 if size <= 256 else 7]))
    rate_code = int(rng.choice([RATE_CODES.get(rate, 0), 13, 12 * (rate % 1000 == 0), 14 * (rate % 10 == 0)]))
    depth_code = DEPTH_CODES.get(depth, 0) * int(rng.integers(2))
    header = bytes([0xFF, 0xF8 | counts_samples, size_code << 4 | rate_code, channel_code << 4 | depth_code << 1])
    header += coded_number(number) + ((size - 1).to_bytes(size_code - 5) if size_code in (6, 7) else b"")
    header += {12: (rate // 1000).to_bytes(1), 13: rate.to_bytes(2), 14: (rate // 10).to_bytes(2)}.get(rate_code, b"")
    return header + crc(header, 0x107)


def frame(samples, number, rate, depth, counts_samples, rng):
    columns, code = [(column, depth) for column in samples.T], samples.shape[1] - 1
    if len(columns) == 2:
        left, right = columns
        side, mid = (left[0] - right[0], depth + 1), ((left[0] + right[0]) >> 1, depth)
        code, columns = [(1, columns), (8, [left, side]), (9, [side, right]), (10, [mid, side])][rng.integers(4)]
    header = frame_header(number, len(samples), rate, depth, code, counts_samples, rng)
    return with_crc16(header + packed("".join(subframe(*column, rng) for column in columns)))


def stream_header(length, channels, rate, depth, block_size, smallest=None):
    info = bits(smallest or block_size, 16) + bits(block_size, 16) + bits(0, 48) + bits(rate, 20)
    return (
        b"fLaC\x80\0\0\x22" + packed(info + bits(channels - 1, 3) + bits(depth - 1, 5) + bits(length, 36)) + bytes(16)
    )


def flac_parts(samples, rng, *, rate=16000, depth=16, block_size=192, varies=False, states_length=True):
    """The header and then each frame. `samples` is (length, channels) of integers with `depth` bits."""
    length, channels = samples.shape
    parts, start = [stream_header(length * states_length, channels, rate, depth, block_size, 16 * varies)], 0
    while start < length:
        size = int(rng.integers(16, block_size + 1)) if varies else block_size
        block = samples[start : start + size].astype(np.int64)
        parts.append(frame(block, start if varies else len(parts) - 1, rate, depth, varies, rng))
        start += size
    return parts


def flac(samples, rng, **settings):
    return b"".join(flac_parts(samples, rng, **settings))


def varied_samples(length, channels, depth, rng):
    """Stretches of silence, of noise at any level up to clipping, and of samples whose low bits are unused."""
    samples, half = np.empty((length, channels), np.int64), 1 << (depth - 1)
    for column in samples.T:
        for part in np.split(column, np.sort(rng.integers(0, length, 3))):
            level = 0 if rng.random() < 0.2 else 2.0 ** rng.uniform(0, depth)
            wasted = int(rng.integers(depth - 1)) * (rng.random() < 0.3)
            noise = rng.normal(rng.integers(-half, half) * rng.integers(2), level, len(part))
            part[:] = noise.clip(-half, half - 1).astype(np.int64) >> wasted << wasted
    return samples
