import os
from pathlib import Path

import numpy as np
import pytest
from recordings import LAYOUTS, encoded, ramp, wav
from signals import assert_close

from featpipe.errors import DataError, FeatpipeWarning
from featpipe.io.audio.live import LiveAudio
from featpipe.io.audio.raw import raw_coding
from featpipe.io.files.input import BytesInput, open_input

pytestmark = pytest.mark.filterwarnings("error")
SAMPLES = ramp(500, 2)
FORMS = LAYOUTS | {"24 bits": lambda s: encoded(s, "WAV", "PCM_24"), "FLAC": lambda s: encoded(s, "FLAC")}


def chunks_of(content, raw="", **settings):
    audio = LiveAudio(BytesInput(content, "call"), raw_coding(raw, 16000, 2) if raw else None, **settings)
    assert (audio.rate, audio.channels) == (16000, 2)
    chunks = []
    while len(chunk := audio.read(160)):
        chunks.append(chunk)
    return chunks


@pytest.mark.parametrize("form", FORMS)
def test_chunks_add_up_to_the_recording(form):
    chunks = chunks_of(FORMS[form](SAMPLES))
    assert [len(chunk) for chunk in chunks] == [160, 160, 160, 20]
    assert_close(np.concatenate(chunks), SAMPLES, atol=0)


@pytest.mark.parametrize(("raw", "stored"), [("s16le", SAMPLES), ("f32le", np.float32(SAMPLES / 32768))])
def test_bare_samples_come_at_the_scale_of_int16(raw, stored):
    assert_close(np.concatenate(chunks_of(stored.tobytes(), raw)), SAMPLES, atol=0)


def test_what_has_arrived_is_not_held_back_and_a_split_sample_is_joined():
    reading, writing = os.pipe()
    content = LAYOUTS["from arecord's pipe"](SAMPLES)
    with open(writing, "wb", buffering=0) as microphone, open_input(f"/dev/fd/{reading}") as source:
        microphone.write(content[: 44 + 43])
        audio = LiveAudio(source)
        assert_close(audio.read(160), SAMPLES[:10], atol=0)
        microphone.write(content[44 + 43 : 44 + 80])
        assert_close(audio.read(160), SAMPLES[10:20], atol=0)
    os.close(reading)


@pytest.mark.parametrize(
    ("content", "raw", "cause"),
    [(wav(SAMPLES)[:-2], "", "cut off"), (SAMPLES.tobytes()[:-2], "s16le", "middle of a sample")],
)
def test_an_early_end_is_an_error_unless_damage_is_allowed(content, raw, cause):
    with pytest.raises(DataError, match=f"{cause}.*--allow-damaged"):
        chunks_of(content, raw)
    with pytest.warns(FeatpipeWarning, match=cause):
        assert_close(np.concatenate(chunks_of(content, raw, allow_damaged=True)), SAMPLES[:-1], atol=0)


@pytest.mark.parametrize("form", ["plain", "from ffmpeg's pipe"])
def test_a_second_file_is_an_error_however_late_it_comes(form):
    Path("a.wav").write_bytes(LAYOUTS[form](SAMPLES))
    with open_input("cat a.wav; sleep 0.2; cat a.wav |") as source, pytest.raises(DataError, match="goes on"):
        audio = LiveAudio(source)
        while len(audio.read(1)):
            pass


def test_bare_samples_without_raw_get_a_hint():
    with pytest.raises(DataError, match=r"call: .*--raw"):
        chunks_of(SAMPLES.tobytes())
