"""The decoder decides what is audio, and a file's own frames decide whether it is whole."""

import io
import struct
import subprocess
import sys
import tarfile
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
from commands import featpipe
from flac_encoder import flac_parts, stream_header
from loading import assert_same, files, loaded
from recordings import chunk, encoded, flac_that_states, muxed, ramp, wav
from signals import speech

import featpipe as fp
from featpipe.errors import DataError, FeatpipeWarning, OptionError

pytestmark = pytest.mark.filterwarnings("error")
SPEECH = speech(4)


def samples_of(content):
    return fp.read_audio(bytes(content))[0]


def mp3_without_length():
    """As encoders write to a pipe: without the first frame, which holds the Xing header."""
    content = encoded(SPEECH, "MP3")
    return content[content.index(content[:2], 100) :]


def test_read_audio_takes_a_path_bytes_or_a_file_and_runs_no_command():
    content = encoded(ramp(70, 2), "FLAC", rate=8000)
    Path("touch ran |").write_bytes(content)
    for source in ("touch ran |", Path("touch ran |"), content, bytearray(content), io.BytesIO(content)):
        samples, rate = fp.read_audio(source)
        assert (rate, samples.dtype, samples.tolist()) == (8000, np.int16, ramp(70, 2).tolist())
    assert not Path("ran").exists()
    assert samples_of(encoded(np.float32([0.5, -1]), "WAV", "FLOAT")).tolist() == [0.5, -1]
    with pytest.raises(DataError, match=r"absent\.wav"):
        fp.read_audio("absent.wav")
    with pytest.raises(OptionError, match="a path, bytes or a binary file"):
        fp.read_audio(SPEECH)
    with open("touch ran |") as text, pytest.raises(OptionError, match="a path, bytes or a binary file"):
        fp.read_audio(text)


@pytest.mark.parametrize("text", [b"a [ 1", b"a \0BFM ", b"a RIFF"])
def test_no_bytes_in_a_header_make_flac_look_like_something_else(text):
    content = bytearray(encoded(SPEECH, "FLAC"))
    content[12:18], content[26:42] = bytes(6), text.ljust(16, b"x")  # The frame sizes, and the MD5 sum
    np.testing.assert_array_equal(samples_of(content), SPEECH)


@pytest.mark.parametrize("stated", [0, 4096, 63999, 0xFFFFFFFF // 2, 0x7FFFF000 // 2, 0x80000000 // 2])
def test_flac_that_states_too_little_or_the_placeholder_of_a_piped_wav_is_read_whole(stated):
    np.testing.assert_array_equal(samples_of(flac_that_states(stated, SPEECH)), SPEECH)


@pytest.mark.parametrize("stated", [0, 1920], ids=["middle", "last"])
def test_a_piece_from_ffmpegs_segmenter_has_its_own_length_and_times(rng, device, stated):
    """Its frames are numbered on from the piece before, and the last piece states the length of all."""
    frames = flac_parts(ramp(1920), rng, rate=1000)[1:]
    Path("a.flac").write_bytes(stream_header(stated, 1, 1000, 16, 192) + b"".join(frames[4:]))
    Path("wav.scp").write_text("a a.flac\n")
    np.testing.assert_array_equal(fp.read_audio("a.flac")[0], ramp(1920)[768:, 0])
    assert featpipe("wav-to-duration scp:wav.scp ark,t:-").stdout.split() == [b"a", b"1.152"]
    assert_same(loaded(device, files(["a.flac"], [(0.8, 1, -1)])), [ramp(1920)[1568:1768, 0]])


@pytest.mark.parametrize("second", [300000, 250000, 900])
def test_a_segment_of_joined_flac_files_never_comes_from_the_second(rng, device, second):
    first, other = (rng.integers(-3000, 3000, length).astype(np.int16) for length in (300000, second))
    Path("joined.flac").write_bytes(encoded(first, "FLAC") + encoded(other, "FLAC"))
    with pytest.raises(DataError, match="another file"):
        fp.read_audio("joined.flac")
    Path("segments").write_text("utt joined 13 14\n")
    pipe = fp.Pipeline([fp.Fbank(dither=0)], device=device)
    with warnings.catch_warnings(action="ignore", category=FeatpipeWarning):
        fp.run("joined.flac", "ark:out.ark", pipe, segments="segments", allow_damaged=True)
    np.testing.assert_array_equal(dict(fp.read_table("ark:out.ark"))["utt"], pipe(first[208000:224000]))


@pytest.mark.parametrize(("channels", "rate", "depth"), [(1, 8000, 16), (1, 48000, 16), (2, 16000, 16), (1, 16000, 24)])
def test_flac_whose_frames_contradict_its_header_is_refused_or_follows_the_frames(channels, rate, depth):
    content = bytearray(encoded(SPEECH, "FLAC"))
    content[18:26] = (rate << 44 | channels - 1 << 41 | depth - 1 << 36 | len(SPEECH)).to_bytes(8)
    if channels == 2:
        np.testing.assert_array_equal(samples_of(content), SPEECH)
    else:
        with pytest.raises(DataError, match=r"damaged|frames of 16000 Hz, though its header"):
            samples_of(content)


def test_mp3_that_states_no_length_is_read_whole():
    """With a varying bit rate, libsndfile's estimate from the first frame is far off."""
    assert len(samples_of(mp3_without_length())) >= len(SPEECH)


@pytest.mark.parametrize("encoding", [("MP3",), ("OGG", "VORBIS"), ("OGG", "OPUS")])
def test_joined_mp3_and_ogg_files_are_read_whole(encoding):
    samples, rate = fp.read_audio(encoded(speech(8), *encoding) + encoded(speech(8, 1), *encoding))
    assert (rate, len(samples) / rate) == (16000, pytest.approx(16, abs=0.3))


@pytest.mark.parametrize("clip", [encoded(SPEECH, "MP3"), muxed(SPEECH, "adts", "aac")], ids=["MP3", "AAC"])
def test_a_file_that_holds_clips_is_not_one_recording(clip):
    Path("clip").write_bytes(clip)
    with zipfile.ZipFile("zip", "w") as zipped, tarfile.open("tar", "w") as tarred:
        for name in "ab":
            zipped.write("clip", name), tarred.add("clip", name)
    Path("Arrow").write_bytes(b"\xff\xff\xff\xff\x78\0\0\0\x10\0\0\0" + bytes(200) + clip * 2)
    for name in ("zip", "tar", "Arrow"):
        with pytest.raises(DataError, match=f"it is an? {name}"):
            fp.read_audio(name, allow_damaged=True)
    for unknown in b"clips\1" + clip, clip + b"next clip\1" + clip:
        with pytest.raises(DataError):
            samples_of(unknown)


def test_wav_flac_and_mp3_need_no_pyav_and_opus_names_it():
    formats = {"wav": ("WAV",), "flac": ("FLAC",), "mp3": ("MP3",), "opus": ("OGG", "OPUS")}
    for name, encoding in formats.items():
        Path(name).write_bytes(encoded(SPEECH, *encoding))
    script = "import sys, featpipe as fp\nsys.modules['av'] = None\nfor x in sys.argv[1:]: print(fp.read_audio(x)[1])"
    done = subprocess.run([sys.executable, "-c", script, *formats], capture_output=True, text=True)
    assert done.stdout.split() == ["16000"] * 3 and "install av" in done.stderr


def test_noise_in_flac_is_never_taken_for_further_frames(rng):
    """Noise is stored as it is, so these samples put a valid header of frame 0 inside the last frame."""
    noise = rng.integers(-32768, 32768, 9000).astype(np.int16)
    content = encoded(noise, "FLAC")
    header = content[content.index(b"\xff\xf8", 42) :][:6]
    noise[8500:8503] = np.frombuffer(header, ">i2")
    content = encoded(noise, "FLAC")
    assert content.count(header) == 2
    np.testing.assert_array_equal(samples_of(content + b"TAG" + bytes(125)), noise)


@pytest.mark.parametrize("start", [b"\xff\xff\x10\x00", b"\xff\xfb\x90\x00", b"\xff\xf1\x50\x80", b"\x01\x04", b"\0B"])
def test_bare_samples_are_named_whatever_they_start_with(start, capfd):
    with pytest.raises(DataError, match="bare samples need --raw"):
        samples_of(start + SPEECH.tobytes())
    assert not capfd.readouterr().err


def test_whole_mp3_in_wav_is_not_called_damaged():
    frame = b"\xff\xf3\x48\xc0" + bytes(140)  # 576 silent samples at 16 kHz and 32 kbit/s
    fields = struct.pack("<HHIIHHHHIHHH", 0x55, 1, 16000, 4000, 576, 0, 12, 1, 2, 144, 1, 1393)
    content = chunk(b"RIFF", b"WAVE" + chunk(b"fmt ", fields) + chunk(b"data", frame * 30))
    assert len(samples_of(content)) == 30 * 576


def test_a_large_tag_after_an_mp3_is_not_taken_for_audio(rng):
    assert len(samples_of(encoded(SPEECH, "MP3") + b"APETAGEX" + rng.bytes(50_000))) == len(SPEECH)


def test_endless_text_from_a_command_is_refused():
    Path("wav.scp").write_text("a yes |\n")
    with pytest.raises(DataError, match="it is text"):
        list(fp.read_table("scp:wav.scp", "audio"))


def espnet_entry(body):
    return b"AUDIO\3" + len(body).to_bytes(3, "little") + body


def test_espnets_audio_entries_are_read_in_order_and_by_offset(archive):
    first = b"a " + espnet_entry(encoded(ramp(700), "FLAC")) + b"b "
    Path("a.ark").write_bytes(first + espnet_entry(wav(ramp(5))) + b"c " + wav(ramp(9)))
    Path("a.scp").write_text(f"a a.ark:2\nb a.ark:{len(first)}\n")
    for table, lengths in (archive("a.ark"), [700, 5, 9]), ("scp:a.scp", [700, 5]):
        found = [samples.tolist() for _, (samples, _) in fp.read_table(table, "audio")]
        assert found == [ramp(length)[:, 0].tolist() for length in lengths]


def test_a_damaged_espnet_entry_costs_only_itself_and_a_cut_one_ends_the_archive():
    Path("a.ark").write_bytes(b"a " + espnet_entry(b"fLaC") + b"b " + espnet_entry(wav(ramp(5))))
    with pytest.warns(FeatpipeWarning, match="a: this FLAC file is damaged"):
        assert [key for key, _ in fp.read_table("ark,p:a.ark", "audio")] == ["b"]
    Path("a.ark").write_bytes(b"b " + espnet_entry(wav(ramp(5)))[:-1])
    with pytest.raises(DataError, match="cut off after 53 of its 54 bytes"):
        list(fp.read_table("ark:a.ark", "audio"))


def test_aiff_from_a_pipe_states_a_size_of_zero_and_is_read_whole():
    content = bytearray(encoded(ramp(700), "AIFF"))
    at = content.index(b"SSND") + 4
    content[4:8] = content[at : at + 4] = bytes(4)
    np.testing.assert_array_equal(samples_of(content), ramp(700)[:, 0])
