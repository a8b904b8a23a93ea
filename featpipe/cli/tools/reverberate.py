"""The tool that puts a recording in a room, and adds noise to it."""

import numpy as np

from featpipe.cli.command import Call, command
from featpipe.cli.tools.matrices import TABLE_JOB
from featpipe.common import messages
from featpipe.io.audio.checks import accepted
from featpipe.io.audio.settings import DamageOptions
from featpipe.io.audio.wav_writing import wav_header
from featpipe.io.formats.objects import refuse_table, write_file
from featpipe.io.formats.values import Opener
from featpipe.io.recipes.audio import open_audio
from featpipe.io.recipes.commands import AudioCommand, ReverberateOptions
from featpipe.io.recipes.parsing import reverberate_effect
from featpipe.jobs.job import Job
from featpipe.jobs.settings import JobOptions


@command(
    "INPUT OUTPUT",
    ReverberateOptions,
    DamageOptions,
    TABLE_JOB,
    example="--impulse-response=room.wav in.wav out.wav\n"
    "--additive-signals=fan.wav,door.wav --snrs=20,5 --start-times=0,2.5 in.wav out.wav",
)
def wav_reverberate(call: Call) -> int:
    """Convolve one recording with a room's impulse response, add noises, and write it as 16-bit WAV.

    Each noise is added once, at its ratio to the speech with only the room's first 50 ms of reflections.
    """
    source, sink = call.args
    for name in call.args:
        refuse_table(name, "recording")
    effect = reverberate_effect(call[ReverberateOptions], AudioCommand)
    with Job(call[JobOptions]) as job:
        result = job.hold(open_audio(AudioCommand(source, (effect,)), Opener("audio", job.options.allow_commands)))
        rows = accepted(result, allow_damaged=call[DamageOptions].allow_damaged, as_kaldi=not job.options.is_strict)
        header, samples = wav_header(rows.shape[0], rows.shape[1], rows.rate), rows.read()
        if clipped := np.count_nonzero(samples == 32767) + np.count_nonzero(samples == -32768):
            messages.warn(f"{clipped} samples reach full scale, where they are clipped; a smaller --volume avoids that")
        write_file(sink, [header, samples], job.outputs)
        job.done()
    return job.status
