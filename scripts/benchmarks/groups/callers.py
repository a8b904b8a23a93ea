"""Many live callers: a multiplexer in Python, and `featpipe stream` on an archive of their chunks."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import featpipe as fp
from benchmarks.agreement import arrays_agree
from benchmarks.bench import Bench
from benchmarks.gpu import require_gpu
from benchmarks.groups import Group
from benchmarks.groups.one_core import CHUNK
from benchmarks.results import Result
from benchmarks.speech import RATE

group = Group("Live callers", place=12)

CALLERS, WARM_STEPS, TIMED_STEPS = 4096, 65, 60  # The window of online CMVN is full after 60 steps.
ARCHIVE_CALLERS, ARCHIVE_STEPS = 1024, 265
STEP = f"a multiplexer with {CALLERS:,} callers, 100 ms of bytes each, fbank and online CMVN: the feeds and a step"
COMMAND = f"`stream` on an archive of {ARCHIVE_CALLERS:,} such callers: one chunk, from reading to writing"
STAGES = "fbank --num-mel-bins=80 --dither=0 cmvn-online --norm-vars=true --global-stats={stats}"


@group.row
def multiplexer_on_gpu(bench: Bench) -> Iterator[Result]:
    require_gpu()
    seconds, difference = _steps(bench, "cuda")
    yield Result(f"{STEP}, on the GPU", seconds, "the bound", 20e-3, at_most=1, difference=difference)


@group.row
def multiplexer_on_one_core(bench: Bench) -> Iterator[Result]:
    seconds, difference = _steps(bench, "cpu")
    yield Result(f"{STEP}, on one core", seconds, "real time", CHUNK / RATE, difference=difference)


@group.row
def command_on_gpu(bench: Bench) -> Iterator[Result]:
    require_gpu()
    seconds, difference = _chunk_time(bench, "cuda")
    yield Result(f"{COMMAND}, on the GPU", seconds, "the bound", 10e-6, at_most=1, difference=difference)


@group.row
def command_on_one_core(bench: Bench) -> Iterator[Result]:
    seconds, difference = _chunk_time(bench, "cpu")
    yield Result(f"{COMMAND}, on one core", seconds, "the bound", 10e-6, at_most=1, difference=difference)


def _pipeline(bench: Bench, device: str) -> fp.Pipeline:
    cmvn = fp.OnlineCmvn(global_stats=bench.corpus["stats"], norm_vars=True)
    return fp.Pipeline([fp.Fbank(num_mel_bins=80, dither=0), cmvn], device=device)


def _audio(bench: Bench, chunks: int) -> Any:
    """Caller `n` gets chunk `n + step` at each step, so that no two are fed the same memory."""
    return np.resize(np.concatenate(list(bench.corpus.lasting(0.2).samples())), (chunks, CHUNK))


def _steps(bench: Bench, device: str) -> tuple[float, float]:
    """The median seconds from the first feed until all updates are there, and a caller's difference from offline."""
    pipeline, steps = _pipeline(bench, device), WARM_STEPS + TIMED_STEPS
    audio, keys = _audio(bench, CALLERS + steps), [f"call-{number}" for number in range(CALLERS)]
    live, packets, seconds, frames = pipeline.multiplexer(), [chunk.tobytes() for chunk in audio], [], []
    clock = time.process_time if bench.cpu_time else time.perf_counter
    for key in keys:
        live.open(key)
    for step in range(steps):
        start = clock()
        for key, packet in zip(keys, packets[step:], strict=False):
            live.feed(key, packet)
        updates = live.step()
        seconds.append(clock() - start)
        frames.append(updates[0].frames.copy())
    difference = arrays_agree([np.concatenate(frames)], [pipeline(audio[:steps].ravel())], 0)
    return float(np.median(seconds[WARM_STEPS:])), difference


def _chunk_time(bench: Bench, device: str) -> tuple[float, float]:
    """The time of a chunk is what a long archive takes beyond a short one, so it leaves out the start."""
    audio, lengths = _audio(bench, ARCHIVE_CALLERS + ARCHIVE_STEPS), (WARM_STEPS, ARCHIVE_STEPS)
    with fp.write_table(f"ark:{bench.outputs}/one.ark", "audio") as table:
        table["k"] = audio[0], RATE
    header = (bench.outputs / "one.ark").read_bytes()[1 : -2 * CHUNK]
    values = [header + chunk.tobytes() for chunk in audio]
    for steps in lengths:
        with open(bench.outputs / f"{steps}.ark", "wb") as file:
            for step in range(steps):
                file.write(b"".join(b"call-%d%b" % (n, values[n + step]) for n in range(ARCHIVE_CALLERS)))
    commands = [f"featpipe stream --device={device} ark:{bench.outputs}/{n}.ark ark:{{out}} {STAGES}" for n in lengths]
    short, long = bench.time_commands(*commands)
    first = [rows for key, rows in fp.read_table(f"ark:{bench.output(0)}") if key == "call-0" and len(rows)]
    difference = arrays_agree([np.concatenate(first)], [_pipeline(bench, device)(audio[:WARM_STEPS].ravel())], 0)
    return (long - short) / (ARCHIVE_CALLERS * (ARCHIVE_STEPS - WARM_STEPS)), difference
