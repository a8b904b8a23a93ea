from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from flac_encoder import flac, varied_samples
from recordings import encoded, ramp

from featpipe import native
from featpipe.errors import DataError
from featpipe.io.audio import read_audio
from featpipe.io.files.input import BytesInput

pytestmark = pytest.mark.skipif(native.load() is None, reason="needs the C kernels")


def opened(data):
    return read_audio(BytesInput(data, "a.flac"), in_archive=False)


@pytest.mark.parametrize("depth", [12, 20, 32])
@pytest.mark.parametrize("states_length", [True, False])
def test_depths_that_libsndfile_refuses_are_read(rng, depth, states_length):
    samples = varied_samples(700, 2, depth, rng)
    with opened(flac(samples, rng, depth=depth, states_length=states_length)) as rows:
        assert rows.dtype == (np.int16 if depth <= 16 else np.float32)
        np.testing.assert_array_equal(rows.read(), samples.astype(np.float32) * 2.0 ** (16 - depth))


@pytest.mark.parametrize(("channels", "dtype"), [(1, np.int16), (1, np.float32), (3, np.int16)])
def test_threads_read_any_spans_at_once(rng, channels, dtype):
    samples = ramp(600000, channels)
    spans = [(0, 600000), (599999, 600000), (5, 5), *np.sort(rng.integers(0, 600000, (9, 2)))]

    def read(span):
        out = np.empty((span[1] - span[0], channels), dtype)
        rows.read_into(out, span[0])
        return np.array_equal(out, samples[slice(*span)])

    with opened(encoded(samples, "FLAC")) as rows, ThreadPoolExecutor(3) as threads:
        assert all(threads.map(read, spans))


def test_damage_is_named_by_the_read_that_meets_it():
    data = bytearray(encoded(ramp(100000), "FLAC"))
    data[len(data) // 2] ^= 1
    with opened(bytes(data)) as rows:
        rows.read_into(out := np.empty(9000, np.int16), 90000)
        np.testing.assert_array_equal(out, ramp(100000)[90000:99000, 0])
        with pytest.raises(DataError, match=r"a\.flac has a damaged frame"):
            rows.read()


def test_without_the_c_kernels_ffmpeg_reads_it(monkeypatch):
    monkeypatch.setattr(native, "load", lambda: None)
    with opened(encoded(ramp(5000), "FLAC")) as rows:
        np.testing.assert_array_equal(rows.read(), ramp(5000))
