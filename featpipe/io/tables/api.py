"""Kaldi's tables and audio files, for Python programs."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

from featpipe.common.arrays import to_numpy
from featpipe.common.samples import FULL_SCALE, as_samples
from featpipe.errors import DataError, OptionError
from featpipe.io.files.input import BytesInput, open_path
from featpipe.io.files.transaction import Outputs
from featpipe.io.formats.values import named
from featpipe.io.rows import Rows
from featpipe.io.tables.reader import Entry, TableReader
from featpipe.io.tables.specifiers import parse_rspecifier
from featpipe.io.tables.writer import TableWriter


def read_table(rspecifier: str, kind: str = "matrix", *, allow_commands: bool = True) -> Iterator[tuple[str, Any]]:
    """The keys and values of a table such as "scp:feats.scp", in order.

    `kind` is matrix, vector, audio, int, float, token, tokens, ints (alignments) or posterior. Audio comes as
    (samples, rate). A bad entry raises DataError or, with `p` in the rspecifier, is skipped with a warning.
    An scp can run shell commands; `allow_commands=False` refuses those.
    """
    parse_rspecifier(rspecifier)  # A mistake here is raised by the call, not by the first step of the loop.
    return _entries(rspecifier, kind, allow_commands)


def _entries(rspecifier: str, kind: str, allow_commands: bool) -> Iterator[tuple[str, Any]]:
    with TableReader(rspecifier, kind, allow_commands=allow_commands) as reader:
        for entry, value in reader.values(_read_recording if kind == "audio" else Entry.value):
            yield entry.key, value


def read_audio(source: str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO) -> tuple[Any, int]:
    """The samples and the rate of a recording in any format, from its path, its bytes or an open binary file.

    Samples are as a pipeline takes them: int16 where that loses nothing, else float32 from -1 to 1. Their shape is
    (samples,), or (samples, channels) if there are several. A path is never run as a command.
    """
    from featpipe.io.audio import reading

    if isinstance(source, str | os.PathLike):
        opened = open_path(os.fspath(source))
    else:
        data = source.read() if hasattr(source, "read") and not hasattr(source, "encoding") else source
        if not isinstance(data, bytes | bytearray | memoryview):
            raise OptionError(f"expected a path, bytes or a binary file, not a {type(data).__name__}")
        opened = BytesInput(bytes(data), "the given audio")
    with opened:
        try:
            return _samples_and_rate(reading.read_audio(opened, in_archive=False))
        except DataError as error:
            raise named(error, opened) from None


def _read_recording(entry: Entry) -> tuple[Any, int]:
    return _samples_and_rate(entry.open())


def _samples_and_rate(rows: Rows) -> tuple[Any, int]:
    with rows:
        samples = rows.read()
    if samples.dtype.kind == "f":
        samples /= FULL_SCALE
    return samples[:, 0] if samples.shape[1] == 1 else samples, rows.rate


class WritableTable:
    """`table[key] = value` adds an entry."""

    def __init__(self, writer: TableWriter, kind: str) -> None:
        self._writer, self._kind = writer, kind

    def __setitem__(self, key: str, value: Any) -> None:
        if self._kind == "audio":
            samples, rate = to_numpy(value[0]), value[1]
            flat, gain = as_samples(samples.reshape(-1))
            samples = (flat if gain == 1 else flat * gain).reshape(samples.shape)
            value = samples[:, None] if samples.ndim == 1 else samples, rate
        elif self._kind in ("matrix", "vector", "ints"):
            value = to_numpy(value)
        self._writer.write(key, value)


@contextlib.contextmanager
def write_table(
    wspecifier: str, kind: str = "matrix", *, compress: bool | int = False, allow_commands: bool = True
) -> Iterator[WritableTable]:
    """Write a table such as "ark,scp:a.ark,a.scp" or "npy:folder". Its files appear when the block ends cleanly.

    `compress` is True, or one of Kaldi's compression methods from 1 to 7.
    """
    with Outputs(allow_commands=allow_commands) as outputs:
        yield WritableTable(TableWriter(wspecifier, kind, outputs, compression=int(compress) or None), kind)
