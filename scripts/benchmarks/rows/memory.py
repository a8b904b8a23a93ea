"""Memory stays bounded, and time grows as the input does."""

import re
from pathlib import Path

from benchmarks.bench import FBANK_FLAGS, Bench, Missing, Side, first_entries, module
from benchmarks.corpus import RATE, Corpus
from benchmarks.rows import COMPRESSED, Sides, row
from benchmarks.rows.jobs import PITCH, expected, job
from benchmarks.rows.shards import write_tar
from benchmarks.rows.training import large_index

RANK = """import featpipe as fp
loader = fp.Pipeline([fp.Speed(factor=[0.9, 1, 1.1]), fp.Fbank()]).loader({!r}, num_threads=4, **{!r})
print(len(loader) - sum(1 for _ in loader), len(loader.skipped))
"""


def _peak(bench: Bench, command: str, corpus: Corpus | None, out: Path, field: str) -> float:
    """The most that a field of the process's status showed, in MB."""
    sizes: list[str] = []

    def watch(pid: int) -> None:
        sizes.extend(re.findall(rf"{field}:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text()))

    bench.shell(f"exec {command}", corpus, out, watch)
    return max(map(int, sizes)) * 1024 / 1e6


@row("limits/memory-recording", False, at_most=1, unit="MB")
@row("limits/memory-tar", True, at_most=1, unit="MB")
def one_thread(bench: Bench, is_tar: bool) -> Sides:
    """The features are dropped, so what is checked is each utterance's number of frames."""
    if is_tar:
        corpus, source = bench.corpus(90), f"{bench.new_output()}.tar"
        write_tar(Path(source), list(zip(corpus.keys, corpus.audio, strict=True)))
        work = f"one tar shard of {Path(source).stat().st_size / 1e9:.3g} GB"
    else:
        corpus, source = bench.corpus(10, seconds=(36001 * bench.scale, 36001 * bench.scale + 1)), "scp:$DATA/wav.scp"
        work = f"one recording of {corpus.duration}"
    command, out = (
        f"featpipe run --num-threads=1 --write-num-frames=ark,t:$OUT {source} ark:/dev/null",
        bench.new_output(),
    )
    peak, counts = _peak(bench, command, corpus, out, "VmHWM"), list(map(int, out.read_text().split()[1::2]))
    yield Side(f"a thread of `run` on {work}", lambda: peak, lambda: [counts])
    yield Side("the bound", lambda: 400, lambda: [[(round(s * RATE) - 400) // 160 + 1 for s in corpus.seconds]])


@row("limits/loader-memory", at_most=1, unit="MB")
def rank(bench: Bench) -> Sides:
    """A rank's own memory leaves out the index, which ranks map and share. It must miss no step and skip no file."""
    (count, manifest, options), out = large_index(bench), bench.new_output()
    peak = _peak(bench, f'"$PYTHON" -Pc "{RANK.format(manifest, options)}" >$OUT', None, out, "RssAnon")
    label = f"the own memory of one of 64 ranks, over an epoch of {count:,} utterances"
    yield Side(label, lambda: peak, lambda: list(map(int, out.read_text().split())))
    yield Side("the bound", lambda: 1000, lambda: [0, 0])


@row("jobs/device-memory", "WAV", "wav", "", tolerance=COMPRESSED, at_most=1, unit="MB")
@row("jobs/device-memory-mp3", "48 kHz MP3", "mp3", "", tolerance=COMPRESSED, at_most=1, unit="MB")
@row("jobs/device-memory-pitch", "WAV with pitch", "wav", "append-pitch", tolerance=PITCH, at_most=1, unit="MB")
def device(bench: Bench, name: str, kind: str, after_fbank: str) -> Sides:
    if bench.gpu != "cuda":
        raise Missing("it measures a GPU's memory")
    memory, corpus, out = module("cupy").cuda.runtime.memGetInfo, bench.corpus(100, kind), bench.new_output()
    stages = f"fbank {FBANK_FLAGS} {after_fbank}" if after_fbank else bench.stages
    command, free = job("cuda", stages, "--compress=true --resample=true"), [memory()[0]]
    bench.shell(command, corpus, out, lambda _: free.append(memory()[0]))
    label = f"device memory, for {corpus.duration} of {name}"
    yield Side(label, lambda: (free[0] - min(free)) / 1e6, lambda: first_entries(out, corpus))
    yield Side("the bound", lambda: 2000, lambda: expected(bench, corpus, stages, "--resample=true"))


@row("limits/ten-times", at_most=12)
def ten_times(bench: Bench) -> Sides:
    command = "featpipe run --num-threads=1 --utt2spk=ark:$DATA/utt2spk scp:$DATA/wav.scp ark,scp:$OUT.ark,$OUT.scp"
    large = bench.corpus(20, seconds=(0.3, 1))
    yield bench.command(
        f"a thread of `run` on {len(large.keys):,} short utterances", command, large, less_start_up=True
    )
    yield bench.command("a tenth of them", command, large.first(len(large.keys) // 10), less_start_up=True)
