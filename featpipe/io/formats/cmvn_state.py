"""Kaldi's <OnlineCmvnState> files: a speaker's, the global and the frozen statistics, any of which may be empty."""

import os

import numpy as np
from numpy.typing import NDArray

from featpipe.errors import DataError
from featpipe.io.files.input import Input, open_input
from featpipe.io.files.lines import quoted, skip_bom
from featpipe.io.formats.forms import BINARY, encode
from featpipe.io.formats.objects import write_file
from featpipe.io.formats.values import named
from featpipe.io.matrices.matrix import is_binary, read_unmarked

Stats = NDArray[np.float64] | None
OPENING, CLOSING = b"<OnlineCmvnState>", b"</OnlineCmvnState>"
PARTS = (b"<SpeakerCmvnStats>", b"<GlobalCmvnStats>", b"<FrozenState>")


def read_cmvn_state(name: str | os.PathLike[str], *, allow_commands: bool = True) -> tuple[Stats, Stats, Stats]:
    """The speaker's, the global and the frozen statistics of Kaldi's online CMVN state; None for an empty one."""
    with open_input(os.fspath(name), allow_commands=allow_commands) as source:
        try:
            skip_bom(source)
            binary = is_binary(source)
            _expect(source, OPENING)
            speaker, overall, frozen = (_read_part(source, token, binary) for token in PARTS)
            _expect(source, CLOSING)
        except DataError as error:
            raise named(error, source) from None
    return speaker, overall, frozen


def write_cmvn_state(name: str, speaker: Stats, overall: Stats, frozen: Stats, *, binary: bool = True) -> None:
    buffers = [BINARY if binary else b"", OPENING + b" "]
    for token, stats in zip(PARTS, (speaker, overall, frozen), strict=True):
        start, *rest = encode(np.empty((0, 0)) if stats is None else np.asarray(stats, np.float64), "matrix", binary)
        buffers += [token + b" ", start.removeprefix(BINARY), *rest]
    write_file(name, [*buffers, CLOSING + b" "])


def _expect(source: Input, token: bytes) -> None:
    source.skip_space()
    if (found := source.read(len(token) + 1).strip()) != token:
        raise DataError(f"expected {token.decode()} of Kaldi's online CMVN state, not {quoted(found)}")


def _read_part(source: Input, token: bytes, binary: bool) -> Stats:
    _expect(source, token)
    with read_unmarked(source, binary) as rows:
        if not rows.shape[0]:
            return None
        if rows.shape[0] != 2:
            raise DataError(f"{token.decode()} has {rows.shape[0]} rows, but statistics have 2")
        return rows.read().astype(np.float64)
