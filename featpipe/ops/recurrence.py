import math
import operator
from typing import Any

import numpy as np

from featpipe.backends.base import whole_chunks
from featpipe.backends.reference.gru import STATE_BITS
from featpipe.backends.reference.gru_gates import GruGates
from featpipe.common.arrays import Array, namespace
from featpipe.engine.step import Signal
from featpipe.errors import DataError, OptionError
from featpipe.ops.call import OpCall, view_of
from featpipe.ragged import Ragged
from featpipe.stages.gru import Gru


def gru(
    x: Any, weights: Any, hidden: Any = None, *, fixed_point: bool = False, prefix: str = "", device: str | None = None
) -> tuple[Any, Any]:
    """The outputs and the last states, as from `torch.nn.GRU(batch_first=True)`, in float32.

    `x` is (frames, dim), (batch, frames, dim) or a `Ragged`. `weights` is a file's name or a `state_dict()`. States,
    here and in `hidden`, are (layers * directions, batch, size), with no batch axis if `x` has none.
    """
    stage = Gru(weights=weights, prefix=prefix, fixed_point=fixed_point).loaded(allow_commands=False)
    array = x.data if isinstance(x, Ragged) else x
    with OpCall(array, device) as call:
        shape, backend = view_of(array, "x").shape, call.backend
        if len(shape) not in ((2,) if isinstance(x, Ragged) else (2, 3)):
            raise DataError(f"x must be (frames, dim), (batch, frames, dim) or a Ragged of frames, not {shape}")
        batch = (len(x),) if isinstance(x, Ragged) else shape[:-2]
        sizes = x.lengths if isinstance(x, Ragged) else np.full(math.prod(batch), shape[-2], np.int64)
        steps, ways = stage.steps(Signal(shape[-1]), None), 1 + stage.bidirectional
        size, one = steps[0].output.dim // ways, 2**STATE_BITS if fixed_point else 1
        states = _first_states(call, hidden, (len(steps) * ways, *batch, size), fixed_point)
        chunks = whole_chunks(backend, call.numbers(array, "x", shape, np.float32).reshape(-1, shape[-1]), sizes)
        for step, state in zip(steps, states.reshape(len(steps), ways, len(sizes), size), strict=True):
            chunks.state, chunks.utterance_params = {"hidden": state[0]}, state.transpose(1, 0, 2)
            out = backend.empty((len(chunks.data), step.output.dim), np.float32)
            step.bind(backend)(chunks, out)
            chunks.data = out
        result = call.origin.wrap(out.reshape(*shape[:-1], ways * size))
        last = call.origin.wrap(states.astype(np.float32) / np.float32(one))
    return Ragged.of_result(result, x.offsets.copy(), x.failed.copy()) if isinstance(x, Ragged) else result, last


def _first_states(call: OpCall, hidden: Any, shape: tuple[int, ...], fixed_point: bool) -> Array:
    if hidden is None:
        return call.backend.zeros(shape, np.int16 if fixed_point else np.float32)
    states = call.numbers(hidden, "hidden", shape, np.float32)
    if not fixed_point:
        return states.copy()
    return namespace(states).rint(states * 2**STATE_BITS).clip(-(2**15), 2**15 - 1).astype(np.int16)


def gru_gates(
    inputs: Any,
    recurrent: Any,
    state: Any,
    *,
    fraction_bits: int,
    state_fraction_bits: int = STATE_BITS,
    more_recurrent: Any = None,
    samples: Any = None,
    sample_weights: Any = None,
    rows: range | None = None,
    replicas: int = 1,
    replica_stride: int | None = None,
    device: str | None = None,
) -> Any:
    """One step of a GRU in fixed point. It renews `state` in place, rounded and saturated, and returns it.

    `inputs`, `recurrent` and `more_recurrent` (which is added to `recurrent`) are int32 (..., 3 * size), laid out
    reset, update, cell. `state` is int16 (..., size), or longer to hold `replicas` copies of the new state that start
    `replica_stride` apart; the old state is read from the first. Two or three float `samples` (..., taps) times
    `sample_weights` (taps, 3 * size) join the inputs. Only `rows` of the state are touched, so that threads can share
    a step.
    """
    with OpCall(inputs, device) as call:
        shape = view_of(inputs, "inputs").shape
        if not shape or not shape[-1] or shape[-1] % 3:
            raise DataError(f"inputs must be of shape (..., 3 * size), not {shape}")
        size, streams = shape[-1] // 3, math.prod(shape[:-1])
        rows = range(size) if rows is None else rows
        if not isinstance(rows, range) or rows.step != 1 or not 0 <= rows.start <= rows.stop <= size:
            raise OptionError(f"rows={rows}: expected a range of consecutive rows within range({size})")
        replicas = _whole(replicas, "replicas", 1)
        stride = size if replica_stride is None or replicas == 1 else _whole(replica_stride, "replica_stride", size)
        destination, room = call.destination(state, "state", None, np.int16), (replicas - 1) * stride + size
        if destination.ndim != len(shape) or destination.shape[:-1] != shape[:-1] or destination.shape[-1] < room:
            raise OptionError(f"state must be of shape {(*shape[:-1], room)} or longer, not {destination.shape}")
        spec = GruGates(
            _terms(call, inputs, "inputs", shape),
            _terms(call, recurrent, "recurrent", shape),
            None if more_recurrent is None else _terms(call, more_recurrent, "more_recurrent", shape),
            *_samples(call, samples, sample_weights, shape),
            _whole(fraction_bits, "fraction_bits", 0, 31),
            _whole(state_fraction_bits, "state_fraction_bits", 0, 15),
            rows,
            replicas,
            stride,
        )
        renewed = destination if call.reaches(destination) else call.backend.upload(destination)
        call.operation("gru_gates").step(spec, renewed.reshape(streams, renewed.shape[-1]))
        for start in range(0, 0 if renewed is destination else room, stride):  # Other threads own the other rows.
            part = ..., slice(start + rows.start, start + rows.stop)
            call.store(renewed[part], destination[part])
    return state


def _whole(value: Any, name: str, low: int, high: float = math.inf) -> int:
    if not hasattr(value, "__index__") or not low <= value <= high:
        limits = f"{low} or more" if high == math.inf else f"from {low} to {high}"
        raise OptionError(f"{name}={value}: expected a whole number, {limits}")
    return operator.index(value)


def _terms(call: OpCall, array: Any, name: str, shape: tuple[int, ...]) -> Array:
    terms = view_of(array, name)
    if terms.dtype != np.int32 or terms.shape != shape:
        raise DataError(f"{name} must be int32 of shape {shape}, not {terms.dtype} of shape {terms.shape}")
    return call.backend.upload(terms).reshape(-1, shape[-1])


def _samples(call: OpCall, samples: Any, weights: Any, shape: tuple[int, ...]) -> tuple[Array | None, Array | None]:
    if samples is None and weights is None:
        return None, None
    if samples is None or weights is None:
        raise OptionError("samples and sample_weights go together")
    found = view_of(samples, "samples").shape
    if found[-1:] not in [(2,), (3,)]:
        raise DataError(f"samples must hold 2 or 3 values for each stream, and have the shape {found}")
    return (
        call.numbers(samples, "samples", (*shape[:-1], found[-1]), np.float32).reshape(-1, found[-1]),
        call.numbers(weights, "sample_weights", (found[-1], shape[-1]), np.float32),
    )
