import os

from featpipe.cli.command import Call, command
from featpipe.cli.file_flags import FILE_FLAGS
from featpipe.common.options import Options, option
from featpipe.io.files.stamps import is_file
from featpipe.io.formats.stats import FORMATS, read_stats, write_stats
from featpipe.jobs.job import Job
from featpipe.jobs.settings import JobOptions


class ConvertOptions(Options):
    format: str = option(
        "auto",
        "Of the output; auto goes by its suffix: .json, .npz, .mvn, or else Kaldi's.",
        choices=("auto", *FORMATS),
    )
    binary: bool = option(True, "Write Kaldi's format in binary; if false, as text.")


@command(
    "INPUT OUTPUT",
    ConvertOptions,
    FILE_FLAGS,
    example="am.mvn global.stats\n--format=wenet global.stats global_cmvn",
)
def convert_stats(call: Call) -> int:
    """Convert CMVN statistics among Kaldi's matrix, WeNet's JSON, ESPnet's .npz and FunASR's am.mvn.

    The input's format is told from its content. An am.mvn holds no count of frames, so it is read as one frame.
    """
    options, (source, target) = call[ConvertOptions], call.args
    if _may_be_a_second_input(source, target) and not options.changed():
        raise call.command.misused(
            f"this would overwrite {target}, which looks like a second INPUT; delete it first, or give --format"
        )
    with Job(call[JobOptions]) as job:
        stats = read_stats(source, allow_commands=job.options.allow_commands)
        format = None if options.format == "auto" else options.format
        write_stats(target, stats, format=format, binary=options.binary, outputs=job.outputs)
        job.done()
    return job.status


def _may_be_a_second_input(source: str, target: str) -> bool:
    """The shell may have expanded a pattern such as *.json to two files."""
    suffix, other = (os.path.basename(name).rpartition(".")[2] for name in (source, target))
    return suffix == other and is_file(source) and is_file(target) and not os.path.samefile(source, target)
