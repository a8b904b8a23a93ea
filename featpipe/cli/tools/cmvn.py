"""Mean and variance normalisation."""

from featpipe.cli.command import Call, command
from featpipe.cli.flags import Flags
from featpipe.cli.tools.staged import BySpeaker, by_speaker, run_stages
from featpipe.common.options import Options, option
from featpipe.jobs.settings import JobOptions


class SpeakerOrder(Options):
    spk2utt: str = option("", "Rspecifier of each speaker's utterances, which are taken in its order.")


@command(
    "GLOBAL-STATS FEATS-RSPECIFIER FEATS-WSPECIFIER",
    Flags("cmvn-online", hide=["global_stats"]),
    SpeakerOrder,
    JobOptions,
    example="--norm-vars=true --spk2utt=ark:spk2utt global.stats scp:feats.scp ark:normalised.ark",
)
def apply_cmvn_online(call: Call) -> int:
    """Normalise each frame by the frames before it, as a live decoder does.

    Until the window is full, the speaker's earlier utterances (with --spk2utt) and then GLOBAL-STATS fill it up.
    """
    stage, spk2utt = call.stage("cmvn-online", global_stats=call.args[0]), call[SpeakerOrder].spk2utt
    return run_stages(call, [stage], spk2utt=spk2utt, speaker_order=bool(spk2utt))


@command(
    "STATS FEATS-RSPECIFIER FEATS-WSPECIFIER",
    Flags("cmvn", hide=["stats"]),
    BySpeaker,
    JobOptions,
    example="--utt2spk=ark:utt2spk scp:cmvn.scp scp:feats.scp ark:normalised.ark",
)
def apply_cmvn(call: Call) -> int:
    """Normalise by fixed statistics.

    STATS is a file, or an rspecifier by utterance or, with --utt2spk, by speaker.
    """
    stage = call.stage("cmvn", stats=by_speaker(call))
    if not call.values.get("norm_means", True):  # Recipes turn CMVN off this way, and may then have no statistics.
        return run_stages(call, [], utt2spk="")
    return run_stages(call, [stage])


@command(
    "FEATS-RSPECIFIER FEATS-WSPECIFIER",
    "cmvn-sliding",
    JobOptions,
    example="--center=true --cmn-window=300 scp:feats.scp ark:normalised.ark",
)
def apply_cmvn_sliding(call: Call) -> int:
    """Normalise each frame by a sliding window."""
    return run_stages(call, [call.stage("cmvn-sliding")], skip_empty=True)
