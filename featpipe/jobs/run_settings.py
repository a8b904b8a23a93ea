"""The options of `run` and of all else that reads a corpus, and the task that they describe."""

import os
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from featpipe.common.cores import allowed_cores
from featpipe.common.options import Options, declared, option
from featpipe.errors import OptionError
from featpipe.io.audio.settings import AudioOptions
from featpipe.io.corpora.settings import ReadingOptions
from featpipe.io.formats.forms import Kind, Waveform
from featpipe.io.tables.specifiers import is_wspecifier, parse_wspecifier
from featpipe.jobs.settings import StrictJobOptions
from featpipe.jobs.task import Task

if TYPE_CHECKING:
    from featpipe.backends.base import Backend
    from featpipe.execution.program import Program
    from featpipe.jobs.job import Job

MAX_SHARDS = 10_000

Corpus: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
T = TypeVar("T", bound=Options)


class CorpusOptions(StrictJobOptions, ReadingOptions, AudioOptions):
    """How a corpus is read."""

    segments: str = option("", "Cut these segments from the recordings, as extract-segments does.")
    min_duration: float = option(0.0, "Leave out audio that is shorter than this many seconds.", low=0)
    utt2spk: str = option("", "Rspecifier of each utterance's speaker, whose statistics then carry over.")
    spk2utt: str = option("", "The same, as an rspecifier of each speaker's utterances.")
    epoch: int = option(0, "Varies what the stages draw, and the dither.", low=0)
    progress: bool = option(True, "Show a progress bar, if standard error is a terminal.")

    def check(self) -> None:
        AudioOptions.check(self)
        ReadingOptions.check(self)
        if len(given := [name for name in ("utt2spk", "spk2utt", "speaker_field") if getattr(self, name)]) > 1:
            raise OptionError(f"--{given[0]} and --{given[1].replace('_', '-')} say the same; give one of them")

    def default_threads(self) -> int:
        return allowed_cores()

    def task(self, program: "Program | None", source: Corpus) -> Task:
        sources = _names_of(source)
        return Task(
            program,
            sources[0],
            more_sources=sources[1:],
            audio=self._part(AudioOptions),
            reading=self._part(ReadingOptions),
            segments=self.segments,
            utt2spk=self.utt2spk,
            spk2utt=self.spk2utt,
            min_duration=self.min_duration,
            epoch=self.epoch,
            any_corpus=True,
            skip_unreadable=True,
            as_kaldi=False,
            clear_saved_work=True,
            progress=self.progress,
        )

    def _part(self, kind: type[T]) -> T:
        """Those of the given options that the base class `kind` declares."""
        return kind(**{name: value for name, value in vars(self).items() if name in declared(kind)})


class RunOptions(CorpusOptions):
    shards: int = option(1, "Archives to write side by side. JOB in the name becomes 1, 2, ...", low=1, high=MAX_SHARDS)
    compress: bool = option(False, "Write compressed matrices, at a quarter of the size.")
    compression_method: int = option(1, "Kaldi's method for --compress; 1 chooses by the rows.", low=1, high=7)
    write_num_frames: str = option("", "Wspecifier for each utterance's number of frames.")
    write_utt2dur: str = option("", "Wspecifier for each utterance's duration in seconds.")
    write_stats: str = option("", "File for the global CMVN statistics of the output; its suffix chooses the format.")
    write_field: tuple[str, ...] = option(
        (),
        "A field of the corpus and a wspecifier for it, as in text=ark,t:out/text. It may be repeated.",
        repeats=True,
    )
    key_prefix: str = option("", "Put this before each key of the output, as in sp0.9-.")
    resume: bool = option(False, "Keep finished work if interrupted, and go on from the work that was kept.")
    scheduler: str = option("", "Spread the shards over the Dask cluster at this address; `local` starts one here.")

    def check(self) -> None:
        super().check()
        if re.search(r"[\x00-\x20\x7f]", self.key_prefix):
            raise OptionError(f"--key-prefix={self.key_prefix!r}: a key cannot hold spaces or control characters")
        for text in self.write_field:
            if not text.partition("=")[0] or not is_wspecifier(text.partition("=")[2]):
                raise OptionError(f"--write-field={text}: expected a field and a table, as in text=ark,t:out/text")

    def run(self, job: "Job", program: "Program | None", source: Corpus, sink: str) -> None:
        task = self.task(program, source)._replace(
            sink=sink,
            sink_kind=_kind_of_output(program, sink),
            compression=self.compression_method if self.compress else None,
            shards=self.shards if "shards" in vars(self) else 0,  # If the flag is not given, JOB stays as it is.
            num_frames=self.write_num_frames,
            utt2dur=self.write_utt2dur,
            stats=self.write_stats,
            fields=tuple(text.partition("=")[::2] for text in self.write_field),
            key_prefix=self.key_prefix,
            resume=self.resume,
        )
        if self.scheduler:
            from featpipe.jobs.cluster import compute_on_cluster

            compute_on_cluster(job, task, self.scheduler)
        else:
            from featpipe.jobs.runner import compute

            compute(job, task)


def _kind_of_output(program: "Program | None", sink: str) -> Kind:
    """Features of one column that a model takes as a vector, as Wav2Vec2 does, go to `npy:` as one."""
    if program and (program.output_rate or (program.gives_vector and parse_wspecifier(sink).npy)):
        return Waveform(round(program.output_rate or program.sample_rate))
    return "matrix"


def _names_of(source: Any) -> tuple[str, ...]:
    try:
        names = tuple(map(os.fsdecode, [source] if isinstance(source, str | bytes | os.PathLike) else source))
    except TypeError:
        raise OptionError("the input must be a name or a path, or a list of those") from None
    if not names:
        raise OptionError("the list of inputs is empty")
    return names


def with_pipeline_settings(program: "Program", flags: dict[str, Any]) -> dict[str, Any]:
    """The keywords of a Python call, with the pipeline's device."""
    if given := [name for name in ("seed", "resample") if name in flags]:
        raise OptionError(f"{given[0]} belongs to the pipeline: make it with Pipeline(..., {given[0]}=...)")
    return {"device": program.device, **flags}


def reader_settings(program: "Program", flags: dict[str, Any]) -> "tuple[CorpusOptions, Backend]":
    """For a Python call that hands features over on their device. There `auto` is the CPU."""
    from featpipe.backends import get_backend

    flags = {"progress": False, **with_pipeline_settings(program, flags)}
    backend = get_backend("cpu" if flags["device"] == "auto" else flags["device"])
    # The job's threads do not know this thread's current GPU.
    flags["device"] = backend.name if backend.on_host else f"cuda:{backend.index}"  # type: ignore[attr-defined]
    return CorpusOptions(**flags), backend
