"""Trained weights: NumPy's .npz and .safetensors, told apart by content. Neither can run code."""

import io
import json
import math
import zipfile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpipe.errors import DataError
from featpipe.io import limits
from featpipe.io.files.input import open_input
from featpipe.io.matrices.npy import parse_npy

CONVERT = "save them with safetensors.torch.save_file(model.state_dict(), name)"
_LENGTH_BYTES = 8
_FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}


def read_weights(rxfilename: str, *, allow_commands: bool = True) -> dict[str, NDArray[Any]]:
    """The tensors by name. Of a .safetensors file, those that are not floats come as their bytes."""
    with open_input(rxfilename, allow_commands=allow_commands) as source:
        name, head = source.name, source.peek(_LENGTH_BYTES + 1)
        if head.endswith(b"{") and head[5:_LENGTH_BYTES] == bytes(3):
            kind = ".safetensors"
        elif head.startswith(b"PK"):
            kind = ".npz"
        else:
            raise DataError(
                f"{name} is neither an .npz nor a .safetensors file; if it holds PyTorch weights, {CONVERT}"
            )
        content = source.read(limits.MAX_WEIGHTS_BYTES + 1)
        _check_size(len(content), name)
    try:
        return _npz(content, name) if kind == ".npz" else _safetensors(content)
    except (DataError, MemoryError, ImportError):
        raise
    except Exception as error:  # The parsers of ZIP and JSON raise a dozen kinds on damaged input.
        raise DataError(f"{name} is a damaged or incomplete {kind} file ({error})") from None


def _check_size(size: int, name: str) -> None:
    if size > limits.MAX_WEIGHTS_BYTES:
        raise DataError(f"{name} holds more than {limits.MAX_WEIGHTS_BYTES} bytes; save just the layers that you need")


def _npz(content: bytes, name: str) -> dict[str, NDArray[Any]]:
    tensors = {}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if any(member.endswith(".pkl") for member in archive.namelist()):
            raise DataError(f"{name} holds weights in PyTorch's own format, which can run code; {CONVERT}")
        _check_size(sum(member.file_size for member in archive.infolist()), name)
        for member in archive.infolist():
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(f"{member.filename} has an unknown compression")
            if member.filename.endswith(".npy"):
                tensor = parse_npy(archive.read(member), f"{name}: {member.filename}")
                tensors[member.filename.removesuffix(".npy")] = tensor
    return tensors


def _safetensors(content: bytes) -> dict[str, NDArray[Any]]:
    data_start = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")
    header, data, tensors = json.loads(content[_LENGTH_BYTES:data_start]), memoryview(content)[data_start:], {}
    header.pop("__metadata__", None)
    for key, facts in header.items():
        (start, end), shape, dtype = facts["data_offsets"], facts["shape"], _FLOATS.get(facts["dtype"])
        if not 0 <= start <= end <= len(data):
            raise ValueError(f"{key} lies past its end")
        tensor = np.frombuffer(data[start:end], dtype or np.uint8)
        if dtype and tensor.size != math.prod(map(int, shape)):
            raise ValueError(f"{key} does not have the size of its shape")
        if facts["dtype"] == "BF16":  # The upper half of a float32
            tensor = (tensor.astype(np.uint32) << 16).view(np.float32)
        tensors[key] = tensor.reshape(shape) if dtype else tensor
    return tensors
