"""Kaldi's `online.conf`: the stages that give a model's network its input."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from featpipe.common import messages
from featpipe.common.options import Options, declared, option
from featpipe.errors import OptionError
from featpipe.io.formats.flags import FlagReader, read_options
from featpipe.stages import stage_class

Part = TypeVar("Part")
Locate = Callable[[str], str]  # Gives the path of a file that a config names.

FEATURE_TYPES = ("mfcc", "plp", "fbank")
PITCH_TOLERANCE = 10  # Frames. Kaldi cuts to the shorter of pitch and features, whose framing need not agree.

# What Kaldi's online decoders take beside the front end: groups of flags, and single ones. None changes a feature.
DECODER_GROUPS = ("endpoint.", "computation.", "optimization.", "determinize_", "memory_pool_", "cuda_")
DECODER_SETTINGS = """
    acoustic_scale beam beam_delta debug_computation delta do_endpointing extra_left_context extra_left_context_initial
    extra_right_context extra_right_context_final frame_subsampling_factor frames_per_chunk hash_ratio lattice_beam
    max_active max_mem min_active minimize num_threads_startup phone_determinize prune_interval word_determinize
    word_symbol_table output_period port_num produce_time read_timeout samp_freq pad_input max_nnet_batch_size
    decode_batch_size feature_batch_size max_buffered_features max_loglikes_copy nnet_batch_size max_batch_size
    num_channels main_q_capacity aux_q_capacity ntokens_pre_allocated gpu_feature_extract print_args verbose
"""


class SilenceWeighting(Options):
    silence_phones: str = option("", "Only a decoder knows where these are, so it changes nothing here.")
    silence_weight: float = option(1.0, "Likewise.")
    max_state_duration: float = option(-1.0, "Likewise.")


SILENCE_PREFIX = "ivector_silence_weighting."
SILENCE_OPTIONS = {
    SILENCE_PREFIX + name: field._replace(name=SILENCE_PREFIX + name)
    for name, field in declared(SilenceWeighting).items()
}


class FrontEnd(Options):
    feature_type: str = option("mfcc", "The features that all else is made from.", choices=FEATURE_TYPES)
    mfcc_config: str = option("", "File of options for mfcc.")
    plp_config: str = option("", "File of options for plp.")
    fbank_config: str = option("", "File of options for fbank.")
    add_pitch: bool = option(False, "Append pitch features. The i-vectors do not see them.")
    online_pitch_config: str = option("", "File of options for tracking and processing the pitch.")
    cmvn_config: str = option("", "File of options for an online CMVN of the features and the pitch.")
    global_cmvn_stats: str = option("", "Statistics of a corpus, for that CMVN.")
    ivector_extraction_config: str = option("", "File of options for the i-vectors; with none, there are none.")

    def parts(self, chunk_seconds: float, locate: Locate = str) -> dict[str, dict[str, Any]]:
        """The options of each stage, by name, for `connected`. Only the pitch depends on the length of a chunk."""
        for kind in FEATURE_TYPES:
            if kind != self.feature_type and getattr(self, f"{kind}_config"):
                messages.warn(f"--{kind}-config has no effect with --feature-type={self.feature_type}")
        features = _options(getattr(self, f"{self.feature_type}_config"), self.feature_type)
        parts = {self.feature_type: {"online_resampler": True} | features}
        if self.add_pitch:
            parts["append-pitch"] = self._pitch(chunk_seconds)
        elif self.online_pitch_config:
            messages.warn("--online-pitch-config has no effect without --add-pitch=true")
        if self.cmvn_config:
            if not self.global_cmvn_stats:
                raise OptionError("--cmvn-config needs --global-cmvn-stats")
            parts["cmvn-online"] = _options(self.cmvn_config, "cmvn-online") | {"global_stats": self.global_cmvn_stats}
        if self.ivector_extraction_config:
            parts["ivector"] = self._ivector(locate)
        return parts

    def _pitch(self, chunk_seconds: float) -> dict[str, Any]:
        options, defaults = _options(self.online_pitch_config, "processed-pitch"), declared(stage_class("pitch"))
        # Kaldi's pitch does not take its framing from the features, as append-pitch would.
        options = {name: defaults[name].default for name in ("frame_shift", "snip_edges")} | options
        frames = 1000 * chunk_seconds / max(options["frame_shift"], 1e-9)
        if frames < 1 or not math.isclose(frames, round(frames)):
            raise OptionError(f"--chunk-length={chunk_seconds:g}: with pitch, it must be a whole number of frames")
        tolerance = PITCH_TOLERANCE + options.get("delay", 0)
        return options | {
            "frames_per_chunk": round(frames),
            "simulate_first_pass_online": True,
            "length_tolerance": tolerance,
        }

    def _ivector(self, locate: Locate) -> dict[str, Any]:
        stage = stage_class("ivector")
        options = read_options(self.ivector_extraction_config, stage, files=True)
        if options.get("greedy_ivector_extractor"):
            raise OptionError(
                f"{self.ivector_extraction_config}: --greedy-ivector-extractor=true would make the features depend on "
                "how the audio arrives; take it out, or use ivector-extract-online2 for whole utterances"
            )
        return ivector_options({key: locate(x) if x and declared(stage)[key].read else x for key, x in options.items()})


def ivector_options(given: dict[str, Any]) -> dict[str, Any]:
    """A decoder asks for every frame as soon as it is there, so the most recent i-vector is that frame's own."""
    return given | {"repeat": True} | ({"ivector_period": 1} if given.get("use_most_recent_ivector", True) else {})


class Chunking(Options):
    chunk_length: float = option(0.05, "Seconds of audio that arrive at a time. Only the pitch depends on it.")


class _DecoderOptions(Options):
    online: bool = option(True, "If false, a decoder sees each utterance whole.")


def _options(config: str, stage: str) -> dict[str, Any]:
    return read_options(config, stage_class(stage)) if config else {}


def read_online_conf(name: str, locate: Locate = str) -> dict[str, dict[str, Any]]:
    """`FrontEnd.parts` of a model's file, which may hold the settings of its decoder too."""
    options = declared(FrontEnd) | declared(Chunking) | declared(_DecoderOptions) | SILENCE_OPTIONS
    reader = FlagReader(options, "an online.conf", _stage_advice, is_for_decoders)
    reader.read_file(name)
    values = {key: field.default for key, field in options.items()} | reader.values
    if not reader.values.keys() & declared(FrontEnd).keys():
        raise OptionError(f"{name} says nothing of features, so it is no online.conf; that names --mfcc-config or such")
    values |= {key: locate(x) for key, x in reader.values.items() if key.endswith(("_config", "_stats")) and x}
    front_end = FrontEnd(**{key: values[key] for key in declared(FrontEnd)})
    weighs_silence = values[SILENCE_PREFIX + "silence_phones"] and values[SILENCE_PREFIX + "silence_weight"] != 1
    try:
        if weighs_silence and front_end.ivector_extraction_config:
            raise OptionError("--ivector-silence-weighting.silence-weight needs a decoder to find silence; take it out")
        if not values["online"] and (front_end.ivector_extraction_config or front_end.add_pitch):
            raise OptionError("--online=false would make the features depend on later audio; take it out")
        return front_end.parts(values["chunk_length"], locate)
    except OptionError as error:
        raise OptionError(f"{name}: {error}") from None


def is_for_decoders(flag: str) -> bool:
    return flag.startswith(DECODER_GROUPS) or flag in DECODER_SETTINGS.split()


def _stage_advice(flag: str) -> str:
    for stage in (*FEATURE_TYPES, "processed-pitch", "cmvn-online", "vad", "splice", "ivector"):
        if flag in declared(stage_class(stage)):
            return f"; if the file holds the flags of one stage, such as {stage}, give it to that stage as --config"
    return ""


def connected(parts: Mapping[str, Part], paste: Callable[..., Part]) -> list[Part]:
    """The pipeline of the stages that `FrontEnd.parts` names, made or still written. `paste` is called as `Paste` is.

    The i-vectors take the features as they come, before pitch and CMVN.
    """
    features, *after = (part for name, part in parts.items() if name != "ivector")
    if "ivector" not in parts:
        return [features, *after]
    if "append-pitch" not in parts:
        return [features, paste(after, [parts["ivector"]])]
    return [paste([features, *after], [features, parts["ivector"]], length_tolerance=PITCH_TOLERANCE)]
