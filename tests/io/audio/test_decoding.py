"""The decoder decides what is audio, and a file's own frames decide whether it is whole."""

import io
import os
import struct
from pathlib import Path

import numpy as np
import pytest
import soundfile
from recordings import chunk, encoded, ramp, wav
from signals import speech

import featpipe as fp
from featpipe.errors import DataError, FeatpipeWarning, OptionError, ResourceError
from featpipe.io.audio import decoding, extents, sndfile

pytestmark = pytest.mark.filterwarnings("error")
SPEECH = speech(4)


@pytest.fixture(params=["with media", "without media"])
def has_media(request, monkeypatch):
    if request.param == "with media":
        return bool(pytest.importorskip("av"))
    monkeypatch.setattr(decoding, "has_ffmpeg", lambda: False)
    return False


def samples_of(content):
    return fp.read_audio(bytes(content))[0]


def flac_that_states(length, samples=SPEECH):
    content = bytearray(encoded(samples, "FLAC"))
    content[21:26] = (content[21] >> 4 << 36 | length).to_bytes(5, "big")
    return content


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


@pytest.mark.parametrize("wav_bytes", [0xFFFFFFFF, 0x7FFFF000, 0x80000000])
def test_flac_with_the_placeholder_length_of_a_piped_wav_is_read_whole(wav_bytes, monkeypatch):
    monkeypatch.setattr(sndfile, "_MAX_RATIO", 1 << 40)  # As for a file of hours
    np.testing.assert_array_equal(samples_of(flac_that_states(wav_bytes // 2)), SPEECH)


@pytest.mark.parametrize(("length", "stated"), [(64000, 4096), (64000, 63999), (3000, 2000)])
def test_flac_that_goes_on_past_its_stated_length_gets_a_warning(length, stated):
    with pytest.warns(FeatpipeWarning, match=f"goes on past the {stated} samples"):
        assert len(samples_of(flac_that_states(stated, SPEECH[:length]))) == stated


@pytest.mark.parametrize("lengths", [(300000, 300000), (300000, 250000), (300000, 400000), (300000,) * 3, (900, 900)])
def test_of_joined_flac_files_only_the_first_is_read_with_a_warning(rng, lengths):
    first, *_ = parts = [rng.integers(-3000, 3000, length).astype(np.int16) for length in lengths]
    with pytest.warns(FeatpipeWarning, match="goes on past its end with another FLAC file"):
        np.testing.assert_array_equal(samples_of(b"".join(encoded(part, "FLAC") for part in parts)), first)


@pytest.mark.parametrize("second", [300000, 250000])
def test_a_segment_of_joined_flac_files_comes_from_the_first(rng, device, second):
    first, other = (rng.integers(-3000, 3000, length).astype(np.int16) for length in (300000, second))
    Path("joined.flac").write_bytes(encoded(first, "FLAC") + encoded(other, "FLAC"))
    Path("segments").write_text("utt joined 13 14\n")
    pipe = fp.Pipeline([fp.Fbank(dither=0)], device=device)
    with pytest.warns(FeatpipeWarning, match="another FLAC file"):
        fp.run("joined.flac", "ark:out.ark", pipe, segments="segments")
    np.testing.assert_array_equal(dict(fp.read_table("ark:out.ark"))["utt"], pipe(first[208000:224000]))


def test_noise_in_flac_is_never_taken_for_further_frames(rng):
    """Noise is stored as it is, so these samples put a valid header of frame 0 inside the last frame."""
    noise = rng.integers(-32768, 32768, 9000).astype(np.int16)
    content = encoded(noise, "FLAC")
    header = content[content.index(b"\xff\xf8", 42) :][:6]
    noise[8500:8503] = np.frombuffer(header, ">i2")
    content = encoded(noise, "FLAC")
    assert content.count(header) == 2
    np.testing.assert_array_equal(samples_of(content + b"TAG" + bytes(125)), noise)


def test_joined_w64_files_are_refused():
    with pytest.raises(DataError, match="several W64 files"):
        samples_of(encoded(ramp(701), "W64") * 2)


def test_au_that_goes_on_past_its_stated_length_gets_a_warning():
    content = bytearray(encoded(ramp(700), "AU"))
    content[8:12] = struct.pack(">I", 800)
    with pytest.warns(FeatpipeWarning, match="goes on past"):
        assert len(samples_of(content)) == 400


@pytest.mark.parametrize("start", [b"\xff\xff\x10\x00", b"\xff\xfb\x90\x00", b"\xff\xf1\x50\x80", b"\x01\x04", b"\0B"])
def test_bare_samples_are_named_whatever_they_start_with(has_media, start, capfd):
    with pytest.raises(DataError, match="bare samples need --raw"):
        samples_of(start + SPEECH.tobytes())
    assert not capfd.readouterr().err


@pytest.mark.parametrize("bitrate_mode", ["CONSTANT", "VARIABLE"])
@pytest.mark.parametrize("states_length", [True, False])
def test_mp3_with_a_damaged_frame_gets_a_warning_in_a_job_too(bitrate_mode, states_length):
    soundfile.write("a.mp3", speech(20), 16000, bitrate_mode=bitrate_mode, compression_level=0.5)
    content = bytearray(Path("a.mp3").read_bytes())
    if not states_length:
        pytest.importorskip("av")
        del content[: extents.mpeg_run(content, 0, 1)[1]]
    assert len(samples_of(content)) >= 20 * 16000
    content[extents.mpeg_run(content, 0, 100)[1]] = 0
    Path("a.mp3").write_bytes(content)
    with pytest.warns(FeatpipeWarning, match="cut off or damaged"):
        fp.run("a.mp3", "ark:out.ark", fp.Pipeline([fp.Fbank()], device="cpu"))


def test_mp3_that_states_no_length_is_never_cut_short_in_silence(has_media):
    """With a varying bit rate, libsndfile's estimate from the first frame is far off."""
    if has_media:
        assert len(samples_of(mp3_without_length())) >= len(SPEECH)
    else:
        with pytest.raises((DataError, FeatpipeWarning), match="extra media"):
            samples_of(mp3_without_length())


def test_whole_mp3_in_wav_is_not_called_damaged():
    frame = b"\xff\xf3\x48\xc0" + bytes(140)  # 576 silent samples at 16 kHz and 32 kbit/s
    fields = struct.pack("<HHIIHHHHIHHH", 0x55, 1, 16000, 4000, 576, 0, 12, 1, 2, 144, 1, 1393)
    content = chunk(b"RIFF", b"WAVE" + chunk(b"fmt ", fields) + chunk(b"data", frame * 30))
    assert len(samples_of(content)) == 30 * 576


@pytest.mark.parametrize(("container", "subtype"), [("OGG", "OPUS"), ("OGG", "VORBIS"), ("AIFF", None), ("CAF", None)])
def test_long_tags_do_not_hide_that_a_file_is_cut_off(container, subtype):
    with soundfile.SoundFile("take", "w", 16000, 1, subtype, format=container) as file:
        file.comment, file.title = "x" * 1500, "y" * 1500
        file.write(SPEECH)
    assert len(fp.read_audio("take")[0]) == len(SPEECH)
    os.truncate("take", os.path.getsize("take") - 1500)
    with pytest.warns(FeatpipeWarning, match="cut off"):
        fp.read_audio("take")


@pytest.mark.parametrize("damage", [lambda page: page[:400] + bytes(50) + page[450:], lambda page: b""])
def test_ogg_with_a_damaged_or_missing_page_gets_a_warning(damage):
    pages = [b"OggS" + page for page in encoded(SPEECH, "OGG", "OPUS").split(b"OggS")[1:]]
    pages[2] = damage(pages[2])
    with pytest.warns(FeatpipeWarning, match="damaged"):
        samples_of(b"".join(pages))


@pytest.mark.filterwarnings("ignore:.*what can be decoded")
@pytest.mark.parametrize("encoding", [("MP3",), ("OGG", "VORBIS"), ("OGG", "OPUS")])
def test_joined_files_of_which_libsndfile_reads_only_the_first_go_to_ffmpeg(has_media, encoding):
    content = encoded(speech(8), *encoding) + encoded(speech(8, 1), *encoding)
    if has_media:
        samples, rate = fp.read_audio(content)
        assert len(samples) / rate == pytest.approx(16, abs=0.3)
    else:
        with pytest.raises(DataError, match=r"stops before the end.*extra media"):
            samples_of(content)


def test_a_large_tag_after_an_mp3_is_not_taken_for_audio(has_media, rng):
    assert len(samples_of(encoded(SPEECH, "MP3") + b"APETAGEX" + rng.bytes(50_000))) == len(SPEECH)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(decoding, "has_ffmpeg", lambda: False)
    with pytest.raises(DataError, match=r"MP4 or M4A.*extra media"):
        samples_of(b"\0\0\0\x20ftypM4A " + bytes(50))


def test_endless_text_from_a_command_is_refused(small_pieces):
    Path("wav.scp").write_text("a yes |\n")
    with pytest.raises(DataError, match="it is text"):
        list(fp.read_table("scp:wav.scp", "audio"))


def test_libsndfile_without_memory_is_fatal(monkeypatch):
    def fail(_):
        codes = (code for code in range(40) if "malloc" in soundfile.LibsndfileError(code).error_string)
        raise soundfile.LibsndfileError(next(codes))

    monkeypatch.setattr(sndfile, "_Decoder", fail)
    with pytest.raises(ResourceError, match="out of memory"):
        samples_of(encoded(SPEECH, "AIFF"))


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
