"""Kaldi's tables and audio files, for Python programs."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

from featpipe.common.arrays import to_numpy
from featpipe.common.samples import FULL_SCALE, as_samples
from featpipe.errors import DataError, OptionError
from featpipe.io.files.input import BytesInput, open_path
from featpipe.io.files.opener import InputFile
from featpipe.io.files.stamps import files_at, is_file
from featpipe.io.files.transaction import Outputs
from featpipe.io.formats.values import named
from featpipe.io.rows import Rows
from featpipe.io.tables.reader import Entry, TableReader
from featpipe.io.tables.specifiers import parse_rspecifier
from featpipe.io.tables.writer import TableWriter


def read_table(
    rspecifier: str, kind: str = "matrix", *, allow_commands: bool = True, allow_damaged: bool = False
) -> Iterator[tuple[str, Any]]:
    """The keys and values of a table such as "scp:feats.scp", in order.

    `kind` is matrix, vector, audio, int, float, token, tokens, ints (alignments) or posterior. Audio comes as
    (samples, rate). A bad entry raises DataError or, with `p` in the rspecifier, is skipped with a warning.
    An scp can run shell commands; `allow_commands=False` refuses those. `allow_damaged` is as for `read_audio`.
    """
    parse_rspecifier(rspecifier)  # A mistake here is raised by the call, not by the first step of the loop.

    def entries() -> Iterator[tuple[str, Any]]:
        with TableReader(rspecifier, kind, allow_commands=allow_commands, whole=kind != "audio") as reader:
            for entry, value in reader.values(lambda entry: _value(entry, kind, allow_damaged)):
                yield entry.key, value

    return entries()


def open_table(
    rspecifier: str, kind: str = "matrix", *, allow_commands: bool = True, allow_damaged: bool = False
) -> Mapping[str, Any]:
    """A table such as "scp:feats.scp" as a read-only mapping. The arguments and values are those of `read_table`.

    The keys are listed at once, and a value is read each time that it is asked for. Threads and forked processes may
    share the mapping. A pickle holds only the arguments, so loading it opens the table anew.
    """
    return _TableMapping(rspecifier, kind, allow_commands, allow_damaged)


class _TableMapping(Mapping[str, Any]):
    def __init__(self, rspecifier: str, kind: str, allow_commands: bool, allow_damaged: bool) -> None:
        from featpipe.io.tables.random_access import RandomAccess

        self._arguments = rspecifier, kind, allow_commands, allow_damaged
        self._kind, self._allow_damaged = kind, allow_damaged
        self._table = RandomAccess(rspecifier, kind, allow_commands=allow_commands, keep_all=True)
        try:
            self._keys = self._table.keys()
        except BaseException:
            self._table.abort()
            raise
        locations = self._table.locations()
        archives = {name for name, location in zip(files_at(locations), locations, strict=True) if name != location}
        self._archives = {name: InputFile(name) for name in archives if is_file(name)}

    def __getitem__(self, key: str) -> Any:
        if key not in self._keys or (entry := self._table.entry(key)) is None:
            raise KeyError(key)
        try:
            return _value(entry, self._kind, self._allow_damaged)
        finally:  # In an archive that was written anew, the offsets give other keys' values.
            if archive := self._archives.get(files_at([entry.location])[0]):
                archive.check_unchanged()

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __reduce__(self) -> tuple[Any, ...]:
        name = self._table.spec.name
        if not (name.endswith("|") or os.path.isdir(name) or (name != "-" and os.path.isfile(name))):
            raise OptionError(f"{self._table.name} cannot be opened again, and so cannot be pickled; save it as a file")
        return _TableMapping, self._arguments

    def __repr__(self) -> str:
        return f"<table {self._table.name!r} of {len(self)} keys>"


def read_audio(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO, *, allow_damaged: bool = False
) -> tuple[Any, int]:
    """The samples and the rate of a recording in any format, from its path, its bytes or an open binary file.

    Samples are as a pipeline takes them: int16 where that loses nothing, else float32 from -1 to 1. Their shape is
    (samples,), or (samples, channels) if there are several. A path is never run as a command.
    Audio that is cut off, damaged or joined raises DataError, unless `allow_damaged` is true.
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
            return _samples_and_rate(reading.read_audio(opened, in_archive=False), allow_damaged)
        except DataError as error:
            raise named(error, opened) from None


def _value(entry: Entry, kind: str, allow_damaged: bool) -> Any:
    if kind != "audio":
        return entry.value()
    rows = entry.open()
    try:
        return _samples_and_rate(rows, allow_damaged)
    except DataError as error:
        raise entry.located(error) from None


def _samples_and_rate(rows: Rows, allow_damaged: bool) -> tuple[Any, int]:
    from featpipe.io.audio.checks import accepted

    with rows:
        samples = accepted(rows, allow_damaged=allow_damaged).read()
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
            if samples.dtype.kind == "f" and (peak := abs(samples).max(initial=0)) > FULL_SCALE:
                raise DataError(f"samples that reach {peak / FULL_SCALE:g} would be clipped to 1; scale them", key=key)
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
