"""One FLAC corpus in shards: beside its wav.scp, and on a server beside the disk."""

import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.bench import Bench, module
from benchmarks.corpus import Corpus
from benchmarks.rows import Sides, row
from benchmarks.rows.jobs import job

SHARD_FILES, ROW_GROUP = 500, 100  # Hugging Face writes audio in such row groups.


def write_tar(path: Path, files: list[tuple[str, str]]) -> None:
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT, copybufsize=1 << 20) as shard:  # type: ignore[call-overload]
        for key, file in files:
            shard.addfile(tarfile.TarInfo(f"{key}.txt"))
            shard.add(file, key + Path(file).suffix)


def write_parquet(path: Path, files: list[tuple[str, str]]) -> None:
    audio = [{"bytes": Path(file).read_bytes(), "path": f"{key}.flac"} for key, file in files]
    module("pyarrow.parquet").write_table(module("pyarrow").table({"audio": audio}), path, row_group_size=ROW_GROUP)


def shards(bench: Bench, kind: str) -> tuple[Corpus, Path, str]:
    """A corpus, the folder of its shards, and a pattern for their names."""
    write, hours = (write_tar, 30) if kind == "tar" else (write_parquet, 100)
    corpus = bench.corpus(hours, "flac")
    files = list(zip(corpus.keys, corpus.audio, strict=True))
    parts = [files[start : start + SHARD_FILES] for start in range(0, len(files), SHARD_FILES)]
    names = [f"{number:03}.{kind}" for number in range(len(parts))]
    with ThreadPoolExecutor() as threads:
        folder = bench.made(kind, lambda to: list(threads.map(write, map(to.joinpath, names), parts)))
    return corpus, folder, f"{{000..{len(parts) - 1:03}}}.{kind}"


@row("jobs/shards-parquet", at_most=2)
def parquet(bench: Bench) -> Sides:
    device, (corpus, folder, names) = bench.gpu, shards(bench, "parquet")
    command = job(device, bench.stages, source=f"'{folder}/{names}'")
    yield bench.command(f"{corpus.duration} of FLAC in Parquet shards", command, corpus)
    yield bench.command("its `wav.scp`", job(device, bench.stages), corpus)


@row("jobs/shards-served", at_most=1.5)
def served_tar(bench: Bench) -> Sides:
    module("fsspec.implementations.http")
    corpus, folder, names = shards(bench, "tar")
    server = subprocess.Popen([sys.executable, Path(__file__).parents[1] / "server.py", folder], stdout=subprocess.PIPE)
    try:
        assert server.stdout
        url = f"http://127.0.0.1:{int(server.stdout.readline())}"
        served, local = (job("cpu", bench.stages, source=f"'{place}/{names}'") for place in (url, folder))
        yield bench.command(f"{corpus.duration} of FLAC in tars from a local HTTP server, on the CPU", served, corpus)
        yield bench.command("from the disk", local, corpus)
    finally:
        server.kill()
        server.wait()
