"""Small corpora, and what a loader makes of them."""

import functools

import numpy as np
from signals import speech

import featpipe as fp
from featpipe.common.arrays import to_numpy


@functools.cache
def waves_of(count=23):
    seconds = np.random.default_rng(0).uniform(0.2, 0.9, count)
    return {f"u{number:02}": speech(length, number) for number, length in enumerate(seconds)}


def plain(source, **options):
    """A loader whose features are the samples."""
    return fp.Pipeline([], device="cpu").loader(source, **{"batch_seconds": 3, **options})


def keys_of(batches):
    return [batch.keys for batch in batches]


def flat(lists):
    return [item for items in lists for item in items]


def items_of(batch):
    return [x[:length] for x, length in zip(to_numpy(batch.features), to_numpy(batch.lengths), strict=True)]


def assert_gives(loader, waves):
    """For a `plain` loader."""
    found = flat(zip(batch.keys, items_of(batch), strict=True) for batch in loader)
    assert sorted(key for key, _ in found) == sorted(waves)
    for key, samples in found:
        assert np.array_equal(samples * 32768, waves[key]), key
