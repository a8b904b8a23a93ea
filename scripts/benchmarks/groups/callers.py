"""Many live callers: a multiplexer in Python, `featpipe stream` on an archive of their chunks, and their pitch."""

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
ARCHIVE_CALLERS, ARCHIVE_STEPS = 1024, 190
PITCH_STREAMS = 16384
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


@group.row
def pitch_on_gpu(bench: Bench) -> Iterator[Result]:
    """The streams start at different steps, as callers do, so some search their first 500 frames again in each."""
    require_gpu()
    pitch = fp.ProcessedPitch(frames_per_chunk=5, simulate_first_pass_online=True, max_frames_latency=20)
    pipeline, slots, audio = (
        fp.Pipeline([pitch], device="cuda"),
        np.arange(PITCH_STREAMS),
        _audio(bench, PITCH_STREAMS + 100),
    )
    pool, buffer = pipeline.pool(PITCH_STREAMS), fp.pinned_empty((PITCH_STREAMS, CHUNK), np.int16)
    chunks, seconds, frames = fp.Ragged(buffer.reshape(-1), np.arange(PITCH_STREAMS + 1) * CHUNK), [], []
    for step in range(100):
        if step < 50:
            pool.reset(slots[step::50])
        buffer[...] = audio[step:][:PITCH_STREAMS]
        start = time.perf_counter()
        frames.append(pool.push(slots, chunks)[0].copy())
        seconds.append(time.perf_counter() - start)
    live = np.concatenate(frames)
    difference = arrays_agree([live], [pipeline(audio[:100].ravel())[: len(live)]], 0)
    work = f"a pool of {PITCH_STREAMS:,}, 100 ms each, `processed-pitch` as a first pass: median step"
    yield Result(work, float(np.median(seconds[50:])), "real time", CHUNK / RATE, difference=difference)


def _pipeline(bench: Bench, device: str) -> fp.Pipeline:
    return fp.Pipeline(bench.corpus.stages(), device=device)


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
