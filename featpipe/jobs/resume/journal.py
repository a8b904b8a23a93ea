"""A file of finished rounds: a checksum and a line of JSON for each, after a header that says whose they are.

A header's version holds for the lines after it. Since version 3, a header is written only when all the work before it
is on the disk. Rounds after the last header may still be in the memory of the machine that did them, so they count
only there, and only until it restarts.
"""

import base64
import contextlib
import dataclasses
import json
import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpipe.errors import DataError, StateError
from featpipe.io.corpora.finished import Listed
from featpipe.jobs.batch.rounds import FinishedRound
from featpipe.jobs.outcomes import LeftOut, Outcomes, RepeatedKey

VERSION = 3
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_MARK = "featpipe-journal"
_PROBLEMS: dict[str, type[DataError]] = {"left out": LeftOut, "repeated": RepeatedKey, "skipped": DataError}


class JournalHeader(NamedTuple):
    version: int
    job: str  # A digest of the options
    device: str
    boot: str  # Which machine wrote it, and after which of its starts. Versions 1 and 2 have none.


class SavedRound(NamedTuple):
    header: JournalHeader
    outcomes: Outcomes
    inputs: str  # A digest of what it was made from
    command_files: dict[str, list[int]]  # The stamps of the files that its commands name. Versions 1 and 2 have none.
    ends: dict[int, int]  # The archives' sizes, by shard
    tails: dict[int, int]  # A checksum of what stands before each end. Version 1 has none.
    states: list[bytes]
    cmvn: dict[str, NDArray[np.float64]]  # Version 1 has each speaker's statistics instead of `states`.
    listed: list[Listed]  # Of the shards on a server that ended with this round. Any other is fetched again.
    length: int  # Of the journal, up to the end of this line


def header_line(job: str, device: str) -> bytes:
    return _line({_MARK: VERSION, "job": job, "device": device, "boot": _boot()})


def round_line(
    round_: FinishedRound, inputs: str, command_files: dict[str, list[int]], tails: dict[int, int], listed: list[Listed]
) -> bytes:
    outcomes = round_.outcomes
    problems: Any = {row: _problem_fields(problem) for row, problem in outcomes.problems.items()}
    stats: Any = {row: _text(matrix.astype("<f8").tobytes()) for row, matrix in outcomes.stats.items()}
    record = {
        "inputs": inputs,
        "files": command_files,
        "ends": list(round_.archive_sizes.items()),
        "tails": list(tails.items()),
        "states": list(map(_text, round_.speaker_states)),
        "listed": listed,
        "utterances": list(dataclasses.replace(outcomes, problems=problems, stats=stats).rows()),
    }
    return _line(record)


def read_rounds(path: str, *, unsynced: bool = False) -> Iterator[SavedRound]:
    """Up to the first line that is torn or damaged or, unless `unsynced`, whose work a power cut may have lost."""
    trusted = math.inf if unsynced else _trusted_length(path)
    for header, text, length in _lines(path):
        if length > trusted:
            return
        if text:
            yield _saved_round(header, json.loads(text), length)


def _trusted_length(path: str) -> int:
    trusted, boot = 0, _boot()
    for header, text, length in _lines(path):
        if not text or header.version < 3 or (boot and header.boot == boot):
            trusted = length
    return trusted


def _lines(path: str) -> Iterator[tuple[JournalHeader, bytes, int]]:
    """For each line: its header, its JSON unless it is that header, and where it ends."""
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        header, length = None, 0
        for line in file:
            text, length = line[9:-1], length + len(line)
            if not text or line != _checked(text):
                return
            if header is None or text.startswith(b'{"%s"' % _MARK.encode()):
                record = json.loads(text)
                if record.get(_MARK) not in range(1, VERSION + 1):
                    raise StateError(f"{path} is from a later version of featpipe; delete it to start over")
                header = JournalHeader(record[_MARK], record["job"], record["device"], record.get("boot", ""))
                text = b""
            yield header, text, length


def _saved_round(header: JournalHeader, record: dict[str, Any], length: int) -> SavedRound:
    outcomes = Outcomes.from_rows(record["utterances"])
    outcomes.stats = {row: _matrix(text) for row, text in outcomes.stats.items()}
    outcomes.problems = {row: _problem(saved, outcomes.keys[row]) for row, saved in outcomes.problems.items()}
    return SavedRound(
        header=header,
        outcomes=outcomes,
        inputs=record["inputs"],
        command_files=record.get("files", {}),
        ends=dict(record["ends"]),
        tails=dict(record.get("tails", ())),
        states=list(map(base64.b64decode, record.get("states", ()))),
        cmvn={name: _matrix(text) for name, text in record.get("speakers", {}).items()},
        listed=list(map(Listed._make, record.get("listed", ()))),
        length=length,
    )


def _problem_fields(problem: DataError) -> list[str]:
    name = next(name for name, kind in _PROBLEMS.items() if isinstance(problem, kind))
    return [name, problem.where, problem.key, problem.cause]


def _problem(saved: Any, key: str) -> DataError:
    if isinstance(saved, str):  # Versions 1 and 2 have the whole message.
        return DataError(saved, key=key)
    name, where, own_key, cause = saved
    return _PROBLEMS[name](cause, where=where, key=own_key)


def _boot() -> str:
    """Empty where the system does not tell."""
    return BOOT_ID.read_text().strip() if BOOT_ID.exists() else ""


def _line(record: dict[str, Any]) -> bytes:
    return _checked(json.dumps(record, separators=(",", ":")).encode())


def _checked(text: bytes) -> bytes:
    return b"%08x %s\n" % (zlib.crc32(text), text)


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _matrix(text: Any) -> NDArray[np.float64]:
    return np.frombuffer(base64.b64decode(text), "<f8").reshape(2, -1)
