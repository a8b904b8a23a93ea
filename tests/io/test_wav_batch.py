import os
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from signals import speech

from featpipe import native
from featpipe.io.tables.reader import TableReader
from featpipe.io.wav_batch import read_plain_wavs

pytestmark = [
    pytest.mark.skipif(native.load() is None, reason="needs the C kernels"),
    pytest.mark.filterwarnings("error"),
]
SAMPLES = speech(0.01)


@pytest.fixture(autouse=True)
def plain(in_empty_folder):
    soundfile.write("plain.wav", SAMPLES, 16000)


def test_files_are_packed_for_as_long_as_they_fit():
    out = np.zeros(3 * len(SAMPLES) - 1, np.int16)
    assert read_plain_wavs(["plain.wav"] * 3, 16000, out) == [len(SAMPLES)] * 2
    assert out.tolist() == [*SAMPLES, *SAMPLES, *[0] * (len(SAMPLES) - 1)]


@pytest.mark.parametrize(
    "name", ["absent.wav", "slow.wav", "stereo.wav", "float.wav", "fifo.wav", "cat plain.wav |", None]
)
def test_it_stops_at_anything_else(name):
    soundfile.write("slow.wav", SAMPLES, 8000)
    soundfile.write("stereo.wav", SAMPLES.reshape(-1, 2), 16000)
    soundfile.write("float.wav", SAMPLES, 16000, "FLOAT")
    os.mkfifo("fifo.wav")
    assert read_plain_wavs(["plain.wav", name, "plain.wav"], 16000, np.zeros(9999, np.int16)) == [len(SAMPLES)]


@settings(max_examples=150)
@given(
    st.booleans(), st.dictionaries(st.integers(0, 60), st.integers(0, 255), max_size=2), st.sampled_from([999, 363, 40])
)
def test_whatever_it_takes_of_a_damaged_file_is_what_the_full_reader_gives(tagged, changes, kept):
    data = bytearray(Path("plain.wav").read_bytes())
    if tagged:
        data[36:36] = b"LIST\4\0\0\0INFO"
        data[4:8] = (len(data) - 8).to_bytes(4, "little")
    for place, value in changes.items():
        data[place] = value
    Path("odd.wav").write_bytes(data[:kept])
    Path("wav.scp").write_text("odd odd.wav\n")
    out = np.zeros(999, np.int16)
    sizes = read_plain_wavs(["odd.wav"], 16000, out)
    assert sizes or changes or kept < len(data)
    if sizes:
        with TableReader("scp:wav.scp", "audio") as reader, next(iter(reader)).open() as rows:
            assert rows.rate == 16000 and rows.read().tolist() == out[: sizes[0], None].tolist()
