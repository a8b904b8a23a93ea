"""The command line of scripts/benchmark."""

import contextlib
import fnmatch
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import click

from benchmarks import machine, results, speech
from benchmarks.bench import Bench, emptied
from benchmarks.chart import draw
from benchmarks.corpus import Corpus, Utterance
from benchmarks.groups import Group, Row, all_groups
from benchmarks.peers import Missing, Peers
from benchmarks.results import Record
from benchmarks.shell import Failure, Shell
from benchmarks.table import markdown, notes, replace_in, row

FILE = click.Path(dir_okay=False, path_type=Path)
EXISTING = click.Path(exists=True, path_type=Path, resolve_path=True)
SAVED = click.argument("saved", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))


@click.group()
def main() -> None:
    """Time featpipe beside its peers, after checking that their outputs agree."""


@main.command(context_settings={"show_default": True})
@click.argument("patterns", nargs=-1)
@click.option("--hours", type=click.FloatRange(0, min_open=True), default=10.0, help="Length of the corpus.")
@click.option("--audio", type=EXISTING, multiple=True, help="Speech to cut it from: a file or folder. Else synthetic.")
@click.option("--corpus", type=EXISTING, help="Use this folder's wav.scp instead, cut or repeated to --hours.")
@click.option("--scratch", type=EXISTING, help="Where files go, up to 3.5 GB an hour. Default: /dev/shm.")
@click.option("--kaldi", type=EXISTING, envvar="KALDI_BIN", show_envvar=True, help="Kaldi's programs. Else the PATH.")
@click.option("--install", is_flag=True, help="Install missing peers into a cache folder. Else their rows are skipped.")
@click.option("--repeats", type=click.IntRange(1), default=3, help="The best of this many runs counts.")
@click.option("--cpu-time", is_flag=True, help="Count CPU time, for one-core rows on a busy machine.")
@click.option("--save", type=FILE, help="Add the results to this JSON file, after each row.")
def run(
    patterns: Sequence[str],
    hours: float,
    audio: Sequence[Path],
    corpus: Path | None,
    scratch: Path | None,
    kaldi: Path | None,
    install: bool,
    repeats: int,
    cpu_time: bool,
    save: Path | None,
) -> None:
    """Measure, and print the tables. PATTERNS choose groups or rows: `one-core`, `'tools/copy-*'`. Default: all.

    The exit status is 1 if a command failed or outputs differed. A missed target is marked in the table.
    """
    if audio and corpus:
        raise click.UsageError("give either --audio or --corpus")
    chosen, records = _chosen(patterns), []
    earlier = results.load([save]) if save and save.exists() else []
    hardware = machine.description() + ("; CPU time" if cpu_time else "")
    scratch = scratch or (Path("/dev/shm") if os.access("/dev/shm", os.W_OK) else None)
    with tempfile.TemporaryDirectory(prefix="featpipe-benchmark-", dir=scratch) as name:
        folder = Path(name)
        paths = _listed(corpus) if corpus else speech.write_utterances(folder / "wav", hours, _files(audio))
        shell, utterances = Shell(folder / "bin"), [Utterance(path, speech.length_of(path)) for path in paths]
        inputs = Corpus(utterances, folder / "inputs", shell).lasting(hours)
        bench = Bench(inputs, Peers(kaldi, install), shell, folder / "outputs", repeats, cpu_time)
        for name, (group, measure) in chosen.items():
            records.append(_measured(bench, name, group, measure, hardware))
            for line in [*map(row, records[-1].results), *notes(records[-1])]:
                click.echo(line, err=True)
            if save:
                results.save(save, results.merged([*earlier, *records]))
    click.echo(markdown(records), nl=False)
    sys.exit(any(record.failed for record in records))


@main.command("list")
@click.argument("patterns", nargs=-1)
def list_rows(patterns: Sequence[str]) -> None:
    """Name the rows."""
    click.echo("\n".join(_chosen(patterns)))


@main.command()
@SAVED
@click.option("--into", type=EXISTING, help="Replace the tables of this Markdown page.")
def table(saved: Sequence[Path], into: Path | None) -> None:
    """Print the tables of saved results."""
    if into:
        replace_in(into, markdown(results.load(saved)))
    else:
        click.echo(markdown(results.load(saved)), nl=False)


@main.command()
@SAVED
@click.option("--output", type=FILE, required=True, help="An .svg or .png file.")
def chart(saved: Sequence[Path], output: Path) -> None:
    """Draw the headline results. This takes matplotlib."""
    draw(results.load(saved), output)


def _chosen(patterns: Sequence[str]) -> dict[str, tuple[Group, Row]]:
    rows = {f"{prefix}/{name}": (group, f) for prefix, group in all_groups().items() for name, f in group.rows.items()}
    wanted: set[str] = set()
    for pattern in patterns or ["*"]:
        if not (found := fnmatch.filter(rows, pattern if "/" in pattern else f"{pattern}/*")):
            raise click.UsageError(f"no group or row matches {pattern}; `list` names them")
        wanted.update(found)
    return {name: rows[name] for name in rows if name in wanted}


def _files(audio: Sequence[Path]) -> list[Path]:
    files = [path for path in audio if not path.is_dir()]
    for folder in filter(Path.is_dir, audio):
        if not (found := sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".wav", ".flac"))):
            raise click.UsageError(f"{folder} holds no WAV or FLAC files")
        files += found
    return files


def _listed(folder: Path) -> list[Path]:
    scp = folder / "wav.scp"
    if not scp.is_file() or not (lines := scp.read_text().strip().splitlines()):
        raise click.UsageError(f"{scp} is missing or empty")
    return [Path(line.split(maxsplit=1)[-1].strip()).absolute() for line in lines if line.strip()]


def _measured(bench: Bench, name: str, group: Group, measure: Row, hardware: str) -> Record:
    found, skipped, failed = [], "", ""
    emptied(bench.outputs)
    try:
        with machine.one_core() if group.one_core else contextlib.nullcontext():
            for result in measure(bench):
                found.append(result)
    except Missing as reason:
        skipped = str(reason)
    except Failure as reason:
        failed = str(reason)
    return Record(name, group.title, group.place, hardware, found, skipped, failed)
