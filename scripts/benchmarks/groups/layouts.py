"""One FLAC corpus in each layout, beside its wav.scp; and read into GPU memory with no files between."""

import json
import os
import tarfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import featpipe as fp
from benchmarks.agreement import tables_agree
from benchmarks.bench import Bench
from benchmarks.corpus import Corpus
from benchmarks.gpu import require_gpu
from benchmarks.groups import Group
from benchmarks.groups.corpora import COPY, FLOOR, Job, timed
from benchmarks.results import Result
from benchmarks.shell import Failure
from featpipe.backends import gpu_problem

group = Group("Layouts of a corpus", place=2)

TIMES = 10  # The corpus is listed this many times.
SHARD_FILES = 500
PARQUET_ROWS = 100  # Of a row group, as Hugging Face writes audio
CHECKED_KEYS = 50
Files = list[tuple[str, Path]]  # Each utterance's key and file


@group.row
def read(bench: Bench) -> Iterator[Result]:
    require_gpu()
    flac = bench.corpus.encoded("flac")
    corpus, pipe = flac.lasting(TIMES * flac.hours), fp.Pipeline(bench.corpus.stages(), device="cuda")
    source = f"scp:{corpus['wav']}"
    keys, batch = next(pipe.read(source))
    if not np.array_equal(batch.data.get(), np.concatenate(pipe(list(flac.lasting(0.2).samples())[: len(keys)]))):
        raise Failure("pipe.read gives other features than a call of the pipeline")

    def read_all() -> None:
        if sum(len(keys) for keys, _ in pipe.read(source)) != len(corpus.keys):
            raise Failure("pipe.read left utterances out")

    [ours], (_, floor) = bench.time_calls(read_all), timed(bench, COPY, bench.corpus.lasting(corpus.hours))
    work = f"`pipe.read` of FLAC into GPU memory, {corpus.duration}"
    yield Result(work, ours, FLOOR, floor, at_most=1.2, difference=0)


@group.row
def run(bench: Bench) -> Iterator[Result]:
    flac, device = bench.corpus.encoded("flac"), "cpu" if gpu_problem() else "cuda"
    corpus = flac.lasting(TIMES * flac.hours)
    folder, command = corpus.folder / "layouts", Job(device).command(bench)
    files = _linked(corpus, folder)
    layouts = {"a folder of folders": str(folder / "audio"), "a NeMo manifest": _nemo(files, folder)}
    layouts["a Common Voice TSV"] = _tsv(files, folder)
    layouts["tar shards"] = shards(files[: len(flac.keys)], folder, "tar", write_tar)
    bench.peers.module("pyarrow")
    layouts["Parquet shards"] = shards(files[: len(flac.keys)], folder, "parquet", write_parquet)
    for name, source in layouts.items():
        ours, listed = bench.time_commands(command.replace("scp:{wav}", f"'{source}'"), command, corpus=corpus)
        got, want = [f"scp:head -{min(CHECKED_KEYS, len(flac.keys))} {bench.output(index)} |" for index in (0, 1)]
        work = f"`run --device={device}` on {name}, FLAC to compressed archives, {corpus.duration}"
        yield Result(work, ours, "its `wav.scp`", listed, at_most=1.3, difference=tables_agree(got, want, 0))


def _linked(corpus: Corpus, folder: Path) -> Files:
    files = [(key, folder / f"audio/{key.partition('-')[0]}/{key}.flac") for key in corpus.keys]
    for (_, path), utterance in zip(files, corpus.utterances, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        os.link(utterance.path, path)
    return files


def _nemo(files: Files, folder: Path) -> str:
    records = ({"audio_filepath": str(path), "duration": 12.5, "text": "some words " * 15} for _, path in files)
    (folder / "train.json").write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(folder / "train.json")


def _tsv(files: Files, folder: Path) -> str:
    rows = (f"{path.parent.name}\taudio/{path.parent.name}/{path.name}\t{'some words ' * 15}\n" for _, path in files)
    (folder / "train.tsv").write_text("client_id\tpath\tsentence\n" + "".join(rows))
    return str(folder / "train.tsv")


def shards(files: Files, folder: Path, suffix: str, write: Callable[[Files, Path], None]) -> str:
    """Each shard has further names, so the pattern gives the files TIMES times."""
    parts = [files[start : start + SHARD_FILES] for start in range(0, len(files), SHARD_FILES)]
    paths = [folder / f"0-{number:04}.{suffix}" for number in range(len(parts))]
    with ThreadPoolExecutor() as threads:
        list(threads.map(write, parts, paths))
    for again in range(1, TIMES):
        for path in paths:
            os.link(path, path.with_name(f"{again}{path.name[1:]}"))
    return f"{folder}/*.{suffix}"


def write_tar(files: Files, path: Path) -> None:
    with tarfile.open(path, "w", dereference=True) as shard:
        for key, file in files:
            shard.addfile(tarfile.TarInfo(f"{key}.txt"))
            shard.add(file, file.name)


def write_parquet(files: Files, path: Path, rows: int = PARQUET_ROWS) -> None:
    import pyarrow
    import pyarrow.parquet

    audio = [{"bytes": file.read_bytes(), "path": file.name} for _, file in files]
    pyarrow.parquet.write_table(pyarrow.table({"audio": audio}), path, row_group_size=rows)
