"""Online i-vectors, with an extractor of the usual size that Kaldi trains on a little of the corpus."""

import itertools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import featpipe as fp
from benchmarks import machine
from benchmarks.agreement import arrays_agree
from benchmarks.bench import Bench
from benchmarks.corpus import UTTERANCES_A_SPEAKER, Corpus
from benchmarks.extractor import Sizes, train
from benchmarks.gpu import require_gpu
from benchmarks.groups import Group
from benchmarks.groups.one_core import CHUNK
from benchmarks.results import Result
from benchmarks.shell import Failure

group = Group("Online i-vectors: 512 Gaussians, 100 dimensions", place=25)

TRAINING_HOURS = 0.2
JOBS = 16
STREAMS, WARM_STEPS, TIMED_STEPS = 16384, 10, 40
EXTRACT = "ivector-extract-online2 --config={0}/ivector_extractor.conf"
# The solver's steps magnify rounding: the reference, in float64, is a third of this from Kaldi.
TYPICAL_ERROR = 1e-3


@group.row
def one_core(bench: Bench) -> Iterator[Result]:
    model, corpus = _model(bench), bench.corpus.lasting(min(1, bench.corpus.hours))
    command = f"{EXTRACT.format(model)} --num-threads=1 ark:{{spk2utt}} scp:{_features(bench, corpus)} ark:{{out}}"
    with machine.one_core():
        ours, theirs = bench.time_tool(command, corpus)
    agreement = _agreement(f"ark:{bench.output(0)}", f"ark:{bench.output(1)}")
    yield Result(
        f"`ivector-extract-online2` on one core, {corpus.duration}", ours, "Kaldi", theirs, faster=2, **agreement
    )


@group.row
def run(bench: Bench) -> Iterator[Result]:
    require_gpu()
    model, longer = _model(bench), bench.corpus.lasting(10 * bench.corpus.hours)
    features, stage = _features(bench, longer), f"ivector --config={model}/ivector_extractor.conf"
    # Kaldi would take minutes, so each job gets a few speakers. Its start-up, timed on one utterance, counts only once.
    speakers = max(1, len(longer.keys) // (25 * JOBS * UTTERANCES_A_SPEAKER))
    shorter = longer.derived("kaldi", longer.utterances[: speakers * JOBS * UTTERANCES_A_SPEAKER])
    extract = f"{bench.peers.kaldi('ivector-extract-online2')} {EXTRACT.format(model).partition(' ')[2]}"
    job = (
        f'{extract} --num-threads=1 "ark:sed -n $((n * {speakers} + 1)),+{speakers - 1}p {{spk2utt}} |" scp:{features}'
    )
    jobs = f"for n in $(seq 0 {JOBS - 1}); do OPENBLAS_NUM_THREADS=1 {job} ark:{{out}}.$((100 + n)) & done; wait"
    [start_up] = bench.time_commands(jobs, corpus=longer.lasting(0))
    [some] = bench.time_commands(jobs, corpus=shorter)
    theirs = start_up + (some - start_up) * longer.hours / shorter.hours
    expected = bench.output(0).parent.rename(bench.outputs / "kaldi")
    peer = f"Kaldi in {JOBS} jobs (scaled up from {shorter.duration})"
    for shards, where in (JOBS, f"{JOBS} archives"), (1, "one archive"):
        files = f"--shards={shards} --utt2spk=ark:{{utt2spk}} scp:{features} ark,scp:{{out}}.JOB,{{out}}"
        [ours] = bench.time_commands(f"featpipe run --device=cuda {files} {stage}", corpus=longer)
        agreement = _agreement(f"scp:{bench.output(0)}", f"ark:cat {expected}/* |", len(shorter.keys))
        work = f"`run --device=cuda`, {longer.duration} with speakers, to {where}"
        yield Result(work, ours, peer, theirs, faster=15, **agreement)


@group.row
def cuda_tool(bench: Bench) -> Iterator[Result]:
    """Only the features can be compared, as Kaldi's GPU program estimates its i-vectors in a way of its own."""
    require_gpu()
    arguments = f"--config={_model(bench)}/online.conf scp:{{wav}} ark:{{out}}.ivectors ark:{{out}}"
    ours, theirs = bench.time_tool(f"compute-online-feats-cuda {arguments}")
    work, difference = f"`compute-online-feats-cuda`, {bench.corpus.duration}", bench.archives_agree(0.05)
    yield Result(work, ours, "Kaldi's", theirs, faster=2, difference=difference, caveat="in the features")


@group.row
def pool(bench: Bench) -> Iterator[Result]:
    require_gpu()
    conf, samples = _model(bench) / "online.conf", np.concatenate(list(bench.corpus.lasting(0.5).samples()))
    for period, how_often in (1, "every frame"), (10, "every 10 frames"):
        pipeline = fp.Pipeline.load(conf, device="cuda", changes={"ivector": {"ivector_period": period}})
        median, difference = _median_step(pipeline, samples)
        work = f"a pool of {STREAMS:,} on `online.conf`, 100 ms each, an i-vector {how_often}: median step"
        yield Result(work, median, "the bound", 15e-3, at_most=1, difference=difference)


def _model(bench: Bench) -> Path:
    folder = bench.corpus.folder / "extractor"
    if not (folder / "final.ie").exists():
        train(bench.corpus.lasting(TRAINING_HOURS)["wav"], folder, Sizes(), bench.shell, bench.peers.kaldi)
    return folder


def _features(bench: Bench, corpus: Corpus) -> Path:
    """An scp of the extractor's MFCCs. Where a corpus lists a recording again, so does this."""
    path, original = corpus.folder / "hires.scp", bench.corpus
    if not path.exists() and len(corpus.keys) > len(original.keys):
        places = [line.split(maxsplit=1)[1] for line in _features(bench, original).read_text().splitlines()]
        path.write_text("".join(f"{key} {places[index % len(places)]}\n" for index, key in enumerate(corpus.keys)))
    elif not path.exists():
        stage = f"mfcc --config={_model(bench)}/mfcc.conf"
        bench.shell(f"featpipe run scp:{corpus['wav']} ark,scp:{path.with_suffix('.ark')},{path} {stage}")
    return path


def _agreement(ours: str, theirs: str, count: int | None = None) -> dict[str, Any]:
    """Of the first `count` utterances: the median, over the rows, of a row's error beside its length."""
    got, want = (list(itertools.islice(fp.read_table(name), count)) for name in (ours, theirs))
    if [(key, rows.shape) for key, rows in got] != [(key, rows.shape) for key, rows in want]:
        raise Failure(f"{ours} and {theirs} differ in their keys or shapes")
    a, b = (np.concatenate([rows for _, rows in side]) for side in (got, want))
    median = float(np.median(np.linalg.norm(a - b, axis=1) / np.linalg.norm(b, axis=1)))
    if not median < TYPICAL_ERROR or not np.isfinite(a).all():
        raise Failure(f"the typical i-vector differs by {median:.2g} of its length")
    return {"difference": median, "caveat": "of the median i-vector's length"}


def _median_step(pipeline: fp.Pipeline, samples: Any) -> tuple[float, float]:
    """From pinned memory to pinned memory, with each stream at its own place in the speech. Also the last stream's
    difference from offline."""
    steps = WARM_STEPS + TIMED_STEPS
    chunks = np.resize(samples, (max(len(samples) // CHUNK, STREAMS) + steps, CHUNK))
    expected = pipeline(chunks[STREAMS - 1 :][:steps].reshape(-1))
    buffer, out = (
        fp.pinned_empty((STREAMS, CHUNK), np.int16),
        fp.pinned_empty((STREAMS * 10, expected.shape[1]), np.float32),
    )
    live, slots, seconds, frames = pipeline.pool(STREAMS), np.arange(STREAMS), [], []
    batch = fp.Ragged(buffer.reshape(-1), np.arange(STREAMS + 1) * CHUNK)
    for step in range(steps):
        buffer[...] = chunks[step : step + STREAMS]
        start = time.perf_counter()
        result = live.push(slots, batch, out=out)
        seconds.append(time.perf_counter() - start)
        frames.append(result[-1].copy())
    streamed = np.concatenate(frames)
    return float(np.median(seconds[WARM_STEPS:])), arrays_agree([streamed], [expected[: len(streamed)]], 0)
