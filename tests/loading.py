"""Reading audio by the batch loader, and by the slow path that it must agree with."""

from pathlib import Path

import numpy as np

from featpipe.backends import get_backend
from featpipe.io.audio import read_audio
from featpipe.io.audio.loader import AudioLoader
from featpipe.io.audio.settings import AudioOptions
from featpipe.io.files.input import BytesInput
from featpipe.io.listing import Listing


def files(names, segments=None):
    """A segment is a start, an end, a channel and perhaps a kind."""
    segments = None if segments is None else np.array([(*segment, 0)[:4] for segment in segments], float)
    return members(list(map(str, names)), np.full(len(names), -1), np.full(len(names), -1), segments)


def members(names, *columns):
    return Listing(names, names, *columns)


def saved(contents):
    for number, data in enumerate(contents):
        Path(str(number)).write_bytes(data)
    return files(range(len(contents)))


def in_memory(contents):
    places = files([""] * len(contents))
    places.contents = list(contents)
    return places


def batches(device, places, max_samples=1 << 20, channel=-1, downmix=False, **settings):
    """A list for each batch, with the samples of each place, or None where it is declined."""
    backend = get_backend(device)
    options = AudioOptions(channel=channel, downmix=downmix)
    loader = AudioLoader(backend, max_samples=max_samples, options=options, **settings)
    while len(places):
        with backend.active():
            batch = loader.read(places)()
            data = backend.download(batch.data).copy()
        assert len(data) == batch.sizes.sum() <= max_samples
        yield [part if len(part) else None for part in np.split(data, batch.sizes.cumsum()[:-1])]
        places = places[batch.count :]


def loaded(device, places, **settings):
    return [samples for batch in batches(device, places, **settings) for samples in batch]


def slowly(data):
    with read_audio(BytesInput(data, "audio"), in_archive=False) as rows:
        return rows.read()


def chosen(samples, channel):
    """One channel, or for -1 the mean."""
    if channel < 0 and samples.shape[1] > 1:
        return samples.mean(1, np.float64).astype(np.float32)
    return samples[:, channel]


def assert_same(got, want):
    assert [samples is None for samples in got] == [samples is None for samples in want]
    for one, other in zip(got, want, strict=True):
        np.testing.assert_array_equal(one, other, strict=True)
