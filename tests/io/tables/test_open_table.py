import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from signals import assert_close, frames, speech

import featpipe as fp
from featpipe.io.tables.api import open_table

TABLE = {"a": frames(5, 3), "b/c": frames(7, 3, seed=1), "d": frames(2, 3, seed=2)}


@pytest.fixture(autouse=True)
def saved():
    for wspecifier in ("ark,scp:a.ark,a.scp", "npy:folder"):
        with fp.write_table(wspecifier) as table:
            for key, matrix in TABLE.items():
                table[key] = matrix


@pytest.mark.parametrize("rspecifier", ["scp:a.scp", "ark:a.ark", "ark,s,cs,o:cat a.ark |", "npy:folder"])
def test_a_table_is_a_mapping_that_threads_share_and_that_pickles(rspecifier):
    table = pickle.loads(pickle.dumps(open_table(rspecifier)))
    assert list(table) == list(TABLE) and len(table) == 3
    assert "d" in table and "absent" not in table and table.get(7) is None
    keys = list(TABLE)[::-1] * 5
    with ThreadPoolExecutor(3) as threads:
        for key, value in zip(keys, threads.map(table.__getitem__, keys), strict=True):
            assert_close(value, TABLE[key], atol=0)
    with pytest.raises(KeyError):
        table["absent"]
    with pytest.raises(TypeError):
        table["a"] = TABLE["a"]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("rspecifier", ["scp:a.scp", "ark:cat a.ark; echo >> runs |"])
def test_a_forked_process_reads_on_and_runs_no_command_again(rspecifier):
    table = open_table(rspecifier)
    Path("runs").write_text("")
    if not (child := os.fork()):
        try:
            os._exit(int(not np.array_equal(table["d"], TABLE["d"])))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0 and not Path("runs").read_text()
    assert_close(table["a"], TABLE["a"], atol=0)


def test_audio_comes_as_read_table_gives_it():
    with fp.write_table("ark:wav.ark", "audio") as written:
        written["a"] = speech(0.1), 8000
    samples, rate = open_table("ark:wav.ark", "audio")["a"]
    assert rate == 8000 and samples.tolist() == speech(0.1).tolist()


def test_a_repeated_key_is_refused_at_once_and_a_bad_entry_when_it_is_asked_for():
    Path("twice.scp").write_text("a a.ark:2\na a.ark:2\n")
    with pytest.raises(fp.DataError, match="line 2: the key a stands twice"):
        open_table("scp:twice.scp")
    Path("bad.scp").write_text("a a.ark:2\nb absent.mat\n")
    table = open_table("scp:bad.scp")
    with pytest.raises(fp.DataError, match=r"absent\.mat") as raised:
        table["b"]
    assert (raised.value.where, raised.value.key) == ("bad.scp line 2", "b")


def test_a_pipe_that_cannot_be_opened_again_is_not_pickled():
    ours, theirs = os.pipe()
    os.write(theirs, b"a [ 1 ]\n"), os.close(theirs)
    table = open_table(f"ark:/dev/fd/{ours}")
    with pytest.raises(fp.OptionError, match="cannot be pickled"):
        pickle.dumps(table)
    os.close(ours)


def test_an_archive_that_was_written_anew_never_gives_another_keys_value():
    def write(keys):
        with fp.write_table("ark,scp:b.ark,b.scp") as written:
            for key in keys:
                written[key] = np.full((2, 2), ord(key))

    write("ab")
    table = fp.open_table("scp:b.scp")
    write("ba")
    with pytest.raises(fp.DataError, match=r"b\.ark was changed or replaced"):
        table["a"]
