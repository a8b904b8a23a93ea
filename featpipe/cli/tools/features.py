"""Spectral features of audio."""

from typing import Any

from featpipe.cli.command import Call, command
from featpipe.cli.tools.staged import BySpeaker, run_stages
from featpipe.common.options import Options, option
from featpipe.io.audio.settings import AudioOptions, DamageOptions
from featpipe.jobs.settings import JobOptions

USAGE = "WAV-RSPECIFIER FEATS-WSPECIFIER"
EXAMPLE = "scp:wav.scp ark,scp:feats.ark,feats.scp"

# HTK's codes for a kind of feature, and for what its extra column holds.
HTK_KINDS = {"mfcc": 6, "fbank": 7, "spectrogram": 7, "plp": 11}
HTK_ENERGY, HTK_C0 = 0o100, 0o20000
HTK_TICKS_PER_MS = 10_000


class AudioInput(DamageOptions):
    channel: int = option(-1, "The channel to use, from 0; -1 takes the first, and warns if there are more.", low=-1)
    min_duration: float = option(0.0, "Skip recordings shorter than this, in seconds.")
    write_utt2dur: str = option("", "Wspecifier that gets each utterance's duration, in seconds.")


class OutputFormat(Options):
    output_format: str = option("kaldi", "Format of each output matrix.", choices=("kaldi", "htk"))


FEATURE_FLAGS = AudioInput, OutputFormat


def run_on_audio(call: Call, stage: Any, **task: Any) -> int:
    audio = call[AudioInput]
    if call[OutputFormat].output_format == "htk":
        from featpipe.io.formats.forms import Htk

        has_energy = stage.name in ("fbank", "mfcc") and stage.use_energy  # Kaldi marks the others as C0 regardless.
        code = HTK_KINDS[stage.name] | (HTK_ENERGY if has_energy else HTK_C0)
        task["sink_kind"] = Htk(round(stage.frame_shift * HTK_TICKS_PER_MS), code)
    task["audio"] = AudioOptions(channel=audio.channel, allow_damaged=audio.allow_damaged)
    return run_stages(call, [stage], min_duration=audio.min_duration, utt2dur=audio.write_utt2dur, **task)


@command(USAGE, "fbank", BySpeaker, *FEATURE_FLAGS, JobOptions, example=f"--num-mel-bins=80 {EXAMPLE}")
def compute_fbank_feats(call: Call) -> int:
    """Compute mel filter-bank energies."""
    return run_on_audio(call, call.stage("fbank"))


@command(USAGE, "mfcc", BySpeaker, *FEATURE_FLAGS, JobOptions, example=f"--use-energy=false {EXAMPLE}")
def compute_mfcc_feats(call: Call) -> int:
    """Compute mel-frequency cepstral coefficients."""
    return run_on_audio(call, call.stage("mfcc"))


@command(USAGE, "spectrogram", *FEATURE_FLAGS, JobOptions, example=EXAMPLE)
def compute_spectrogram_feats(call: Call) -> int:
    """Compute log power spectra, with the energy in the first column."""
    return run_on_audio(call, call.stage("spectrogram"))


@command(USAGE, "plp", BySpeaker, *FEATURE_FLAGS, JobOptions, example=EXAMPLE)
def compute_plp_feats(call: Call) -> int:
    """Compute perceptual linear prediction (PLP) cepstra."""
    return run_on_audio(call, call.stage("plp"))
