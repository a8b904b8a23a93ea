"""Random MP3 frames that use all that Layer III allows. Real encoders leave most of it out."""

import numpy as np

from featpipe.io.audio.mp3_tables import ESCAPE_BITS, band_widths, groupings, huffman_codes

RATES = [44100, 48000, 32000, 22050, 24000, 16000, 11025, 12000, 8000]
MODES = {"mono": 12, "stereo": 0, "dual": 8, "joint": 4, "intensity": 5, "mid-side": 6, "both": 7}
KILOBITS = (
    (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
    (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
)
CODES = {table: list(huffman_codes(table)) for table in range(34) if table not in (4, 14)}
GROUPINGS = groupings()
MOST_BLOCK_BITS = 1400


def bits(*fields):
    """Values and their widths, in turn."""
    return "".join(f"{int(x):0{width}b}" for x, width in zip(fields[::2], fields[1::2], strict=True) if width)


def packed(text):
    return int("1" + text + "0" * (-len(text) % 8), 2).to_bytes((len(text) + 7) // 8 + 1)[1:]


def header(rate, mode, bit_rate, *, has_crc=False, is_padded=False):
    """With the size of its frame."""
    version, index = divmod(RATES.index(rate), 3)
    text = bits(0x7FF, 11, (3, 2, 0)[version], 2, 1, 2, not has_crc, 1, bit_rate + 1, 4, index, 2, is_padded, 1)
    size = (72000 if version else 144000) * KILOBITS[not version][bit_rate] // rate + is_padded
    return packed(text + bits(0, 1, MODES[mode], 4, 0, 4)) + bytes(2 * has_crc), size


def xing_frame(rate, mode, count, delay=0, padding=0, name=b"LAME3.100"):
    start, size = header(rate, mode, 13)
    side = {1: 9, 2: 17, 4: 32}[(1 + (rate >= 32000)) * (1 + (mode != "mono"))]
    fields = b"Xing\0\0\0\1" + count.to_bytes(4) + name.ljust(21, b"\0") + (delay << 12 | padding).to_bytes(3)
    return (start + bytes(side) + fields).ljust(size, b"\0")


def mp3(rng, rate, mode, count):
    return xing_frame(rate, mode, count, 576, 1000) + b"".join(mp3_frames(rng, rate, mode, count))


def mp3_frames(rng, rate, mode, count):
    is_mpeg1, channels = rate >= 32000, 1 + (mode != "mono")
    heads, ends, reservoir, used = [], [0], bytearray(), 0
    for _ in range(count):
        side, main = _frame(rng, rate, mode)
        reach = min(len(reservoir) - used, int(rng.choice([0, 30, 255, 255 + 256 * is_mpeg1])))
        side = packed(bits(reach, 8 + is_mpeg1, 0, 7 - 2 * channels if is_mpeg1 else channels) + side)
        flags, used = {"has_crc": rng.random() < 0.3, "is_padded": rng.random() < 0.5}, len(reservoir) - reach
        for bit_rate in range(int(rng.choice([0, 0, 0, 12])), 14):
            start, size = header(rate, mode, bit_rate, **flags)
            if (own := size - len(start) - len(side)) + reach >= len(main):
                break
        reservoir += rng.bytes(own)
        reservoir[used : used + len(main)] = main
        used += len(main)
        heads.append(start + side), ends.append(len(reservoir))
    return [head + reservoir[start:end] for head, start, end in zip(heads, ends, ends[1:], strict=False)]


def _frame(rng, rate, mode):
    is_mpeg1, channels = rate >= 32000, 1 + (mode != "mono")
    # mpg123 reads intensity positions of MPEG-2's mixed blocks as if they had MPEG-1's eight long bands.
    may_mix = is_mpeg1 or (rate >= 16000 and mode not in ("intensity", "both"))
    kinds = [[_kind(rng, may_mix) for _ in range(channels)] for _ in range(1 + is_mpeg1)]
    kinds = [both[:1] * 2 if MODES[mode] in (5, 6, 7) else both for both in kinds]
    reused = [rng.integers(16) * all(both[channel][0] != 2 for both in kinds) for channel in range(channels)]
    side, main = "".join(bits(groups, 4 * is_mpeg1) for groups in reused), ""
    for granule, both in enumerate(kinds):
        for channel, (block_type, is_mixed) in enumerate(both):
            has_positions = channel and mode in ("intensity", "both")
            shape, compress = (block_type == 2) * (1 + is_mixed), rng.integers(16 if is_mpeg1 else 512)
            widths, *sizes = GROUPINGS[
                compress if is_mpeg1 else 528 + compress // 2 if has_positions else 16 + compress
            ]
            data = ""
            for group, (width, size) in enumerate(zip(widths, sizes[shape], strict=True)):
                factors = rng.integers(1 << width, size=size * (not (granule and reused[channel] << group & 8)))
                if has_positions and is_mpeg1:
                    factors %= 8
                elif has_positions:  # mpg123 takes 7 to mean no position, where the standard says the highest does.
                    factors[(factors == 7) | (factors + 1 == 1 << width)] = 0
                data += "".join(bits(factor, width) for factor in factors)
            lines = int(rng.choice([8, 20, 60, 170] if has_positions else [0, 100, 576, 576]))
            coding, pairs, gain, quad_table, codes = _values(rng, rate, block_type, is_mixed, lines)
            side += bits(len(data + codes), 12, pairs, 9, gain, 8, compress, 4 if is_mpeg1 else 9) + coding
            side += bits(rng.integers(2), int(is_mpeg1), rng.integers(2), 1, quad_table, 1)
            main += data + codes
    return side, packed(main)


def _kind(rng, may_mix):
    block_type = int(rng.choice([0, 0, 1, 2, 2, 3]))
    return block_type, int(block_type and may_mix and rng.random() < 0.4)


def _values(rng, rate, block_type, is_mixed, lines):
    long, short = band_widths(rate)
    tables, edges = rng.choice(list(CODES)[:-2], 3).tolist(), np.cumsum([0, *long])
    if block_type:
        borders = [3 * sum(short[:3]) if block_type == 2 else edges[8], 576]
        coding = bits(1, 1, block_type, 2, is_mixed, 1, tables[0], 5, tables[1], 5, rng.integers(512) & 0o333, 9)
    else:
        first, second = rng.integers(14), rng.integers(8)
        borders = [edges[first + 1], edges[first + second + 2]]
        coding = bits(0, 1, tables[0], 5, tables[1], 5, tables[2], 5, first, 4, second, 3)
    codes, pairs, peak, quad_table = "", 0, 1, rng.integers(2)
    for line in range(0, rng.integers(lines + 1) - 1, 2):
        if len(codes) > MOST_BLOCK_BITS // 2:
            break
        table = tables[int(line >= borders[0]) + int(line >= borders[1])]
        values, code = CODES[table][rng.integers(len(CODES[table]))]
        codes, pairs = codes + code, pairs + 1
        for value in divmod(values, 16):
            width = ESCAPE_BITS[table] * (value == 15)
            codes += bits(escape := rng.integers(1 << width), width, rng.integers(2), int(value > 0))
            peak = max(peak, value + escape)
    for _ in range(2 * pairs, lines - 3, 4):
        if len(codes) < MOST_BLOCK_BITS:
            values, code = CODES[32 + quad_table][rng.integers(16)]
            codes += code + bits(rng.integers(1 << values.bit_count()), values.bit_count())
    return coding, pairs, round(195 - 16 / 3 * np.log2(peak)), quad_table, codes
