"""Kaldi's pitch features."""

from featpipe.cli.command import Call, command
from featpipe.cli.tools.features import USAGE, AudioInput, run_on_audio
from featpipe.cli.tools.staged import run_stages
from featpipe.common.options import Options, option
from featpipe.jobs.settings import JobOptions
from featpipe.stages.processed_pitch import ProcessedPitch


class Srand(Options):
    srand: int = option(0, "Added to --seed, which varies the noise on the pitch's derivative.")


@command(USAGE, "pitch", AudioInput, JobOptions, example="scp:wav.scp ark:raw_pitch.ark")
def compute_kaldi_pitch_feats(call: Call) -> int:
    """Track pitch: each frame's cross-correlation, and its pitch in Hz."""
    return run_on_audio(call, call.stage("pitch"))


@command(
    "PITCH-RSPECIFIER FEATS-WSPECIFIER", "process-pitch", Srand, JobOptions, example="ark:raw_pitch.ark ark:pitch.ark"
)
def process_kaldi_pitch_feats(call: Call) -> int:
    """Turn tracked pitch into features: voicing, normalised log pitch and its derivative."""
    options = call.make(JobOptions, seed=call[JobOptions].seed + call[Srand].srand)
    return run_stages(call, [call.stage("process-pitch")], options=options)


@command(USAGE, ProcessedPitch, AudioInput, JobOptions, example="scp:wav.scp ark:pitch.ark")
def compute_and_process_kaldi_pitch_feats(call: Call) -> int:
    """Track pitch and turn it into features, in one step."""
    return run_on_audio(call, call[ProcessedPitch])
