"""The stated limits on input, all far above real use. Input past one is refused before memory is allocated."""

from featpipe.errors import DataError

MAX_KEY_BYTES = 4096
MAX_KEYS = 50_000_000  # That a job remembers, at about 120 bytes each
MAX_MATRIX_BYTES = 4 << 30  # Of a matrix that is held whole, as the tools that copy, cut and join hold theirs
MAX_LINE_BYTES = 64 << 20  # Also a row of a text matrix. A line of spk2utt may list a million utterances.
MAX_JSON_CHARACTERS = 10**7  # Of one utterance in a manifest. Parsed, it can take 25 times as many bytes.
MAX_JSON_ARRAY_BYTES = 256 << 20  # A manifest that is one JSON value is read whole.
MAX_ROW_GROUP_BYTES = 2 << 30  # Of Parquet or Arrow, unpacked; also a packed member of a tar or zip.
MAX_INPUTS = 1_000_000  # That the braces of a pattern stand for
MAX_ROWS = 2**31 - 1  # The most that Kaldi's header can state.
MAX_COLUMNS = 1 << 20
MAX_VALUES = 1 << 34  # In one matrix: 24 days of 80-bin features.
MAX_STATS_FILE_BYTES = 64 << 20
MAX_WEIGHTS_BYTES = 1 << 30  # A weights file, also once it is unpacked.
MAX_CHANNELS = 1024
MAX_SAMPLE_RATE = 10**7

# These refuse nothing; they bound what is held at once.
SPOOL_MEMORY_BYTES = 32 << 20  # What a spool holds before it moves to a temporary file.
PIECE_BYTES = 4 << 20  # How much of a long entry is converted at a time.
OPEN_ARCHIVES = 64  # How many of the archives that an scp points into stay open.


def check_shape(rows: int, columns: int) -> None:
    if not (0 <= rows <= MAX_ROWS and 0 <= columns <= MAX_COLUMNS and rows * columns <= MAX_VALUES):
        raise DataError(
            f"a size of {rows} x {columns} is negative or past the limits "
            f"({MAX_ROWS} rows, {MAX_COLUMNS} columns, {MAX_VALUES} values)"
        )


def check_matrix_bytes(count: int) -> None:
    if count > MAX_MATRIX_BYTES:
        raise DataError(
            f"a matrix of {count / (1 << 30):.1f} GB is past the limit of {MAX_MATRIX_BYTES >> 30} GB for one that is "
            "held whole; `featpipe run` takes any length, and a range in an scp, such as [0:99999], takes a part"
        )


def check_key_count(count: int, name: str) -> None:
    """Call it as a dict or a set of the keys of the input `name` grows."""
    if count > MAX_KEYS:
        raise DataError(f"it has more than the limit of {MAX_KEYS} keys; divide it among several jobs", where=name)
