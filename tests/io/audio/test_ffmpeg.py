import contextlib
import io
import select
import socket
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pytest
from recordings import ramp, sphere, wav
from signals import speech

import featpipe as fp
from featpipe.errors import DataError, FeatpipeWarning
from featpipe.io import limits
from featpipe.io.formats.values import Opener

av = pytest.importorskip("av")
pytestmark = pytest.mark.filterwarnings("error")
SPEECH = speech(3)[:, None]


def muxed(samples, container, codec, *, rate=16000, tracks=1, video=False, **options):
    """As FFmpeg writes them. `options` are the container's."""
    layout = {1: "mono", 2: "stereo", 8: "7.1"}[samples.shape[1]]
    with av.open("muxed", "w", container, container_options=options) as file:
        pictures = file.add_stream("mpeg4", 5, width=16, height=16) if video else None
        settings = {"format": "s16p"} if codec in ("alac", "wavpack") else {"bit_rate": 64000}
        streams = [file.add_stream(codec, rate, layout=layout, **settings) for _ in range(tracks)]
        for stream in streams:
            frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "s16", layout)
            frame.sample_rate, frame.pts = rate, 0
            file.mux(stream.encode(frame) + stream.encode())
        if pictures:
            black = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
            file.mux([packet for frame in [black] * 25 + [None] for packet in pictures.encode(frame)])
    return Path("muxed").read_bytes()


@pytest.mark.parametrize("place", ["muxed", "cat muxed |"])
@pytest.mark.parametrize(
    ("container", "codec", "channels"), [("matroska", "flac", 2), ("ipod", "alac", 2), ("wv", "wavpack", 8)]
)
def test_lossless_codecs_give_the_very_samples(place, container, codec, channels):
    muxed(ramp(5000, channels), container, codec)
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


def test_the_sound_of_a_longer_video_is_read_and_further_tracks_are_named():
    np.testing.assert_array_equal(fp.read_audio(muxed(SPEECH, "matroska", "flac", video=True))[0], SPEECH[:, 0])
    with pytest.warns(FeatpipeWarning, match="2 audio tracks"):
        fp.read_audio(muxed(SPEECH, "matroska", "flac", tracks=2))
    with pytest.raises(DataError, match="has no audio"):
        fp.read_audio(muxed(SPEECH, "matroska", "flac", tracks=0, video=True))


@pytest.mark.parametrize(("container", "codec"), [("ipod", "alac"), ("aiff", "pcm_s16be")])
def test_of_joined_files_the_first_is_read_with_a_warning(container, codec):
    with pytest.warns(FeatpipeWarning, match="goes on past"):
        samples, _ = fp.read_audio(muxed(SPEECH, container, codec) * 2)
    np.testing.assert_array_equal(samples, SPEECH[:, 0])


def test_flac_in_ogg_that_is_cut_off_gets_a_warning():
    content = muxed(SPEECH, "ogg", "flac")
    np.testing.assert_array_equal(fp.read_audio(content)[0], SPEECH[:, 0])
    with pytest.warns(FeatpipeWarning, match="cut off"):
        fp.read_audio(content[: len(content) * 3 // 4])


@pytest.mark.parametrize(("container", "options"), [("matroska", {}), ("ipod", {"movflags": "faststart"})])
def test_a_file_that_is_cut_off_gets_a_warning(container, options):
    content = muxed(SPEECH, container, "aac", **options)
    with pytest.warns(FeatpipeWarning, match="cut off"):
        assert 0 < len(fp.read_audio(content[: len(content) * 3 // 4])[0]) < len(SPEECH)


def test_an_m4a_that_lost_its_index_is_an_error():
    with pytest.raises(DataError, match="M4A, but it is damaged or cut off"):
        fp.read_audio(muxed(SPEECH, "ipod", "aac")[:-2000])


def test_a_change_of_rate_in_mid_stream_is_an_error():
    with pytest.raises(DataError, match="change in mid-stream"):
        fp.read_audio(muxed(SPEECH, "adts", "aac") + muxed(SPEECH, "adts", "aac", rate=8000))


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


def test_a_long_recording_is_not_held_in_memory(monkeypatch):
    muxed(np.zeros((16000 * 300, 1), np.int16), "matroska", "flac")
    monkeypatch.setattr(limits, "SPOOL_MEMORY_BYTES", 1 << 20)
    tracemalloc.start()
    try:
        assert Opener("audio", allow_commands=False)("muxed").shape == (16000 * 300, 1)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("container", "codec"), [("ipod", "aac"), ("webm", "libopus"), ("adts", "aac")])
def test_damage_anywhere_gives_samples_or_our_error(rng, container, codec, capfd):
    valid = muxed(SPEECH[:4000], container, codec)
    for _ in range(100):
        content = np.frombuffer(valid, np.uint8).copy()
        content[rng.integers(len(valid), size=8)] = rng.integers(256, size=8)
        with contextlib.suppress(DataError), warnings.catch_warnings(action="ignore", category=FeatpipeWarning):
            assert fp.read_audio(io.BytesIO(content))[1] > 0
    assert not capfd.readouterr().err
