"""Kaldi's speech features and online CMVN, fast on CPU and GPU, offline or streaming."""

import importlib
from typing import TYPE_CHECKING, Any

from featpipe.stages import STAGES

if TYPE_CHECKING:
    from featpipe import extend as extend
    from featpipe import ops as ops
    from featpipe.backends import pinned_empty as pinned_empty
    from featpipe.corpus import run as run
    from featpipe.errors import DataError as DataError
    from featpipe.errors import DeviceError as DeviceError
    from featpipe.errors import FeatpipeError as FeatpipeError
    from featpipe.errors import FeatpipeWarning as FeatpipeWarning
    from featpipe.errors import OptionError as OptionError
    from featpipe.errors import OutputError as OutputError
    from featpipe.errors import ResourceError as ResourceError
    from featpipe.errors import StateError as StateError
    from featpipe.interop.padded import from_padded as from_padded
    from featpipe.interop.padded import to_padded as to_padded
    from featpipe.io.formats.cmvn_state import read_cmvn_state as read_cmvn_state
    from featpipe.io.formats.stats import read_stats as read_stats
    from featpipe.io.tables.api import open_table as open_table
    from featpipe.io.tables.api import read_audio as read_audio
    from featpipe.io.tables.api import read_table as read_table
    from featpipe.io.tables.api import write_table as write_table
    from featpipe.pipeline import Pipeline as Pipeline
    from featpipe.ragged import Ragged as Ragged
    from featpipe.stages.append_pitch import AppendPitch as AppendPitch
    from featpipe.stages.cmvn import Cmvn as Cmvn
    from featpipe.stages.deltas import Deltas as Deltas
    from featpipe.stages.deltas import ShiftedDeltas as ShiftedDeltas
    from featpipe.stages.fbank import Fbank as Fbank
    from featpipe.stages.gru import Gru as Gru
    from featpipe.stages.ivector import Ivector as Ivector
    from featpipe.stages.layer_norm import LayerNorm as LayerNorm
    from featpipe.stages.length import Crop as Crop
    from featpipe.stages.length import Pad as Pad
    from featpipe.stages.mel import Mel as Mel
    from featpipe.stages.mfcc import Mfcc as Mfcc
    from featpipe.stages.noise import Noise as Noise
    from featpipe.stages.online_cmvn import OnlineCmvn as OnlineCmvn
    from featpipe.stages.paste import Paste as Paste
    from featpipe.stages.pitch import Pitch as Pitch
    from featpipe.stages.plp import Plp as Plp
    from featpipe.stages.process_pitch import ProcessPitch as ProcessPitch
    from featpipe.stages.processed_pitch import ProcessedPitch as ProcessedPitch
    from featpipe.stages.resample import Resample as Resample
    from featpipe.stages.rescale import Rescale as Rescale
    from featpipe.stages.reverb import Reverb as Reverb
    from featpipe.stages.reverse import Reverse as Reverse
    from featpipe.stages.select import Select as Select
    from featpipe.stages.select_voiced import SelectVoiced as SelectVoiced
    from featpipe.stages.sliding_cmvn import SlidingCmvn as SlidingCmvn
    from featpipe.stages.spec_augment import SpecAugment as SpecAugment
    from featpipe.stages.spectrogram import Spectrogram as Spectrogram
    from featpipe.stages.speed import Speed as Speed
    from featpipe.stages.splice import Splice as Splice
    from featpipe.stages.stack import Stack as Stack
    from featpipe.stages.subsample import Subsample as Subsample
    from featpipe.stages.transform import Transform as Transform
    from featpipe.stages.vad import Vad as Vad
    from featpipe.stages.volume import Volume as Volume
    from featpipe.stages.wav2vec2 import Wav2Vec2 as Wav2Vec2
    from featpipe.stages.whisper import Whisper as Whisper
    from featpipe.streams import Pool as Pool
    from featpipe.streams import Stream as Stream
    from featpipe.streams.multiplexer import Multiplexer as Multiplexer

__version__ = "0.2.0"

# Each public name and its module, which is imported when the name is first used: commands must start quickly.
_EXPORTS = {
    "DataError": "errors",
    "DeviceError": "errors",
    "FeatpipeError": "errors",
    "FeatpipeWarning": "errors",
    "OptionError": "errors",
    "OutputError": "errors",
    "ResourceError": "errors",
    "StateError": "errors",
    "Multiplexer": "streams.multiplexer",
    "Paste": "stages.paste",
    "Pipeline": "pipeline",
    "Pool": "streams",
    "Ragged": "ragged",
    "Stream": "streams",
    "from_padded": "interop.padded",
    "open_table": "io.tables.api",
    "pinned_empty": "backends",
    "read_audio": "io.tables.api",
    "read_cmvn_state": "io.formats.cmvn_state",
    "read_stats": "io.formats.stats",
    "read_table": "io.tables.api",
    "run": "corpus",
    "to_padded": "interop.padded",
    "write_table": "io.tables.api",
    **{name: f"stages.{module}" for module, name in (place.split(".") for place in STAGES.values())},
}
__all__ = sorted(_EXPORTS)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("extend", "ops"):
            return importlib.import_module(f"featpipe.{name}")
        if name not in _EXPORTS:
            raise AttributeError(f"module 'featpipe' has no attribute {name!r}")
        return getattr(importlib.import_module(f"featpipe.{_EXPORTS[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
