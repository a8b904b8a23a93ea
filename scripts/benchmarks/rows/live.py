"""Live audio in chunks of 100 ms: a pool, a multiplexer, and one stream."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

import featpipe as fp
from benchmarks.bench import CHECKED, FBANK, FBANK_FLAGS, Bench, Side, first_entries, module, require
from benchmarks.corpus import RATE
from benchmarks.measuring import largest_difference
from benchmarks.rows import LOG_MEL, Sides, row

CHUNK = RATE // 10
WARM_STEPS, STEPS = 65, 125  # The window of online CMVN is full after 60 steps.


def _chunks(bench: Bench, streams: int) -> Any:
    """Stream `n` gets chunk `n + step` at each step, so that each is at its own place in the speech."""
    return np.resize(np.concatenate(bench.corpus(0.5).samples()), (streams + STEPS, CHUNK))


def _median_step(label: str, step: Callable[[int], tuple[float, Any]]) -> Side:
    """`step` gives its seconds, and the frames of the first stream."""
    seconds, frames = zip(*map(step, range(STEPS)), strict=True)
    return Side(label, lambda: float(np.median(seconds[WARM_STEPS:])), lambda: [np.concatenate(frames)])


def _offline(bench: Bench) -> list[Any]:
    return [bench.pipeline(bench.gpu)(_chunks(bench, 0).ravel())]


@row("gpu/live-pool", False, at_most=1, guarded=True)
@row("gpu/live-pool-kaldi", True, headline="16,384 live streams")
def pool(bench: Bench, beside_kaldi: bool) -> Sides:
    streams, empty = max(1, round(16384 * bench.scale)), fp.pinned_empty if bench.gpu == "cuda" else np.empty
    chunks, live, slots = _chunks(bench, streams), bench.pipeline(bench.gpu).pool(streams), np.arange(streams)
    buffer, out = empty((streams * CHUNK,), np.int16), empty((streams * 10, 80), np.float32)
    batch = fp.Ragged(buffer, np.arange(streams + 1) * CHUNK)

    def step(number: int) -> tuple[float, Any]:
        buffer[:] = chunks[number : number + streams].ravel()
        start = time.perf_counter()
        result = live.push(slots, batch, out=out)
        return time.perf_counter() - start, result[0].copy()

    yield _median_step(f"a step of a pool of {streams:,} live streams", step)
    seconds = streams * CHUNK / RATE / _kaldi_speed(bench) if beside_kaldi else 5e-3
    yield Side("Kaldi's batched CUDA tool" if beside_kaldi else "the bound", lambda: seconds, lambda: _offline(bench))


def _kaldi_speed(bench: Bench) -> float:
    """Times real time, for fbank alone, by the tool's own timer, which leaves out its reading and writing."""
    require(program := "compute-fbank-online-batched-cuda")
    corpus, out = bench.corpus(10), bench.new_output()
    flags = f"{FBANK_FLAGS} --batch-size=1024 --num-channels=1024 --chunk-length={CHUNK}"
    bench.shell(f"{program} {flags} scp:$DATA/wav.scp ark,scp:$OUT.ark,$OUT.scp 2>$OUT", corpus, out)
    fbank = fp.Pipeline([FBANK], device="cpu")(corpus.first(CHECKED).samples())
    largest_difference(fbank, first_entries(out, corpus), LOG_MEL)
    return float(out.read_text().partition("RTFX: ")[2].split()[0])


@row("gpu/live-multiplexer", at_most=1, guarded=True)
def multiplexer(bench: Bench) -> Sides:
    keys = [f"call-{number}" for number in range(max(1, round(4096 * bench.scale)))]
    live, packets = bench.pipeline(bench.gpu).multiplexer(), [chunk.tobytes() for chunk in _chunks(bench, len(keys))]
    for key in keys:
        live.open(key)

    def step(number: int) -> tuple[float, Any]:
        start = time.perf_counter()
        for key, packet in zip(keys, packets[number:], strict=False):
            live.feed(key, packet)
        updates = live.step()
        return time.perf_counter() - start, updates[0].frames.copy()

    yield _median_step(f"the feeds and a step of a multiplexer with {len(keys):,} callers", step)
    yield Side("the bound", lambda: 20e-3, lambda: _offline(bench))


@row("one-core/live-stream", tolerance=LOG_MEL, faster=2, headline="a live stream")
def stream(bench: Bench) -> Sides:
    """The peer computes fbank alone, so that is what is compared."""
    chunks, pipeline, fbank = _chunks(bench, 3000), bench.pipeline("cpu"), fp.Pipeline([FBANK], device="cpu")
    label, scale = "a push to one live stream", 1 / len(chunks)
    yield bench.call(label, lambda: list(map(pipeline.stream().push, chunks)), lambda: [fbank(chunks.ravel())], scale)
    peer, floats = module("kaldi_native_fbank"), chunks.astype(np.float32)
    options = peer.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, 80

    def push_all() -> list[Any]:
        online, frames = peer.OnlineFbank(options), list[Any]()
        for chunk in floats:
            online.accept_waveform(RATE, chunk)
            frames += map(online.get_frame, range(len(frames), online.num_frames_ready))
        return frames

    yield bench.call("kaldi-native-fbank, with no CMVN", push_all, lambda: [np.array(push_all())], scale)
