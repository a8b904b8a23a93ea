"""The stages that draw, and pipelines that end in audio."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import soundfile
from pipelines import build, cut, in_pieces, streamed
from signals import assert_close, assert_same, frames, pack, speech

import featpipe as fp
from featpipe.backends import get_backend
from featpipe.engine.step import Signal
from featpipe.execution.executor import Executor
from featpipe.execution.program import key_hashes, program_of

KEYS = [f"utt{number}" for number in range(60)]
SPEECH = speech(0.5)


def room(length, seed=0):
    tail = np.random.default_rng(seed).normal(0, 1500, length) * np.exp(-5 * np.arange(length) / length)
    return np.r_[np.zeros(37), 20000, tail].astype(np.int16)


SOUNDS = {"rooms": [room(300), room(5000, 1)], "noises": [speech(0.02, 1), speech(1.5, 2)]}
RECIPE = (
    "speed --factor=0.9,1,1.1 volume reverb --rirs=rooms --probability=0.7 noise --noises=noises --probability=0.7 "
    "fbank spec-augment --time-warp=5"
)


def each(text, device, given, keys=KEYS, **contents):
    return build(text, device, **SOUNDS | contents)([given] * len(keys), keys=keys)


def save(name, samples, rate=16000, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(name, samples, rate, **options)


def test_draws_never_change(device):
    """A training run that is resumed with a later release must see the same data."""
    pipe, ones = build("speed --factor=0.9,1,1.1 volume crop --seconds=0.01", device), np.ones(8000, np.float32)
    drawn = program_of(pipe).drawn(program_of(pipe).seeds(KEYS[:3], 2), np.full(3, 8000), 16000)
    assert (drawn.speeds.tolist(), (drawn.starts * 16000).round().tolist()) == ([1.1, 1, 1.1], [1946, 3901, 2590])
    assert_close([x[80] for x in pipe([ones] * 3, keys=KEYS[:3], epoch=2)], [1.90451, 1.54791, 1.33563])


def test_draws_are_the_same_without_the_c_kernels(monkeypatch):
    wanted = each("speed --factor=0.5,1 volume", "reference", SPEECH[:9])
    monkeypatch.setattr("featpipe.native.load", lambda: None)
    assert all(map(np.array_equal, each("speed --factor=0.5,1 volume", "reference", SPEECH[:9]), wanted))


def test_volume_is_uniform_and_does_not_clip(device):
    gains = np.array(each("volume --low=1 --high=3", device, np.full(3, 0.75, np.float32))) / 0.75
    assert (gains == gains[:, :1]).all()
    assert np.abs(np.sort(gains[:, 0]) - np.linspace(1, 3, len(KEYS))).max() < 0.35


@pytest.mark.parametrize("factors", ["0.9,1,1.1", "1,0.9137,5"])
def test_each_speed_of_a_list_is_that_speed_alone(device, factors):
    wave = SPEECH[:1500]
    alone = {len(x): x for x in (build(f"speed --factor={factor}", device)(wave) for factor in factors.split(","))}
    found = each(f"speed --factor={factors}", device, wave, KEYS[:12])
    assert {len(x) for x in found} == alone.keys()
    for x in found:
        assert_same(x, alone[len(x)], device)


def test_one_speed_keeps_its_released_fingerprint():
    assert fp.Speed(factor=[0.9]).identity() == fp.Speed(factor=0.9).identity() == ["speed", {"factor": 0.9}]
    assert fp.Speed(factor=1).identity() == fp.Speed().identity() == ["speed", {}]


def test_reverb_is_shifted_to_the_peak_and_keeps_the_power(device):
    x, wanted = SPEECH / 32768, [SPEECH / 32768]
    for response in SOUNDS["rooms"]:
        whole = np.convolve(x, response)
        wanted.append(whole[37 : 37 + len(x)] * np.sqrt(np.square(x).mean() / np.square(whole).mean()))
    found = each("reverb --rirs=rooms --probability=0.6", device, SPEECH, KEYS[:20])
    errors = np.abs(np.array(found)[:, None] - wanted).max(2)
    assert errors.min(1).max() < 1e-6
    assert set(errors.argmin(1)) == {0, 1, 2}


def test_noise_is_looped_from_any_place_at_the_drawn_ratio(device):
    noise = SOUNDS["noises"][0]
    added = np.array(each("noise --noises=one --snr-low=0 --snr-high=6", device, SPEECH, one=[noise])) - SPEECH / 32768
    ratios = 10 * np.log10(np.square(SPEECH / 32768).mean() / np.square(added).mean(1))
    assert -0.001 < ratios.min() < 1 < 5 < ratios.max() < 6.001
    phases = (noise.argmax() - added[:, : len(noise)].argmax(1)) % len(noise)
    assert len(set(phases)) > 40
    for x, phase in zip(added, phases, strict=True):
        assert_close(x / x.max(), np.resize(np.roll(noise, -phase), len(x)) / noise.max())


def test_silence_and_empty_audio_go_through(device):
    pipe = build("speed --factor=0.9,1.1 volume reverb --rirs=rooms noise --noises=noises", device, **SOUNDS)
    silence, empty = pipe([np.zeros(900, np.int16), np.zeros(0, np.int16)], keys=KEYS[:2])
    assert (len(silence), silence.any(), empty.shape) in ((818, False, (0,)), (1000, False, (0,)))
    assert build(RECIPE, device, **SOUNDS)(SPEECH[:10], keys="a").shape == (0, 23)


def test_crop_reaches_every_place_and_fills_short_audio(device):
    ramp = np.arange(1, 164, dtype=np.int16)
    cuts = np.array(each("crop --seconds=0.01", device, ramp)) * 32768
    assert (cuts == cuts[:, :1] + np.arange(160)).all()
    assert set(cuts[:, 0]) == {1, 2, 3, 4}
    assert_close(build("crop --seconds=0.1", device)(ramp, keys="a") * 32768, np.resize(ramp, 1600), atol=0)
    for text in "crop --seconds=0.1 --pad=zeros", "pad --seconds=0.1":
        assert_close(build(text, device)(ramp, keys="a") * 32768, np.pad(ramp, (0, 1437)), atol=0)
    assert_close(build("pad --seconds=0.01", device)(ramp) * 32768, ramp, atol=0)


@pytest.mark.parametrize("dim", [1, 40, 83])
def test_masks_are_whole_rows_and_columns_within_their_bounds(device, dim):
    x, text = frames(203, dim), "spec-augment --frequency-width=9 --time-masks=3 --time-width=8"
    counts = []
    for zeroed, filled in zip(each(f"{text} --fill=zero", device, x), each(text, device, x), strict=True):
        rows, columns = (zeroed == 0).all(1), (zeroed == 0).all(0)
        masked = rows[:, None] | columns
        assert_close(zeroed, np.where(masked, 0, x), atol=0)
        assert_close(filled, np.where(masked, x.mean(), x), atol=1e-5)
        counts.append((rows.sum(), columns.sum()))
    assert 12 < max(rows for rows, _ in counts) <= 24
    assert min(dim - 1, 12) <= max(columns for _, columns in counts) <= min(dim - 1, 18)


@pytest.mark.parametrize("dim", [13, 23, 40])
def test_the_default_bands_never_erase_an_utterance_of_few_columns(dim):
    keys = [str(number) for number in range(500)]
    masked = build("spec-augment --fill=zero")([np.ones((2, dim), np.float32)] * len(keys), keys=keys)
    assert 0.7 * dim < max((x[0] == 0).sum() for x in masked) < dim


def test_a_warp_moves_one_frame_and_stretches_both_sides(device):
    ramp = np.arange(100, dtype=np.float32)[:, None].repeat(3, 1)
    text = "spec-augment --frequency-masks=0 --time-masks=0 --time-warp=9"
    moves = []
    for x in each(text, device, ramp):
        at = np.abs(x - ramp)[:, 0].argmax() or 50
        assert_close(x[:, 2], np.interp(ramp[:, 0], [0, at, 99], [0, x[at, 0], 99]))
        moves.append(x[at, 0] - at)
    assert (min(moves), max(moves)) == (-9, 9)
    assert_close(build(text, device)(ramp[:20], keys="a"), ramp[:20], atol=0)
    assert_close(build("spec-augment --probability=0 --time-warp=9", device)(ramp, keys="a"), ramp, atol=0)


def test_draws_follow_seed_epoch_and_key_alone(device):
    pipe, keys = build(RECIPE, device, **SOUNDS), KEYS[:6]
    waves = [speech(0.2 + 0.1 * number, number) for number in range(6)]
    found = pipe(waves, keys=keys, epoch=3, speakers=["ann"] * 6)
    again = pickle.loads(pickle.dumps(pipe))
    resampling = fp.Pipeline(pipe.stages, device="reference", resample=True)
    for x, wave, key in zip(found, waves, keys, strict=True):
        assert_same(again(wave / np.float32(32768), keys=key, epoch=3), x, device)
        assert_close(resampling(wave, keys=key, epoch=3, sample_rate=16000), x, atol=0.02)
    others = [
        fp.Pipeline(pipe.stages, device=device, seed=seed)(waves, keys=keys, epoch=epoch)
        for seed, epoch in [(0, 4), (3, 0)]
    ]
    assert not any(np.array_equal(x, y) for other in others for x, y in zip(found, other, strict=True))


def test_the_epoch_varies_dither_and_a_stage_that_draws_does_not():
    plain, same = build("fbank"), build("volume --low=1 --high=1 fbank")
    assert_same(same(SPEECH, keys="a"), plain(SPEECH, keys="a"))
    assert not np.array_equal(plain(SPEECH, keys="a", epoch=1), plain(SPEECH, keys="a"))
    assert not np.array_equal(plain(SPEECH, epoch=1), plain(SPEECH))


def test_lengths_speeds_and_starts_are_known_without_the_audio():
    ramp, sizes = np.arange(9000, dtype=np.int16), 3000 + 500 * np.arange(12)
    pipe = fp.Pipeline(build("crop --seconds=0.25 speed --factor=0.8,1.25").stages, seed=5)
    drawn = program_of(pipe).drawn(program_of(pipe).seeds_of_hashes(key_hashes(KEYS[:12]), 7), sizes, 16000)
    found = pipe([ramp[:size] for size in sizes], keys=KEYS[:12], epoch=7)
    assert_close(drawn.seconds * 16000, [len(x) for x in found])
    assert_close(drawn.speeds, 0.25 / drawn.seconds)
    assert_close(drawn.starts * 16000 + 1000 * drawn.speeds, [x[1000] * 32768 for x in found], atol=0.1)


def test_the_audio_can_be_kept_beside_the_features(device):
    pipe, backend = build(RECIPE, device, **SOUNDS), get_backend(device)
    with backend.active():
        executor = Executor(program_of(pipe), backend, epoch=1, keeps_audio=True)
        audio, _ = executor.run(backend.upload(SPEECH), np.array([8000]), Signal(rate=16000), keys=["a"]).audio
        assert_same(backend.download(audio), fp.Pipeline(pipe.stages[:4], device=device)(SPEECH, keys="a", epoch=1))


@pytest.mark.parametrize(
    "text",
    [
        "speed --factor=0.9,1.1 volume --low=90 --high=99 reverb --rirs=rooms noise --noises=noises",
        "crop --seconds=2.5 pad --seconds=3",
        "crop --seconds=4 fbank spec-augment --time-warp=20",
    ],
)
def test_a_long_recording_gets_the_same_in_pieces(device, text, rng):
    pipe, wave = build(text, device, **SOUNDS), speech(3)
    assert_same(
        np.concatenate(in_pieces(pipe, cut(wave, rng), key="a", piece_bytes=4096)), pipe(wave, keys="a"), device
    )
    with pytest.raises(fp.DataError, match="NaN"):
        in_pieces(pipe, [np.float32([np.nan]), SPEECH.astype(np.float32)], key="a")


def test_long_features_get_the_same_masks_in_pieces(device, rng):
    pipe, x = build("spec-augment --time-warp=80 --time-masks=40", device), frames(9000, 300)
    assert_same(np.concatenate(in_pieces(pipe, cut(x, rng), key="a")), pipe(x, keys="a"), device)


@pytest.mark.parametrize("ending", ["", " fbank"])
def test_speed_volume_and_pad_stream_and_are_saved(device, rng, ending):
    pipe = build(f"speed --factor=0.9,1,1.1 volume pad --seconds=0.6{ending}", device)
    wanted, keys, pool = pipe([SPEECH] * 5, keys=KEYS[:5]), KEYS[:5], pipe.pool(5)
    pool.open(range(5), keys=keys)
    first = pool.push(range(5), pack([SPEECH[:3001]] * 5))
    for slot in range(5):
        rest = streamed(pipe.stream(state=pool.save(slot)), cut(SPEECH[3001:], rng))
        assert_same(np.concatenate([first[slot], rest]), wanted[slot], device)
    live = pipe.multiplexer(max_streams=1)
    live.open(keys[0]), live.feed(keys[0], SPEECH), live.end(keys[0])
    assert_same(live.step()[0].frames, wanted[0], device)


@pytest.mark.parametrize("text", ["crop --seconds=1", "reverb --rirs=rooms", "noise --noises=noises", "spec-augment"])
def test_the_others_say_that_they_cannot_stream(text):
    with pytest.raises(fp.OptionError, match=f"{text.split()[0]}, with these options, needs the whole utterance"):
        build(text, **SOUNDS).stream(key="a")


def test_a_pipeline_that_draws_needs_keys():
    pipe = build("volume fbank")
    for call in lambda: pipe(SPEECH), pipe.stream, lambda: pipe.pool(1).push([0], pack([SPEECH])):
        with pytest.raises(fp.OptionError, match="give keys"):
            call()


def test_without_augmentation_keeps_what_draws_nothing():
    fixed = [fp.Speed(factor=1.1), fp.Pad(seconds=1)]
    branches = [fp.Volume(), fp.Fbank(), fp.SpecAugment()], fp.Mfcc()
    pipe = fp.Pipeline([fp.Speed(factor=[1, 2]), *fixed, fp.Crop(seconds=1), fp.Paste(*branches)], seed=4)
    plain = fp.Pipeline([*fixed, fp.Paste(fp.Fbank(), fp.Mfcc())], seed=4)
    assert pipe.without_augmentation().fingerprint == plain.fingerprint
    assert_close(build("spec-augment").without_augmentation()(frames(5, 3)), frames(5, 3), atol=0)


def test_audio_comes_out_at_one_known_rate(device):
    assert_close(fp.Pipeline([], device=device)(SPEECH), SPEECH / 32768, atol=0)
    assert fp.Pipeline([], device=device, resample=True)(SPEECH, sample_rate=8000).shape == (16000,)
    assert build("resample --sample-frequency=8000 speed --factor=2", device)(SPEECH, sample_rate=16000).shape == (
        2000,
    )
    assert build("resample --sample-frequency=8000 resample fbank", device)(SPEECH, sample_rate=16000).shape == (48, 23)
    with pytest.raises(fp.DataError, match="8000 Hz but the pipeline gives 16000 Hz"):
        build("speed --factor=2", device)(SPEECH, sample_rate=8000)


def test_wav2vec2_takes_normalised_samples(device):
    x = (SPEECH + 500) / 32768
    assert_close(build("wav2vec2", device)(x), (x - x.mean()) / np.sqrt(x.var() + 1e-7), atol=1e-5)


def test_files_are_mixed_down_and_resampled_and_count_by_their_contents():
    tone = np.sin(2 * np.pi * 500 * np.arange(48000) / 48000) / 2
    save("noises/a/1.flac", np.c_[np.zeros(48000), tone], 48000)
    save("noises/b/1.wav", tone[::6], 8000)
    pipe = build("noise --noises=noises --snr-low=0 --snr-high=0")
    for x in pipe([SPEECH] * 6, keys=KEYS[:6]):
        assert np.abs(np.fft.rfft(x - SPEECH / 32768)).argmax() == 250
    Path("noises").rename("moved")
    assert pickle.loads(pickle.dumps(pipe)).fingerprint == pipe.fingerprint
    assert build("noise --noises=moved --snr-low=0 --snr-high=0").fingerprint == pipe.fingerprint
    save("moved/b/1.wav", -tone[::6], 8000)
    assert build("noise --noises=moved --snr-low=0 --snr-high=0").fingerprint != pipe.fingerprint


@pytest.mark.parametrize("noises", ['"ark:touch ran |"', '["ark:touch ran |"]', '"scp:noise.scp"', '["scp:noise.scp"]'])
def test_a_pipeline_file_runs_no_command_for_its_noises(noises):
    Path("noise.scp").write_text("a touch ran |\n")
    Path("a.toml").write_text(f'[[stage]]\nname = "noise"\nnoises = {noises}\n')
    with pytest.raises(fp.FeatpipeError, match="allow-commands"):
        fp.Pipeline.load("a.toml")
    assert not Path("ran").exists()


def test_a_list_in_a_pipeline_file_is_taken_from_the_files_folder():
    Path("model").mkdir()
    soundfile.write("model/hum.wav", room(500), 16000)
    soundfile.write("hum.wav", room(500, seed=1), 16000)
    Path("model/p.toml").write_text('[[stage]]\nname = "noise"\nnoises = ["hum.wav"]')
    assert fp.Pipeline.load("model/p.toml").fingerprint == fp.Pipeline([fp.Noise(noises="model/hum.wav")]).fingerprint


@pytest.mark.parametrize("axis", [0, 1])
def test_an_array_of_several_channels_is_mixed_down(axis):
    left, right = room(500), room(500, seed=1)
    stereo, mono = (np.stack([left, right], axis), np.int64(8000)), ((left / 32768 + right / 32768) / 2, 8000)
    assert_same(*(fp.Pipeline([fp.Noise(noises=[x])], device="cpu")(SPEECH, keys="a") for x in (stereo, mono)))


def test_draws_are_the_same_beside_a_table(device):
    warps = {key: 1 + number % 2 / 10 for number, key in enumerate(KEYS)}
    pipe = build("speed --factor=0.9,1.1 fbank --vtln-map=warps spec-augment", device, warps=warps)
    for x, key in zip(pipe([SPEECH] * 5, keys=KEYS[:5]), KEYS, strict=False):
        assert_same(x, pipe(SPEECH, keys=key), device)


def test_of_too_much_noise_each_file_gives_an_equal_share():
    ramps = [np.arange(1, size + 1, dtype=np.int16) for size in (100, 9000, 30000)]
    samples, sizes, _ = fp.Pipeline([fp.Noise(noises=ramps, hours=4101 / 16000 / 3600)]).stages[0].noises.value
    assert sizes.tolist() == [100, 2000, 2000]
    assert (np.diff(samples[2100:]) == 1).all()
    assert samples[2100] > 1


@pytest.mark.parametrize("stage", ["noise --noises", "reverb --rirs"])
@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "no file or folder"),
        (np.zeros(0), "bad.*no samples"),
        (np.zeros(99), "bad.*silent"),
        (np.full(9, np.nan), "NaN"),
    ],
)
def test_an_unusable_sound_is_named_before_any_work(stage, contents, message):
    if contents is not None:
        save("sounds/good.wav", SPEECH), save("sounds/bad.wav", contents, subtype="FLOAT")
    with pytest.raises(fp.DataError, match=message):
        build(f"{stage}=sounds")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("noise", "must name the noises"),
        ("reverb", "must name the responses"),
        ("noise --noises=none", "no sound in it"),
        ("noise --noises=noises --snr-high=5", "--snr-low=10 is above"),
        ("reverb --rirs=long", "array 0: it lasts 21.0 s"),
        ("noise --noises=loud", "divide them by 32768"),
        ("crop", "must give the length"),
        ("volume --low=3", "above --high=2"),
        ("speed --factor=0.9,11", "--factor=11 is too large"),
        ("fbank volume", "volume takes audio"),
        ("volume spec-augment", "put fbank or its kin between"),
    ],
)
def test_mistakes_are_explained(text, message):
    with pytest.raises(fp.FeatpipeError, match=message):
        build(text, **SOUNDS, none=[], long=[np.ones(21 * 16000)], loud=[SPEECH.astype(float)])
