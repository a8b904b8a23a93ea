"""The command line of scripts/benchmark."""

import contextlib
import fnmatch
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path
from typing import Any

import click
import soundfile

from benchmarks import results
from benchmarks.bench import Failure, Missing
from benchmarks.corpus import RATE
from benchmarks.measuring import Worker, largest_difference
from benchmarks.results import Result
from benchmarks.rows import COMPRESSED, Tolerance, all_rows

START, END = "<!-- results -->", "<!-- end of results -->"
OTHER_VERSION = "the other version"
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path, resolve_path=True)


@click.group()
def main() -> None:
    """Time featpipe beside its peers, and check that their outputs agree."""


@main.command(context_settings={"show_default": True}, epilog=f"The rows are {' '.join(all_rows())}")
@click.argument("patterns", nargs=-1)
@click.option("--speech", type=FOLDER, required=True, help="A folder of 16 kHz WAV or FLAC, to cut the corpora from.")
@click.option("--against", type=FOLDER, help="A checkout or environment, whose featpipe takes the place of the peers.")
@click.option("--save", type=click.File("a"), default=os.devnull, help="Add each result to this file at once.")
@click.option("--kaldi", type=FOLDER, envvar="KALDI_BIN", show_envvar=True, help="Kaldi's programs. Else the PATH.")
@click.option("--scratch", type=FOLDER, default="/dev/shm", help="Where files go, up to 60 GB.")
@click.option("--keep-inputs", is_flag=True, help="Leave the corpora in --scratch, for later runs to use.")
@click.option("--scale", type=click.FloatRange(0, 1, min_open=True), default=1.0, help="Shrink the work, for a trial.")
@click.option("--device", type=click.Choice(["cuda", "cpu"]), default="cuda", help="For a trial of the GPU's rows.")
@click.option("--runs", type=click.IntRange(1), default=2, help="The least runs of each side. The best one counts.")
@click.option("--timeout", type=click.FloatRange(0), default=900, help="Seconds after which a row fails.")
def run(patterns: list[str], speech: Path, against: Path | None, save: Any, kaldi: Path | None, **flags: Any) -> None:
    """Measure, and print the tables. PATTERNS choose groups or rows: gpu 'jobs/flac*'. A failed row gives status 1."""
    names, found = _chosen(patterns, bool(against)), []
    recordings = sorted(path for path in speech.rglob("*") if path.suffix.lower() in (".wav", ".flac"))[:50]
    if {(info.samplerate, info.channels) for info in map(soundfile.info, recordings)} != {(RATE, 1)}:
        raise click.UsageError(f"{speech} must hold WAV or FLAC files, of one channel at {RATE} Hz")
    if not re.fullmatch(r"[\w/.-]+", str(flags["scratch"])):
        raise click.UsageError("--scratch goes into Kaldi's tables, so it must have no spaces or other special signs")
    os.environ.update(OPENBLAS_NUM_THREADS="1", PATH=f"{kaldi}:{os.environ['PATH']}" if kaldi else os.environ["PATH"])
    for variable in "OMP_NUM_THREADS", "PYTHONDONTWRITEBYTECODE":
        os.environ.pop(variable, None)
    machine = _machine() + ("" if (flags["scale"], flags["device"]) == (1, "cuda") else "; a trial")
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="featpipe-", dir=flags["scratch"])))
        kept = flags["scratch"] / f"featpipe-inputs-{zlib.crc32(repr((recordings, flags['scale'])).encode())}"
        inputs = kept if flags["keep_inputs"] else folder / "inputs"
        settings = tuple(recordings), inputs, folder, flags["scale"], flags["device"]
        workers = [Worker(settings), *([Worker(settings, _other_package(against, folder))] if against else [])]
        for worker in workers:
            stack.callback(worker.stop)
        for name in names:
            start = time.monotonic()
            found.append(_result(name, machine, workers, flags["runs"], flags["timeout"]))
            click.echo(results.as_json(found[-1:]), save, nl=False)
            click.echo(f"{name} ({time.monotonic() - start:.1f} s) {results.line(found[-1])}", err=True)
    click.echo(results.markdown(found), nl=False)
    sys.exit(any(result.problem.startswith("failed") for result in found))


@main.command()
@click.argument("saved", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--docs", type=FOLDER, default=Path(__file__).parents[2] / "docs", help="The manual's folder.")
def publish(saved: list[Path], docs: Path) -> None:
    """Put saved results into benchmarks.jsonl, benchmarks.md and speed.svg. Other rows keep their figures."""
    published, page = docs / "benchmarks.jsonl", docs / "benchmarks.md"
    measured = [result for result in results.load([published, *saved]) if not result.problem]
    if any(result.peer == OTHER_VERSION for result in measured):
        raise click.UsageError("results of --against do not belong in the manual")
    before, after = page.read_text().partition(START)[0], page.read_text().partition(END)[2]
    results.draw(measured, docs / "speed.svg")
    page.write_text(f"{before}{START}\n\n{results.markdown(measured)}\n{END}{after}")
    published.write_text(results.as_json(measured))
    click.echo(f"Rows without figures: {' '.join(sorted(all_rows().keys() - {r.name for r in measured})) or 'none'}")


def _chosen(patterns: list[str], is_comparison: bool) -> list[str]:
    names = [] if patterns else [name for name, row in all_rows().items() if row.guarded or not is_comparison]
    for pattern in patterns:
        if not (matches := fnmatch.filter(all_rows(), pattern if "/" in pattern else f"{pattern}/*")):
            raise click.UsageError(f"no group or row matches {pattern}; --help names them")
        names += [name for name in matches if name not in names]
    return names


def _result(name: str, machine: str, workers: list[Worker], runs: int, timeout: float) -> Result:
    row, is_comparison = all_rows()[name], len(workers) > 1
    if is_comparison:  # Two versions need agree only to rounding, which compression magnifies.
        row = row._replace(tolerance=Tolerance(*map(max, row.tolerance, COMPRESSED)), faster=None, at_most=1.1)
    try:
        ours, theirs = (figure for worker in workers for figure in worker.measure(name, is_comparison, runs, timeout))
        difference = largest_difference(ours.output, theirs.output, row.tolerance)
        if min(ours.value, theirs.value) <= 0:
            raise Missing("the outputs agree, but the work is too small to tell from start-up")
    except (Missing, Failure) as error:
        return Result(name, machine, problem=f"{'was skipped' if type(error) is Missing else 'failed'}: {error}")
    figures = ours.label, ours.value, OTHER_VERSION if is_comparison else theirs.label, theirs.value
    return Result(name, machine, *figures, ours.start_up, row.unit, row.faster, row.at_most, difference)


def _other_package(place: Path, folder: Path) -> Path:
    """A folder that holds only the featpipe of `place`, so that both versions use the same Python and libraries."""
    kernels = [*place.glob("featpipe/native/*.so"), *place.glob("lib/python*/site-packages/featpipe/native/*.so")]
    if not kernels:
        raise click.UsageError(f"{place} is no checkout or environment with featpipe, and its C kernels built")
    (folder / "other").mkdir()
    (folder / "other" / "featpipe").symlink_to(kernels[0].parents[1])
    return folder / "other"


def _machine() -> str:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    status, cards = subprocess.getstatusoutput("nvidia-smi --query-gpu=name --format=csv,noheader")
    processor = f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores"
    return "; ".join([processor, *([] if status else cards.splitlines()[:1]), f"Python {platform.python_version()}"])
