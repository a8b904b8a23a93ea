"""The stages. Each owns its options, their checks, its tables and its state's layout; back ends do the arithmetic."""

import importlib
from typing import TYPE_CHECKING

from featpipe.common.messages import suggestion
from featpipe.errors import OptionError

if TYPE_CHECKING:
    from featpipe.stages.base import Stage

# The name on a command line or in a pipeline file: the module and the class, which is imported only when it is used.
STAGES = {
    "resample": "resample.Resample",
    "speed": "speed.Speed",
    "volume": "volume.Volume",
    "reverb": "reverb.Reverb",
    "noise": "noise.Noise",
    "crop": "length.Crop",
    "pad": "length.Pad",
    "fbank": "fbank.Fbank",
    "mfcc": "mfcc.Mfcc",
    "spectrogram": "spectrogram.Spectrogram",
    "plp": "plp.Plp",
    "mel": "mel.Mel",
    "whisper": "whisper.Whisper",
    "wav2vec2": "wav2vec2.Wav2Vec2",
    "pitch": "pitch.Pitch",
    "process-pitch": "process_pitch.ProcessPitch",
    "processed-pitch": "processed_pitch.ProcessedPitch",
    "append-pitch": "append_pitch.AppendPitch",
    "cmvn-online": "online_cmvn.OnlineCmvn",
    "cmvn": "cmvn.Cmvn",
    "cmvn-sliding": "sliding_cmvn.SlidingCmvn",
    "rescale": "rescale.Rescale",
    "deltas": "deltas.Deltas",
    "shifted-deltas": "deltas.ShiftedDeltas",
    "splice": "splice.Splice",
    "subsample": "subsample.Subsample",
    "stack": "stack.Stack",
    "transform": "transform.Transform",
    "select": "select.Select",
    "spec-augment": "spec_augment.SpecAugment",
    "ivector": "ivector.Ivector",
    "vad": "vad.Vad",
    "select-voiced": "select_voiced.SelectVoiced",
    "layer-norm": "layer_norm.LayerNorm",
    "reverse": "reverse.Reverse",
    "gru": "gru.Gru",
}


def stage_class(name: str) -> "type[Stage]":
    if name == "paste":
        raise OptionError("paste has branches, so it is written in a pipeline file; give that as --pipeline")
    if name not in STAGES:
        hint = suggestion(name, list(STAGES)) or f"; the stages are {', '.join(STAGES)}"
        raise OptionError(f"there is no stage called {name}{hint}")
    module, _, attribute = STAGES[name].partition(".")
    return getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
