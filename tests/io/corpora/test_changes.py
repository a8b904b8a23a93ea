"""A list or a container that changes during a job ends it."""

import os
from pathlib import Path

import pytest
from commands import featpipe
from corpora import data_directory, opened, parquet, save, shards, speechbrain, zips
from signals import speech

from featpipe.errors import DataError

WAVES = {f"u{number}": speech(0.2, number) for number in range(9)}


def archive(waves):
    featpipe(f"wav-copy scp:{data_directory(waves)}/wav.scp ark,scp:a.ark,a.scp")
    return "ark:a.ark"


def scp_into_archive(waves):
    return archive(waves) and "scp:a.scp"


def segments_of_archive(waves):
    archive(waves), os.replace("a.scp", "data/wav.scp")
    save("data/segments", "".join(f"{key} {key} 0 0.2\n" for key in waves))
    return "data"


def long_manifest(waves):
    return save(name := speechbrain(waves), Path(name).read_text("utf-8") * 300)


def cut(name):
    os.truncate(name, Path(name).read_bytes().rindex(b"\n", 0, -1) + 1)


def replace(name):
    os.replace(save("other", Path(name).read_bytes()), name)


@pytest.mark.parametrize(
    ("layout", "name", "change"),
    [
        (shards, "data/00.tar", replace),
        (zips, "data/00.zip", replace),
        (parquet, "train.parquet", replace),
        (archive, "a.ark", replace),
        (scp_into_archive, "a.ark", replace),
        (segments_of_archive, "a.ark", replace),
        (scp_into_archive, "a.scp", cut),
        (segments_of_archive, "data/segments", cut),
        (segments_of_archive, "data/wav.scp", cut),
        (long_manifest, "data/train.csv", cut),
    ],
)
def test_a_change_is_noticed(layout, name, change):
    with opened(layout(WAVES)) as source:
        (listing := source.take(1, 1 << 20)).check_unchanged()
        change(name)
        with pytest.raises(DataError, match=f"{name} was changed or replaced"):
            while listing:
                listing.check_unchanged()
                listing = source.take(100, 1 << 20)


def test_a_list_that_is_open_stays_whole_when_another_takes_its_name():
    with opened(scp_into_archive(WAVES)) as source:
        source.take(1, 1), os.replace(save("other", ""), "a.scp")
        assert len(source.take(100, 1 << 20)) == 8 and not source.take(1, 1)
