"""Other toolkits' files of CMVN statistics, to and from Kaldi's matrix."""

import io
import json
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.errors import DataError
from featpipe.io import limits
from featpipe.io.matrices.npy import parse_npy
from featpipe.io.matrices.text import parse_number, text_rows

Stats = NDArray[np.float64]
VARIANCE_FLOOR = 1e-20
WENET_FIELDS = ("mean_stat", "var_stat", "frame_num")
FUNASR_FIELDS = ("mean_stats", "var_stats", "total_frames")  # Of its cmvn.json, which is otherwise like WeNet's
ESPNET_FIELDS = ("sum", "sum_square", "count")


def _matrix(sums: Any, squares: Any, count: Any) -> Stats:
    try:
        sums, squares, count = (np.asarray(part, np.float64) for part in (sums, squares, count))
    except (TypeError, ValueError, OverflowError):
        raise DataError("the statistics hold something other than numbers") from None
    if sums.ndim != 1 or sums.shape != squares.shape or count.size != 1:
        raise DataError(
            f"expected two lists of one length and a count, not {sums.shape}, {squares.shape}, {count.shape}"
        )
    return np.stack([np.append(sums, count), np.append(squares, 0)])


def _fields(stats: Stats, names: tuple[str, ...]) -> dict[str, Any]:
    count = float(stats[0, -1])
    values = stats[0, :-1].tolist(), stats[1, :-1].tolist(), int(count) if count.is_integer() else count
    return dict(zip(names, values, strict=True))


def _read_wenet(data: bytes) -> Stats:
    try:
        fields = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DataError(f"the JSON is damaged: {error}") from None
    for names in (WENET_FIELDS, FUNASR_FIELDS):
        if all(name in fields for name in names):
            return _matrix(*(fields[name] for name in names))
    raise DataError(
        f"WeNet's statistics have the fields {', '.join(WENET_FIELDS)}; FunASR's {', '.join(FUNASR_FIELDS)}"
    )


def _write_wenet(stats: Stats) -> bytes:
    return json.dumps(_fields(stats, WENET_FIELDS)).encode() + b"\n"


def _read_espnet(data: bytes) -> Stats:
    """ESPnet also takes Kaldi's matrix as a .npy file."""
    import zipfile

    try:
        if not data.startswith(b"PK"):
            return parse_npy(data, "it")
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            parts = [archive.open(f"{name}.npy").read(limits.MAX_STATS_FILE_BYTES) for name in ESPNET_FIELDS]
        return _matrix(*map(parse_npy, parts, ESPNET_FIELDS))
    except KeyError:
        raise DataError(f"ESPnet's statistics have the arrays {', '.join(ESPNET_FIELDS)}") from None
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # The readers of both formats raise a dozen kinds on damaged input.
        raise DataError(f"the NumPy file is damaged: {error}") from None


def _write_espnet(stats: Stats) -> bytes:
    file = io.BytesIO()
    np.savez(file, **_fields(stats, ESPNET_FIELDS))
    return file.getvalue()


def _read_funasr(data: bytes) -> Stats:
    """The file means (x + shift) * scale. It has no count, so the result is that of one frame."""
    vectors = []
    for component in (b"<AddShift>", b"<Rescale>"):
        found = re.match(rb"[^\[]*\[([^\]]*)\]", data.partition(component)[2])
        if not found:
            raise DataError(f"FunASR's am.mvn has {component.decode()} and a vector after it")
        vectors.append(np.array([parse_number(word) for word in found[1].split()]))
    shift, scale = vectors
    if shift.shape != scale.shape or not (scale > 0).all():
        raise DataError("am.mvn needs a scale above 0 for each shift")
    with np.errstate(all="ignore"):
        return _matrix(-shift, shift**2 + scale**-2.0, 1)


def _write_funasr(stats: Stats) -> bytes:
    mean, square = stats[:, :-1] / stats[0, -1]
    scale = np.maximum(square - mean**2, VARIANCE_FLOOR) ** -0.5
    sizes = b"%d %d" % (len(mean), len(mean))
    lines = [b"<Nnet>", b"<Splice> " + sizes, b"[ 0 ]"]
    for component, vector in ((b"<AddShift> ", -mean), (b"<Rescale> ", scale)):
        lines += [component + sizes, b"<LearnRateCoef> 0 [ " + text_rows(vector[None]).lstrip() + b"]"]
    return b"\n".join([*lines, b"</Nnet>\n"])


READERS: dict[str, Callable[[bytes], Stats]] = {"wenet": _read_wenet, "espnet": _read_espnet, "funasr": _read_funasr}
WRITERS: dict[str, Callable[[Stats], bytes]] = {"wenet": _write_wenet, "espnet": _write_espnet, "funasr": _write_funasr}
