"""The tables of MPEG audio's Layer III (ISO/IEC 11172-3 and 13818-3), in the form that the decoder looks them up in."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.common.samples import FULL_SCALE

# Each Huffman table lists its codes in rising order, so their lengths determine them. An entry is the two values in
# hexadecimal, and then the length as a letter: A for 1 bit, B for 2. Tables 32 and 33 have four values of one bit.
_CODES = {
    0: "00@",
    1: "11C01C10B00A",
    2: "22F02F12E21E20E11C01C10C00A",
    3: "22F02F12E21E20E10C11B01B00B",
    5: "33H23H32G31F13G03G30G22G12F21F02F20F11C01C10C00A",
    6: "33G03G23F32F30F13E31E22E02E12D21D20D01C11B10C00C",
    7: "55J45J54J53J35I44I25I52I15H51H05I34I50H43I33I24H42H14G41G40G04H23H32H03H13G31G30G22G12F21E02F20F11D01C10C00A",
    8: "55K54K45J53I35J44J25I52I05I15H51H34I43I50I33I24H42H14H41G04H40H23H32H13H31H03H30H22F02F20F12D21D11B01C10C00B",
    9: "55I45I35H53H54I05I44H25H52H15H51G34G43G50H04H24G42G33G40G14F41F23F32F13E31E03F30F22E02E12D21D20D11C01C10C00C",
    10: "77K67K76K57K75K66K47J74J56J65J37J73J46J55K54K63J27I72I64J07J70I62I45J35J06I53J44J17H71H36I26I25J52J15I51I34J"
    "43J16H61H60H05I50I24I42I33I04I14H41H40H23H32H03H13G31G30G22G12F21F02F20F11D01C10C00A",
    11: "77J67J76J75J66J47J74J57K55K56J65J37I73I46I45J54J35J53J27H72H64I07I71G17H70H36H63H60H44I25I52I05I15H62G26H06H"
    "16G61G51H34H50H43I33I24H42H14H41H04H40H23G32G13F31F03G30G22F21E12D02E20E11C01C10C00B",
    12: "77J67J76I57I75I66I47I74I65I56H37H73I55I27H72H46H64H17H71H07I70I36H63H45H54H44H06I05I26G62G61G16H60H35H53H25H"
    "52H15G51G34G43G50H04H24G42G14G33F41F23F32F40G03G30F13E31E22E12D21D02E20E00D11C01C10C",
    13: "feSfcSfdRedQffPefPdfPeePcfPdePbfPfbPcePdcPafQe9QecOddOfaPcdPbeOebO9fOf9OeaObdOdbO8fOf8OccOaeP9eP8eO7fP7ePf7N"
    "daNadObcOcbOf6O6fNe8N5fN9dNd9Nf5Ne7NacNbbN4fNf4NcaOe6Of3N3fM8dNd8N2fMf2M6eN9cN0fMc9N5eNabM7dNd7N4eMc8Nd6N3eM"
    "b9M9bNaaN1fLf1Lf0LbaMe5Me4M8cM6dMe3Me2L2eM0eM1eLe1Le0M5dMd5M7cMc7M4dM8bMb8Md4M9aMa9M6cMc6L3dLd3M7bM2dLd2L1dL"
    "b7L5cMc5M99M7aMc3La7M97M4bLd1K0dLd0L8aLa8L4cLc4L6bLb6L3cK2cKc2K5bKb5L89L1cKc1K98L0cLc0Kb4L6aLa6L79L3bKb3K88L"
    "5aL2bKa5L69La4K78L87L94K77L76Lb2J1bJb1J0bKb0K96K4aK3aKa3K59K95K2aJa2J1aJa1J0aK68Ka0J86K49K93J39K58K85K67K29J"
    "92J57K75K38J83J66K47K74K56K65K73K19I91I09J90J48J84J72J46K64K28I82I18I37J27J17I71I55J07J70J36J63J45J54J26J62J"
    "35J81H08I80I16I61I06I60I53J44J25I52I05I15H51H34I43I50I24I42I33I14H41G04H40H23H32H13G31G03G30G22G12F21F02F20F"
    "11D01D10C00A",
    15: "ffMefMfeMdfMeeLfdMcfMfcMdeMedMbfMfbLceMecMddLafLfaLbeLebLcdLdcL9fLf9LeaLbdLdbL8fLf8LccL9eLe9L7fLf7LadLdaLbcL"
    "6fLaeM0fMcbKf6K8eLe8L5fL9dLf5K7eKe7KacKcaKbbKd9L8dL4fKf4K3fKf3Kd8Ke6K2fKf2K6eLf0L1fKf1K9cKc9K5eKabKbaKe5K7dK"
    "d7K4eKe4K8cKc8K3eK6dKd6Ke3K9bKb9K2eKaaKe2K1eKe1K0eLe0L5dKd5K7cKc7K4dK8bKd4Jb8K9aKa9K6cKc6K3dKd3Jd2J2dK0dK1dJ"
    "7bJb7Jd1J5cKd0Kc5J8aJa8J4cJc4J6bJb6J99K0cK3cJc3J7aJa7Ja6Jc0K0bKc2I2cJ5bJb5J1cJ89J98Jc1J4bJb4J6aJ3bJ79Jb3I97J"
    "88J2bJ5aJb2Ia5J1bJb1Ib0J69J96J4aJa4J78J87J3aJa3I59I95I2aIa2I1aIa1I0aJa0J68I86I49I94I39I93I77J09J58I85I29I67I"
    "76I92I91H19I90I48I84I57I75I38I83I66I47I28H82H18H81H74I08I80I56I65I37I73I46I27H72H64H17H55H71H07I70I36H63H45H"
    "54H26H62H16H06I60I35H61G53H44H25G52G15G51G05H50H34G43G24G42G33G41F14G04G23F32F40G03G13F31F30F22E12E21E02E20E"
    "11C01D10D00C",
    16: "efKfeKdfKfdKcfKfcKbfKfbKafJfaK9fKf9Kf8K8fJ7fJf7J6fJf6JffH5fJf5J4fIf4If3If0I3fJcePecQddQdeOe9OeaPd9PeeNedOebO"
    "beNcdNdcOdbOaeNccNadOdaO7eOacOcaNc9O7dO5eNbdMf2H2fI0fI1fHf1H9eMbcNcbN8eNe8N9dNe7NbbN8dNd8N6eNe6M9cMabNbaNe5N"
    "d7N4eMe4N8cNc8M3eM6dMd6N9bNb9NaaNe1Md4Mb8Na9N7bMb7Nd0Ne3L0eMe0M5dMd5M7cMc7M4dM8bM9aM6cMc6M3dM5cMc5M0dL8aMa8M"
    "99M4cMb6M7aM3cL5bM89M1cLc0L98M79Me2K2eL1eLd3L2dLd2Ld1L3bL97M88M1dKc4L6bLc3La7L2cKc2Lb5Lc1L0cL4bLb4L6aLa6Lb3K"
    "5aLa5L2bKb2K1bKb1K0bLb0L69L96L4aLa4L78L87La3K3aL59L2aK95L68La1K86L77L94K49L57L67Ka2J1aJ0aKa0K39K93K58K85K29J"
    "92J76K09K19J91J90K48K84K75K38K83K66K28K82J47K74K18J81J80J08K56K37J73J65K46K27J72J64K55K07J17I71I70J36J63J45J"
    "54J26J62I16I61I06J60J53I35J44J25I52I51H15I05I34I43I50I24I42I33I14H41H04I40I23H32H13G31G03H30H22G12F21F02F20F"
    "11D01D10C00A",
    24: "efHfeHdfHfdHcfHfcHbfHfbHfaGafH9fHf9Gf8G8fH7fHf7G6fGf6G5fGf5G4fGf4G3fGf3G2fGf2Gf1G1fHf0H0fIeeKdeKedKceKecKddK"
    "beKebKcdKdcKaeKeaKbdKdbKccK9eKe9KadKdaKbcKcbK8eKe8K9dKd9K7eKe7KacKffDcaKbbK8dKd8K0eLe0L0dKe6J6eK9cKc9J5eJbaJ"
    "e5JabK7dKd7Je4J8cJc8J4eK2eK3eJ6dJd6Je3J9bJb9JaaJe2J1eJe1J5dJd5J7cJc7J4dJ8bJb8Jd4J9aJa9J6cJc6J3dJd3J2dJd2J1dJ"
    "7bJb7Jd1J5cJc5J8aJa8J99J4cJc4J6bJb6Jd0K0cK3cJc3J7aJa7J2cJc2J5bJb5J1cJ89J98Jc1J4bJc0K0bK3bJb0K0aK1aJb4I6aJa6J"
    "79J97Ja0K09K90Jb3I88I2bJ5aJb2Ia5J1bJb1J69J96Ia4I4aJ78J87I3aIa3I59I95I2aIa2Ia1I68I86I77I49I94I39I93I58I85I29I"
    "67I76I92I19I91I48I84I57I75I38I83I66I28I82I18I47I74I81I08J80J56I65I17I07J70J73H37I27I72H46H64H55H71H36H63H45H"
    "54H26H62H16H61H06I60I35H53H44H25H52H15H05I50I51G34H43H24G42G33G14G41G04H40H23G32G13F31F03G30G22F12E21E02F20F"
    "11D01D10D00D",
    32: "0bF0fF0dF0eF07F05F09E06E03E0aE0cE02D01D04D08D00A",
    33: "".join(f"{15 - code:02x}D" for code in range(16)),
}
ESCAPE_BITS = (0,) * 16 + (1, 2, 3, 4, 6, 8, 10, 13, 4, 5, 6, 7, 8, 9, 11, 13)  # They follow a value of 15.
_FIRST_BITS, _FURTHER_BITS = 8, 4  # A code is looked up in steps of these sizes, as in mp3_frame.h.

# The widths of all but the last scale factor band, in long blocks and in short ones
_LOW_LONG = "6 6 6 6 6 6 8 10 12 14 16 20 24 28 32 38 46 52 60 68 58"
_LOW_SHORT = "4 4 4 6 8 10 12 14 18 24 30 40"
_BANDS = {
    44100: ("4 4 4 4 4 4 6 6 8 8 10 12 16 20 24 28 34 42 50 54 76", "4 4 4 4 6 8 10 12 14 18 22 30"),
    48000: ("4 4 4 4 4 4 6 6 6 8 10 12 16 18 22 28 34 40 46 54 54", "4 4 4 4 6 6 10 12 14 16 20 26"),
    32000: ("4 4 4 4 4 4 6 6 8 10 12 16 20 24 30 38 46 56 68 84 102", "4 4 4 4 6 8 12 16 20 26 34 42"),
    22050: (_LOW_LONG, "4 4 4 6 6 8 10 14 18 26 32 42"),
    24000: ("6 6 6 6 6 6 8 10 12 14 16 18 22 26 32 38 46 54 62 70 76", "4 4 4 6 8 10 12 14 18 24 32 44"),
    16000: (_LOW_LONG, _LOW_SHORT),
    11025: (_LOW_LONG, _LOW_SHORT),
    12000: (_LOW_LONG, _LOW_SHORT),
    8000: ("12 12 12 12 12 12 16 20 24 28 32 40 48 56 64 76 90 2 2 2 2", "8 8 8 12 16 20 24 28 36 2 2 2"),
}
_PREEMPHASIS = (0,) * 11 + (1, 1, 1, 1, 2, 2, 3, 3, 3, 2, 0)

# Scale factors come in four groups. MPEG-1 lists the bits of the first two and of the last two. MPEG-2 counts through
# all the bits below these limits, and has the groups' sizes in long, short and mixed blocks. Its last three rows are
# for the right channel of intensity stereo.
_MPEG1_BITS = "00 01 02 03 30 11 12 13 21 22 23 31 32 33 42 43"
_MPEG1_GROUPS = (6, 5, 5, 5), (9, 9, 9, 9), (8, 9, 9, 9)
_MPEG2_GROUPS = (
    ((5, 5, 4, 4), (6, 5, 5, 5), (9, 9, 9, 9), (6, 9, 9, 9)),
    ((5, 5, 4, 1), (6, 5, 7, 3), (9, 9, 12, 6), (6, 9, 12, 6)),
    ((4, 3, 1, 1), (11, 10, 0, 0), (18, 18, 0, 0), (15, 18, 0, 0)),
    ((5, 6, 6, 1), (7, 7, 7, 0), (12, 12, 12, 0), (6, 15, 12, 0)),
    ((4, 4, 4, 1), (6, 6, 6, 3), (12, 9, 9, 6), (6, 12, 9, 6)),
    ((4, 3, 1, 1), (8, 8, 5, 0), (15, 12, 9, 0), (6, 18, 9, 0)),
)

_ALIAS_SLOPES = -0.6, -0.535, -0.33, -0.185, -0.095, -0.041, -0.0142, -0.0037

# The synthesis window is a symmetric low-pass filter. These are its second differences up to the middle, times 65536.
_WINDOW_CURVATURE = """
0 -1 1 0 0 0 0 -1 1 0 0 -1 1 -1 1 -1 1 -1 0 1 -1 0 0 0 -1 1 -1 1 -1 0 -1 1 -1 1 -2 1 0 -1 0 0 -1 0 0 0 -1 0 0 0 -1 0
1 -2 1 0 -1 1 0 -1 1 0 0 1 0 0 1 0 1 1 1 1 1 1 2 0 3 1 1 3 1 2 3 2 2 2 3 2 3 3 2 3 3 2 3 3 3 1 4 2 2 2 2 2 1 2 1 1 0
0 0 0 -1 -2 -1 -2 -3 -3 -3 -5 -4 -6 -4 -8 -6 -7 -8 -8 -9 -10 -9 -11 -11 -11 -12 -12 -12 -14 -12 -13 -15 -12 -15 -13
-14 -14 -13 -13 -14 -12 -12 -12 -11 -10 -10 -9 -8 -6 -7 -4 -4 -1 -2 1 2 4 6 6 10 10 13 14 17 18 21 22 24 28 27 31 33
35 36 38 41 41 45 45 47 49 49 52 52 54 54 55 56 56 58 56 57 57 57 56 56 54 55 52 51 50 49 45 45 43 39 37 35 32 29 25
23 19 16 12 9 5 0 -2 -7 -10 -15 -19 -23 -26 -31 -35 -37 -44 -45 -50 -54 -56 -60 -64 -67 -69 -72 -76 -76 -81 -81 -83
-86 -87 -88 -88 -91 -90 -90
"""

LINES, SUBBANDS, SLOTS = 576, 32, 18
_LINE_PITCH, _MAX_VALUE, _UNIT_GAIN = 33, 15 + 8191, 400  # As in mp3_frame.h


def _joined() -> NDArray[np.uint8]:
    values, (lookup, roots) = np.arange(-_MAX_VALUE, _MAX_VALUE + 1), _huffman_lookup()
    shapes = [_shapes(*widths) for widths in map(band_widths, _BANDS)]
    edges = [np.cumsum([0, *band_widths(rate)[0]]) for rate in _BANDS]
    filters = _imdct(), _cosines(), _window(), _alias_weights(), np.arange(SUBBANDS) < 2
    levels = _intensity_shares(), 2 ** ((np.arange(512) - _UNIT_GAIN) / 4), np.cbrt(values) * np.abs(values)
    fields: list[tuple[Any, Any]] = [
        *((table, np.float32) for table in (*filters, *levels)),
        *((table, np.int16) for table in (lookup, roots, edges, [places for _, places in shapes])),
        *((table, np.uint8) for table in ([bands for bands, _ in shapes], groupings(), ESCAPE_BITS, _PREEMPHASIS)),
    ]
    return np.concatenate([np.array(table, dtype).ravel().view(np.uint8) for table, dtype in fields])


def huffman_codes(table: int) -> Iterator[tuple[int, str]]:
    """The values of each code, four bits apiece, and its bits. Some tables differ only in their escape bits."""
    text, start = _CODES[max(number for number in _CODES if number <= table)], 0
    for at in range(0, len(text), 3):
        length = ord(text[at + 2]) - ord("@")
        yield int(text[at : at + 2], 16), f"{start:032b}"[:length]
        start += 1 << 32 - length


def band_widths(rate: int) -> tuple[list[int], list[int]]:
    long, short = ([*map(int, text.split())] for text in _BANDS[rate])
    return [*long, LINES - sum(long)], [*short, LINES // 3 - sum(short)]


def groupings() -> list[tuple[tuple[int, ...], ...]]:
    """For each value of scalefac_compress: the bits of the four groups, and their sizes in each shape of block."""
    mpeg1 = [(tuple(int(pair[i]) for i in (0, 0, 1, 1)), *_MPEG1_GROUPS) for pair in _MPEG1_BITS.split()]
    return mpeg1 + [
        (bits, *sizes) for limits, *sizes in _MPEG2_GROUPS for bits in itertools.product(*map(range, limits))
    ]


def _huffman_lookup() -> tuple[list[int], list[int]]:
    lookup: list[int] = []

    def add_step(codes: list[tuple[int, str]], done: int, bits: int) -> int:
        first, longer = len(lookup), dict[int, list[tuple[int, str]]]()
        lookup.extend([0] * (1 << bits))
        for values, code in codes:
            at, spare = first + int(code[done : done + bits].ljust(bits, "0"), 2), done + bits - len(code)
            if spare < 0:
                longer.setdefault(at, []).append((values, code))
            else:
                lookup[at : at + (1 << spare)] = [len(code) << 8 | values] * (1 << spare)
        for at, rest in longer.items():
            lookup[at] = -add_step(rest, done + bits, _FURTHER_BITS)
        return first

    roots = [0] * 34
    for table in _CODES:
        roots[table:] = [add_step([*huffman_codes(table)], 0, _FIRST_BITS)] * (34 - table)
    return lookup, roots


def _shapes(long: list[int], short: list[int]) -> tuple[Any, Any]:
    """The band and the place of each line as it is coded, in long, short and mixed blocks.

    A short band is coded window by window, and counts as three bands. The IMDCT takes the windows interleaved.
    """
    lines = np.arange(LINES)
    long_bands, short_bands = np.repeat(range(22), long), np.repeat(range(39), np.repeat(short, 3))
    interleaved = np.concatenate([band.reshape(-1, 3).T.ravel() for band in np.split(lines, 3 * np.cumsum(short))])
    is_low = lines < 2 * SLOTS
    mixed_bands = np.where(is_low, long_bands, short_bands - short_bands[2 * SLOTS] + long_bands[2 * SLOTS])
    order = np.array([lines, interleaved, np.where(is_low, lines, interleaved)])
    return (long_bands, short_bands, mixed_bands), order % SLOTS * _LINE_PITCH + order // SLOTS


def _intensity_shares() -> NDArray[np.float64]:
    angles, positions = np.arange(32).clip(0, 6) * np.pi / 12, np.arange(32)
    mpeg1 = np.c_[np.sin(angles), np.cos(angles)] / np.c_[np.sin(angles) + np.cos(angles)]
    steps = np.c_[positions % 2 * (positions + 1) // 2, (1 - positions % 2) * positions // 2]
    return np.array([mpeg1, 2 ** (-steps / 4), 2 ** (-steps / 2)])


def _alias_weights() -> NDArray[np.float64]:
    weights, slopes = np.zeros((3, SLOTS, 2, SUBBANDS)), np.c_[list(_ALIAS_SLOPES)]
    weights[:, :, 0] = 1
    own = 1 / np.hypot(1, slopes)
    for shape, borders in enumerate((SUBBANDS - 1, 0, 1)):
        above, below = weights[shape, :8, :, 1 : borders + 1], weights[shape, :9:-1, :, :borders]
        above[:, 0], above[:, 1], below[:, 0], below[:, 1] = own, slopes * own, own, -slopes * own
    return weights


def _imdct() -> NDArray[np.float64]:
    def basis(size: int) -> NDArray[np.float64]:
        return np.cos(np.outer(2 * np.arange(size) + 1 + size // 2, np.arange(1, size, 2)) * np.pi / (2 * size))

    long, short = (np.sin((np.arange(size) + 0.5) * np.pi / size) for size in (36, 12))
    start = np.r_[long[:18], np.ones(6), short[6:], np.zeros(6)]
    matrices = np.zeros((4, 36, 20))
    matrices[[0, 1, 3], :, :SLOTS] = np.array([long, start, start[::-1]])[:, :, None] * basis(36)
    for window in range(3):
        matrices[2, 6 + 6 * window : 18 + 6 * window, window:SLOTS:3] = np.c_[short] * basis(12)
    return matrices


def _cosines() -> NDArray[np.float64]:
    cosines = np.cos(np.outer(np.arange(1, 2 * SUBBANDS, 2), np.arange(SUBBANDS)) * np.pi / (2 * SUBBANDS))
    return np.array([cosines, cosines * np.c_[(-1) ** np.arange(SUBBANDS)]])


def _window() -> NDArray[np.float64]:
    half = np.array(_WINDOW_CURVATURE.split(), int).cumsum().cumsum() / 65536
    mirroring = np.r_[np.ones(16), 0, -np.ones(47)]  # The signs that `spread_out` in mp3_synthesis.h leaves out
    return FULL_SCALE * np.r_[half, half[-2:0:-1]] * np.outer((-1) ** np.arange(8), mirroring).ravel()


TABLES = _joined()  # The bytes of `Mp3Tables` in mp3_frame.h, which says what each one is
