"""The feature extractors of transformers, each as the stages that give its valid frames for one utterance.

A function's keywords are its extractor's settings, with the owner's defaults. Their annotations say what a file may
hold. The owner ignores all other settings, or uses them only for batches, so they are ignored here too.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from featpipe.errors import OptionError
from featpipe.stages.base import Stage
from featpipe.stages.cmvn import Cmvn
from featpipe.stages.fbank import Fbank
from featpipe.stages.length import Pad
from featpipe.stages.mel import Mel
from featpipe.stages.rescale import Rescale
from featpipe.stages.stack import Stack
from featpipe.stages.wav2vec2 import Wav2Vec2
from featpipe.stages.whisper import MAX_PEAK, Whisper, whisper_options

MakeStages: TypeAlias = Callable[..., list[Stage]]


class Extractor(NamedTuple):
    stages: MakeStages
    settings: dict[str, Any]  # The annotation of each
    model_types: Sequence[str]  # Of the models that transformers gives it to, if their files name no extractor


EXTRACTORS: dict[str, Extractor] = {}


def extractor(
    name: str, model_types: str, *, shares: Sequence[Callable[..., Any]] = ()
) -> Callable[[MakeStages], MakeStages]:
    """`shares` are functions whose keywords it takes too."""

    def register(stages: MakeStages) -> MakeStages:
        keywords = [keyword for function in (stages, *shares) for keyword in signature(function).parameters.values()]
        settings = {keyword.name: keyword.annotation for keyword in keywords if keyword.default is not keyword.empty}
        EXTRACTORS[name] = Extractor(stages, settings, model_types.split())
        return stages

    return register


@extractor("WhisperFeatureExtractor", "whisper audioflamingo3 glmasr qwen2_audio qwen2_5_omni qwen3_omni_moe voxtral")
def whisper(
    sampling_rate: int = 16000, feature_size: int = 80, n_fft: int = 400, hop_length: int = 160, dither: float = 0
) -> list[Stage]:
    return _like_whisper(None, feature_size, _sizes(sampling_rate, n_fft, hop_length) | {"dither": dither})


@extractor("Qwen3ASRFeatureExtractor", "qwen3_asr", shares=[whisper])
def qwen3_asr(min_length: float = 8000, **settings: Any) -> list[Stage]:
    [mel] = whisper(**{"feature_size": 128} | settings)
    return [Pad(seconds=min_length / mel.input_rate), mel] if min_length > 0 else [mel]


@extractor(
    "Wav2Vec2FeatureExtractor",
    "wav2vec2 wav2vec2-conformer data2vec-audio hubert sew sew-d unispeech unispeech-sat wavlm moonshine",
)
def wav2vec2(sampling_rate: int = 16000, do_normalize: bool = True) -> list[Stage]:
    return [Wav2Vec2(sample_frequency=sampling_rate, normalize=do_normalize)]


@extractor("VoxtralRealtimeFeatureExtractor", "voxtral_realtime")  # Its win_length has no effect.
def voxtral_realtime(
    sampling_rate: int = 16000,
    feature_size: int = 128,
    n_fft: int = 400,
    hop_length: int = 160,
    global_log_mel_max: float | None = 1.5,
) -> list[Stage]:
    if abs(global_log_mel_max or 0) > MAX_PEAK:
        raise OptionError(f"global_log_mel_max is {global_log_mel_max:g}; expected -{MAX_PEAK} to {MAX_PEAK}")
    return _like_whisper(global_log_mel_max, feature_size, _sizes(sampling_rate, n_fft, hop_length))


def _nemo(
    sampling_rate: int = 16000,
    feature_size: int = 80,
    n_fft: int = 512,
    hop_length: int = 160,
    win_length: int = 400,
    preemphasis: float | None = 0.97,
) -> Mel:
    return Mel(
        **_sizes(sampling_rate, n_fft, hop_length),
        win_length=win_length,
        periodic=False,
        drop_last=True,
        preemphasis=preemphasis or 0,
        n_mels=feature_size,
        log="ln",
        log_offset=2**-24,
    )


@extractor(
    "NemotronAsrStreamingFeatureExtractor",
    "nemotron_asr_streaming nemotron_asr_streaming_encoder nemotron3_5_asr nemotron3_diarization nemo_speechlm",
    shares=[_nemo],
)
def nemotron(mel_filters_dtype: str = "float32", **settings: Any) -> list[Stage]:
    return [dataclasses.replace(_nemo(**settings), table_precision=mel_filters_dtype)]


@extractor(
    "ParakeetFeatureExtractor",
    "parakeet parakeet_ctc parakeet_encoder parakeet_rnnt parakeet_tdt canary",
    shares=[_nemo],
)
def parakeet(**settings: Any) -> list[Stage]:
    return [_nemo(**settings), Cmvn(per_utterance=True, norm_vars=True, unbiased=True, deviation_epsilon=1e-5)]


@extractor("CohereAsrFeatureExtractor", "cohere_asr cohere_asr_v2", shares=[_nemo])
def cohere_asr(dither: float = 1e-5, **settings: Any) -> list[Stage]:
    mel, cmvn = parakeet(**{"feature_size": 128} | settings)
    return [Mel(**mel.changed(), dither=dither), cmvn]


@extractor("Speech2TextFeatureExtractor", "speech_to_text")
def speech2text(
    sampling_rate: int = 16000,
    num_mel_bins: int = 80,
    dither: float = 0,
    do_ceptral_normalize: bool = True,
    normalize_means: bool = True,
    normalize_vars: bool = True,
) -> list[Stage]:
    if do_ceptral_normalize and normalize_vars and not normalize_means:
        raise OptionError("normalize_vars without normalize_means is not supported")
    fbank = Fbank(sample_frequency=sampling_rate, num_mel_bins=num_mel_bins, dither=dither)
    return (
        [fbank, Cmvn(per_utterance=True, norm_vars=normalize_vars)]
        if do_ceptral_normalize and normalize_means
        else [fbank]
    )


@extractor("SeamlessM4TFeatureExtractor", "seamless_m4t seamless_m4t_v2")
def seamless_m4t(sampling_rate: int = 16000, num_mel_bins: int = 80, stride: int = 2) -> list[Stage]:
    # Its frames are 400 samples, 160 apart, at any rate. Kaldi truncates, so other rates get half a sample more.
    length, shift = (1000 * (samples + (sampling_rate != 16000) / 2) / sampling_rate for samples in (400, 160))
    frames: dict[str, Any] = {"sample_frequency": sampling_rate, "frame_length": length, "frame_shift": shift}
    return [
        Fbank(**frames, num_mel_bins=num_mel_bins, high_freq=sampling_rate // 2 - sampling_rate / 2, dither=0),
        Cmvn(per_utterance=True, norm_vars=True, unbiased=True, variance_epsilon=1e-7),
        Stack(frames=stride, step=stride, pad=False),
    ]


@extractor("ASTFeatureExtractor", "audio-spectrogram-transformer")
def audio_spectrogram_transformer(
    sampling_rate: int = 16000,
    num_mel_bins: int = 128,
    do_normalize: bool = True,
    mean: float = -4.2677393,
    std: float = 4.5689974,
) -> list[Stage]:
    fbank = Fbank(
        sample_frequency=sampling_rate, num_mel_bins=num_mel_bins, sample_scale=1, dither=0, window_type="hanning"
    )
    return [fbank, Rescale(mean=mean, deviation=2 * std)] if do_normalize else [fbank]


def _gemma(
    default_ms: float,  # Of a frame
    /,
    sampling_rate: int = 16000,
    feature_size: int = 128,
    frame_length_ms: float | None = None,
    hop_length_ms: float | None = None,
    frame_length: int | None = None,  # The owner is given milliseconds, but saves these samples in their place.
    hop_length: int | None = None,
    fft_length: int | None = None,
    fft_overdrive: bool = True,
    min_frequency: float = 125,
    max_frequency: float = 7600,
    preemphasis: float = 0.97,
    preemphasis_htk_flavor: bool = True,
    dither: float = 0,
    input_scale_factor: float = 1,
    mel_floor: float = 1e-5,
    per_bin_mean: list[Any] | None = None,
    per_bin_stddev: list[Any] | None = None,
) -> list[Stage]:
    def samples(milliseconds: float | None, saved: int | None, default: float) -> int:
        return saved if saved and milliseconds is None else round(sampling_rate * (milliseconds or default) / 1000)

    length, hop = samples(frame_length_ms, frame_length, default_ms), samples(hop_length_ms, hop_length, 10)
    n_fft = 2 ** (math.ceil(math.log2(length)) + fft_overdrive)
    if fft_length not in (None, n_fft):
        raise OptionError(f"fft_length is {fft_length}, but the frame's length and fft_overdrive give {n_fft}")
    # A frame has one sample more than its window. Plain pre-emphasis uses up the first, and otherwise the last is idle.
    plain = preemphasis > 0 and not preemphasis_htk_flavor
    if plain and dither:
        raise OptionError("dither is not supported when preemphasis_htk_flavor is false")
    mel = Mel(
        sample_frequency=sampling_rate,
        hop_length=hop,
        **_uncentred(n_fft, length, before=int(plain), after=int(not plain)),
        sample_scale=input_scale_factor,
        dither=dither * input_scale_factor,
        preemphasis=preemphasis,
        preemphasis_by_frame=not plain,
        power=1,
        **_htk_filters(feature_size, min_frequency, max_frequency),
        log="ln",
        log_floor=mel_floor,
    )
    if per_bin_mean is None and per_bin_stddev is None:
        return [mel]
    for name, values in ("per_bin_mean", per_bin_mean), ("per_bin_stddev", per_bin_stddev):
        if values is not None and np.size(values) != feature_size:
            raise OptionError(f"{name} has {np.size(values)} numbers, but feature_size is {feature_size}")
    return [mel, Rescale(mean=per_bin_mean or 0, deviation=per_bin_stddev or 1)]


@extractor("Gemma3nAudioFeatureExtractor", "gemma3n", shares=[_gemma])
def gemma3n(**settings: Any) -> list[Stage]:
    return _gemma(32, **settings)


@extractor("Gemma4AudioFeatureExtractor", "gemma4 embedding_gemma2", shares=[_gemma])
def gemma4(mel_floor: float = 1e-3, **settings: Any) -> list[Stage]:
    """As Gemma 3n's, but the first frame is centred on the first sample, and the floor is added."""
    defaults: dict[str, Any] = {"fft_overdrive": False, "min_frequency": 0, "max_frequency": 8000, "preemphasis": 0}
    mel, *rest = _gemma(20, **defaults | settings)
    assert isinstance(mel, Mel)
    changes: dict[str, Any] = {
        "pad_left": mel.pad_left + mel.win_length // 2,
        "log_offset": mel_floor,
        "log_floor": 1e-37,
    }
    return [Mel(**mel.changed() | changes), *rest]


@extractor("GraniteSpeechFeatureExtractor", "granite_speech granite_speech_plus")
def granite_speech(
    sampling_rate: int = 16000,
    n_fft: int = 512,
    win_length: int = 400,
    hop_length: int = 160,
    n_mels: int = 80,
    melspec_kwargs: dict[str, Any] | None = None,  # The owner saves the four above in here.
) -> list[Stage]:
    sizes = {"n_fft": n_fft, "win_length": win_length, "hop_length": hop_length, "n_mels": n_mels}
    sizes = {name: (melspec_kwargs or {}).get(name, value) for name, value in sizes.items()}
    options: dict[str, Any] = whisper_options(None) | sizes | {"sample_frequency": sampling_rate, "drop_last": False}
    return [Mel(**options, fmax=sampling_rate // 2, htk=True, norm="none"), Stack(frames=2, step=2, pad=False)]


@extractor("FunAsrNanoFeatureExtractor", "fun_asr_nano")
def fun_asr_nano(
    sampling_rate: int = 16000,
    feature_size: int = 80,
    frame_length: float = 25,
    frame_shift: float = 10,
    window: str = "hamming",
    num_frames_lfr: int = 7,
    stride_lfr: int = 6,
) -> list[Stage]:
    frames: dict[str, Any] = {"frame_length": frame_length, "frame_shift": frame_shift, "window_type": window}
    fbank = Fbank(sample_frequency=sampling_rate, num_mel_bins=feature_size, sample_scale=1, dither=0, **frames)
    return [fbank, Stack(frames=num_frames_lfr, step=stride_lfr)]


@extractor("LasrFeatureExtractor", "lasr_ctc lasr_encoder")
def lasr(
    sampling_rate: int = 16000, feature_size: int = 128, n_fft: int = 512, hop_length: int = 160, win_length: int = 400
) -> list[Stage]:
    frames = _sizes(sampling_rate, n_fft, hop_length) | _uncentred(n_fft, win_length)
    filters = _htk_filters(feature_size, 125, 7500)
    return [Mel(**frames, periodic=False, **filters, triangles_in_mel=True, log="ln", log_floor=1e-5)]


@extractor("Phi4MultimodalFeatureExtractor", "phi4_multimodal")
def phi4_multimodal(
    sampling_rate: int = 16000,
    feature_size: int = 80,
    n_fft: int = 512,
    hop_length: int = 160,
    win_length: int = 400,
    preemphasis: float = 0.97,
    mel_min_frequency: float = 0,
    mel_max_frequency: float = 7690,
) -> list[Stage]:
    mel = Mel(
        **_sizes(sampling_rate, n_fft, hop_length) | _uncentred(n_fft, win_length),
        window="hamming",
        periodic=False,
        sample_scale=32768,
        preemphasis=preemphasis,
        preemphasis_by_frame=True,
        **_htk_filters(feature_size, mel_min_frequency, mel_max_frequency),
        triangles_in_mel=True,
        log="ln",
        log_floor=1,
    )
    return [mel]


def _sizes(sampling_rate: int, n_fft: int, hop_length: int) -> dict[str, Any]:
    for name, value in ("sampling_rate", sampling_rate), ("n_fft", n_fft):
        if value % 2:  # transformers halves both in whole numbers, which moves its filters off their frequencies.
            raise OptionError(f"{name} is {value}, and only even values are supported")
    return {"sample_frequency": sampling_rate, "n_fft": n_fft, "hop_length": hop_length}


def _uncentred(n_fft: int, window: int, *, before: int = 0, after: int = 0) -> dict[str, Any]:
    """Frames that span just the window and the samples `before` and `after` it, however long the FFT is."""
    left = (n_fft - window) // 2
    padding = {"center": False, "pad_left": left - before, "pad_right": n_fft - window - left - after}
    return {"n_fft": n_fft, "win_length": window, **padding}


def _htk_filters(count: int, low: float, high: float) -> dict[str, Any]:
    return {"n_mels": count, "fmin": low, "fmax": high, "htk": True, "norm": "none"}


def _like_whisper(peak: float | None, bins: int, changes: dict[str, Any]) -> list[Stage]:
    """The stage `whisper` where its options suffice, so that a model and its preset are one pipeline."""
    options = whisper_options(peak)
    if peak != 0 and all(value == options.get(name, 0) for name, value in changes.items()):
        return [Whisper(num_mel_bins=bins, peak=peak or 0)]
    return [Mel(n_mels=bins, fmax=8000, **options | changes)]
