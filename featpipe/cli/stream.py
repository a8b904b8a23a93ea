from featpipe.cli.command import Call, command
from featpipe.cli.run import Resampling
from featpipe.jobs.live.settings import LiveOptions
from featpipe.jobs.settings import JobOptions, StrictJobOptions

EXAMPLES = """--raw=s16le - ark,t:- fbank cmvn-online
--state=call.state part1.wav ark:1.ark
--state=call.state --finish=true part2.wav ark:2.ark"""


@command("INPUT OUTPUT", LiveOptions, Resampling, StrictJobOptions, example=EXAMPLES, stages=True)
def stream(call: Call) -> int:
    """Compute features of live input, and write each frame as soon as it is determined.

    INPUT is one stream of audio (a file, or - for standard input), or an rspecifier whose entries are chunks of any
    number of streams, named by their keys. OUTPUT gets chunks too. An empty entry ends a stream, in both.

    The frames are those that `run` gives for the whole recording. Ctrl-C writes what is determined and saves the state.
    """
    from featpipe.backends import device_name
    from featpipe.execution.program import Program
    from featpipe.jobs.live.runner import run_streams

    (source, sink), settings, resample = call.args, call[JobOptions], call[Resampling].resample
    device = device_name(settings.device).replace("auto", "cpu")  # There is no telling how many streams will come.
    program = Program(
        call.stages(), device=device, seed=settings.seed, allow_commands=settings.allow_commands, resample=resample
    )
    return run_streams(program, source, sink, call[LiveOptions], settings)
