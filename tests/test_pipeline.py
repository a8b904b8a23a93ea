import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from pipelines import build
from signals import assert_close, assert_same, frames, pack, speech, stats_of

import featpipe as fp
from featpipe.io.formats.stats import write_stats

SAMPLES = speech(0.1)


def test_an_array_a_list_and_a_ragged_come_back_as_they_went_in(device):
    pipeline, items = build("fbank", device), [SAMPLES, SAMPLES[:399]]
    one, listed, ragged = pipeline(SAMPLES), pipeline(items), pipeline(pack(items))
    assert (one.dtype, one.shape, type(listed), type(ragged)) == (np.float32, (8, 23), list, fp.Ragged)
    for results in (listed, ragged):
        assert_same(results[0], one, device)
        assert results[1].shape == (0, 23)
    assert pipeline([]) == []


def test_tensors_come_back_as_tensors():
    torch, pipeline = pytest.importorskip("torch"), build("fbank")
    tensor = torch.tensor(SAMPLES / 32768)
    for result in (pipeline(tensor), pipeline([tensor])[0], pipeline.stream().push(tensor)):
        assert isinstance(result, torch.Tensor)
        assert_same(result.numpy(), pipeline(SAMPLES))


def test_a_pipeline_that_resamples_needs_the_rate():
    for pipeline in fp.Pipeline([fp.Fbank()], resample=True), build("resample fbank"):
        multiplexer = pipeline.multiplexer(max_streams=1)
        for call in lambda: pipeline(SAMPLES), pipeline.stream, lambda: pipeline.pool(1), lambda: multiplexer.open("a"):  # noqa: B023
            with pytest.raises(fp.OptionError, match="give that rate as sample_rate="):
                call()


COARSE = SAMPLES & -256  # Eight bits hold it exactly.
SAME_SOUND = {
    "float64": COARSE / 32768,
    "float16": (COARSE / 32768).astype(np.float16),
    "int32": COARSE.astype(np.int32) << 16,
    "uint8": (COARSE // 256 + 128).astype(np.uint8),
    "big-endian": COARSE.astype(">i2"),
    "strided": np.repeat(COARSE, 2)[::2],
}


@pytest.mark.parametrize("kind", SAME_SOUND)
def test_samples_of_any_type_are_at_its_full_scale(device, kind):
    pipeline, wanted = build("fbank", device), build("fbank", device)(COARSE)
    assert_same([pipeline(SAME_SOUND[kind]), *pipeline([SAME_SOUND[kind], COARSE])], [wanted] * 3, device)


@pytest.mark.parametrize(
    ("stages", "given", "arguments", "message"),
    [
        ("fbank", SAMPLES.astype(np.int64), {}, "full scale of int64"),
        ("fbank", SAMPLES.reshape(2, -1), {}, "one channel"),
        ("fbank", SAMPLES, {"sample_rate": 8000}, "--resample=true"),
        ("fbank", [SAMPLES], {"keys": ["a", "b"]}, "keys must have one entry"),
        ("fbank", [SAMPLES, SAMPLES * np.nan], {"keys": ["a", "b"]}, "utterance b .*NaN"),
        ("deltas", SAMPLES, {}, "such as Fbank"),
        ("deltas", frames(3, 2), {"sample_rate": 8000}, "only for audio"),
        ("deltas", [frames(3, 2), frames(3, 4)], {}, "differ in dimension"),
    ],
)
def test_unusable_input_is_refused_with_its_cause(stages, given, arguments, message):
    with pytest.raises(ValueError, match=message):
        build(stages)(given, **arguments)


def test_input_is_not_changed_and_results_outlive_later_calls(device):
    pipeline, x = build("cmvn-online", device), frames(20, 3)
    x.setflags(write=False)
    first = pipeline(x)
    kept = first.copy()
    pipeline(x * 2)
    assert_same(first, kept)


def test_dither_depends_on_the_seed_and_the_key_alone(device):
    pipeline, silence = build("fbank --use-energy=true --dither=3", device), np.zeros(8000, np.int16)
    a, b, a_again = pipeline([silence] * 3, keys=["a", "b", "a"])
    reseeded = fp.Pipeline(pipeline.stages, device=device, seed=1)(silence, keys="a")
    assert_same(a, a_again, device)
    assert np.mean(a != b) > 0.99 < np.mean(a != reseeded) and np.mean(a[1:] != a[:-1]) > 0.99
    assert np.exp(a[:, 0]).mean() / 400 == pytest.approx(3**2, rel=0.03)


def test_a_table_of_warps_gives_each_utterance_its_own(device):
    results = build("fbank --vtln-map=warps", device, warps={"a": 0.9, "b": 1.1})([SAMPLES] * 3, speakers=list("aba"))
    assert_same(results, [build(f"fbank --vtln-warp={warp}", device)(SAMPLES) for warp in (0.9, 1.1, 0.9)], device)


def test_a_failed_utterance_adds_nothing_to_its_speaker(device):
    pipeline, x = build("cmvn-online", device), frames(9, 3)
    result = pipeline(pack([x, x * np.nan, x + 1]), speakers=list("aaa"))
    assert_same(result[2], pipeline([x, x + 1], speakers=list("aa"))[1], device)


def test_a_pickled_pipeline_needs_none_of_its_files(device):
    write_stats("global.stats", stats_of(frames(9, 23)))
    stages = [fp.Fbank(), fp.OnlineCmvn(global_stats=Path("global.stats"))]
    pipeline = fp.Pipeline(stages, device=device, seed=5)
    wanted = pipeline(SAMPLES)
    Path("global.stats").unlink()
    copy = pickle.loads(pickle.dumps(pipeline))
    assert (copy.device, copy.fingerprint) == (device, pipeline.fingerprint)
    assert_same(copy(SAMPLES), wanted)


def test_threads_may_share_a_pipeline():
    pipeline, items = build("mfcc cmvn-online deltas", "cpu"), [speech(0.5, seed) for seed in range(12)]
    with ThreadPoolExecutor(4) as threads:
        assert_close(list(threads.map(pipeline, items)), pipeline(items), atol=0)


def test_the_environment_names_the_default_device(monkeypatch):
    monkeypatch.setenv("FEATPIPE_DEVICE", "reference")
    assert fp.Pipeline([fp.Deltas()]).device == "reference"
    monkeypatch.setenv("FEATPIPE_DEVICE", "gpu")
    with pytest.raises(ValueError, match="FEATPIPE_DEVICE=gpu"):
        fp.Pipeline([fp.Deltas()])


def test_an_item_that_failed_stays_failed_in_the_next_pipeline():
    marks = build("vad")(pack([frames(9, 4), frames(9, 4) * np.nan]))
    assert np.isfinite(marks.data).all()
    assert build("deltas")(marks).failed.tolist() == [False, True]
    assert build("deltas").pool(2).push([0, 1], marks).failed.tolist() == [False, True]


def test_a_failure_is_named_by_keys_of_any_sequence():
    with pytest.raises(ValueError, match="utterance b cannot be used"):
        build("deltas")([frames(9, 4), frames(9, 4) * np.nan], keys=np.array(["a", "b"]))


def test_an_infinite_sample_rate_is_refused():
    with pytest.raises(ValueError, match="expected a rate in Hz"):
        build("fbank --allow-downsample=true")(speech(0.1), sample_rate=np.inf)


@pytest.mark.parametrize("samples", ["speech.wav", SAMPLES.tobytes(), [0.1, 0.2], (SAMPLES, 16000)], ids=type)
def test_what_is_not_an_array_of_samples_is_explained(samples):
    with pytest.raises(ValueError, match="expected an array of samples"):
        build("fbank")(samples)


def test_one_stage_needs_no_list_and_a_name_is_sent_to_load():
    assert fp.Pipeline(fp.Deltas()).fingerprint == build("deltas").fingerprint
    with pytest.raises(ValueError, match=r"Pipeline\.load\('icefall'\)"):
        fp.Pipeline("icefall")


def test_a_device_may_be_pytorchs():
    torch = pytest.importorskip("torch")
    assert fp.Pipeline([fp.Deltas()], device=torch.device("cuda", 1)).device == "cuda:1"


def test_a_number_is_not_taken_for_no_device():
    with pytest.raises(ValueError, match="device=0: expected"):
        fp.Pipeline([fp.Deltas()], device=0)
