"""What the stages with trained weights share: tensors under PyTorch's names, from a file or a mapping."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from featpipe.common.arrays import to_numpy
from featpipe.common.options import declared, option
from featpipe.errors import DataError, OptionError
from featpipe.stages.base import Stage
from featpipe.stages.sources import Contents

LISTED_NAMES = 6


def weights_file(value: Any, allow_commands: bool) -> Contents:
    if isinstance(value, Mapping):
        return Contents("the given weights", {str(name): tensor for name, tensor in value.items()})
    if not isinstance(value, str):
        raise OptionError(f"--weights: expected a file's name or a state_dict(), not a {type(value).__name__}")
    from featpipe.io.formats.weights import read_weights

    return Contents(value, read_weights(value, allow_commands=allow_commands))


class WeightedStage(Stage):
    """Once it is loaded, `weights.value` holds the tensors of its module alone, as float32 and without their prefix."""

    tensor_names: ClassVar[str]  # A regular expression
    first_tensor: ClassVar[str]

    weights: Any = option(None, "An .npz or .safetensors file with PyTorch's names for the tensors.", read=weights_file)
    prefix: str = option("", "The module to take from a whole model's weights, such as encoder.rnn.", cosmetic=True)

    def loaded(self, allow_commands: bool) -> Self:
        if self.weights is None or isinstance(self.weights, Contents):
            return self
        source = declared(type(self))["weights"].load(self.weights, allow_commands)
        stage = dataclasses.replace(self, weights=Contents(source.name, self._module(source)))
        stage.check_tensors()
        return stage

    def check_tensors(self) -> None:
        """Refuse weights that no input could fit."""

    def tensor(self, name: str, *shape: int | str) -> NDArray[np.float32]:
        """The tensor, which must have `shape`. A word there stands for any size but 0."""
        if name not in self.weights.value:
            raise DataError(f"{self.weights.name} has no tensor {name}")
        found = self.weights.value[name]
        fits = all(isinstance(want, str) or want == size for want, size in zip(shape, found.shape, strict=False))
        if not fits or found.ndim != len(shape) or not found.size:
            raise DataError(
                f"{self.weights.name}: {name} has the shape ({', '.join(map(str, found.shape))}), "
                f"and should have ({', '.join(map(str, shape))})"
            )
        return found

    def check_dim(self, name: str, expected: int, dim: int) -> None:
        if expected != dim:
            raise OptionError(
                f"{self.weights.name}: {name} is for features of dimension {expected}, and these have dimension {dim}"
            )

    def _module(self, source: Contents) -> dict[str, NDArray[np.float32]]:
        modules: dict[str, dict[str, str]] = {}
        for full in source.value:
            module, _, name = full.rpartition(".")
            if re.fullmatch(self.tensor_names, name):
                modules.setdefault(module, {})[name] = full
        prefix = self.prefix.removesuffix(".")
        if not prefix and "" not in modules and modules:
            if len(modules) > 1:
                raise DataError(f"{source.name} holds several modules; choose one with --prefix: {_some(modules)}")
            [prefix] = modules
        if prefix not in modules:
            wanted = f"{prefix}.{self.first_tensor}".removeprefix(".")
            raise DataError(f"{source.name} has no tensor {wanted}; it holds {_some(source.value) or 'none at all'}")
        return {name: _checked(source.value[full], f"{source.name}: {full}") for name, full in modules[prefix].items()}


def _some(names: Mapping[str, Any]) -> str:
    return ", ".join(sorted(names)[:LISTED_NAMES]) + (", ..." if len(names) > LISTED_NAMES else "")


def _checked(tensor: Any, name: str) -> NDArray[np.float32]:
    array = to_numpy(tensor)
    if array.dtype.kind != "f":
        raise DataError(f"{name} holds {array.dtype} values; weights must be floats")
    with np.errstate(over="ignore", invalid="ignore"):
        array = array.astype(np.float32, order="C")
    if not np.isfinite(array).all():
        raise DataError(f"{name} holds a NaN or an infinity")
    return array
