"""Sound Opus is read without FFmpeg's help, and gives what libsndfile or FFmpeg would."""

import io
import struct

import numpy as np
import pytest
import soundfile
from loading import assert_same, chosen, in_memory, loaded, slowly
from recordings import encoded, muxed
from signals import assert_close, speech

import featpipe as fp
from featpipe import native

pytestmark = pytest.mark.skipif(native.load() is None, reason="needs the C kernels")
CONTAINERS = {"Ogg": ("ogg", {}), "WebM": ("webm", {}), "live WebM": ("webm", {"live": "1"})}


def opus(samples, name, **settings):
    container, options = CONTAINERS[name]
    return muxed(samples, container, "libopus", **options, **settings)


def with_header(ogg, rate, gain):
    """The first page is the header, of 47 bytes."""
    page, crc = bytearray(ogg[:47]), 0
    page[22:26], page[40:46] = bytes(4), struct.pack("<Ih", rate, gain)
    for byte in page:
        crc ^= byte << 24
        for _ in range(8):
            crc = crc << 1 ^ (0x104C11DB7 if crc >> 31 else 0)
    return bytes(page[:22]) + struct.pack("<I", crc) + page[26:] + ogg[47:]


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize(("rate", "channels", "seconds"), [(8000, 1, 0.01), (16000, 1, 2.37), (48000, 2, 1.5)])
def test_a_batch_has_the_samples_that_libsndfile_gives_for_ogg(device, name, rate, channels, seconds):
    original = np.stack([speech(seconds, seed, rate) for seed in range(channels)], 1)
    content, ogg = opus(original, name, rate=rate), opus(original, "Ogg", rate=rate)
    ogg = ogg if name == "Ogg" else with_header(ogg, 48000, 0)
    want = soundfile.read(io.BytesIO(ogg), always_2d=True)[0] * 32768
    assert want.shape == (len(original) * (1 if name == "Ogg" else 48000 // rate), channels)
    assert_close(slowly(content), want, atol=8)
    assert_same(loaded(device, in_memory([content] * 2), downmix=True), [chosen(slowly(content), -1)] * 2)


@pytest.mark.parametrize("is_native", [True, False])
@pytest.mark.parametrize(("stated", "rate"), [(0, 48000), (11025, 12000), (22050, 24000), (44100, 48000)])
def test_the_headers_gain_and_rate_are_followed(monkeypatch, is_native, stated, rate):
    content = opus(speech(1), "Ogg")
    plain, _ = fp.read_audio(content)
    if not is_native:
        monkeypatch.setattr(native, "load", lambda: None)
    samples, found_rate = fp.read_audio(with_header(content, stated, -20 * 256))
    assert (found_rate, len(samples)) == (rate, rate)
    assert samples.std() == pytest.approx(plain.std() / 10, rel=0.1)


def test_tags_of_several_pages_are_passed_over():
    with soundfile.SoundFile(file := io.BytesIO(), "w", 16000, 1, "OPUS", format="OGG") as sound:
        sound.comment = "x" * 100_000
        sound.write(speech(1))
    assert [len(samples) for samples in loaded("cpu", in_memory([file.getvalue()]))] == [16000]


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_gap_a_second_track_a_second_file_and_any_cut_inside_the_audio_are_declined(rng, name):
    sound = opus(speech(4), name)
    odd = [opus(speech(4), name, times=[0, 2.1]), opus(speech(1), name, other_tracks=[speech(1)]), sound * 2]
    odd += [sound[:at] for at in rng.integers(1, len(sound) - 1, 30)]
    odd += [sound + encoded(speech(1), "OGG", "OPUS")]
    got = loaded("cpu", in_memory([sound, *odd]))
    assert [samples is not None for samples in got] == [True] + [False] * len(odd)
