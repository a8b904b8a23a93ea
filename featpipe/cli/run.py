"""`featpipe run`: a whole pipeline in one process."""

from featpipe.cli.command import Call, command
from featpipe.common.options import Options, option
from featpipe.jobs.run_settings import RunOptions


class Resampling(Options):
    resample: bool = option(False, "Bring audio of any sample rate to that of the features, by a clean filter.")


@command(
    "INPUT OUTPUT",
    RunOptions,
    Resampling,
    stages=True,
    example="scp:wav.scp ark,scp:feats.ark,feats.scp fbank --num-mel-bins=80 cmvn-online --global-stats=global.stats\n"
    "--pipeline=icefall --shards=16 --resume=true audio/ ark,scp:feats.JOB.ark,feats.scp",
)
def run(call: Call) -> int:
    """Take audio or features through a pipeline of stages, into a table.

    INPUT is an rspecifier, an audio file, a folder, a manifest, a tar or Parquet shard, or a quoted pattern of those.
    OUTPUT is a wspecifier, and keeps the order of the input. With no stage, the pipeline is
    `fbank --num-mel-bins=80 cmvn-online`. One that ends in audio gives an archive of WAV, or .npy files of samples.
    """
    from featpipe.jobs.job import Job
    from featpipe.jobs.runner import open_program

    options, stages = call[RunOptions], call.stages()
    with Job(options) as job:
        program = open_program(job, stages, copies_audio=True, resample=call[Resampling].resample)
        options.run(job, program, *call.args)
    return job.status
