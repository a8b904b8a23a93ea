import contextlib
import io
import select
import socket
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pytest
from recordings import muxed, ramp, sphere, wav
from signals import speech

import featpipe as fp
from featpipe.errors import DataError, FeatpipeWarning
from featpipe.io.formats.values import Opener

pytestmark = pytest.mark.filterwarnings("error")
SPEECH = speech(3)[:, None]


@pytest.mark.parametrize("place", ["muxed", "cat muxed |"])
@pytest.mark.parametrize(
    ("container", "codec", "channels"), [("matroska", "flac", 2), ("ipod", "alac", 2), ("wv", "wavpack", 8)]
)
def test_lossless_codecs_give_the_very_samples(place, container, codec, channels):
    Path("muxed").write_bytes(muxed(ramp(5000, channels), container, codec))
    rows = Opener("audio", allow_commands=True)(place)
    assert (rows.rate, rows.dtype) == (16000, np.int16)
    np.testing.assert_array_equal(rows.read(), ramp(5000, channels))


def test_tags_need_not_be_utf8():
    content = muxed(ramp(5000, 1), "matroska", "flac", write_crc32="0")
    assert b"Lavf" in content
    samples, _ = fp.read_audio(content.replace(b"Lavf", "café".encode("latin-1")))
    np.testing.assert_array_equal(samples, ramp(5000, 1)[:, 0])


@pytest.mark.parametrize(
    ("container", "codec"),
    [("ipod", "aac"), ("adts", "aac"), ("webm", "libopus"), ("asf", "wmav2"), ("mpegts", "mp2"), ("ac3", "ac3")],
)
def test_lossy_codecs_give_the_length_and_the_loudness(container, codec):
    samples, rate = fp.read_audio(muxed(SPEECH.repeat(3, 0), container, codec, rate=48000))
    samples = samples / 32768 if samples.dtype == np.int16 else samples
    assert (rate, len(samples) / rate) == (48000, pytest.approx(3, abs=0.1))
    assert samples.std() == pytest.approx(SPEECH.std() / 32768, rel=0.1)


def test_the_sound_of_a_longer_video_is_read():
    np.testing.assert_array_equal(fp.read_audio(muxed(SPEECH, "matroska", "flac", video=True))[0], SPEECH[:, 0])
    with pytest.raises(DataError, match="has no audio"):
        fp.read_audio(muxed(None, "matroska", "flac", video=True))


def test_further_tracks_are_further_channels():
    samples, _ = fp.read_audio(muxed(SPEECH, "matroska", "flac", other_tracks=[ramp(40000, 2)]))
    np.testing.assert_array_equal(samples, np.c_[SPEECH, np.pad(ramp(40000, 2), ((0, 8000), (0, 0)))])


def lag_of(samples, part):
    """Where `part` lies in `samples`."""
    size = len(samples) + len(part)
    return np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(part, size).conj(), size).argmax()


@pytest.mark.parametrize(
    ("container", "codec"), [("matroska", "flac"), ("webm", "libopus"), ("ogg", "libopus"), ("ipod", "aac")]
)
def test_a_gap_in_the_timestamps_is_silence(rng, container, codec):
    rate = 48000 if container == "webm" else 16000
    noise = rng.integers(-9000, 9000, 6 * rate, np.int16)
    samples, _ = fp.read_audio(muxed(noise, container, codec, rate=rate, times=[0, 5]))
    assert lag_of(samples, noise[:rate]) == pytest.approx(0, abs=rate / 1000)
    assert lag_of(samples, noise[5 * rate :]) == pytest.approx(7 * rate, abs=rate / 1000)
    assert np.count_nonzero(samples == 0) >= 1.99 * rate


def test_a_track_that_starts_late_is_delayed_only_beside_another():
    alone, with_video = (muxed(SPEECH, "matroska", "flac", times=[2], video=video) for video in (False, True))
    np.testing.assert_array_equal(fp.read_audio(alone)[0], SPEECH[:, 0])
    np.testing.assert_array_equal(fp.read_audio(with_video)[0], np.pad(SPEECH[:, 0], (32000, 0)))


def test_a_gap_of_hours_is_damage():
    with pytest.raises(DataError, match=r"gap of .* s in its timestamps"):
        fp.read_audio(muxed(SPEECH, "matroska", "flac", times=[0, 9000]))


@pytest.mark.parametrize(("container", "codec"), [("adts", "aac"), ("mp3", "libmp3lame")])
@pytest.mark.parametrize(("rate", "channels"), [(48000, 1), (32000, 2), (48000, 2)])
def test_a_change_of_rate_or_channels_gives_the_best_of_each(container, codec, rate, channels):
    def tone(hertz, rate, channels):
        samples = np.int16(9000 * np.sin(2 * np.pi * hertz / rate * np.arange(rate)))[:, None].repeat(channels, 1)
        bare = {"write_xing": "0", "id3v2_version": "0"} if container == "mp3" else {}
        return muxed(samples, container, codec, rate=rate, **bare)

    samples, found_rate = fp.read_audio(tone(500, 32000, 1) + tone(900, rate, channels))
    samples = samples.reshape(len(samples), -1)
    assert (found_rate, samples.shape[1], len(samples) / rate) == (rate, channels, pytest.approx(2.1, abs=0.1))
    for hertz, half in (500, samples[rate // 4 :][: rate // 2]), (900, samples[-3 * rate // 4 :][: rate // 2]):
        assert np.abs(np.fft.rfft(half[:, -1])).argmax() == hertz // 2
        assert half.std() == pytest.approx(9000 / 32768 / 2**0.5, rel=0.1)


@pytest.mark.parametrize(("container", "rate"), [("ogg", 8000), ("ogg", 16000), ("ogg", 48000), ("webm", 48000)])
@pytest.mark.parametrize("start", [0, 100])
def test_opus_comes_on_time_and_at_the_rate_of_its_header(container, rate, start):
    original = speech(2, rate=rate)
    samples, found_rate = fp.read_audio(muxed(original, container, "libopus", rate=rate, times=[start]))
    assert (found_rate, len(samples)) == (rate, len(original))
    assert lag_of(np.pad(samples, (50, 0)), original) == pytest.approx(50, abs=1)


def test_opus_whose_timestamps_waver_is_not_damaged():
    """FFmpeg writes such files from a container whose times are whole milliseconds."""
    times = np.arange(30) / 10 + np.resize([0, -0.0004, 0.0005], 30)
    samples, rate = fp.read_audio(muxed(SPEECH, "ogg", "libopus", times=times.tolist()))
    assert (rate, len(samples)) == (16000, pytest.approx(len(SPEECH), abs=16))


def test_avi_from_a_pipe_states_no_length_and_is_read_whole():
    np.testing.assert_array_equal(fp.read_audio(muxed(SPEECH, "avi", "pcm_s16le", to_pipe=True))[0], SPEECH[:, 0])


def test_the_pauses_of_amr_are_silence(rng):
    """Between stretches of speech, an encoder sends only a frame that describes the noise, and then empty ones."""
    voice, pause = b"".join(b"\x04" + rng.bytes(12) for _ in range(20)), b"\x44" + bytes(5) + b"\x7c" * 9
    samples, rate = fp.read_audio(b"#!AMR\n" + (pause + voice) * 9)
    assert (rate, samples.reshape(-1, 160).any(1).tolist()) == (8000, ([False] * 10 + [True] * 20) * 9)


def test_an_m4a_that_lost_its_index_is_an_error():
    with pytest.raises(DataError, match="M4A, but it is damaged or cut off"):
        fp.read_audio(muxed(SPEECH, "ipod", "aac")[:-2000])


def test_sphere_with_shorten_is_read():
    def rice(value, bits):
        return "0" * (value >> bits) + "1" + f"{value % (1 << bits):0{bits}b}"[:bits]

    samples = ramp(512)[:, 0]
    # 16-bit samples, 1 channel, blocks of 256, no predictor, no means, nothing to skip
    text = "".join(rice(9, 2) + rice(field, 9) for field in (5, 1, 256, 0, 0, 0))
    for block in samples.reshape(2, 256).tolist():
        text += rice(0, 2) + rice(14, 3) + "".join(rice(2 * x if x >= 0 else -2 * x - 1, 15) for x in block)
    text += rice(4, 2)
    header = sphere(samples[:, None], sample_coding="pcm,embedded-shorten-v2.00")[:1024]
    body = np.packbits([int(bit) for bit in text]).tobytes() + bytes(4)
    np.testing.assert_array_equal(fp.read_audio(header + b"ajkg\2" + body)[0], samples)


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile a.wav\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\na.aac\n#EXT-X-ENDLIST\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\nhttp://127.0.0.1:{port}/a.aac\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_is_never_followed(playlist):
    Path("a.wav").write_bytes(wav(SPEECH))
    Path("a.aac").write_bytes(muxed(SPEECH, "adts", "aac"))
    with socket.create_server(("127.0.0.1", 0)) as server:
        Path("a.m3u8").write_text(playlist.format(port=server.getsockname()[1]))
        with pytest.raises(DataError, match="it is a playlist"):
            fp.read_audio("a.m3u8")
        assert not select.select([server], [], [], 0)[0]


def test_a_long_recording_is_not_held_in_memory():
    Path("long.mkv").write_bytes(muxed(np.zeros((48000 * 240, 2), np.int16), "matroska", "flac", rate=48000))
    tracemalloc.start()
    try:
        assert Opener("audio", allow_commands=False)("long.mkv").shape == (48000 * 240, 2)
        assert tracemalloc.get_traced_memory()[1] < 48000 * 240 * 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("container", "codec"), [("ipod", "aac"), ("webm", "libopus"), ("adts", "aac")])
def test_damage_anywhere_gives_samples_or_our_error(rng, container, codec, capfd):
    valid = muxed(SPEECH[:4000], container, codec)
    for _ in range(100):
        content = np.frombuffer(valid, np.uint8).copy()
        content[rng.integers(len(valid), size=8)] = rng.integers(256, size=8)
        with contextlib.suppress(DataError), warnings.catch_warnings(action="ignore", category=FeatpipeWarning):
            assert fp.read_audio(io.BytesIO(content), allow_damaged=True)[1] > 0
    assert not capfd.readouterr().err
