import os
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from signals import GOLDEN, assert_close, frames, speech

from featpipe import read_table, write_table
from featpipe.errors import DataError, FeatpipeWarning, OptionError
from featpipe.io.formats.objects import open_object, read_matrix
from featpipe.io.tables.reader import TableReader
from featpipe.io.tables.speakers import read_spk2utt, read_utt2spk

TABLE = {"a": frames(20, 4), "übung_語": frames(9, 2), os.fsdecode(b"\xe9t\xe9"): frames(12, 3)}


def save(wspecifier="ark,scp:a.ark,a.scp", **options):
    with write_table(wspecifier, **options) as table:
        for key, matrix in TABLE.items():
            table[key] = matrix


@pytest.mark.parametrize("rspecifier", ["ark:a.ark", "ark:cat a.ark |", "scp:a.scp", "scp:cat a.scp |"])
@pytest.mark.parametrize("options", ["ark,scp", "ark,t,scp"])
def test_entries_can_be_read_late_repeatedly_and_from_any_thread(rspecifier, options):
    save(f"{options}:a.ark,a.scp")
    with TableReader(rspecifier, "matrix") as reader:
        entries = list(reader)
    assert [entry.key for entry in entries] == list(TABLE)
    for entry in entries:
        entry.open().close()
    with ThreadPoolExecutor(3) as threads:
        for entry, value in zip(entries * 5, threads.map(lambda entry: entry.value(), entries * 5), strict=True):
            assert_close(value, TABLE[entry.key], atol=1e-5)


def test_entries_of_one_archive_share_a_descriptor_and_give_it_back():
    save()
    Path("many.scp").write_text("a a.ark:2\n" * 500)
    before = len(os.listdir("/dev/fd"))
    with TableReader("scp:many.scp", "matrix") as reader:
        opened = [entry.open() for entry in reader]
    assert len(os.listdir("/dev/fd")) <= before + 1
    del opened, reader
    assert len(os.listdir("/dev/fd")) <= before


@pytest.mark.parametrize("options", [{}, {"compress": True}, {"wspecifier": "ark,t,scp:a.ark,a.scp"}], ids=str)
def test_archive_cut_at_any_byte_is_an_error_unless_between_entries(options):
    save(**options)
    whole = Path("a.ark").read_bytes()
    offsets = [int(line.rpartition(b":")[2]) for line in Path("a.scp").read_bytes().splitlines()]
    ends = [offset - len(os.fsencode(key)) - 1 for offset, key in zip(offsets, TABLE, strict=True)] + [len(whole)]
    for size in range(len(whole), ends[1] - 4, -1):
        os.truncate("a.ark", size)
        size += whole[size - 1 : size + 1] == b"]\n"  # The last newline may be missing.
        if size in ends:
            assert len(list(read_table("ark:a.ark"))) == ends.index(size)
        else:
            with pytest.raises(DataError, match=r"a\.ark (byte|line) \d"):
                list(read_table("ark:a.ark"))


def test_permissive_archive_keeps_what_precedes_the_damage(archive):
    save()
    os.truncate("a.ark", os.path.getsize("a.ark") - 1)
    with pytest.warns(FeatpipeWarning, match="cut off"):
        assert list(dict(read_table("p," + archive("a.ark")))) == list(TABLE)[:2]


def test_reader_is_ready_once_damage_has_ended_it(archive):
    Path("a.ark").write_bytes(b"a [ 1 ]\nb [ 2")
    with TableReader("p," + archive("a.ark"), "matrix") as reader:
        assert [(entry.key, bool(entry.damage)) for entry in reader] == [("a", False), ("b", True)]
        assert reader.ready()


def test_rows_that_are_closed_cannot_be_read():
    save()
    with open_object("a.ark:2", "matrix") as rows:
        pass
    with pytest.raises(DataError, match="closed"):
        rows.read()


@pytest.mark.parametrize("middle", ["absent.mat", "a.ark:9", "a.ark:99999", "exit 3 |", ""])
def test_bad_line_of_an_scp_spoils_only_itself(middle):
    save()
    Path("b.scp").write_text(f"x a.ark:2\nbad {middle}\nz a.ark:2\n")
    with pytest.raises(DataError, match=r"b\.scp line 2, bad: .*" + middle[:5]):
        list(read_table("scp:b.scp"))
    with pytest.warns(FeatpipeWarning, match="bad"):
        assert list(dict(read_table("scp,p:b.scp"))) == ["x", "z"]


@pytest.mark.parametrize("rspecifier", ["ark:cat a.ark; exit 3 |", "scp:cat a.scp; exit 3 |"])
@pytest.mark.parametrize("polled", [False, True])
def test_command_that_fails_between_entries_is_an_error(rspecifier, polled):
    save()
    with pytest.raises(DataError, match="status 3"), TableReader(rspecifier, "matrix") as reader:
        for _ in reader:
            while polled and not reader.ready():
                pass


def test_entry_of_a_live_pipe_comes_without_waiting_for_the_next():
    ours, theirs = os.pipe()
    with open(theirs, "wb", buffering=0) as pipe, TableReader(f"ark:/dev/fd/{ours}", "matrix") as reader:
        for entry in (b"a [ 1 ]\n", b"b \0BFM " + struct.pack("<bibif", 4, 1, 4, 1, 1)):
            assert not reader.ready()
            pipe.write(entry)
            assert reader.ready()
            assert next(iter(reader)).value().tolist() == [[1]]
    os.close(ours)


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize(
    ("text", "part"),
    [("3:3", np.s_[3:4]), ("2:11,1:2", np.s_[2:12, 1:3]), (":,3:3", np.s_[:, 3:]), ("5:19,:", np.s_[5:])],
)
def test_range_includes_both_ends(compress, text, part):
    save(compress=compress)
    assert_close(read_matrix(f"a.ark:2[{text}]"), read_matrix("a.ark:2")[part], atol=0)


def test_range_may_end_a_little_past_the_last_row():
    save()
    with pytest.warns(FeatpipeWarning, match="past the last"):
        assert len(read_matrix("a.ark:2[10:22]")) == 10


@pytest.mark.parametrize("text", ["0:23", "20:21", "5:4", "-1:3", "0:1,0:4", "3", "", "0:1,0:1,0:1"])
def test_range_that_does_not_fit_is_refused(text):
    save()
    with pytest.raises(DataError, match="does not fit 20 x 4"):
        read_matrix(f"a.ark:2[{text}]")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a \0BFM " + struct.pack("<bibi", 4, 2**31 - 1, 4, 2**31 - 1), "past the limits"),
        (b"a \0BCM " + struct.pack("<ffii", 0, 1, -3, 4), "negative"),
        (b"a \0BFM " + struct.pack("<bibi", 4, 10**7, 4, 80), "cut off"),
        (b"k" * 5000, "longer than the limit"),
        (b"\0BFM ", "single matrix"),
        (b"a RIFF....WAVE", "this is audio"),
        (b"a \0BFV \4\0\0\0\0", "not a vector"),
        ("a [ 1 ]".encode("utf-16"), "UTF-16"),
        (b"a b.ark:2\n", "read it with scp:"),
    ],
    ids=range(9),
)
def test_nonsense_and_mix_ups_are_explained(archive, content, message):
    Path("a.scp").write_bytes(content)
    with pytest.raises(DataError, match=message):
        list(read_table(archive("a.scp")))


def test_a_file_is_named_even_if_its_name_is_a_word_of_the_message():
    Path("data").write_bytes(b"\0BFM " + struct.pack("<bibi", 4, 2, 4, 2))
    with pytest.raises(DataError, match=r"^data: the data is cut off"):
        read_matrix("data")


def test_table_in_place_of_one_matrix_is_explained():
    with pytest.raises(DataError, match="is an archive"):
        read_matrix(f"{GOLDEN}/tables/plain.ark")
    with pytest.raises(OptionError, match="names a table"):
        read_matrix("scp:a.scp")


@pytest.mark.parametrize("options", ["ark", "ark,t"])
@pytest.mark.parametrize(
    ("kind", "values"), [("int", [-5, 10]), ("float", [0.25, 1e6]), ("token", ["x", "é"]), ("tokens", [["x", "y"], []])]
)
def test_small_values_come_back(options, kind, values):
    with write_table(f"{options},scp:a.ark,a.scp", kind) as table:
        table["a"], table["b"] = values
    assert (
        list(read_table("ark:a.ark", kind)) == list(read_table("scp:a.scp", kind)) == [*zip("ab", values, strict=True)]
    )


@pytest.mark.parametrize("given", [speech(0.1), speech(0.1) / np.float32(32768)], ids=["int16", "float"])
def test_audio_comes_back_as_a_pipeline_takes_it(given):
    with write_table("ark:a.ark", "audio") as table:
        table["a"] = given, 8000
    [(_, (samples, rate))] = read_table("ark:a.ark", "audio")
    assert rate == 8000
    assert_close(samples * (32768 if samples.dtype.kind == "f" else 1), speech(0.1), atol=0)


def test_htk_and_sphinx_files_are_read():
    matrix = frames(4, 13)
    Path("a.htk").write_bytes(struct.pack(">iihh", 4, 100000, 52, 9) + matrix.astype(">f4").tobytes())
    Path("a.sphinx").write_bytes(struct.pack("<i", 52) + matrix.tobytes())
    for kind in ("htk", "sphinx"):
        assert_close(open_object(f"a.{kind}", kind).read(), matrix, atol=0)


def test_exception_while_writing_leaves_the_earlier_files():
    save()
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(KeyError), write_table("ark,scp:a.ark,a.scp") as table:
        table["new"] = frames(2, 2)
        raise KeyError
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_commands_inside_an_scp_can_be_refused():
    Path("a.scp").write_text("a touch ran |\n")
    with pytest.raises(DataError, match="allow-commands"):
        list(read_table("scp:a.scp", allow_commands=False))
    assert not Path("ran").exists()


def test_speaker_maps_are_read_in_any_style():
    Path("map").write_bytes("\ufeffa\ts \r\n\r\nb t".encode())
    assert read_utt2spk("ark:map") == {"a": "s", "b": "t"}
    assert read_spk2utt("ark:map") == {"s": "a", "t": "b"}


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_utt2spk, "a s\nb s t\n", "map line 2, b: expected one value"),
        (read_utt2spk, "a s\nb\nc s\n", "map line 2, b: expected one value"),
        (read_utt2spk, "a s\na t\n", "map line 2: a has two speakers"),
        (read_spk2utt, "s a\n\nt b a\n", "map line 3: a stands under both s and t"),
        (read_spk2utt, "s a\ns b\n", "map line 2: the speaker s has a second line"),
    ],
)
def test_ambiguous_speaker_map_is_refused_with_its_line(read, text, message):
    Path("map").write_text(text)
    with pytest.raises(DataError, match=message):
        read("ark:map")


def test_a_failure_that_ready_ran_into_is_raised_even_if_no_entry_is_taken():
    with pytest.raises(DataError, match="status 3"), TableReader("ark:exit 3 |", "matrix") as reader:
        while not reader.ready():
            pass


@pytest.mark.parametrize("content", [b"k \0B\4\2\0\0\0\4\7\0\0\0\4\7\0\0\0", b"k 7 7 9\nl 3\n"])
def test_alignments_given_for_features_are_named(content):
    Path("ali.ark").write_bytes(content)
    with pytest.raises(DataError, match="integers, such as alignments"):
        list(read_table("ark:ali.ark"))
