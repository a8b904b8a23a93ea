"""A listing says enough to read its utterances again, in any order."""

import pytest
from corpora import LABELLED, arrow, arrow_file, data_directory, listings_of, nemo, parquet, shards, text_of, zips
from signals import speech

from featpipe.io.corpora.layouts import group_reader, input_files
from featpipe.io.corpora.settings import ALL_FIELDS, Reading
from featpipe.io.files.opener import InputFile

WAVES = {f"u{number}": speech(0.2, number) for number in range(8)}


@pytest.mark.parametrize("layout", [parquet, arrow, arrow_file, zips])
def test_a_group_is_read_again(layout):
    [listing] = listings_of(layout(WAVES), 100)
    rows = list(zip(listing.locations, listing.groups.tolist(), listing.contents, strict=True))
    for location, (group, row), contents in reversed(rows):
        assert group_reader(InputFile(location), Reading())(group)[row] == contents
    assert len(rows) == 8 and (listing.offsets == -1).all()


@pytest.mark.parametrize("layout", LABELLED)
def test_all_fields_can_be_asked_for_at_once(layout):
    [listing] = listings_of(layout(WAVES), 100, fields=(ALL_FIELDS,))
    fields = {name.lower(): column for name, column in listing.fields.items()}
    assert fields["text"] == list(map(text_of, WAVES)) and not fields.keys() & {"audio", "flac", "wav", ALL_FIELDS}


def test_the_files_of_inputs_are_named():
    inputs = [shards(WAVES), nemo(WAVES), data_directory(WAVES), "scp:a.scp"]
    files = ["data/00.tar", "data/01.tar", "data/train.json", "data/wav.scp", "data/text", "a.scp"]
    assert input_files(inputs, Reading()) == files
