"""`featpipe compute-stats`: the global statistics that a pipeline needs."""

from featpipe.cli.command import Call, command
from featpipe.cli.run import Resampling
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
    if named_as_audio(name):  # The shell may have expanded *.wav, and the second recording would be overwritten.
        raise call.command.misused(f"{name} is named as audio, but FILE gets the statistics; there is only one INPUT")
    stages = before_cmvn(call.stages(before_stats=True))
    with Job(options) as job:
        program = open_program(job, stages, resample=call[Resampling].resample)
        compute(job, options.task(program, source)._replace(stats=name), Sink())
    return job.status
