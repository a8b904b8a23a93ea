from pathlib import Path

import numpy as np
import pytest
import soundfile
from corpora import entries_of
from signals import speech

from featpipe.errors import DataError, OptionError
from featpipe.io.audio.raw import RawOptions, raw_coding
from featpipe.io.tables.random_access import RandomAccess
from featpipe.io.tables.reader import TableReader

STEREO = np.stack([speech(0.1, 0), speech(0.1, 1)], 1)
S16 = raw_coding("s16le", 8000, 2)


@pytest.mark.parametrize("place", ["a.raw", "cat a.raw |"])
@pytest.mark.parametrize(
    ("encoding", "subtype"), [("s16le", "PCM_16"), ("f32le", "FLOAT"), ("mulaw", "ULAW"), ("alaw", "ALAW")]
)
def test_bare_samples_are_those_that_libsndfile_reads(place, encoding, subtype):
    soundfile.write("a.raw", STEREO / 32768, 8000, subtype, "LITTLE")
    expected, _ = soundfile.read("a.raw", samplerate=8000, channels=2, subtype=subtype, endian="LITTLE")
    Path("wav.scp").write_text(f"a {place}\n")
    raw = RawOptions(raw=encoding, raw_rate=8000, raw_channels=2).coding(16000)
    with RandomAccess("scp:wav.scp", "audio", raw=raw) as table, table.open("a") as rows:
        assert rows.rate == 8000
        np.testing.assert_array_equal(rows.read(), expected * 32768)


def test_the_rate_is_the_first_stages_unless_it_is_given():
    assert RawOptions(raw="alaw").coding(8000.0).rate == 8000
    assert RawOptions().coding(8000.0) is None


def test_a_folder_of_bare_samples_needs_raw():
    STEREO.tofile("a.pcm")
    Path("a.txt").write_text("a transcript")
    [entry] = entries_of(".", raw=S16)
    np.testing.assert_array_equal(entry.value(), STEREO)
    with pytest.raises(DataError, match="--raw"):
        entries_of(".")


def test_a_header_or_a_part_of_a_sample_is_refused():
    soundfile.write("a.wav", STEREO, 8000)
    Path("b.raw").write_bytes(STEREO.tobytes()[:-1])
    for name, cause in ("a.wav", "drop --raw"), ("b.raw", "middle of a sample"):
        with pytest.raises(DataError, match=cause):
            entries_of(name, raw=S16)[0].value()


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: RawOptions(raw="s24le"), "expected s16le, f32le, mulaw or alaw"),
        (lambda: RawOptions(raw_rate=8000), "need --raw"),
        (lambda: RawOptions(raw="s16le").coding(0), "takes features"),
        (lambda: TableReader("ark:a.ark", "audio", raw=S16), "list them in an scp"),
    ],
)
def test_raw_is_refused_where_it_makes_no_sense(use, message):
    with pytest.raises(OptionError, match=message):
        use()
