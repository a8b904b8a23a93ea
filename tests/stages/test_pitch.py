import numpy as np
import pytest
from pipelines import build, cut, in_pieces, streamed
from signals import assert_close, assert_same, pack, speech

from featpipe.errors import DataError, OptionError

COARSE = "--delta-pitch=0.03"  # Few states keep the reference quick.
FIRST_PASS = "--simulate-first-pass-online=true --frames-per-chunk=7 --max-frames-latency=9 --recompute-frame=60"
TRACKERS = [
    f"pitch {COARSE}",
    f"pitch {COARSE} --snip-edges=false --preemphasis-coefficient=0.5 --nccf-ballast-online=true",
    f"pitch {COARSE} {FIRST_PASS}",
    f"processed-pitch {COARSE} --delay=2 --frames-per-chunk=5",
    f"processed-pitch {COARSE} {FIRST_PASS} --delay=2 --normalization-left-context=9 --normalization-right-context=4",
]
trackers = pytest.mark.parametrize("stages", TRACKERS)


def tone(hertz, seconds=0.3, rate=16000):
    return np.int16(8000 * np.sin(2 * np.pi * hertz * np.arange(int(seconds * rate)) / rate))


def raw_pitch(rng, rows):
    return rng.uniform([-1, 50], [1, 400], (rows, 2)).astype(np.float32)


@pytest.mark.parametrize("hertz", [55, 123, 390])
def test_a_tone_is_found(device, hertz):
    nccf, pitch = build("pitch", device)(tone(hertz))[:-3].T
    assert_close(pitch, np.full(25, hertz), rtol=0.02)
    assert nccf.min() > 0.98


def test_other_rates_are_taken_only_where_allowed(device):
    with pytest.raises(DataError, match="44100 Hz but the pipeline takes 16000 Hz"):
        build("pitch", device)(tone(200, rate=44100), sample_rate=44100)
    pitch = build("pitch --allow-downsample=true", device)(tone(200, rate=44100), sample_rate=44100)
    assert_close(pitch[:, 1], np.full(28, 200), rtol=0.01)


@trackers
def test_an_utterance_gets_the_same_in_any_batch(device, stages):
    pipeline, batch = (
        build(stages, device),
        [speech(s, seed) for seed, s in enumerate([0.5, 0, 0.02, 0.025, 0.05, 0.3])],
    )
    results = pipeline(batch)
    assert [bool(len(rows)) for rows in results] == [True, False, False, True, True, True]
    for samples, rows in zip(batch, results, strict=True):
        assert_same(pipeline(samples), rows, device)


@trackers
def test_a_long_recording_in_pieces_and_blocks_gets_the_same(device, stages, rng):
    pipeline, samples = build(stages, device), speech(2)
    whole = pipeline(samples)
    output = in_pieces(pipeline, cut(samples, rng), piece_bytes=3000)
    assert len(output) > 3 or device == "cuda"  # A GPU takes this much whole; the next test has more.
    assert_same(np.concatenate(output), whole, device)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_more_than_a_gpu_searches_at_once_gets_the_same_in_a_batch_and_in_pieces(device):
    pipeline = build("pitch", device)
    batch = [np.tile(speech(1, seed), seconds) for seed, seconds in enumerate([1, 1000, 0, 500, 500, 2])]
    results = pipeline(batch)
    for samples, rows in zip(batch, results, strict=True):
        assert_same(pipeline(samples), rows, device)
        assert not len(rows) or np.isclose(rows, build("pitch", "cpu")(samples), atol=1e-4).all(1).mean() > 0.99
    output = in_pieces(pipeline, np.array_split(batch[1], 9))
    assert len(output) > 3
    assert_same(np.concatenate(output), results[1], device)


def test_a_frame_too_long_for_a_gpus_shared_memory_is_tracked(device):
    stage = f"pitch {COARSE} --frame-length=900 --resample-frequency=8000"
    assert_close(build(stage, device)(tone(123, 1))[:8, 1], np.full(8, 123), rtol=0.02)


@pytest.mark.parametrize("seed", range(8))
def test_any_sizes_give_the_references_pitch(device, seed):
    rng = np.random.default_rng(seed)
    stage = (
        f"pitch --min-f0={rng.uniform(30, 120)} --max-f0={rng.uniform(121, 500)} --frame-length={rng.uniform(8, 70)} "
        f"--frame-shift={rng.uniform(4, 60)} --delta-pitch={rng.uniform(0.004, 0.06)} --snip-edges={seed % 2} "
        f"--resample-frequency={rng.choice([2600, 4000, 9000])} --upsample-filter-width={rng.integers(1, 7)} "
        f"--penalty-factor={rng.choice([0, 0.1, 5])}"
    )
    got, want = (build(stage, name)(speech(0.7, seed)) for name in (device, "reference"))
    assert np.isclose(got, want, atol=1e-4).all(1).mean() > 0.9


def test_digital_silence_is_not_held_to_its_end():
    """No two paths ever meet there, and the lattice of all these frames would take over 64 MB."""
    pieces = in_pieces(build("pitch --frame-shift=0.5", "cpu"), [np.zeros(16000 * 25, np.int16)])
    assert_close(np.concatenate(pieces), np.tile([0, 400], (49951, 1)))
    assert max(map(len, pieces)) < 45000


@trackers
@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e30])
def test_bad_audio_fails_alone(device, stages, bad):
    pipeline, good = build(stages, device), speech(0.2) / np.float32(32768)
    result = pipeline(pack([np.insert(good, 1500, bad), good]))
    assert result.failed.tolist() == [True, False]
    assert_same(result[1], pipeline(good), device)


@pytest.mark.parametrize(
    "flags", ["", "--normalization-right-context=0 --normalization-left-context=1", "--delay=90", "--delay=3"]
)
@pytest.mark.parametrize("rows", [1, 40, 400])
def test_processing_streams(device, flags, rows, rng):
    pipeline, pitch = build(f"process-pitch {flags}", device), raw_pitch(rng, rows)
    assert_same(streamed(pipeline.stream(), cut(pitch, rng, 9)), pipeline(pitch), device)


def test_no_frames_are_not_delayed_into_some(device):
    assert build("process-pitch --delay=3", device)(np.zeros((0, 2), np.float32)).shape == (0, 3)


def test_the_slope_has_noise_that_follows_the_key(device, rng):
    pitch, noisy = raw_pitch(rng, 3000), build("process-pitch", device)
    noise = noisy(pitch, keys="a") - build("process-pitch --delta-pitch-noise-stddev=0", device)(pitch)
    assert noise.std(0) == pytest.approx([0, 0, 0.05], rel=0.05)
    assert_close(noisy(pitch, keys="a"), build("process-pitch")(pitch, keys="a"))
    assert np.abs(noisy(pitch, keys="a") - noisy(pitch, keys="b")).max() > 0.1


@pytest.mark.parametrize("row", [[np.nan, 100], [0.5, np.inf], [0.5, 0], [0.5, -100]])
def test_impossible_raw_pitch_fails_alone(device, row, rng):
    good = raw_pitch(rng, 20)
    assert build("process-pitch", device)(pack([np.insert(good, 7, row, 0), good])).failed.tolist() == [True, False]


def test_only_raw_pitch_can_be_processed():
    with pytest.raises(OptionError, match=r"2 columns.* has 13"):
        build("mfcc process-pitch")(speech())


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ("pitch --min-f0=400", "must rise"),
        ("pitch --soft-min-f0=60", "must rise"),
        ("pitch --max-f0=3000", "--max-f0=3000 is too high"),
        ("pitch --min-f0=1 --soft-min-f0=0 --resample-frequency=8000", "--min-f0=1 is too low"),
        ("pitch --delta-pitch=0.0001", "too fine"),
        ("pitch --lowpass-cutoff=2001", "at most half"),
        ("pitch --frame-shift=0.1", "--frame-shift 1"),
        ("pitch --simulate-first-pass-online=true", "needs --frames-per-chunk"),
        ("processed-pitch --add-pov-feature=0 --add-normalized-log-pitch=0 --add-delta-pitch=0", "no columns"),
    ],
)
def test_options_that_cannot_work_are_refused(stage, message):
    with pytest.raises(OptionError, match=message):
        build(stage)


@pytest.mark.parametrize(
    "flags",
    [
        "--min-f0=200 --max-f0=200.1",  # One state
        "--min-f0=200 --max-f0=200.1 --upsample-filter-width=1 --frame-length=0.5 --frame-shift=0.25",
        "--frame-length=1 --frame-shift=200 --snip-edges=false --preemphasis-coefficient=1 --frames-per-chunk=1",
        "--frame-length=1 --frame-shift=200 --snip-edges=false --nccf-ballast-online=true",
        "--frame-length=190 --min-f0=10 --delta-pitch=0.1 --nccf-ballast=0 --snip-edges=false --frames-per-chunk=1",
        "--lowpass-cutoff=5 --lowpass-filter-width=9 --frames-per-chunk=1",
    ],
)
@pytest.mark.parametrize("first_pass", ["", "--simulate-first-pass-online=true --frames-per-chunk=2"])
def test_extreme_options_give_finite_features(device, flags, first_pass):
    pipeline = build(f"processed-pitch {COARSE} {flags} {first_pass}", device)
    features = pipeline([speech(seconds) for seconds in (0.001, 0.11, 0.2, 0.3)])
    assert len(features[-1])
    assert np.isfinite(np.concatenate(features)).all()
