"""The clean filter, as `resample=True` and `speed` use it."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import soundfile
from commands import featpipe
from pipelines import build, cut, streamed
from signals import assert_close, assert_same, pack, speech

import featpipe as fp
from featpipe.backends.reference.history import input_of, output_of
from featpipe.engine.step import Signal, Step
from featpipe.stages.base import Stage
from featpipe.stages.framing import check_rate

# Some take one step and some two, which are in a different order for upsampling and for downsampling.
RATES = [8000, 11025, 15999, 22050, 44100, 44101, 48000, 96000]


class Samples(Stage):
    """Shows the audio that a feature stage would get, from -1 to 1."""

    name = "samples"
    input_rate = 16000

    def steps(self, signal, variant):
        check_rate(signal.rate, self.input_rate, False, False)

        def copy(chunks, out):
            for item in chunks:
                output_of(item, out)[:, 0] = input_of(item, chunks) * (chunks.gain / 32768)

        return [Step(copy, Signal(1))]


def tone(hertz, rate, seconds=0.06):
    return np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)


@pytest.mark.parametrize("rate", RATES)
def test_tones_pass_unchanged_or_vanish_to_within_115_db(device, rate):
    """An image, an alias, ripple or a delay would each show as a difference from the ideal tone."""
    band = min(rate, 16000) / 2
    tones = [share * band for share in (0.05, 0.6, 0.91, 1.001, 1.3, 2.9, 3.1) if share * band < rate / 2]
    results = fp.Pipeline([Samples()], device=device, resample=True)([tone(f, rate) for f in tones], sample_rate=rate)
    for hertz, result in zip(tones, results, strict=True):
        assert len(result) == pytest.approx(0.06 * 16000, abs=1)
        ideal = tone(hertz, 16000) * (hertz < band)
        assert_close(result[250:700, 0], ideal[250:700], atol=10 ** (-115 / 20))


@pytest.mark.parametrize("rate", RATES)
def test_any_chunks_and_any_batch_give_the_same_bits(device, rate, rng):
    pipeline, samples = fp.Pipeline([Samples()], device=device, resample=True), speech(0.09, rate=rate)
    whole = pipeline(samples, sample_rate=rate)
    assert_same(streamed(pipeline.stream(sample_rate=rate), cut(samples, rng, 12)), whole, device)
    assert_same(pipeline(pack([samples[:7], samples[:0], samples]), sample_rate=rate)[2], whole, device)


def test_a_nan_in_a_slots_earlier_stream_does_not_reach_the_next(device):
    pipeline, samples = fp.Pipeline([Samples()], device=device, resample=True), speech(0.06, rate=44100) / 32768
    pool = pipeline.pool(1, sample_rate=44100)
    assert pool.push([0], pack([samples * np.nan])).failed[0]
    pool.reset([0])
    chunks = np.split(samples, [300, 700, 1500])
    parts = [pool.push([0], pack([chunk]), np.array([chunk is chunks[-1]]))[0] for chunk in chunks]
    assert_same(np.concatenate(parts), pipeline(samples, sample_rate=44100), device)


@pytest.mark.parametrize("factor", [0.9, 1.1, 0.93482734, 5])
def test_speed_scales_length_and_pitch(device, factor):
    result = fp.Pipeline([fp.Speed(factor=factor), Samples()], device=device)(tone(500, 16000, 0.2))[:, 0]
    assert len(result) == pytest.approx(3200 / factor, abs=1)
    assert_close(result[200:-200], tone(500 * factor, 16000, 1)[200 : len(result) - 200], atol=2e-5)


def test_a_speed_of_one_changes_nothing():
    assert_same(build("speed fbank")(speech(0.1)), build("fbank")(speech(0.1)))


def test_speed_follows_resampling_and_streams(device, rng):
    pipeline = fp.Pipeline([fp.Speed(factor=0.9), fp.Fbank()], device=device, resample=True)
    samples = speech(0.2, rate=8000)
    whole = pipeline(samples, sample_rate=8000)
    assert len(whole) == 20
    assert_same(streamed(pipeline.stream(sample_rate=8000), cut(samples, rng)), whole, device)


@pytest.mark.parametrize("stages", ["speed deltas", "fbank speed"])
def test_speed_must_come_before_the_features(stages):
    with pytest.raises(fp.OptionError, match="speed"):
        build(stages)


@pytest.mark.parametrize(("rate", "options"), [(16000, {}), (48000, {"allow_downsample": True})])
def test_resample_changes_nothing_for_audio_that_was_accepted_without_it(rate, options):
    with_it, without = (fp.Pipeline([fp.Fbank(**options)], resample=flag) for flag in (True, False))
    assert_same(with_it(speech(0.1, rate=rate), sample_rate=rate), without(speech(0.1, rate=rate), sample_rate=rate))


@pytest.mark.parametrize("stages", ["fbank", "whisper", "pitch", "mfcc append-pitch", "speed --factor=2 plp"])
def test_the_advice_on_a_wrong_rate_works_for_every_stage(stages):
    pipeline, samples = build(stages, "cpu"), speech(0.2, rate=48000)
    with pytest.raises(fp.DataError, match=r"48000 Hz.*16000 Hz.*--resample=true"):
        pipeline(samples, sample_rate=48000)
    resampled = fp.Pipeline(pipeline.stages, resample=True)(samples, sample_rate=48000)
    assert resampled.shape == pipeline(speech(0.2)).shape


def test_resample_is_kept_by_pickles_and_saved_state():
    pipeline, samples = fp.Pipeline([fp.Fbank()], resample=True), speech(0.3, rate=44100)
    copy, stream = pickle.loads(pickle.dumps(pipeline)), pipeline.stream(sample_rate=44100)
    first = stream.push(samples[:5000])
    rest = streamed(copy.stream(state=stream.save()), [samples[5000:]])
    assert_same(np.concatenate([first, rest]), pipeline(samples, sample_rate=44100))
    assert copy.fingerprint == pipeline.fingerprint != fp.Pipeline([fp.Fbank()]).fingerprint


@pytest.mark.parametrize("rate", [100, 1e9])
@pytest.mark.parametrize("kaldis", [False, True])
def test_a_rate_out_of_reach_is_refused(rate, kaldis):
    features = fp.Fbank(allow_downsample=kaldis, allow_upsample=kaldis)
    with pytest.raises(fp.DataError, match="cannot resample"):
        fp.Pipeline([features], resample=True)(speech(0.1), sample_rate=rate)


def test_a_pipeline_file_can_ask_for_it():
    Path("any.toml").write_text('[[stage]]\nname = "resample"\n[[stage]]\nname = "fbank"\n')
    expected = fp.Pipeline([fp.Fbank()], resample=True).fingerprint
    assert fp.Pipeline.load("any.toml").fingerprint == fp.Pipeline.load("any.toml", resample=True).fingerprint
    assert fp.Pipeline.load("any.toml").fingerprint == expected


def test_speed_is_put_before_a_presets_stages():
    loaded = fp.Pipeline.load("icefall", {"speed": {"factor": 0.9}}, resample=True)
    assert [stage.name for stage in loaded.stages] == ["resample", "speed", "fbank"]


def test_it_is_refused_for_features():
    with pytest.raises(fp.OptionError, match="is for audio, but deltas takes frames"):
        fp.Pipeline([fp.Deltas()], resample=True)


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("run", "--resample=true"),
        ("compute-fbank-feats", "--allow-upsample"),
        ("compute-plp-feats", "--allow-upsample"),
    ],
)
def test_each_command_suggests_a_flag_that_it_has(command, advice):
    soundfile.write("a.wav", speech(0.1, rate=8000), 8000)
    Path("wav.scp").write_text("a a.wav\n")
    assert advice in featpipe(f"{command} scp:wav.scp ark:out", status=1).stderr
    featpipe(f"{command} {advice} scp:wav.scp ark:out")
