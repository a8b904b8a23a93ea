"""A pipeline as the first layer of a PyTorch model."""

import dataclasses
import functools
import itertools
import os
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch

from featpipe.backends import get_backend
from featpipe.common.arrays import without_gradient
from featpipe.common.options import declared
from featpipe.engine.step import Join, Step
from featpipe.errors import OptionError
from featpipe.execution.program import program_of
from featpipe.interop.padded import run_padded
from featpipe.pipeline import Pipeline
from featpipe.stages.base import Stage
from featpipe.stages.paste import Paste

# An operator takes only tensors, numbers and text, so a compiled graph names its pipeline by a handle.
_PIPELINES: weakref.WeakValueDictionary[str, Pipeline] = weakref.WeakValueDictionary()
_serial_numbers = itertools.count()
# The operator reads the lengths on the host, which a CUDA graph cannot replay. Older versions have no such tag.
_NOT_IN_CUDA_GRAPHS = {"tags": (torch.Tag.cudagraph_unsafe,)} if hasattr(torch.Tag, "cudagraph_unsafe") else {}


class Frontend(torch.nn.Module):  # type: ignore[misc]
    """Maps a padded batch and its lengths to padded features and theirs, on the batch's device. It has no gradient.

    Features are computed in float32 and returned as `dtype`, which also follows the module's `.to()` and `.half()`.
    In training, the stages that draw do so afresh at each call, by PyTorch's generator; after `eval()` they are left
    out. `sample_rate` is that of the audio, which a pipeline that resamples needs.
    The statistics and matrices that the stages have read are buffers, and keep their own precision.
    """

    def __init__(
        self,
        pipeline: Pipeline | str,
        *,
        padding_value: float = 0.0,
        dtype: torch.dtype = torch.float32,
        sample_rate: float | None = None,
    ) -> None:
        super().__init__()
        if not getattr(dtype, "is_floating_point", False):
            raise OptionError(f"dtype={dtype}: expected a floating-point type of PyTorch, such as torch.bfloat16")
        if not isinstance(pipeline, Pipeline | str | os.PathLike):
            raise OptionError("Frontend takes a Pipeline, or the name of one; put stages into Pipeline([...]) first")
        self.padding_value, self.dtype, self.sample_rate = padding_value, dtype, sample_rate
        self.pipeline = pipeline if isinstance(pipeline, Pipeline) else Pipeline.load(pipeline)

    @property
    def pipeline(self) -> Pipeline:
        return self._pipeline

    @pipeline.setter
    def pipeline(self, pipeline: Pipeline) -> None:
        program_of(pipeline).signal_of(np.empty((0, 0)), self.sample_rate)  # It refuses a rate that is missing.
        self._pipeline = pipeline
        self._takes_audio, self._draws = bool(pipeline.sample_rate), program_of(pipeline).draws
        self._plain = pipeline.without_augmentation() if self._draws else pipeline
        self._handle, self._plain_handle = _handle_of(pipeline), _handle_of(self._plain)
        earlier = {name: self._buffers.pop(name) for name in list(self._buffers)}
        device = next((buffer.device for buffer in earlier.values()), None)
        for name, array in _arrays_of(pipeline.stages):
            if array is not None:
                self.register_buffer(name, torch.tensor(array, device=device))

    def forward(
        self, batch: torch.Tensor, lengths: torch.Tensor | None = None, keys: Sequence[str] | torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """`keys` are strings, or a tensor of integers, which a compiled model takes as data."""
        without_gradient(batch)
        if self._takes_audio and batch.ndim == 3:
            if 1 not in batch.shape[1:]:
                shape = tuple(batch.shape)
                raise OptionError(f"expected audio of shape (batch, samples), not {shape}; choose one channel")
            batch = batch.flatten(1)
        draws = self._draws and self.training
        seeds = torch.randint(1 << 62, batch.shape[:1], device="cpu") if draws else None
        settings = seeds, self.sample_rate, self.padding_value
        if not torch.compiler.is_compiling():
            features, frames = _padded_features(
                self._pipeline if draws else self._plain, batch, lengths, keys, *settings
            )
        else:
            numbers = keys if isinstance(keys, torch.Tensor) else None
            words = None if keys is None or numbers is not None else "\n".join(keys)
            handle = self._handle if draws else self._plain_handle
            features, frames = _operator(handle, batch.detach(), lengths, numbers, words, *settings)
        return features if self.dtype is torch.float32 else features.to(self.dtype), frames

    def extra_repr(self) -> str:
        return repr(self._pipeline)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        """Buffers follow the module's device but not its type: a corpus's sums overflow float16."""
        self.dtype = fn(torch.empty(0, dtype=self.dtype)).dtype
        for name, array in _arrays_of(self._pipeline.stages):
            if array is not None:
                self._buffers[name] = torch.tensor(array, device=fn(self._buffers[name]).device)
        return self

    def _load_from_state_dict(
        self,
        state: Mapping[str, torch.Tensor],
        prefix: str,
        metadata: Any,
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        """A checkpoint's arrays replace the pipeline's. One without them, as version 0.1 saved, changes nothing."""
        given = {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}
        known = dict(_arrays_of(self._pipeline.stages))
        unexpected += [prefix + name for name in given if name not in known]
        arrays = {name: value.detach().cpu().double().numpy() for name, value in given.items() if name in known}
        if arrays:
            with_same_settings, (stages,) = self._pipeline.__reduce__()
            self.pipeline = with_same_settings(_with_arrays(stages, arrays))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy needs a handle of its own. Version 0.1 pickled fewer settings, and `pipeline` as a plain attribute."""
        super().__setstate__({"dtype": torch.float32, "sample_rate": None} | state)
        pipeline = self.__dict__.pop("pipeline", None) or self._pipeline
        if self.sample_rate is None and program_of(pipeline).resamples:  # It took audio at the features' rate.
            self.sample_rate = pipeline.sample_rate
        self.pipeline = pipeline


def _arrays_of(stages: Sequence[Stage], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The buffer's name and the array for each option that names a file of one array; None where it is not set."""
    for index, stage in enumerate(stages):
        stem = f"{prefix}stage{index}_"
        if isinstance(stage, Paste):
            for number, branch in enumerate(stage.branches):
                yield from _arrays_of(branch, f"{stem}branch{number}_")
        for name, field in declared(type(stage)).items():
            contents = getattr(stage, name)
            if field.read and (contents is None or isinstance(contents.value, np.ndarray)):
                yield stem + name, contents and contents.value


def _with_arrays(stages: Sequence[Stage], arrays: Mapping[str, Any], prefix: str = "") -> Iterator[Stage]:
    """The stages with `arrays`, which are named as by `_arrays_of`, in place of their own."""
    for index, stage in enumerate(stages):
        stem = f"{prefix}stage{index}_"
        if isinstance(stage, Paste):
            branches = (list(_with_arrays(b, arrays, f"{stem}branch{n}_")) for n, b in enumerate(stage.branches))
            yield Paste(*branches, length_tolerance=stage.length_tolerance)
        else:
            changes = {name: arrays[stem + name] for name in declared(type(stage)) if stem + name in arrays}
            yield dataclasses.replace(stage, **changes) if changes else stage


def _handle_of(pipeline: Pipeline) -> str:
    """The fingerprint keeps PyTorch's cache on disk from reusing a graph that was compiled for another pipeline."""
    _PIPELINES[handle := f"{next(_serial_numbers)} {pipeline.fingerprint}"] = pipeline
    return handle


def _padded_features(
    pipeline: Pipeline,
    batch: torch.Tensor,
    lengths: Any,
    keys: Any,
    seeds: torch.Tensor | None,
    rate: float | None,
    value: float,
    length: int | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    if isinstance(keys, torch.Tensor):
        keys = list(map(str, keys.tolist()))
    drawn, program = None if seeds is None else seeds.numpy(), program_of(pipeline)
    return run_padded(program, batch, lengths, keys=keys, seeds=drawn, sample_rate=rate, value=value, length=length)


@torch.library.custom_op("featpipe::frontend", mutates_args=(), **_NOT_IN_CUDA_GRAPHS)  # type: ignore[untyped-decorator]
def _operator(
    handle: str,
    batch: torch.Tensor,
    lengths: torch.Tensor | None,
    numbers: torch.Tensor | None,
    words: str | None,
    seeds: torch.Tensor | None,
    rate: float | None,
    value: float,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Pads to the frames of the batch's whole width, so that the result's shape does not depend on `lengths`."""
    pipeline, keys = _PIPELINES[handle], numbers if words is None else words.split("\n")
    length = _frames_in(_steps(pipeline, batch, rate), batch.shape[1])
    return _padded_features(pipeline, batch, lengths, keys, seeds, rate, value, length)


@_operator.register_fake  # type: ignore[untyped-decorator]
def _shapes(handle: str, batch: torch.Tensor, *others: Any) -> tuple[torch.Tensor, torch.Tensor]:
    pipeline, (*_, rate, _) = _PIPELINES[handle], others
    if any(source.is_table for stage in pipeline.stages for source in stage.sources):
        raise OptionError("a Frontend that looks keys up in a table cannot be compiled; call it outside the graph")
    steps, count = _steps(pipeline, batch, rate), batch.shape[0]
    shape = count, _frames_in(steps, batch.shape[1]), *steps[-1].output.row_shape
    features = program_of(pipeline).shaped(batch.new_empty(shape, dtype=torch.float32))
    return features, batch.new_empty(count, dtype=torch.int64)


def _steps(pipeline: Pipeline, batch: torch.Tensor, rate: float | None) -> list[Step]:
    program = program_of(pipeline)
    signal = program.signal_of(np.empty((0, *map(int, batch.shape[2:]))), rate)
    return program.graph(get_backend("reference"), signal).steps


def _frames_in(steps: Sequence[Step], rows: Any) -> Any:
    """At most. `rows` may be symbolic, and then so is the result: one graph serves every length."""
    for step in steps:
        if isinstance(step, Join):
            rows = functools.reduce(torch.sym_min, [_frames_in(branch, rows) for branch in step.branches])
        else:
            timing = step.timing
            rows = torch.sym_max((rows * timing.scale + timing.final_bias) // timing.step, timing.padded)
    return rows
