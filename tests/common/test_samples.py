import mmap
import warnings

import numpy as np
import pytest
from signals import speech

import featpipe as fp

SPEECH = speech(0.1)


def mapped(data):
    buffer = mmap.mmap(-1, len(data))
    buffer.write(data)
    return buffer


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview, mapped])
def test_a_buffer_of_bytes_is_never_taken_for_8_bit_samples(kind):
    pipe, buffer = fp.Pipeline([fp.Fbank()]), kind(SPEECH.tobytes())
    for use in (
        pipe,
        pipe.stream().push,
        lambda data: pipe([data]),
        lambda data: pipe(fp.Ragged(data, [0, len(data)])),
    ):
        with pytest.raises(fp.FeatpipeError, match="frombuffer"):
            use(buffer)


def test_a_view_that_knows_its_type_is_taken():
    pipe = fp.Pipeline([fp.Fbank()])
    np.testing.assert_array_equal(pipe(memoryview(SPEECH.tobytes()).cast("h")), pipe(SPEECH))


def test_16_bit_values_in_int32_are_refused_except_in_a_live_packet_which_may_be_quiet(device):
    pipe = fp.Pipeline([fp.Fbank()], device=device)
    with pytest.raises(fp.DataError, match="convert them to int16"):
        pipe(SPEECH.astype(np.int32))
    with pytest.warns(fp.FeatpipeWarning, match="convert them to int16"):
        assert len(pipe.stream().push(SPEECH.astype(np.int32))) == 8


@pytest.mark.parametrize(
    "samples", [SPEECH.astype(np.int32) << 16, np.int32([256, -512] * 400), np.zeros(800, np.int32)]
)
def test_loud_quiet_or_silent_audio_at_the_scale_of_int32_is_taken(samples):
    with warnings.catch_warnings(action="error"):
        fp.Pipeline([fp.Fbank()])(samples)
