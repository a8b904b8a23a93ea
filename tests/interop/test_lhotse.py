import pickle

import numpy as np
import pytest
import soundfile
from signals import assert_close, speech

from featpipe import Pipeline
from featpipe.errors import DataError, OptionError

lhotse = pytest.importorskip("lhotse")

from featpipe.interop.lhotse import FeatpipeConfig, FeatpipeExtractor, FeatpipeFbank  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


@pytest.fixture
def cuts():
    for seed, seconds in enumerate([0.5, 0.3055, 0.404]):
        soundfile.write(f"{seed}.wav", speech(seconds, seed), 16000)
    return lhotse.CutSet.from_cuts(lhotse.Recording.from_file(f"{seed}.wav").to_cut() for seed in range(3))


def stored(cuts, extractor, way="single"):
    options = {"storage_path": f"{extractor.name}-{way}", "storage_type": lhotse.NumpyFilesWriter}
    if way == "single":
        return cuts.compute_and_store_features(extractor, progress_bar=False, **options)
    return cuts.compute_and_store_features_batch(extractor, num_workers=0, collate=way == "padded", **options)


@pytest.mark.parametrize("way", ["single", "batch", "padded"])
def test_cuts_get_the_features_of_lhotses_own_extractor(cuts, way):
    results = stored(cuts, FeatpipeFbank(), way)
    assert len(results) == 3
    for cut in results:
        assert_close(cut.load_features(), cut.compute_features(lhotse.Fbank()), atol=2e-3)


def test_stored_features_mix_as_lhotses_own_do(cuts):
    mixes = [
        a.mix(b, snr=10).load_features() for a, b, _ in (stored(cuts, x) for x in (FeatpipeFbank(), lhotse.Fbank()))
    ]
    assert_close(*mixes, atol=2e-3)


def test_features_on_the_fly_are_a_padded_batch(cuts):
    ours = lhotse.dataset.OnTheFlyFeatures(FeatpipeFbank())(cuts)
    # In a batch, lhotse's own extractor lets the padding into the last frames of the shorter cuts.
    theirs = lhotse.dataset.OnTheFlyFeatures(lhotse.Fbank(), use_batch_extract=False)(cuts)
    assert ours[1].tolist() == theirs[1].tolist() == [50, 31, 40]
    assert_close(ours[0].numpy(), theirs[0].numpy(), atol=2e-3)


@pytest.mark.parametrize(
    ("name", "changes", "shift", "dim"),
    [
        ("wespeaker", {}, 0.01, 80),
        ("whisper-v3", {}, 0.01, 128),
        ("icefall", {"stack": {"frames": 2, "step": 4}}, 0.04, 160),
    ],
)
def test_any_pipeline_is_fitted_to_lhotses_count_of_frames(cuts, name, changes, shift, dim):
    extractor = FeatpipeExtractor(FeatpipeConfig(name, changes))
    assert (extractor.frame_shift, extractor.feature_dim(16000)) == (shift, dim)
    for cut in stored(cuts, extractor, "batch"):
        lhotse.validate(cut, read_data=True)
        features, plain = cut.load_features(), Pipeline.load(name, changes)(cut.load_audio()[0])
        assert_close(features, plain[np.minimum(np.arange(len(features)), len(plain) - 1)], atol=0)


@pytest.mark.parametrize("stages", [["volume", "fbank"], ["resample"], ["wav2vec2"]])
def test_a_pipeline_that_augments_or_gives_samples_is_refused(stages, tmp_path):
    (path := tmp_path / "p.toml").write_text("".join(f'[[stage]]\nname = "{name}"\n' for name in stages))
    with pytest.raises(OptionError, match="augments or gives audio"):
        FeatpipeExtractor(FeatpipeConfig(str(path)))


def test_only_a_plain_filter_bank_claims_that_it_can_be_mixed():
    with pytest.raises(OptionError, match="use FeatpipeExtractor"):
        FeatpipeFbank(FeatpipeConfig("wespeaker"))


def test_extractor_survives_yaml_and_pickle():
    extractor = FeatpipeExtractor(FeatpipeConfig(changes={"fbank": {"num_mel_bins": 40}}))
    extractor.to_yaml("extractor.yaml")
    for copy in (lhotse.FeatureExtractor.from_yaml("extractor.yaml"), pickle.loads(pickle.dumps(extractor))):
        assert copy.extract_batch(np.stack([speech(0.1)] * 2), 16000).shape == (2, 10, 40)


@pytest.mark.parametrize("way", ["single", "batch"])
def test_a_stereo_cut_is_taken_only_if_its_channels_are_equal(way):
    def stereo(seed):
        soundfile.write("two.wav", np.stack([speech(0.3, 0), speech(0.3, seed)], 1), 16000)
        return lhotse.CutSet.from_cuts([lhotse.Recording.from_file("two.wav").to_cut()])

    with pytest.raises(DataError, match="2 channels that differ"):
        FeatpipeFbank().extract(stereo(1)[0].load_audio(), 16000)
    [cut] = stored(stereo(0), FeatpipeFbank(), way)
    assert_close(cut.load_features(), cut.compute_features(lhotse.Fbank()), atol=2e-3)


def test_to_moves_the_extractor_and_its_config(device):
    extractor = FeatpipeFbank()
    before = extractor.extract(speech(0.1), 16000)
    assert extractor.to(device).pipeline.device == extractor.to_dict()["device"] == device
    assert extractor.device == ("cuda" if device == "cuda" else "cpu")
    assert_close(extractor.extract(speech(0.1), 16000), before, atol=2e-3)


def test_each_cut_has_its_own_dither_and_keeps_it_in_any_batch():
    extractor = FeatpipeFbank(FeatpipeConfig(changes={"fbank": {"dither": 1 / 32768}}))
    a, b = (np.concatenate([np.zeros(1600, np.int16), speech(0.1, seed)]) for seed in (0, 1))
    first, second = extractor.extract_batch([a, b], 16000)
    assert (first[:5, -5:] != second[:5, -5:]).all()  # These frames hold nothing but dither.
    np.testing.assert_array_equal(extractor.extract(b[None], 16000), second)
