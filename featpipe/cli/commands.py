"""Every command, by purpose, and the module that declares it under its name with `_` for `-`."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from featpipe.cli.command import Command

GROUPS = {
    "Whole pipelines": {
        "run": "run",
        "compute-stats": "compute_stats",
        "index": "index",
        "stream": "stream",
        "presets": "presets",
    },
    "Features from audio": {
        "compute-fbank-feats": "tools.features",
        "compute-mfcc-feats": "tools.features",
        "compute-spectrogram-feats": "tools.features",
        "compute-plp-feats": "tools.features",
        "compute-kaldi-pitch-feats": "tools.pitch",
        "process-kaldi-pitch-feats": "tools.pitch",
        "compute-and-process-kaldi-pitch-feats": "tools.pitch",
    },
    "Normalisation": {
        "apply-cmvn-online": "tools.cmvn",
        "apply-cmvn": "tools.cmvn",
        "apply-cmvn-sliding": "tools.cmvn",
        "compute-cmvn-stats": "tools.stats",
        "compute-cmvn-stats-two-channel": "tools.two_channel",
        "modify-cmvn-stats": "tools.modify_stats",
        "convert-stats": "convert_stats",
    },
    "Context and transforms": {
        "add-deltas": "tools.frames",
        "add-deltas-sdc": "tools.frames",
        "splice-feats": "tools.frames",
        "subsample-feats": "tools.frames",
        "shift-feats": "tools.copy",
        "transform-feats": "tools.frames",
        "compose-transforms": "tools.transforms",
    },
    "Neural layers": {"apply-layer-norm": "tools.frames", "reverse-feats": "tools.frames", "apply-gru": "tools.frames"},
    "Online i-vectors": {"ivector-extract-online2": "tools.ivector", "online2-wav-dump-features": "tools.online"},
    "Voice activity": {"compute-vad": "tools.vad", "select-voiced-frames": "tools.vad"},
    "Tables and matrices": {
        "copy-feats": "tools.copy",
        "subset-feats": "tools.copy",
        "select-feats": "tools.frames",
        "paste-feats": "tools.join",
        "concat-feats": "tools.join",
        "append-vector-to-feats": "tools.join",
        "extract-feature-segments": "tools.feature_segments",
        "copy-matrix": "tools.arithmetic",
        "matrix-sum": "tools.arithmetic",
    },
    "Audio": {
        "extract-segments": "tools.audio",
        "wav-copy": "tools.audio",
        "wav-reverberate": "tools.reverberate",
        "wav-to-duration": "tools.audio",
    },
    "Inspection": {
        "feat-to-dim": "tools.shapes",
        "feat-to-len": "tools.shapes",
        "matrix-dim": "tools.shapes",
        "compare-feats": "tools.compare",
        "diff": "diff",
        "plot": "plot",
    },
    "Kaldi's GPU programs": {
        "apply-cmvn-online-cuda": "tools.cuda",
        "apply-batched-cmvn-online-cuda": "tools.cuda",
        "compute-fbank-feats-cuda": "tools.cuda",
        "compute-mfcc-feats-cuda": "tools.cuda",
        "compute-fbank-online-batched-cuda": "tools.cuda",
        "compute-mfcc-online-batched-cuda": "tools.cuda",
        "compute-online-feats-cuda": "tools.online",
        "compute-online-feats-batched-cuda": "tools.online",
    },
    "Set-up": {"info": "info", "shims": "shims", "completion": "completion"},
}
COMMANDS = {name: module for group in GROUPS.values() for name, module in group.items()}
COMPLETION_VARIABLE = "_FEATPIPE_COMPLETE"  # The shell sets it when it asks for the words that may follow.


def load(name: str) -> "Command":
    return getattr(importlib.import_module(f"featpipe.cli.{COMMANDS[name]}"), name.replace("-", "_"))


def is_tool(name: str) -> bool:
    """Whether it has the habits of a Kaldi program, and a shim."""
    return COMMANDS[name].startswith("tools.")
