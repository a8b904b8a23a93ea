"""What the tools that are a list of stages have in common."""

from collections.abc import Callable, Sequence
from typing import Any

from featpipe.cli.command import Call
from featpipe.common.options import Options, option
from featpipe.errors import OptionError
from featpipe.io.corpora.source import Source
from featpipe.io.tables.specifiers import is_rspecifier
from featpipe.jobs.job import Job
from featpipe.jobs.runner import compute, open_program
from featpipe.jobs.settings import JobOptions
from featpipe.jobs.sink import Sink
from featpipe.jobs.task import Task
from featpipe.stages.base import Stage


class BySpeaker(Options):
    utt2spk: str = option("", "Rspecifier of each utterance's speaker, where a table is by speaker.")


def by_speaker(call: Call) -> str:
    """The first argument, which must be a table if there is a map of speakers."""
    name = call.args[0]
    if call[BySpeaker].utt2spk and not is_rspecifier(name):
        raise OptionError(f"--utt2spk needs a table by speaker, but {name} names one matrix; did you mean ark:{name}?")
    return name


def run_stages(
    call: Call,
    stages: Sequence[Stage],
    *,
    files: Sequence[str] = (),
    options: JobOptions | None = None,
    may_be_idle: bool = False,
    make_sink: Callable[[Job, Task], Sink] | None = None,
    make_source: Callable[[Job, Task], Source] | None = None,
    **fields: Any,
) -> int:
    """From one table to another: `files`, or else the last two arguments. `fields` are further ones of the `Task`."""
    fields.setdefault("utt2spk", call[BySpeaker].utt2spk)
    with Job(options or call[JobOptions]) as job:
        job.may_be_idle = may_be_idle
        source, sink = files or call.args[-2:]
        task = Task(open_program(job, stages), source, sink, guarded=False, **fields)
        compute(job, task, make_sink(job, task) if make_sink else None, make_source(job, task) if make_source else None)
    return job.status
