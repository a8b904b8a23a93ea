"""`featpipe compute-stats`: the global statistics that a pipeline needs."""

import os

from featpipe.cli.command import Call, command
from featpipe.cli.run import Resampling
from featpipe.errors import DataError
from featpipe.io.files.stamps import is_file
from featpipe.io.tables.specifiers import is_wspecifier, named_as_audio
from featpipe.jobs.run_settings import CorpusOptions


@command(
    "INPUT FILE",
    CorpusOptions,
    Resampling,
    stages=True,
    example="LibriSpeech/train-clean-100 global.stats\n--pipeline=wenet data.list cmvn.json",
)
def compute_stats(call: Call) -> int:
    """Sum the global CMVN statistics that a pipeline needs.

    They are those of what enters its first CMVN stage, or else of its output. INPUT is as for `run`. FILE's suffix
    chooses the format: .json for WeNet, .npz for ESPnet, .mvn for FunASR, and otherwise Kaldi's.
    """
    from featpipe.execution.program import before_cmvn
    from featpipe.jobs.job import Job
    from featpipe.jobs.runner import compute, open_program
    from featpipe.jobs.sink import Sink

    options, (source, name) = call[CorpusOptions], call.args
    if is_wspecifier(name):
        raise call.command.misused(f"{name} names a table, but the statistics go to a plain file, such as global.stats")
    if named_as_audio(name) or _holds_something_else(name):  # The shell may have expanded a pattern to two files.
        raise call.command.misused(
            f"the statistics would overwrite {name}, which is another kind of file; there is only one INPUT, "
            "so quote a pattern"
        )
    stages = before_cmvn(call.stages(before_stats=True))
    with Job(options) as job:
        program = open_program(job, stages, resample=call[Resampling].resample)
        compute(job, options.task(program, source)._replace(stats=name), Sink())
    return job.status


def _holds_something_else(name: str) -> bool:
    from featpipe.io.formats.stats import read_stats

    try:
        if is_file(name) and os.path.getsize(name):
            read_stats(name, allow_commands=False)
    except DataError:
        return True
    return False
