"""Nothing wrong or partial counts as done, in any format, unless the user allows it."""

import functools
import struct
from pathlib import Path

import numpy as np
import pytest
import soundfile
from commands import featpipe
from recordings import TAGS, UNKNOWN, encoded, flac_that_states, muxed, ramp, rf64, sphere, wav
from signals import assert_close, speech

import featpipe as fp
from featpipe.errors import DataError, FeatpipeWarning

SPEECH = speech(4)
WRITERS = {
    "WAV": lambda: wav(SPEECH),
    "RF64": lambda: rf64(SPEECH),
    "SPHERE": lambda: sphere(SPEECH[:, None]),
    "ADPCM": lambda: encoded(SPEECH, "WAV", "MS_ADPCM"),
    **{name: functools.partial(encoded, SPEECH, name) for name in ("FLAC", "AIFF", "AU", "CAF", "MP3", "OGG")},
    "AIFF with tags after it": lambda: encoded(SPEECH, "AIFF") + b"ANNO\0\0\0\4note",
    "FLAC without a length": lambda: flac_that_states(0, SPEECH),
    "FLAC in Ogg": lambda: muxed(SPEECH, "ogg", "flac"),
    "MP3 without a length": lambda: muxed(SPEECH, "mp3", "libmp3lame", write_xing="0"),
    "Opus": lambda: encoded(SPEECH, "OGG", "OPUS"),
    "WebM": lambda: muxed(SPEECH, "webm", "libopus"),
    "live WebM": lambda: muxed(SPEECH, "webm", "libopus", live="1"),
    "Matroska": lambda: muxed(SPEECH, "matroska", "flac"),
    "AAC": lambda: muxed(SPEECH, "adts", "aac"),
    "MP4": lambda: muxed(SPEECH, "ipod", "aac", movflags="empty_moov", frag_duration="500000"),
    "AVI": lambda: muxed(SPEECH, "avi", "libmp3lame"),
    "WMA": lambda: muxed(SPEECH, "asf", "wmav2"),
}


@functools.cache
def content_of(format):
    return WRITERS[format]()


def run(content, flags="", status=0, device="cpu"):
    """The features, or what was said if the job fails."""
    Path("take.audio").write_bytes(content)
    Path("wav.scp").write_text("a take.audio\n")
    done = featpipe(
        f"run --device={device} --resample=true {flags} scp:wav.scp ark:out.ark fbank --dither=0", status=status
    )
    return done.stderr if done.status else dict(fp.read_table("ark:out.ark"))["a"]


@pytest.mark.parametrize("format", WRITERS)
def test_a_file_that_is_cut_off_is_skipped_unless_damage_is_allowed(format):
    whole = run(content := content_of(format))
    cut = content[: len(content) * 4 // 5 + 1]
    assert "--allow-damaged=true" in run(cut, status=1)
    part = run(cut, "--allow-damaged=true")
    assert 50 < len(part) < len(whole)
    assert_close(part[:50].mean(), whole[:50].mean(), atol=0.2)


@pytest.mark.parametrize("format", WRITERS)
def test_joined_files_are_read_whole_or_skipped(format):
    outcome = run(content_of(format) * 2, status=None)
    assert "--allow-damaged=true" in outcome if isinstance(outcome, str) else len(outcome) >= 798


@pytest.mark.parametrize("format", ["FLAC", "MP3", "MP3 without a length", "OGG", "Opus", "WebM", "Matroska", "AAC"])
def test_damage_in_the_middle_is_skipped_unless_it_is_allowed(format):
    content = bytearray(content_of(format))
    at = len(content) * 2 // 3
    content[at : at + 600] = b"\x55" * 600
    assert "--allow-damaged=true" in run(content, status=1)
    assert len(run(content, "--allow-damaged=true")) > 150


@pytest.mark.filterwarnings("ignore:.*damaged frame")
def test_a_damaged_flac_frame_becomes_silence_and_later_samples_keep_their_places():
    content = bytearray(encoded(ramp(200000), "FLAC"))
    content[len(content) // 2] ^= 1
    samples, _ = fp.read_audio(content, allow_damaged=True)
    lost = np.flatnonzero(samples != ramp(200000)[:, 0])
    assert 60000 < lost[0] < lost[-1] < 140000 and not samples[lost].any()


MORE_THAN_STATED = {
    "a stale size": wav(ramp(700), sizes=(836, 800)),
    "a stale size before silence": wav(np.r_[ramp(400), 0 * ramp(900), ramp(400)], sizes=(836, 800)),
    "joined after tags": wav(ramp(400), after=TAGS) * 2,
    "joined after an ID3 tag": (wav(ramp(400)) + b"TAG".ljust(128)) * 2,
    "joined without sizes": wav(ramp(400), sizes=(UNKNOWN, UNKNOWN)) * 2,
    "AU": encoded(ramp(700), "AU")[:8] + struct.pack(">I", 800) + encoded(ramp(700), "AU")[12:],
}


@pytest.mark.parametrize("case", MORE_THAN_STATED)
def test_python_raises_for_audio_past_the_stated_length_unless_damage_is_allowed(case):
    Path("a").write_bytes(MORE_THAN_STATED[case])
    Path("wav.scp").write_text("a cat a |\n")
    for read in (
        functools.partial(fp.read_audio, "a"),
        lambda **k: dict(fp.read_table("scp:wav.scp", "audio", **k))["a"],
    ):
        with pytest.raises(DataError, match="goes on"):
            read()
        with pytest.warns(FeatpipeWarning, match="goes on"):
            np.testing.assert_array_equal(read(allow_damaged=True)[0], ramp(400)[:, 0])


def test_joined_mp4_fragments_are_skipped_whatever_their_timestamps():
    content = muxed(SPEECH, "ipod", "aac", movflags="empty_moov+frag_keyframe")
    assert "another file" in run(content * 2, status=1)


@pytest.mark.parametrize("container", ["aiff", "au", "caf"])
def test_joined_files_that_state_no_size_are_skipped(container):
    content = muxed(SPEECH, container, "pcm_s16be", to_pipe=True)
    assert len(run(content)) == 398
    assert "another file" in run(content * 2, status=1)


def test_no_decoder_prints_a_line_of_its_own(capfd):
    content = content_of("MP3")
    assert len(fp.read_audio(content * 2)[0]) >= 2 * len(SPEECH)
    fp.read_audio(content_of("MP3 without a length") + bytes(5000))
    for damaged in content[:-3000], content[:5000] + bytes(900) + content[5900:]:
        with pytest.raises(DataError):
            fp.read_audio(damaged)
    assert not capfd.readouterr().err


def test_an_mp3_that_ends_in_unfilled_room_is_skipped_and_one_with_padding_is_not():
    content = content_of("MP3 without a length")
    assert len(run(content + bytes(2000))) == len(run(content))
    assert "it has zeros" in run(content[:8000] + bytes(50_000), status=1)


def test_a_video_in_asf_that_is_cut_off_is_skipped():
    content = muxed(SPEECH, "asf", "wmav2", video=True)
    assert len(run(content)) > 390
    assert "cut off" in run(content[: len(content) * 3 // 5], status=1)


def test_a_wav_from_a_pipe_may_end_with_padding_but_not_inside_a_sample():
    assert "middle of a sample" in run(wav(SPEECH, sizes=(UNKNOWN, UNKNOWN))[:-1], status=1)
    padded = bytearray(encoded(SPEECH[:-1], "WAV", "PCM_24"))
    padded[4:8] = padded[40:44] = b"\xff" * 4
    assert len(padded) % 2 == 0 and len(run(padded)) == 398
    featpipe("stream - ark:- fbank", stdin=bytes(padded))


def test_a_wav_whose_header_contradicts_itself_and_joined_w64_files_are_refused():
    content = bytearray(wav(SPEECH))
    content[32] = 4
    assert "16 bits a sample, but 4 bytes" in run(content, status=1)
    assert "several W64 files" in run(encoded(SPEECH, "W64") * 2, status=1)


@pytest.mark.parametrize(("container", "subtype"), [("OGG", "OPUS"), ("OGG", "VORBIS"), ("AIFF", None), ("CAF", None)])
def test_long_tags_do_not_hide_that_a_file_is_cut_off(container, subtype):
    with soundfile.SoundFile("take", "w", 16000, 1, subtype, format=container) as file:
        file.comment, file.title = "x" * 1500, "y" * 1500
        file.write(SPEECH)
    assert len(fp.read_audio("take")[0]) == len(SPEECH)
    with pytest.raises(DataError, match="cut off"):
        fp.read_audio(Path("take").read_bytes()[:-1500])


@pytest.mark.parametrize("format", ["OGG", "Opus"])
def test_ogg_that_ends_after_a_whole_page_but_not_its_last_is_skipped(format):
    content = content_of(format)
    assert "no last page" in run(content[: content.rindex(b"OggS")], status=1)


SEVERAL = {
    "WAV": lambda one, other: wav(np.c_[one, other]),
    "FLAC": lambda one, other: encoded(np.c_[one, other], "FLAC"),
    "tracks": lambda one, other: muxed(one, "matroska", "flac", other_tracks=[other]),
}


@pytest.mark.parametrize("format", SEVERAL)
def test_channels_that_differ_need_a_choice_and_equal_ones_do_not(device, format):
    job, want = functools.partial(run, device=device), run(wav(SPEECH), device=device)
    second_only = SEVERAL[format](0 * SPEECH, SPEECH)
    said = job(second_only, status=1)
    assert "--channel" in said and "--downmix" in said
    assert_close(job(second_only, "--channel=1"), want, atol=0)
    assert_close(job(second_only, "--downmix=true"), want - np.log(4), atol=1e-3)
    assert_close(job(SEVERAL[format](SPEECH, SPEECH)), want, atol=0)


@pytest.mark.parametrize(("container", "codec"), [("ogg", "libopus"), ("mp3", "libmp3lame"), ("ipod", "aac")])
def test_equal_channels_stay_one_through_a_lossy_codec_and_a_quiet_second_voice_does_not(container, codec):
    voice = soundfile.read(Path(__file__).parents[3] / "scripts" / "sample.flac", 40000, dtype="int16")[0]
    equal, other = (muxed(np.c_[voice, second], container, codec) for second in (voice, voice + voice[::-1] // 8))
    assert_close(run(equal), run(equal, "--channel=0"), atol=0)
    assert "--downmix" in run(other, status=1)


def test_lossy_channels_may_differ_more_where_they_are_loud():
    voice = np.r_[0 * SPEECH, SPEECH]
    noise = np.random.default_rng(0).uniform(-0.03, 0.03, len(voice)) * voice.max()
    assert len(run(encoded(np.c_[voice, np.int16(0.97 * voice)], "MP3"))) == 798
    assert "--downmix" in run(encoded(np.c_[voice, np.int16(voice + noise)], "MP3"), status=1)


@pytest.mark.parametrize("container", ["WAV", "AIFF", "CAF"])
@pytest.mark.parametrize("sign", [1, -1])
def test_floats_at_the_scale_of_integers_are_refused(container, sign):
    content = encoded(sign * np.abs(np.float32(SPEECH)), container, "FLOAT")
    assert "from -1 to 1" in run(content, "--allow-damaged=true", status=1)
    with pytest.raises(DataError, match="from -1 to 1"):
        fp.read_audio(content)


@pytest.mark.parametrize("container", ["WAV", "AIFF"])
def test_16_bit_values_in_a_32_bit_file_are_refused_and_silence_is_not(container):
    assert "hold 16-bit values" in run(encoded(np.int32(SPEECH), container, "PCM_32"), status=1)
    assert len(run(encoded(np.zeros(16000, np.int32), container, "PCM_32"))) == 98


@pytest.mark.parametrize("format", ["WAV", "FLAC", "AIFF", "AU", "CAF", "MP3 without a length", "MP4", "WebM"])
def test_a_file_with_a_header_is_not_taken_for_bare_samples(format):
    assert "drop --raw" in run(content_of(format), "--raw=s16le", status=1)


TOOLS = ["compute-fbank-feats scp:wav.scp", "wav-copy scp:wav.scp", "wav-to-duration scp:wav.scp"]
TOOLS += ["extract-segments scp:wav.scp segments"]


@pytest.mark.parametrize("tool", TOOLS)
def test_kaldis_tools_use_a_cut_off_wav_unless_strict_and_no_other_format(tool, monkeypatch):
    Path("wav.scp").write_text("a take\n")
    Path("segments").write_text("b a 0 1\n")
    Path("take").write_bytes(content_of("MP3")[:-2000])
    assert "--allow-damaged=true" in featpipe(f"{tool} ark:-", status=255).stderr
    assert featpipe(tool.replace(" ", " --allow-damaged=true ", 1), "ark:-").stdout
    Path("take").write_bytes(wav(SPEECH)[:-2000])
    done = featpipe(f"{tool} ark:-")
    assert done.stdout and "cut off" in done.stderr
    monkeypatch.setenv("FEATPIPE_STRICT", "true")
    assert not featpipe(f"{tool} ark:-", status=1).stdout


def test_kaldis_tools_take_the_first_channel_of_a_wav_unless_strict(monkeypatch):
    Path("a.wav").write_bytes(wav(ramp(9000, 2)))
    Path("wav.scp").write_text("a a.wav\n")
    first = featpipe("compute-fbank-feats --channel=0 scp:wav.scp ark:-")
    done = featpipe("compute-fbank-feats scp:wav.scp ark:-")
    assert done.stdout == first.stdout and "the first is used" in done.stderr
    monkeypatch.setenv("FEATPIPE_STRICT", "true")
    assert not featpipe("compute-fbank-feats scp:wav.scp ark:-", status=1).stdout


def test_wav_copy_clips_only_what_a_lossy_decoder_overshoots():
    square = np.resize(np.float32([1] * 20 + [-1] * 20), 16000)
    Path("lossy").write_bytes(encoded(square, "OGG"))
    Path("loud").write_bytes(encoded(2 * square, "WAV", "FLOAT"))
    Path("wav.scp").write_text("a loud\nb lossy\n")
    assert "16 bits cannot hold" in featpipe("wav-copy scp:wav.scp ark:out.ark").stderr
    [(key, (samples, _))] = fp.read_table("ark:out.ark", "audio")
    assert (key, samples.max()) == ("b", 32767)


def test_a_live_stream_has_the_same_defaults_and_must_choose_even_among_equal_channels():
    def stream(content, flags="", status=0):
        return featpipe(f"stream {flags} - ark:- fbank", stdin=content, status=status)

    want, stereo = stream(wav(SPEECH)).stdout, wav(np.c_[SPEECH, SPEECH])
    assert "--channel" in stream(stereo, status=255).stderr
    assert stream(stereo, "--channel=1").stdout == want
    for format in ("WAV", "MP3"):
        assert "--allow-damaged=true" in stream(content_of(format)[:-999], status=255).stderr
        assert stream(content_of(format)[:-999], "--allow-damaged=true").stdout
    assert "from -1 to 1" in stream(encoded(np.float32(SPEECH), "WAV", "FLOAT"), status=255).stderr
    table = b"a " + stereo + b"b " + wav(SPEECH)
    assert "1 done, 1 skipped" in featpipe("stream ark:- ark:- fbank", stdin=table, status=1).stderr
