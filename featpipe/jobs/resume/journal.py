"""A file of finished rounds: a checksum and a line of JSON for each, after a header that says whose they are.

Each run that goes on with a journal adds a header, whose version holds for the lines after it.
"""

import base64
import json
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.errors import StateError
from featpipe.jobs.batch.batching import Round
from featpipe.jobs.outcomes import Outcomes

VERSION = 2


class Header(NamedTuple):
    version: int
    job: str  # A digest of the options
    device: str
    inodes: list[int]  # Of the archives


class Finished(NamedTuple):
    """A round, as a journal has it."""

    header: Header
    outcomes: Outcomes
    inputs: str  # A digest of what it was made from
    ends: dict[int, int]
    tails: dict[int, int]  # A checksum of what stands before each end. Version 1 has none.
    states: list[bytes]
    cmvn: dict[str, NDArray[np.float64]]  # Version 1 has each speaker's statistics instead of `states`.
    length: int  # Of the journal, up to the end of this line


def header_line(job: str, device: str, inodes: list[int]) -> bytes:
    return _line({"featpipe-journal": VERSION, "job": job, "device": device, "inodes": inodes})


def round_line(round_: Round, inputs: str, tails: dict[int, int]) -> bytes:
    stats = {row: _text(matrix.astype("<f8").tobytes()) for row, matrix in round_.outcomes.stats.items()}
    utterances = list(round_.outcomes.rows(stats))
    states = list(map(_text, round_.states))
    archives = {"ends": list(round_.ends.items()), "tails": list(tails.items())}
    return _line({"inputs": inputs, **archives, "states": states, "utterances": utterances})


def read_rounds(path: str) -> Iterator[Finished]:
    """Up to the first line that is torn or damaged."""
    try:
        file = open(path, "rb")  # noqa: SIM115
    except FileNotFoundError:
        return
    with file:
        header, length = None, 0
        for line in file:
            text, length = line[9:-1], length + len(line)
            if not text or line != _checked(text):
                return
            record = json.loads(text)
            if "featpipe-journal" in record or header is None:
                if record.get("featpipe-journal") not in range(1, VERSION + 1):
                    raise StateError(f"{path} is from a later version of featpipe; delete it to start over")
                header = Header(*record.values())
                continue
            outcomes = Outcomes.from_rows(record["utterances"])
            outcomes.stats = {row: _matrix(text) for row, text in outcomes.stats.items()}
            states = list(map(base64.b64decode, record.get("states", ())))
            cmvn = {name: _matrix(text) for name, text in record.get("speakers", {}).items()}
            ends, tails = dict(record["ends"]), dict(record.get("tails", ()))
            yield Finished(header, outcomes, record["inputs"], ends, tails, states, cmvn, length)


def _line(record: dict[str, Any]) -> bytes:
    return _checked(json.dumps(record, separators=(",", ":")).encode())


def _checked(text: bytes) -> bytes:
    return b"%08x %s\n" % (zlib.crc32(text), text)


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _matrix(text: Any) -> NDArray[np.float64]:
    return np.frombuffer(base64.b64decode(text), "<f8").reshape(2, -1)
