"""Tools that are one stage from frames to frames."""

from featpipe.cli.command import Call, command
from featpipe.cli.flags import Flags
from featpipe.cli.tools.staged import BySpeaker, by_speaker, run_stages
from featpipe.jobs.settings import JobOptions

USAGE = "FEATS-RSPECIFIER FEATS-WSPECIFIER"
FILES = "scp:feats.scp ark:out.ark"


@command(USAGE, "deltas", JobOptions, example=f"--delta-order=2 {FILES}")
def add_deltas(call: Call) -> int:
    """Append derivatives along time."""
    return run_stages(call, [call.stage("deltas")], skip_empty=True, may_be_idle=True)


@command(USAGE, "shifted-deltas", JobOptions, example=f"--truncate=7 {FILES}")
def add_deltas_sdc(call: Call) -> int:
    """Append shifted delta cepstra, as language recognition uses."""
    return run_stages(call, [call.stage("shifted-deltas")], skip_empty=True, may_be_idle=True)


@command(USAGE, "splice", JobOptions, example=f"--left-context=3 --right-context=3 {FILES}")
def splice_feats(call: Call) -> int:
    """Join each frame with its neighbours."""
    return run_stages(call, [call.stage("splice")], may_be_idle=True)


@command(USAGE, "subsample", JobOptions, example=f"--n=3 {FILES}")
def subsample_feats(call: Call) -> int:
    """Keep every n-th frame, or repeat each frame."""
    return run_stages(call, [call.stage("subsample")], skip_empty=call.values.get("n", 1) > 0)


@command(f"MATRIX {USAGE}", Flags("transform", hide=["matrix"]), BySpeaker, JobOptions, example=f"lda.mat {FILES}")
def transform_feats(call: Call) -> int:
    """Multiply each frame by a matrix, such as LDA or fMLLR.

    MATRIX is a file, or an rspecifier by utterance or, with --utt2spk, by speaker. One extra column is an offset.
    """
    return run_stages(call, [call.stage("transform", matrix=by_speaker(call))])


@command(f"COLUMNS {USAGE}", Flags("select", hide=["columns"]), JobOptions, example=f"0,12-10,3-7 {FILES}")
def select_feats(call: Call) -> int:
    """Keep some columns, in the order given.

    COLUMNS are numbers from 0 and ranges, joined by commas. A range includes both ends, and may run backwards.
    """
    return run_stages(call, [call.stage("select", columns=call.args[0])], may_be_idle=True)


@command(USAGE, "layer-norm", JobOptions, example=f"--eps=1e-6 {FILES}")
def apply_layer_norm(call: Call) -> int:
    """Bring each frame to zero mean and unit variance."""
    return run_stages(call, [call.stage("layer-norm")])


@command(USAGE, "reverse", JobOptions, example=FILES)
def reverse_feats(call: Call) -> int:
    """Reverse the order of each utterance's frames."""
    return run_stages(call, [call.stage("reverse")])


@command(USAGE, "gru", JobOptions, example=f"--weights=gru.npz {FILES}")
def apply_gru(call: Call) -> int:
    """Run a GRU with PyTorch's weights over each utterance."""
    return run_stages(call, [call.stage("gru")])
