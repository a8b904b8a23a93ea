"""Our MP3 decoder, with mpg123 inside libsndfile as the oracle."""

import io
from pathlib import Path

import numpy as np
import pytest
import soundfile
from commands import featpipe
from loading import assert_same, batches, chosen, files, in_memory, loaded, saved, slowly
from mp3_encoder import MODES, RATES, bits, header, mp3, mp3_frames, packed, xing_frame
from recordings import encoded, ramp, wav
from signals import speech

import featpipe as fp
from featpipe.errors import DataError
from featpipe.io.formats.segments import SPAN_SAMPLES
from featpipe.io.tables.reader import TableReader

ID3V2, ID3V1 = b"ID3\4\0\0\0\0\5\0" + bytes(640), b"TAG".ljust(128)
APE = b"APETAGEX\xd0\7\0\0" + (100).to_bytes(4, "little") + bytes(116)


def by_mpg123(content):
    return 32768 * soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)[0]


def assert_near(got, want, tolerance=1e-5):
    """To a share of full scale."""
    assert got is not None and got.shape == want.shape and np.abs(want).max() > 30
    assert np.abs(got - want).max() <= tolerance * 32768


def spans(*bounds):
    return [(start, end, -1, SPAN_SAMPLES) for start, end in bounds]


@pytest.mark.parametrize("rate", RATES)
def test_every_mode_block_type_and_table_gives_mpg123s_samples(device, rng, rate):
    contents = [mp3(rng, rate, mode, 12) for mode in MODES]
    wanted = list(map(by_mpg123, contents))
    for channel in (0, 1, -1):
        part = slice(channel == 1, None)
        got = loaded(device, in_memory(contents[part]), channel=channel, downmix=channel < 0)
        for samples, want in zip(got, wanted[part], strict=True):
            assert_near(samples, chosen(want, channel))
        assert_same(got, [chosen(slowly(content), channel) for content in contents[part]])


@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (16000, 1), (24000, 2), (44100, 2), (48000, 1)])
def test_what_lame_encodes_has_its_own_length_and_mpg123s_samples(device, rate, channels):
    samples = np.c_[speech(1.5), speech(1.5, 1)][:, :channels]
    content = encoded(samples, "MP3", rate=rate)
    (got,) = loaded(device, saved([content]), downmix=True)
    assert len(got) == len(samples)
    assert_near(got, chosen(by_mpg123(content), -1))


@pytest.mark.parametrize(
    ("delay", "padding", "name"), [(0, 0, b"L"), (576, 528, b"L"), (2100, 4095, b"L"), (9, 999, b"")]
)
@pytest.mark.parametrize(("rate", "mode"), [(48000, "mono"), (32000, "stereo"), (16000, "mono"), (8000, "stereo")])
def test_delay_and_padding_are_cut_off_as_mpg123_does(rng, rate, mode, delay, padding, name):
    content = xing_frame(rate, mode, 20, delay, padding, name) + b"".join(mp3_frames(rng, rate, mode, 20))
    assert_near(loaded("cpu", in_memory([content]), channel=0)[0], by_mpg123(content)[:, 0])


def test_tags_change_nothing_and_a_file_with_no_xing_header_is_all_its_frames(device, rng):
    frames = b"".join(mp3_frames(rng, 44100, "mono", 9))
    got = loaded(device, saved([frames, ID3V2 + frames, frames + ID3V1, frames + APE, ID3V2 + frames + APE + ID3V1]))
    assert_same(got, got[:1] * 5)
    assert len(got[0]) == 9 * 1152
    assert_near(got[0][529:], by_mpg123(xing_frame(44100, "mono", 9) + frames)[:, 0])


def test_zeros_before_the_first_frame_do_not_hide_its_xing_header(device, rng):
    content = mp3(rng, 44100, "mono", 9)
    padded = [bytes(417) + content, ID3V2 + bytes(1) + content, ID3V2 + bytes(5000) + content]
    assert_same(loaded(device, saved(padded)), [slowly(content)[:, 0]] * 3)
    assert_same(list(map(slowly, padded)), [slowly(content)] * 3)


def test_a_clip_whose_first_frames_lack_their_reservoir_keeps_its_times(device, rng):
    frames = mp3_frames(rng, 16000, "mono", 40)
    whole, *clips = loaded(device, in_memory([b"".join(frames[first:]) for first in range(12)]))
    assert any(not clip[:576].any() and whole[576 * first :][:576].any() for first, clip in enumerate(clips, 1))
    for first, clip in enumerate(clips, 1):
        assert len(clip) == len(whole) - 576 * first
        np.testing.assert_array_equal(clip[-15 * 576 :], whole[-15 * 576 :])


@pytest.mark.parametrize(("position", "share"), [(0, 1), (2, 2**-0.25), (7, 2), (14, 2**-1.75), (15, 0)])
def test_in_mpeg2_the_highest_position_turns_intensity_stereo_off(device, position, share):
    """So ISO/IEC 13818-3 says, and its conformance streams show. mpg123 gives that meaning to 7."""
    start, size = header(22050, "intensity", 5)
    left = bits(8, 12, 0, 9, 200, 8, 0, 9, 0, 23, 0, 1, 1, 1)  # It has only four values of 1, in the first band.
    right = bits(28, 12, 0, 9, 0, 8, 2 * 4 * 36, 9, 0, 25)  # The first seven positions have four bits each.
    frame = start + packed(bits(0, 10) + left + right) + packed(bits(0, 8, position, 4))
    left, right = (loaded(device, in_memory([frame.ljust(size, b"\0") * 3]), channel=n)[0] for n in (0, 1))
    assert np.abs(left).max() > 30
    np.testing.assert_allclose(right, left * share, atol=0.01)


@pytest.mark.parametrize("gain", [0, 25, 60, 69])
def test_the_smallest_step_sizes_are_as_small_as_the_standard_says(device, gain):
    """The first short window has the largest scale factor and the most attenuation, and four values of 1."""

    def samples(gain):
        start, size = header(22050, "mono", 5)
        block = bits(44, 12, 0, 9, gain, 8, 320, 9, 1, 1, 2, 2, 0, 11, 0o777, 9, 1, 1, 1, 1)
        frame = start + packed(bits(0, 9) + block) + packed("1" * 36 + bits(0, 8))
        return loaded(device, in_memory([frame.ljust(size, b"\0") * 3]))[0].astype(float)

    loud = samples(gain + 184)
    assert np.abs(loud).max() > 1e-7
    np.testing.assert_allclose(samples(gain) * 2**46, loud, rtol=0, atol=1e-5 * np.abs(loud).max())


@pytest.mark.parametrize(("rate", "mode"), [(44100, "both"), (24000, "mono")])
def test_a_segment_has_the_very_samples_of_the_whole(device, rng, rate, mode):
    Path("a").write_bytes(content := mp3(rng, rate, mode, 120))
    whole = slowly(content)[:, 0]
    starts = [0, 1, 47, 623, len(whole) - 1, *rng.integers(len(whole) - 3000, size=40)]
    bounds = [(start, min(len(whole), start + rng.integers(1, 3000))) for start in starts]
    got = loaded(device, files(["a"] * len(bounds), spans(*bounds)), channel=0)
    assert_same(got, [whole[start:end] for start, end in bounds])


def test_segments_of_a_long_file_follow_it_when_it_is_rewritten(device, rng):
    one, other = (b"".join(mp3_frames(rng, 48000, "mono", count)) for count in (7, 11))
    for content in one * 99 + other * 199, other * 199 + one * 99:
        Path("a").write_bytes(content)
        whole = slowly(content)[:, 0]
        assert len(content) > 1 << 19
        for start in rng.integers(len(whole) - 999, size=3):
            assert_same(loaded(device, files(["a"], spans((start, start + 999)))), [whole[start : start + 999]])


@pytest.mark.gpu
@pytest.mark.parametrize("rate", [48000, 24000])
def test_a_gpu_decodes_a_batch_of_twenty_million_samples_as_the_cpu_does(rng, rate):
    frames = b"".join(mp3_frames(rng, rate, "mono", 10))
    listing = in_memory([frames * (120 * 48000 // rate)] * 15)
    (got,) = batches("cuda", listing, max_samples=1 << 25)
    assert_same(got, [slowly(listing.contents[0])[:, 0]] * 15)


def test_a_damaged_or_joined_file_is_declined_and_its_neighbours_are_not(device, rng):
    frames, stereo = mp3_frames(rng, 16000, "mono", 9), mp3_frames(rng, 16000, "stereo", 3)
    bare, stated = b"".join(frames), xing_frame(16000, "mono", 9)
    good = stated + bare
    odd = [good[:-1], bare[:-1], stated + b"".join(frames[:-1]), good + frames[0], good * 2, bare + ID3V1 + bare]
    odd += [bare + stereo[0], bare + b"junk" + bare, bare + bytes(999), frames[0], stated, bare + APE + bare]
    got = loaded(device, saved([content for one in odd for content in (one, good)]), channel=0)
    assert_same(got, [None, slowly(good)[:, 0]] * len(odd))


@pytest.mark.parametrize("container", ["WAV", "FLAC", "OGG"])
@pytest.mark.parametrize("tag", [b"", ID3V1], ids=["bare", "tagged"])
def test_a_file_of_another_format_after_an_mp3_is_not_taken_for_a_tag(tag, container):
    with pytest.raises(DataError, match="another file"):
        fp.read_audio(encoded(speech(1), "MP3") + tag + encoded(speech(1), container))


@pytest.mark.parametrize("tag", [b"", ID3V2], ids=["bare", "tagged"])
def test_a_free_bit_rate_is_refused_since_a_cut_in_such_a_file_would_not_show(tag):
    start, size = header(48000, "mono", 13)
    frames = xing_frame(48000, "mono", 20), *[start.ljust(size, b"\0")] * 20
    content = tag + b"".join(frame[:2] + bytes([frame[2] & 15]) + frame[3:] for frame in frames)
    assert len(by_mpg123(content)) > 19 * 1152
    with pytest.raises(DataError, match="free bit rate"):
        fp.read_audio(content[: len(content) // 2])


def test_mp3_and_other_formats_at_its_rate_keep_their_order(device, rng):
    floats = encoded(ramp(700), "WAV", "FLOAT")
    contents = [mp3(rng, 16000, "mono", 5), floats, encoded(ramp(99), "FLAC", "PCM_24"), mp3(rng, 16000, "mono", 7)]
    contents += [mp3(rng, 16000, "mid-side", 4), wav(ramp(50)), mp3(rng, 32000, "mono", 4)]
    got = list(batches(device, saved(contents), downmix=True))
    assert_same([samples for batch in got for samples in batch], [chosen(slowly(x), -1) for x in contents])


@pytest.mark.parametrize(("rate", "mode"), [(48000, "both"), (22050, "both"), (8000, "mono")])
def test_any_bytes_are_declined_or_give_the_same_finite_samples_everywhere(device, rng, rate, mode):
    original, mutants = mp3(rng, rate, mode, 5), []
    for _ in range(60):
        data, count = np.frombuffer(original, np.uint8).copy(), rng.choice([1, 5, 40])
        data[rng.integers(len(data), size=count)] = rng.integers(256, size=count)
        mutants.append(data.tobytes())
    pairs = zip(mutants, loaded(device, in_memory(mutants), channel=0), strict=True)
    accepted = {data: samples for data, samples in pairs if samples is not None}
    assert 10 < len(accepted) < 60 and all(np.isfinite(samples).all() for samples in accepted.values())
    for data, samples in accepted.items():
        np.testing.assert_allclose(samples, slowly(data)[:, 0], rtol=0, atol=1e-30)  # A GPU has no subnormal numbers.


def test_a_job_has_the_same_bytes_for_any_batches_and_names_what_it_skips(device, monkeypatch):
    contents = [encoded(speech(seconds, seconds), "MP3", rate=48000) for seconds in (1, 7, 2)]
    contents += [encoded(np.c_[speech(1), speech(1, 1)], "MP3", rate=48000)]
    Path("wav.scp").write_text("".join(f"{name} {name}\n" for name in saved(contents).files))
    archives = set()
    for threads, batch_bytes in (1, 1 << 24), (3, 1 << 16):
        monkeypatch.setenv("FEATPIPE_BATCH_BYTES", str(batch_bytes))
        flags = f"--device={device} --num-threads={threads} --resample=true"
        done = featpipe(f"run {flags} scp:wav.scp ark:{threads}.ark fbank", status=None)
        assert "channels or tracks that differ" in done.stderr
        assert [key for key, _ in fp.read_table(f"ark:{threads}.ark")] == ["0", "1", "2"]
        archives.add(Path(f"{threads}.ark").read_bytes())
    assert len(archives) == 1


def test_a_file_that_shrinks_while_it_is_read_is_an_error(rng):
    Path("a").write_bytes(mp3(rng, 48000, "mono", 9))
    Path("wav.scp").write_text("a a\n")
    with TableReader("scp:wav.scp", "audio") as reader, next(iter(reader)).open() as rows:
        Path("a").write_bytes(b"")
        with pytest.raises(DataError, match="changed"):
            rows.read()
