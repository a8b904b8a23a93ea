import json

import numpy as np
import pytest
from pipelines import build, cut, streamed
from signals import GOLDEN, assert_close, assert_same, speech

import featpipe as fp
from featpipe.errors import OptionError

LIBROSA = np.load(GOLDEN / "stages" / "librosa.npz")
SAMPLES = speech(0.2)
FLOATS = SAMPLES / np.float32(32768)


def mel(samples, device="reference", **options):
    return fp.Pipeline([fp.Mel(**{"n_fft": 400, "hop_length": 160, "n_mels": 20} | options)], device=device)(samples)


@pytest.mark.parametrize("options", LIBROSA)
def test_it_is_librosas_spectrogram_with_time_first(device, options, rng):
    pipeline = fp.Pipeline([fp.Mel(**json.loads(options))], device=device)
    assert_close(pipeline(FLOATS), LIBROSA[options], atol=0, rtol=5e-4)
    assert_same(streamed(pipeline.stream(), cut(SAMPLES, rng)), pipeline(FLOATS), device)


@pytest.mark.parametrize("pad_mode", ["constant", "reflect", "symmetric"])
def test_the_signal_is_emphasised_and_then_padded(device, pad_mode):
    emphasised = np.r_[FLOATS[:1], FLOATS[1:] - 0.9 * FLOATS[:-1]]
    wanted = mel(np.pad(emphasised, (130, 333), pad_mode), center=False, log="ln")
    options = {"pad_left": -70, "pad_right": 133, "pad_mode": pad_mode, "preemphasis": 0.9, "log": "ln"}
    assert_close(mel(SAMPLES, device, **options), wanted, atol=1e-3)


def test_with_kaldis_choices_it_is_fbank(device):
    kaldis = {"window": "povey", "periodic": False, "htk": True, "norm": "none", "triangles_in_mel": True, "fmin": 20}
    frames = {"n_fft": 512, "win_length": 400, "center": False, "pad_left": 56, "pad_right": 56}
    signal = {"sample_frequency": 16000, "sample_scale": 32768, "preemphasis": 0.97, "preemphasis_by_frame": True}
    wanted = build("fbank --num-mel-bins=20 --remove-dc-offset=false --dither=50")(SAMPLES)
    assert_close(mel(SAMPLES, device, **kaldis, **frames, **signal, dither=50, log="ln"), wanted, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "formula"),
    [
        ({"log": "ln", "log_offset": 1e-3}, lambda x: np.log(x + 1e-3)),
        ({"log": "log10", "log_floor": 1e-3}, lambda x: np.log10(x.clip(1e-3))),
        ({"log": "db", "dynamic_range": 30}, lambda x: 10 * np.log10(x.clip(x.max() / 1000))),
        ({"log": "db", "power": 1}, lambda x: 20 * np.log10(x)),
        (
            {"log": "ln", "dynamic_range": 5, "log_scale": 0.5, "log_shift": -30},
            lambda x: np.log(x).clip(np.log(x.max()) - 5) / 2 - 30,
        ),
    ],
)
def test_logarithms_and_floors(device, options, formula):
    assert_close(mel(SAMPLES, device, **options), formula(mel(SAMPLES, power=options.get("power", 2))), atol=1e-3)


def test_a_live_frame_comes_as_soon_as_its_window_is_full():
    pipeline = build("mel --n-fft=512 --win-length=400 --hop-length=160 --drop-last=true")
    stream = pipeline.stream()
    assert pipeline.look_ahead == 200
    assert [len(stream.push(SAMPLES[:size])) for size in (199, 1, 159, 1)] == [0, 1, 0, 1]


@pytest.mark.parametrize("pad_mode", ["constant", "reflect"])
def test_no_audio_gives_no_frames(device, pad_mode):
    assert mel(SAMPLES[:0], device, pad_mode=pad_mode).shape == (0, 20)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"win_length": 4000}, "--win-length=4000 must be from 2 to --n-fft"),
        ({"power": 1.5}, "--power=1.5: expected 1"),
        ({"fmin": 12000}, "--fmin=12000 must be below"),
        ({"log_floor": 1e-5}, "--log-floor needs a logarithm"),
        ({"sr": 16000}, "sample_frequency"),
        ({"n_mels": None}, "--n-mels=None: expected a whole number"),
        ({"n_mels": "80"}, "--n-mels=80: expected a whole number, not text in quotes"),
    ],
)
def test_a_bad_option_is_refused_by_name(options, message):
    with pytest.raises(OptionError, match=message):
        fp.Mel(**options)


@pytest.mark.parametrize(
    "stage", ["mel --dither=1", "fbank --sample-scale=1 --dither=1", "mfcc --sample-scale=1 --dither=0.1"]
)
def test_dither_that_would_drown_the_speech_draws_a_warning(stage):
    with pytest.warns(fp.FeatpipeWarning, match="drowns speech .* --dither=3.05e-05"):
        build(stage)(SAMPLES)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("stage", ["mel --dither=1e-4", "fbank", "fbank --sample-scale=1 --dither=3e-5"])
def test_usual_dither_draws_none(stage):
    assert len(build(stage)(SAMPLES))
