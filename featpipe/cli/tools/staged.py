"""What the tools that are a list of stages have in common."""

from collections.abc import Sequence
from typing import Any

from featpipe.cli.command import Call
from featpipe.errors import OptionError
from featpipe.io.tables.specifiers import is_rspecifier
from featpipe.jobs.job import Job
from featpipe.jobs.runner import compute
from featpipe.jobs.settings import JobOptions
from featpipe.jobs.task import Task
from featpipe.options import Options, option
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
    call: Call, stages: Sequence[Stage], *, options: JobOptions | None = None, may_be_idle: bool = False, **task: Any
) -> int:
    """From the table of the last argument but one to that of the last. `task` holds further fields of the `Task`."""
    source, sink = call.args[-2:]
    task.setdefault("utt2spk", call[BySpeaker].utt2spk)
    with Job(options or call[JobOptions]) as job:
        job.may_be_idle = may_be_idle
        compute(job, Task(stages, source, sink, guarded=False, **task))
    return job.status
