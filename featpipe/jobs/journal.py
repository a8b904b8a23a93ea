"""A file of finished rounds: a checksum and a line of JSON for each, after a line that says whose they are."""

import base64
import json
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.errors import StateError
from featpipe.jobs.work import Round, Utterance

VERSION = 1
_PLAIN_FIELDS = ("key", "index", "shard", "problem", "seconds", "frames", "offset")


def header_line(header: dict[str, Any]) -> bytes:
    return _line({"featpipe-journal": VERSION, **header})


def round_line(whole: Round, inputs: str) -> bytes:
    """`inputs` is a digest of what it was made from."""
    utterances = [
        [*(getattr(utterance, field) for field in _PLAIN_FIELDS), _text(utterance.stats)]
        for utterance in whole.utterances
    ]
    turns = [base64.b64encode(turn.saved()).decode() for turn in whole.turns]
    return _line({"inputs": inputs, "ends": list(whole.ends.items()), "turns": turns, "utterances": utterances})


def read_header(path: str) -> dict[str, Any] | None:
    """None if there is no journal, or if it is torn this early."""
    try:
        with open(path, "rb") as file:
            line = file.readline()
    except FileNotFoundError:
        return None
    header = _parsed(line)
    if header is not None and header.get("featpipe-journal") != VERSION:
        raise StateError(f"{path} is from another version of featpipe; delete it to start over")
    return header


def read_rounds(path: str) -> Iterator[tuple[Round, str, int]]:
    """Each with its digest and the offset past it, up to the first line that is torn or damaged."""
    with open(path, "rb") as file:
        offset = len(file.readline())
        for line in file:
            if (record := _parsed(line)) is None:
                return
            whole = Round([_utterance(*fields) for fields in record["utterances"]])
            whole.ends = dict(record["ends"])
            whole.speakers = {name: _stats(text) for name, text in record.get("speakers", {}).items()}
            whole.saved_turns = list(map(base64.b64decode, record.get("turns", [])))
            offset += len(line)
            yield whole, record["inputs"], offset


def _line(record: dict[str, Any]) -> bytes:
    text = json.dumps(record, separators=(",", ":")).encode()
    return b"%08x %s\n" % (zlib.crc32(text), text)


def _parsed(line: bytes) -> dict[str, Any] | None:
    text = line[9:-1]
    return json.loads(text) if line == b"%08x %s\n" % (zlib.crc32(text), text) and text else None


def _utterance(*fields: Any) -> Utterance:
    stats = None if fields[-1] is None else _stats(fields[-1])
    return Utterance(entry=None, stats=stats, **dict(zip(_PLAIN_FIELDS, fields, strict=False)))


def _text(stats: NDArray[np.float64] | None) -> str | None:
    return None if stats is None else base64.b64encode(stats.astype("<f8").tobytes()).decode()


def _stats(text: str) -> NDArray[np.float64]:
    return np.frombuffer(base64.b64decode(text), "<f8").reshape(2, -1)
