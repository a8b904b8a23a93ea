import contextlib
import io
import struct
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from recordings import LAYOUTS, TAGS, UNKNOWN, chunk, encoded, ramp, sphere, wav
from signals import assert_close, speech

import featpipe as fp
from featpipe.errors import DataError, FeatpipeWarning
from featpipe.io.audio import read_audio
from featpipe.io.files.input import BytesInput
from featpipe.io.formats.values import Opener

pytestmark = pytest.mark.filterwarnings("error")
STEREO = np.stack([speech(0.5, seed) for seed in (0, 1)], axis=1)
ENCODINGS = [("WAV", name, None) for name in ("PCM_U8", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW")]
ENCODINGS += [("WAV", name, "BIG") for name in ("PCM_24", "PCM_32", "FLOAT")]
ENCODINGS += [("WAV", "IMA_ADPCM", None), ("WAV", "MS_ADPCM", None), ("WAVEX", "PCM_24", None), ("RF64", "FLOAT", None)]
ENCODINGS += [("NIST", name, None) for name in ("PCM_S8", "PCM_24", "ULAW", "ALAW")]
ENCODINGS += [("FLAC", "PCM_16", None), ("FLAC", "PCM_24", None), ("OGG", "VORBIS", None)]
ENCODINGS += [(name, None, None) for name in ("AIFF", "AU", "CAF", "W64", "VOC", "MP3")]


@pytest.fixture(params=["take.wav", "cat take.wav |"], ids=["file", "pipe"])
def opened(request):
    def open_content(content):
        Path("take.wav").write_bytes(content)
        return Opener("audio", allow_commands=True)(request.param)

    return open_content


def archive(content):
    Path("wav.ark").write_bytes(content)
    return {key: samples for key, (samples, _) in fp.read_table("ark:wav.ark", "audio")}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_samples_and_no_warning(opened, layout):
    rows = opened(LAYOUTS[layout](ramp(700, 2)))
    assert (rows.rate, rows.dtype) == (16000, np.int16)
    assert_close(rows.read(), ramp(700, 2), atol=0)


@pytest.mark.parametrize(("container", "subtype", "endian"), ENCODINGS)
def test_every_encoding_comes_at_the_scale_of_int16_and_in_any_pieces(opened, container, subtype, endian):
    content = encoded(STEREO, container, subtype, endian)
    expected = soundfile.read(io.BytesIO(content))[0] * 32768
    rows = opened(content)
    assert_close(rows.read(), expected, atol=0.01)
    for start in (5000, 17, 117):
        rows.read_into(piece := np.empty((100, 2), np.float32), start)
        assert_close(piece, expected[start : start + 100], atol=0.01)


@pytest.mark.parametrize("law", ["ULAW", "ALAW"])
def test_every_code_of_telephone_audio_has_its_standard_value(opened, law):
    content = encoded(np.zeros(256, np.int16), "WAV", law)[:-256] + bytes(range(256))
    assert_close(opened(content).read()[:, 0], soundfile.read(io.BytesIO(content), dtype="int16")[0], atol=0)


@pytest.mark.parametrize("after", [b"", TAGS], ids=["bare", "tagged"])
def test_a_wav_without_samples_is_empty(opened, after):
    assert opened(wav(ramp(0), after=after)).shape == (0, 1)


@pytest.mark.parametrize(
    ("shift", "mask"), [(0, -1), (0, 0xFFFFFF), (8, -1)], ids=["arecord", "top byte zero", "low byte zero"]
)
@pytest.mark.parametrize("scale", [256, 201])
def test_24_bits_in_four_bytes_keep_their_level(opened, shift, mask, scale):
    values = ramp(700, 2).astype("<i4") * scale
    fields = struct.pack("<HHIIHH", 1, 2, 16000, 128000, 8, 24)
    body = b"WAVE" + chunk(b"fmt ", fields) + chunk(b"data", (values << shift & mask).tobytes())
    assert_close(opened(chunk(b"RIFF", body)).read(), values / 256, atol=0)


REFUSED = {
    "empty": b"",
    "inside its header": wav(ramp(9))[:30],
    "not WAVE": b"RIFF\0\0\0\0WEBP" + bytes(50),
    "0 channels": wav(ramp(9, 1))[:22] + b"\0\0" + wav(ramp(9, 1))[24:],
    "rate of 0 Hz": wav(ramp(9), rate=0),
    "not the name of a chunk": b"RIFF\0\0\0\0WAVE" + bytes(50),
    "shorten.*sph2pipe": sphere(ramp(9), sample_coding="pcm,embedded-shorten-v2.00"),
    "text that starts with '<html>": b"<html>404</html>\n",
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\n",
    "features": b"\0BFM \4\0\0\0\0\4\0\0\0\0",
    "archive of recordings": b"a " + wav(ramp(9)),
    "gunzip": b"\x1f\x8b\x08" + bytes(50),
    "MP4 or M4A": b"\0\0\0\x20ftypM4A " + bytes(50),
    "NumPy array": b"\x93NUMPY" + bytes(50),
    "FLAC file is damaged": b"fLaC" + bytes(50),
    "not audio in a known format.*--raw": bytes(range(200, 256)),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_is_not_audio_is_refused_with_its_name_and_the_cause(opened, cause):
    with pytest.raises(DataError, match=f"take.wav.*{cause}"):
        opened(REFUSED[cause])


@pytest.mark.parametrize("content", [wav(ramp(700))[:500], wav(ramp(700), after=TAGS), encoded(STEREO, "FLAC")])
def test_a_command_that_fails_after_writing_audio_has_failed(content):
    Path("take").write_bytes(content)
    with pytest.raises(DataError, match="status 3"):
        Opener("audio", allow_commands=True)("cat take; exit 3 |")


@pytest.mark.parametrize(
    "layout", ["chunks all around", "RIFF size too small", "RIFF size too large", "RF64", "SPHERE"]
)
def test_an_archive_goes_on_after_any_layout_and_after_an_empty_entry(layout):
    table = archive(b"a " + LAYOUTS[layout](ramp(70)) + b"empty " + wav(ramp(0)) + b"last " + wav(ramp(5)))
    assert {key: len(samples) for key, samples in table.items()} == {"a": 70, "empty": 0, "last": 5}


def test_an_empty_wav_at_an_offset_does_not_swallow_the_next():
    Path("wav.ark").write_bytes(b"a " + wav(ramp(0)) + b"b " + wav(ramp(5)))
    assert Opener("audio", allow_commands=False)("wav.ark:2").shape == (0, 1)


def test_a_wav_of_unknown_length_may_only_end_an_archive():
    endless = wav(ramp(70), sizes=(UNKNOWN, UNKNOWN))
    assert len(archive(b"a " + wav(ramp(5)) + b"b " + endless)["b"]) == 70
    with pytest.raises(DataError, match="states no size"):
        archive(b"a " + endless + b"b " + wav(ramp(5)))


def test_an_archive_that_is_cut_inside_a_recording_is_an_error():
    with pytest.raises(DataError, match=r"wav\.ark.*cut off"):
        archive(b"a " + wav(ramp(70))[:-1])


SEEDS = [make(ramp(40, 2)) for make in LAYOUTS.values()]
SEEDS += [encoded(ramp(40, 2), *encoding) for encoding in ENCODINGS if encoding[0] in ("WAV", "WAVEX", "NIST", "FLAC")]
EDITS = st.binary(min_size=1, max_size=4) | st.sampled_from([bytes(4), b"\xff" * 4, b"\xff\xff\xff\x7e", b"999999999"])


@settings(max_examples=800)
@given(st.sampled_from(SEEDS), st.lists(st.tuples(st.integers(0, 140), EDITS), max_size=3), st.data())
def test_a_mutated_header_gives_samples_or_our_error_and_takes_little_memory(seed, edits, data):
    content = bytearray(seed)
    for at, edit in edits:
        content[at : at + len(edit)] = edit
    end = data.draw(st.none() | st.integers(0, len(content)))
    tracemalloc.start()
    try:
        with warnings.catch_warnings(), contextlib.suppress(DataError):
            warnings.simplefilter("ignore", FeatpipeWarning)
            rows = read_audio(BytesInput(bytes(content[:end]), "take"), in_archive=data.draw(st.booleans()))
            assert rows.read().shape == rows.shape
            assert rows.rate > 0
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()
