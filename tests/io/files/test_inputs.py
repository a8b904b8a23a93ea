import contextlib
import os
import select
from pathlib import Path

import pytest

from featpipe.errors import DataError, OptionError, OutputError
from featpipe.io import limits
from featpipe.io.files import commands
from featpipe.io.files.input import open_input
from featpipe.io.files.lines import read_lines, words
from featpipe.io.files.spool import Spool
from featpipe.io.formats.config import read_config


def contents(store):
    data = bytearray(len(store))
    store.read_into(data, 0)
    return data


@pytest.mark.parametrize("name", ["data", "cat data |", "longer:3"])
def test_any_mix_of_reads_sees_every_byte_once(name, rng):
    data = rng.bytes(600_000)
    Path("data").write_bytes(data)
    Path("longer").write_bytes(b"key" + data)
    taken = []
    with open_input(name) as source:
        origin = source.tell()
        while (at := source.tell() - origin) < len(data):
            size = int(2 ** rng.uniform(0, 17))
            expected = data[at : at + size]
            match rng.integers(4):
                case 0:
                    assert source.peek(size) == source.read(size) == expected
                case 1:
                    space = bytearray(size)
                    assert space[: source.readinto(space)] == expected
                case 2:
                    assert source.skip(size) == len(expected)
                case 3:
                    taken.append((source.take(size), expected))
            assert source.tell() - origin == at + len(expected)
    assert taken
    assert all(contents(store) == expected for store, expected in taken)


def test_name_that_only_looks_like_an_offset_is_a_file():
    Path("12:30").write_bytes(b"noon")
    with open_input("12:30") as source:
        assert source.read(9) == b"noon"


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent", "cannot open absent"), (".", "folder"), ("a\0b", "cannot open"), ("| cat", "ends with |")],
)
def test_what_cannot_be_read_is_named(name, message):
    with pytest.raises(DataError, match=message):
        open_input(name)


def test_file_that_shrinks_under_an_entry_is_an_error():
    Path("data").write_bytes(bytes(100))
    with open_input("data") as source:
        store = source.take()
    os.truncate("data", 50)
    with pytest.raises(DataError, match="became shorter"):
        contents(store)


@pytest.mark.parametrize(("ending", "message"), [("exit 3", "status 3"), ("kill -9 $$", "signal 9")])
def test_command_that_fails_after_its_last_byte_is_an_error(ending, message):
    with pytest.raises(DataError, match=message), open_input(f"printf abc; {ending} |") as source:
        assert source.read(3) == b"abc"


def test_command_that_dies_because_we_stopped_reading_has_not_failed():
    with open_input("yes; exit 1 |") as source:
        assert source.read(2) == b"y\n"


def test_commands_can_be_refused():
    with pytest.raises(DataError, match="allow-commands"):
        open_input("touch ran |", allow_commands=False)
    assert not Path("ran").exists()


@pytest.mark.parametrize("end", [lambda source: source.abort(), lambda source: commands.kill_all()])
def test_everything_that_a_command_started_is_ended(end):
    os.mkfifo("alive")
    with open(os.open("alive", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as alive:
        source = open_input("exec 9> alive; (echo; sleep 60) | cat |")
        assert source.read(1) == b"\n"
        assert not select.select([alive], [], [], 0)[0]
        end(source)
        assert select.select([alive], [], [], 10)[0]
        source.abort()


@pytest.mark.parametrize(
    "text", ["a x y\nb z\n", "\ufeffa x y\r\nb z\r\n", "\n a\tx y \t\n\n \nb z", "\ufeffa x y\n\ufeffb z\n"]
)
def test_style_of_a_text_file_changes_nothing(text):
    Path("list").write_bytes(text.encode())
    assert [words(line, 1) for _, line in read_lines("list")] == [["a", "x y"], ["b", "z"]]


def test_lines_keep_their_numbers_across_reads():
    Path("list").write_text("".join(f"{number}\n\n" for number in range(1, 60_000, 2)))
    assert [(number, int(line)) for number, line in read_lines("cat list |")] == [(n, n) for n in range(1, 60_000, 2)]


def test_only_ascii_space_splits_words():
    assert words("no\u00a0break\u3000here\x85 b") == ["no\u00a0break\u3000here\x85", "b"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a b\n".encode("utf-16"), "list is UTF-16"),
        ("a b\n".encode("utf-16-be"), "list line 1: .*UTF-16"),
        (b"a b\nc d\re f\r", "list line 2: a carriage return"),
        (b"a \0BFM ", "read it with ark:"),
    ],
)
def test_ambiguous_text_is_refused_with_its_place(content, message):
    Path("list").write_bytes(content)
    with pytest.raises(DataError, match=message):
        list(read_lines("list"))


def test_an_endless_line_is_refused():
    with pytest.raises(DataError, match="line 2 is longer than the limit"):
        list(read_lines("echo a; cat /dev/zero |"))


def test_config_gives_flags_with_their_places():
    Path("a.conf").write_text("# Comment\n\n  --compress  # --compress=false\n--low_freq = 40\t#\r\n")
    assert read_config("a.conf") == [("a.conf line 3", "--compress"), ("a.conf line 4", "--low_freq=40")]


@pytest.mark.parametrize("line", ["dither=0", "--dither 0", "--", "--=1"])
def test_config_line_that_is_no_flag_is_refused(line):
    Path("a.conf").write_text(f"--a=1\n{line}\n")
    with pytest.raises(OptionError, match=r"a\.conf line 2"):
        read_config("a.conf")


def test_spool_moves_to_a_file_that_has_no_name(monkeypatch, tmp_path, rng):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    parts = [rng.bytes(size) for size in (600, 0, limits.SPOOL_MEMORY_BYTES, 5000)]
    with Spool() as spool:
        for count, part in enumerate(parts, 1):
            spool.write(part)
            assert contents(spool) == b"".join(parts[:count])
        assert os.listdir() == []


def test_small_spool_can_be_had_as_a_file():
    with Spool() as spool:
        spool.write(b"abc")
        assert os.pread(spool.as_file().fd, 9, 0) == b"abc"


def test_spool_without_room_says_what_to_set(monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", "absent")
    with pytest.raises(OutputError, match="TMPDIR"):
        Spool().write(bytes(limits.SPOOL_MEMORY_BYTES + 1))


def test_a_command_shares_standard_input_only_when_we_do_not_read_it():
    def output_of(command):
        with open_input(command) as source:
            return source.read(99)

    with contextlib.ExitStack() as stack:
        (theirs, ours), saved = os.pipe(), os.dup(0)
        for fd in (theirs, saved):
            stack.callback(os.close, fd)
        stack.callback(os.dup2, saved, 0)
        os.dup2(theirs, 0)
        os.write(ours, b"a list")
        os.close(ours)
        with open_input("-"):
            assert output_of("cat |") == b""
        assert output_of("cat |") == b"a list"


def test_commands_start_without_posix_spawn_and_keep_inherited_descriptors(monkeypatch):
    """conda-forge's Python cannot start a new session with posix_spawn."""
    monkeypatch.delattr(os, "posix_spawn")
    Path("data").write_text("abc")
    with open("data") as file:
        os.set_inheritable(file.fileno(), True)
        with open_input(f"cat /dev/fd/{file.fileno()} |") as source:
            assert source.read(9) == b"abc"
