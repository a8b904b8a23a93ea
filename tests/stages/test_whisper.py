import numpy as np
import pytest
from pipelines import cut, in_pieces, streamed
from signals import assert_close, assert_same, speech

from featpipe import Pipeline, Whisper
from featpipe.errors import DataError


@pytest.mark.parametrize("length", [0, 159, 160, 200, 201, 319, 320, 1000])
def test_there_is_a_frame_for_each_whole_shift(device, length):
    assert Pipeline([Whisper()], device=device)(speech()[:length]).shape == (length // 160, 80)


def test_each_utterance_of_a_batch_has_its_own_floor(device):
    pipeline = Pipeline([Whisper()], device=device)
    silence = np.zeros(800, np.int16)
    batch = [silence[:0], np.r_[speech(0.2), silence], silence[:9], np.r_[speech(0.1) // 8, silence], silence[:0]]
    results = pipeline(batch)
    for samples, result in zip(batch, results, strict=True):
        assert_same(result, pipeline(samples), device)
    assert_close([np.ptp(results[1]), np.ptp(results[3])], [2, 2], atol=1e-5)


def test_long_recording_in_pieces_has_the_floor_of_the_whole(device):
    samples = np.r_[np.zeros(2000, np.int16), speech(0.2) // 50, speech(0.2)]
    pipeline = Pipeline([Whisper()], device=device)
    joined = np.concatenate(in_pieces(pipeline, np.split(samples, [200, 201, 360, 1999, 5000]), piece_bytes=3000))
    assert_same(joined, pipeline(samples), device)


def test_other_sample_rate_needs_permission():
    with pytest.raises(DataError, match="--resample=true"):
        Pipeline([Whisper()])(speech(0.1, rate=48000), sample_rate=48000)
    assert len(Pipeline([Whisper(allow_downsample=True)])(speech(0.1, rate=48000), sample_rate=48000)) == 10


def test_with_a_fixed_peak_it_streams(device, rng):
    samples = np.r_[speech(0.2), np.zeros(800, np.int16)]
    whole = Pipeline([Whisper()], device=device)(samples)
    fixed = Pipeline([Whisper(peak=4 * float(whole.max()) - 4)], device=device)
    assert_close(fixed(samples), whole, atol=1e-5)
    assert_same(streamed(fixed.stream(), cut(samples, rng)), fixed(samples), device)
