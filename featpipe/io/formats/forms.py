"""The forms that a value takes as bytes: Kaldi's binary, text and compressed ones, WAV, HTK and npy.

A matrix, a vector or a waveform may be an array or `Rows`, which are then encoded a chunk at a time.
"""

import functools
import io
import itertools
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.errors import DataError, OptionError
from featpipe.io import limits
from featpipe.io.files.buffers import Buffer
from featpipe.io.files.lines import NOT_IN_KEY
from featpipe.io.files.output import size_of
from featpipe.io.rows import DOUBLE, FLOAT, Rows

BINARY = b"\0B"
_KINDS = ("audio", "matrix", "vector", "int", "ints", "float", "token", "tokens")
_DIMENSIONS = {"matrix": 2, "vector": 1, "number": 0}
_MATRIX_HEADER = struct.Struct("<5sbibi")

Values = NDArray[Any] | Rows
Form = Callable[[str, Any], Iterable[Buffer]]  # From a key and a value to the bytes that follow the key


class Htk(NamedTuple):
    """The kind of a table of HTK feature files."""

    period: int  # Of a frame, in units of 100 ns
    code: int  # HTK's parameter kind


class Waveform(NamedTuple):
    """The kind of a table of mono audio with a full scale of 1. An archive gets WAV: 16-bit, unless that would clip."""

    rate: int


Kind = str | Htk | Waveform


class EncodedBatch(NamedTuple):
    """Whole entries, as the bytes of an archive."""

    keys: Sequence[str]
    buffers: list[Buffer]
    firsts: Sequence[int]  # Where in `buffers` each key is. Only a table with a file for each key needs that.
    offsets: list[int]  # The byte at which each key's value starts
    problems: dict[int, str] = {}  # noqa: RUF012  # The utterances that were left out, by their rows, and why

    @classmethod
    def of(cls, keys: Sequence[str], values: Iterable[Iterable[Buffer]]) -> "EncodedBatch":
        buffers: list[Buffer] = []
        firsts = []
        for key, value in zip(keys, values, strict=True):
            firsts.append(len(buffers))
            buffers += [key_label(key), *value]
        ends = list(itertools.accumulate(map(size_of, buffers)))
        return cls(keys, buffers, firsts, [ends[first] for first in firsts])

    def values(self) -> list[list[Buffer]]:
        return [self.buffers[first + 1 : end] for first, end in itertools.pairwise([*self.firsts, len(self.buffers)])]


def form_of(
    kind: Kind, *, binary: bool = True, compression: int | None = None, npy: bool = False, clips: bool = False
) -> Form:
    """A value that the form cannot hold raises DataError before any of its bytes are given.

    With `clips`, values outside the fixed range of a compression method are clipped instead, as Kaldi does.
    """
    if isinstance(kind, str) and kind not in _KINDS:
        raise OptionError(f"a table of the kind {kind!r} cannot be written; these can: {', '.join(_KINDS)}")
    if compression is not None and (npy or kind != "matrix"):
        raise OptionError("only matrices in Kaldi's own format can be compressed")
    if npy:
        if isinstance(kind, Htk) or kind == "audio":
            raise OptionError("npy: holds neither WAV nor HTK files; write to ark:")
        return lambda _, value: _npy(value, kind)
    if not isinstance(kind, str) or kind == "audio":
        if not binary:
            raise OptionError("audio and HTK files have no text form; leave the t out of the wspecifier")
        if isinstance(kind, Htk):
            return functools.partial(_htk, kind)
        return functools.partial(_wav, kind) if isinstance(kind, Waveform) else _pcm16_wav
    if compression is None or not binary:  # Text has no compressed form, and keeps all the digits.
        return lambda _, value: encode(value, kind, binary)
    from featpipe.io.matrices.compressed import check_method

    check_method(compression)
    return lambda _, value: compressed(value, compression, clips=clips)


def encode(value: Any, kind: str, binary: bool) -> Iterable[Buffer]:
    """In Kaldi's own form. A matrix or vector of doubles is written as doubles, and any other as float32."""
    match kind:
        case "matrix":
            return _matrix(_checked(value, kind), binary)
        case "vector":
            return _vector(_checked(value, kind), binary)
        case "int":
            return [BINARY + _int32(value) if binary else _int_text(value) + b"\n"]
        case "float":
            single = np.asarray(_checked(value, "number"), FLOAT)
            return [b"\0B\4" + single.tobytes() if binary else b"%.7g \n" % float(single)]
        case "ints" if binary:
            return [BINARY + b"".join(map(_int32, [len(value), *value]))]
        case "ints":
            return [b"".join(map(_int_text, value)) + b"\n"]
        case "token":
            return [_word(value) + b"\n"]
    if isinstance(value, str):
        raise DataError(f"expected a list of words, not the string {value!r:.40}")
    return [b"".join(_word(token) + b" " for token in value) + b"\n"]


def compressed(matrix: Values, method: int, *, clips: bool = False) -> Iterable[Buffer]:
    """By one of Kaldi's compression methods. A NaN or an infinity raises DataError at once."""
    from featpipe.io.matrices.compressed import compress

    matrix = _checked(matrix, "matrix")
    if not all(matrix.shape):  # Kaldi cannot read past the empty compressed matrix that it writes itself.
        return [matrix_header(0, 0, FLOAT)]
    return compress(matrix if isinstance(matrix, Rows) else np.ascontiguousarray(matrix, FLOAT), method, clips=clips)


def matrix_header(rows: int, columns: int, dtype: np.dtype[Any]) -> bytes:
    """The 15-byte header of a plain matrix. Any empty matrix is written as 0 x 0, as Kaldi requires."""
    if not rows or not columns:
        rows = columns = 0
    limits.check_shape(rows, columns)
    return _MATRIX_HEADER.pack(b"\0BDM " if dtype == DOUBLE else b"\0BFM ", 4, rows, 4, columns)


@functools.lru_cache(1 << 13)  # NumPy is slow to make one, and utterances' lengths repeat.
def npy_header(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bytes:
    fields = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), fields)
    return file.getvalue()


def key_label(key: str) -> bytes:
    """The key and the space that precede a value in an archive. An illegal key raises DataError."""
    try:
        data = key.encode("utf-8", "surrogateescape")
    except (AttributeError, UnicodeEncodeError):
        data = b""
    if not 0 < len(data) <= limits.MAX_KEY_BYTES or NOT_IN_KEY.search(data):
        raise DataError(f"{key!r:.80} cannot be a key, which is a word of text of at most {limits.MAX_KEY_BYTES} bytes")
    return data + b" "


def _matrix(matrix: Values, binary: bool) -> Iterator[Buffer]:
    dtype = _float_type(matrix)
    if binary:
        yield matrix_header(matrix.shape[0], matrix.shape[1], dtype)
        yield from _chunks(matrix, dtype)
    else:
        from featpipe.io.matrices.text import text_rows

        yield b" [" if all(matrix.shape) else b" [ "
        yield from map(text_rows, _chunks(matrix, dtype))
        yield b"]\n"


def _vector(vector: Values, binary: bool) -> Iterator[Buffer]:
    dtype = _float_type(vector)
    if binary:
        yield (b"\0BDV " if dtype == DOUBLE else b"\0BFV ") + _int32(vector.shape[0])
        yield from _chunks(vector, dtype)
    else:
        from featpipe.io.matrices.text import text_rows

        yield b" [ "
        yield from (text_rows(chunk.reshape(1, -1)).lstrip() for chunk in _chunks(vector, dtype))
        yield b"]\n"


def _npy(value: Any, kind: Kind) -> Iterator[Buffer]:
    if kind in ("matrix", "vector") or isinstance(kind, Waveform):
        value = _checked(value, kind) if isinstance(kind, str) else value
        yield npy_header(value.shape if kind == "matrix" else value.shape[:1], _float_type(value))
        yield from _chunks(value, _float_type(value))
    else:
        np.save(file := io.BytesIO(), value, allow_pickle=False)
        yield file.getvalue()


def _htk(htk: Htk, key: str, value: Any) -> Iterator[Buffer]:
    length, columns = (matrix := _checked(value, "matrix")).shape
    try:
        yield struct.pack(">iihH", length, htk.period, 4 * columns, htk.code)
    except struct.error:
        raise DataError(f"an HTK file cannot hold {length} x {columns} values at this frame shift") from None
    yield from _chunks(matrix, np.dtype(">f4"))


def _pcm16_wav(key: str, value: tuple[Any, int]) -> list[Buffer]:
    """Of (samples, rate). The samples are at Kaldi's scale, with a column for each channel."""
    from featpipe.io.audio.wav_writing import as_pcm16, wav_header

    samples, rate = _checked(value[0], "matrix"), value[1]
    return [wav_header(samples.shape[0], samples.shape[1], rate), as_pcm16(np.asarray(samples), key)]


def _wav(waveform: Waveform, key: str, samples: Values) -> Iterator[Buffer]:
    from featpipe.common.samples import FULL_SCALE
    from featpipe.io.audio.wav_writing import as_pcm16, wav_header

    peak = np.max([np.abs(chunk).max(initial=0) for chunk in _chunks(samples, FLOAT)], initial=0)
    if not np.isfinite(peak):
        raise DataError("the audio holds a NaN or an infinity")
    yield wav_header(samples.shape[0], 1, waveform.rate, floats=bool(peak > 1))
    for chunk in _chunks(samples, FLOAT):
        yield chunk if peak > 1 else as_pcm16(chunk * FULL_SCALE, key)


def _checked(value: Any, kind: str) -> Values:
    if isinstance(value, Rows):
        return value
    array = np.asarray(value)
    if array.ndim != _DIMENSIONS[kind] or array.dtype.kind not in "fiub":
        raise DataError(f"expected a real {kind}, not {array.dtype} of shape {array.shape}")
    return array


def _float_type(values: Values) -> np.dtype[Any]:
    return DOUBLE if values.dtype.char == "d" else FLOAT


def _chunks(values: Values, dtype: np.dtype[Any]) -> Iterable[NDArray[Any]]:
    return values.pieces(dtype) if isinstance(values, Rows) else [np.ascontiguousarray(values, dtype)]


def _int32(value: Any) -> bytes:
    try:
        return struct.pack("<bi", 4, value)
    except (struct.error, TypeError):
        raise DataError(f"{value!r:.40} is not a 32-bit integer") from None


def _int_text(value: Any) -> bytes:
    _int32(value)  # It refuses a fraction, which %d would cut off.
    return b"%d " % value


def _word(token: str) -> bytes:
    data = token.encode("utf-8", "surrogateescape") if isinstance(token, str) else b""
    if not data or NOT_IN_KEY.search(data):
        raise DataError(f"{token!r} is not one word")
    return data
