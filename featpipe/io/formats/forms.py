"""The forms that a table's values take as bytes: Kaldi's binary, text and compressed ones, WAV, HTK and npy."""

import contextlib
import io
import itertools
import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.errors import DataError, OptionError
from featpipe.io import limits
from featpipe.io.files.buffers import Buffer, bytes_of
from featpipe.io.files.lines import NOT_IN_KEY
from featpipe.io.files.output import size_of
from featpipe.io.formats.encoding import compressed, encode, encode_floats, matrix_header, real_array, vector_header
from featpipe.io.matrices.text import text_rows
from featpipe.io.rows import DOUBLE, FLOAT, Rows, convert_into

_NOT_IN_KEY = b"".join(NOT_IN_KEY.findall(bytes(range(256))))
_KINDS = ("audio", "matrix", "vector", "int", "ints", "float", "token", "tokens")


class Htk(NamedTuple):
    """The kind of a table of HTK feature files."""

    period: int  # Of a frame, in units of 100 ns
    code: int  # HTK's parameter kind


class Layout(NamedTuple):
    """What the header of a matrix or a recording states, apart from its length."""

    key: str
    columns: int
    dtype: np.dtype[Any]
    rate: int = 0


class Prepared(NamedTuple):
    """Whole entries, ready to be written."""

    keys: Sequence[str]
    buffers: list[Buffer]  # For each entry, its key and then the parts of its value
    firsts: Sequence[int]  # Where in `buffers` each key is
    offsets: list[int]  # Of each value, in bytes
    size: int

    @classmethod
    def of(cls, keys: Sequence[str], values: Iterable[Iterable[Buffer]]) -> "Prepared":
        buffers: list[Buffer] = []
        firsts, offsets, size = [], [], 0
        for key, value in zip(keys, values, strict=True):
            firsts.append(len(buffers))
            buffers.append(label := key_label(key))
            size += len(label)
            offsets.append(size)
            try:
                for buffer in value:
                    buffers.append(buffer)
                    size += size_of(buffer)
            except DataError as error:
                raise type(error)(f"{key}: {error}") from None
        return cls(keys, buffers, firsts, offsets, size)

    @classmethod
    def of_columns(cls, keys: Sequence[str], *parts: Sequence[bytes | memoryview]) -> "Prepared":
        """The same without a Python loop, where each value has one item of each of the `parts`."""
        columns, step = (key_labels(keys), *parts), 1 + len(parts)
        buffers: list[Buffer] = [b""] * (step * len(keys))
        for first, column in enumerate(columns):
            buffers[first::step] = column
        starts = list(itertools.accumulate(map(len, buffers), initial=0))
        return cls(keys, buffers, range(0, len(buffers), step), starts[1::step], starts[-1])

    def values(self) -> list[list[Buffer]]:
        return [self.buffers[first + 1 : end] for first, end in itertools.pairwise([*self.firsts, len(self.buffers)])]


def key_label(key: str) -> bytes:
    """The key and the space that precede a value in an archive. An illegal key raises DataError."""
    try:
        data = key.encode("utf-8", "surrogateescape")
    except (AttributeError, UnicodeEncodeError):
        data = b""
    if not 0 < len(data) <= limits.MAX_KEY_BYTES or NOT_IN_KEY.search(data):
        raise DataError(f"{key!r:.80} cannot be a key, which is a word of text of at most {limits.MAX_KEY_BYTES} bytes")
    return data + b" "


def key_labels(keys: Sequence[str]) -> list[bytes]:
    """`key_label` of many keys, which are checked together."""
    with contextlib.suppress(TypeError, UnicodeEncodeError):
        text = " \0".join([*keys, ""]).encode("utf-8", "surrogateescape")
        labels = text.split(b"\0")[:-1]
        are_words = len(text) - len(text.translate(None, _NOT_IN_KEY)) == 2 * len(keys) and b" " not in labels
        if are_words and max(map(len, labels), default=0) <= limits.MAX_KEY_BYTES + 1:
            return labels
    return list(map(key_label, keys))


class Form:
    """Encodes one kind of value in Kaldi's own format. Subclasses encode other formats."""

    is_plain = False  # Whether a value is a header of fixed length and then its `stored` rows

    def __init__(self, kind: str = "matrix", binary: bool = True) -> None:
        self.kind, self.binary = kind, binary

    def encode(self, key: str, value: Any) -> Iterable[Buffer]:
        """The result is lazy, so any error is raised only when it is iterated."""
        yield from encode(value, self.kind, self.binary)

    def prepare(self, keys: Sequence[str], values: Sequence[Any]) -> Prepared:
        return Prepared.of(keys, map(self.encode, keys, values))

    def prepare_rows(
        self, keys: Sequence[str], rows: NDArray[Any], starts: Iterable[int], sizes: Sequence[int]
    ) -> Prepared:
        """Each key's matrix is `sizes` of the `rows`, from its start on."""
        return self.prepare(keys, [rows[start : start + size] for start, size in zip(starts, sizes, strict=False)])

    def encode_rows(self, rows: Rows, layout: Layout) -> Iterable[Buffer]:
        """Encode a matrix or a recording a piece at a time. Its values must fit `layout.dtype`."""
        if self.is_plain:
            return itertools.chain([self.header(rows.shape[0], layout)], rows.pieces(layout.dtype))
        if not all(rows.shape):
            return self.encode(layout.key, rows.read())
        return itertools.chain([b" ["], map(text_rows, rows.pieces()), [b"]\n"])

    def stored_dtype(self, given: np.dtype[Any]) -> np.dtype[Any]:
        return DOUBLE if given.char == "d" else FLOAT

    def keeps(self, dtype: np.dtype[Any]) -> bool:
        """Whether rows of that type are written unchanged after the header."""
        return self.is_plain and self.stored_dtype(dtype) == dtype

    def stored(self, rows: NDArray[Any], layout: Layout) -> NDArray[Any]:
        if rows.dtype == layout.dtype:
            return np.ascontiguousarray(rows)
        out = np.empty(rows.shape, layout.dtype)
        convert_into(out, rows)
        return out

    def header(self, length: int, layout: Layout) -> bytes:
        """Raises DataError if the form cannot hold that many rows."""
        return matrix_header(length, layout.columns, layout.dtype)


class _BinaryMatrices(Form):
    is_plain = True

    def prepare_rows(
        self, keys: Sequence[str], rows: NDArray[Any], starts: Iterable[int], sizes: Sequence[int]
    ) -> Prepared:
        columns, dtype = rows.shape[1], self.stored_dtype(rows.dtype)
        data, step = bytes_of(np.ascontiguousarray(rows, dtype)), columns * dtype.itemsize
        header_of = {size: matrix_header(size, columns, dtype) for size in set(sizes)}
        bodies = [data[start * step : (start + size) * step] for start, size in zip(starts, sizes, strict=False)]
        return Prepared.of_columns(keys, list(map(header_of.__getitem__, sizes)), bodies)


class _Vectors(Form):
    """In pieces, a vector comes as rows of one column."""

    def __init__(self, binary: bool) -> None:
        super().__init__("vector", binary)
        self.is_plain = binary

    def encode_rows(self, rows: Rows, layout: Layout) -> Iterable[Buffer]:
        if self.binary:
            return super().encode_rows(rows, layout)
        return itertools.chain([b" [ "], (text_rows(piece.T).lstrip() for piece in rows.pieces()), [b"]\n"])

    def header(self, length: int, layout: Layout) -> bytes:
        return vector_header(length, layout.dtype)


class _Floats(Form):
    def prepare(self, keys: Sequence[str], values: Sequence[Any]) -> Prepared:
        return Prepared.of_columns(keys, encode_floats(values, self.binary))


class _Compressed(Form):
    def __init__(self, method: int) -> None:
        from featpipe.io.matrices.compressed import check_method

        super().__init__()
        check_method(method)
        self._method = method

    def encode(self, key: str, value: Any) -> Iterable[Buffer]:
        yield from compressed(real_array(value, "matrix"), self._method)

    def encode_rows(self, rows: Rows, layout: Layout) -> Iterable[Buffer]:
        return compressed(rows, self._method)

    def stored_dtype(self, given: np.dtype[Any]) -> np.dtype[Any]:
        return FLOAT


class _Foreign(Form):
    """A format from outside Kaldi, which has no text form."""

    is_plain = True

    def encode(self, key: str, value: Any, rate: int = 0) -> Iterable[Buffer]:
        rows = real_array(value, "matrix")
        layout = Layout(key, rows.shape[1], self.stored_dtype(rows.dtype), rate)
        yield self.header(len(rows), layout)
        yield self.stored(rows, layout)


class _Wavs(_Foreign):
    def encode(self, key: str, value: Any, rate: int = 0) -> Iterable[Buffer]:
        return super().encode(key, *value)

    def stored_dtype(self, given: np.dtype[Any]) -> np.dtype[Any]:
        return np.dtype("<i2")

    def stored(self, rows: NDArray[Any], layout: Layout) -> NDArray[Any]:
        from featpipe.io.audio.wav_writing import as_pcm16

        return as_pcm16(rows, layout.key)

    def header(self, length: int, layout: Layout) -> bytes:
        from featpipe.io.audio.wav_writing import wav_header

        return wav_header(length, layout.columns, layout.rate)


class _HtkFiles(_Foreign):
    def __init__(self, htk: Htk) -> None:
        super().__init__()
        self._htk = htk

    def stored_dtype(self, given: np.dtype[Any]) -> np.dtype[Any]:
        return np.dtype(">f4")

    def header(self, length: int, layout: Layout) -> bytes:
        try:
            return struct.pack(">iihH", length, self._htk.period, 4 * layout.columns, self._htk.code)
        except struct.error:
            raise DataError(f"an HTK file cannot hold {length} x {layout.columns} values at this frame shift") from None


class _NpyFiles(_Foreign):
    def encode(self, key: str, value: Any, rate: int = 0) -> Iterable[Buffer]:
        if self.kind == "matrix":
            yield from super().encode(key, value)
        else:
            file = io.BytesIO()
            np.save(file, value, allow_pickle=False)
            yield file.getvalue()

    def header(self, length: int, layout: Layout) -> bytes:
        file, shape = io.BytesIO(), (length,) if self.kind == "vector" else (length, layout.columns)
        fields = {"descr": layout.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, fields)
        return file.getvalue()


def form_of(kind: str | Htk, *, binary: bool = True, compression: int | None = None, npy: bool = False) -> Form:
    if not isinstance(kind, Htk) and kind not in _KINDS:
        raise OptionError(f"a table of the kind {kind!r} cannot be written; these can: {', '.join(_KINDS)}")
    if compression is not None and (npy or kind != "matrix"):
        raise OptionError("only matrices in Kaldi's own format can be compressed")
    if npy:
        if isinstance(kind, Htk) or kind == "audio":
            raise OptionError("npy: holds neither audio nor HTK files; write to ark:")
        return _NpyFiles(kind)
    if isinstance(kind, Htk) or kind == "audio":
        if not binary:
            raise OptionError("audio and HTK files have no text form; leave the t out of the wspecifier")
        return _HtkFiles(kind) if isinstance(kind, Htk) else _Wavs()
    if kind == "float":
        return _Floats(kind, binary)
    if kind == "vector":
        return _Vectors(binary)
    if kind != "matrix" or not binary:  # Text has no compressed form, and keeps all the digits.
        return Form(kind, binary)
    return _BinaryMatrices() if compression is None else _Compressed(compression)
