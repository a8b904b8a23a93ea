import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from recordings import encoded
from signals import assert_close

from featpipe import write_table
from featpipe.errors import DataError, FeatpipeWarning, OutputError
from featpipe.io import limits
from featpipe.io.tables.random_access import RandomAccess
from featpipe.io.tables.speakers import read_spk2utt, read_utt2spk


def value(key, rows=30):
    return np.full((rows, 10), sum(key.encode()), np.float32)


def save(keys, rows=30):
    with write_table("ark,scp:a.ark,a.scp") as table:
        for key in keys:
            table[key] = value(key, rows)


@pytest.mark.parametrize("rspecifier", ["scp:a.scp", "ark:a.ark", "ark:cat a.ark |"])
def test_keys_are_found_in_any_order_and_again(rspecifier):
    save("dbeac")
    with RandomAccess(rspecifier, "matrix") as table:
        for key in "ebbd":
            assert_close(table.get(key), value(key), atol=0)
        assert table.get("x") is None
        assert_close(table.open("c").read(), value("c"), atol=0)


@pytest.mark.parametrize("form", ["ark", "ark,t"])
@pytest.mark.parametrize(
    ("kind", "make"),
    [("matrix", lambda n: [[n, 1]]), ("vector", lambda n: [n] * n), ("int", int), ("tokens", lambda n: ["w"] * n)],
)
def test_an_entry_of_any_kind_that_was_passed_is_read_again(archive, form, kind, make):
    with write_table(f"{form}:a.ark", kind) as table:
        for number in range(4):
            table[f"k{number}"] = np.float32(make(number)) if kind in ("matrix", "vector") else make(number)
    with RandomAccess(archive("a.ark"), kind) as table:
        for number in 2, 0, 3, 1, 2:
            np.testing.assert_array_equal(table.get(f"k{number}"), make(number))


def test_a_line_with_no_location_is_named_when_it_is_asked_for():
    Path("a.scp").write_text("a x.mat\nb\n")
    with pytest.raises(DataError, match=r"a\.scp line 2, b: nothing follows the key"):
        RandomAccess("scp:a.scp", "matrix").get("b")


@pytest.mark.parametrize("options", ["s", "s,cs"])
def test_sorted_archive_is_not_read_past_a_missing_key(options):
    save("bdf")
    table = RandomAccess(f"ark,{options}:cat a.ark; echo damage |", "matrix")
    assert [key for key in "abbcdef" if table.get(key) is not None] == ["b", "b", "d", "f"]
    table.close()


def test_order_is_that_of_the_bytes():
    keys = ["Z", "a", "\udc80", "é"]
    with write_table("ark:a.ark", "int") as table:
        for number, key in enumerate(keys):
            table[key] = number
    with RandomAccess("ark,s,cs:a.ark", "int") as table:
        assert [table.get(key) for key in keys] == [0, 1, 2, 3]


@pytest.mark.parametrize(("options", "most"), [("ark,s,cs", 5 << 20), ("ark", 50 << 20)])
def test_memory_does_not_grow_with_a_pipe(options, most):
    keys = [f"{number:03}" for number in range(251)]
    save(keys, rows=10_000)
    tracemalloc.start()
    with RandomAccess(f"{options}:cat a.ark |", "matrix") as table:
        assert all(table.get(key)[0, 0] == sum(key.encode()) for key in keys[::50])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < most


@pytest.mark.parametrize("format", ["WAV", "FLAC"])
def test_memory_does_not_grow_with_a_pipe_of_espnet_audio(rng, format):
    waves = rng.integers(-30000, 30000, (400, 45000)).astype(np.int16)
    bodies = enumerate(encoded(wave, format) for wave in waves)
    Path("a.ark").write_bytes(b"".join(b"%d AUDIO\4%s%s" % (n, len(x).to_bytes(4, "little"), x) for n, x in bodies))
    tracemalloc.start()
    with RandomAccess("ark:cat a.ark |", "audio") as table:
        assert table.entry("399")
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        for key in (399, 0, 7, 0):
            np.testing.assert_array_equal(table.get(str(key))[:, 0], waves[key])
    assert held < waves.nbytes / 10


@pytest.mark.parametrize(
    ("stored", "options", "asked", "message"),
    [
        ("acb", "ark,s", "z", "b is out of order"),
        ("abc", "ark,s,cs", "ba", "a is asked for after a later key"),
        ("abc", "ark,o", "aa", "a is asked for twice"),
        ("aba", "ark", "z", "a stands twice"),
    ],
)
def test_broken_promise_is_an_error_now_and_again_at_the_end(stored, options, asked, message):
    save(stored)
    table = RandomAccess(f"{options}:a.ark", "matrix")
    with pytest.raises(DataError, match=message):
        list(map(table.get, asked))
    with pytest.raises(DataError, match=message):
        table.close()


def test_entry_that_cannot_be_read_is_missing_only_with_p():
    Path("a.scp").write_text("a absent.mat\n")
    with pytest.raises(DataError, match="absent"):
        RandomAccess("scp:a.scp", "matrix").get("a")
    with pytest.warns(FeatpipeWarning, match="absent"):
        assert RandomAccess("scp,p:a.scp", "matrix").get("a") is None


def test_command_that_fails_after_the_last_key_asked_for_is_an_error():
    save("ab")
    with pytest.raises(DataError, match="status 3"), RandomAccess("ark:cat a.ark; exit 3 |", "matrix") as table:
        assert table.get("b") is not None


def test_an_entry_that_a_pipe_gave_earlier_is_not_copied_to_be_opened():
    save("ab", rows=50_000)
    with RandomAccess("ark:cat a.ark |", "matrix") as table:
        assert table.entry("b")
        tracemalloc.start()
        rows, peak = table.open("a"), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert_close(rows.read(), value("a", 50_000), atol=0)
    assert peak < 100_000


def test_with_no_room_for_a_pipe_s_copy_no_key_is_called_missing(monkeypatch):
    save("abc", rows=400_000)
    monkeypatch.setattr("tempfile.tempdir", "absent")
    table = RandomAccess("ark:cat a.ark |", "matrix")
    for _ in range(2):
        with pytest.raises(OutputError, match="set TMPDIR"):
            table.get("c")


@pytest.mark.parametrize(
    "read",
    [
        lambda lines: RandomAccess(f"scp:{lines} |", "matrix"),
        lambda lines: RandomAccess(f"ark:{lines} |", "token").get("absent"),
        lambda lines: read_utt2spk(f"ark:{lines} |"),
        lambda lines: read_spk2utt(f"ark:{lines} |"),
    ],
    ids=["scp", "ark", "utt2spk", "spk2utt"],
)
def test_endless_keys_are_refused_at_the_limit(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_KEYS", 1000)  # The real one takes gigabytes to reach.
    with pytest.raises(DataError, match="limit of 1000 keys"):
        read("awk 'BEGIN { for (;;) print ++n, n }'")
