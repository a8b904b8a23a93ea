import os
import stat
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from featpipe.errors import DataError, OptionError, OutputError
from featpipe.io.files.output import ConsumerGone
from featpipe.io.files.transaction import Outputs

LARGE = bytes(range(256)) * 8192  # More than a pipe or the buffer holds


def files(folder="."):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def write(name, *buffers, **options):
    with Outputs() as outputs:
        outputs.open(name, **options).write(*buffers)


def write_and_fail(name, *buffers, **options):
    with pytest.raises(KeyboardInterrupt), Outputs() as outputs:
        outputs.open(name, **options).write(*buffers)
        raise KeyboardInterrupt


@pytest.mark.parametrize("durable", [False, True])
def test_files_appear_together_at_the_end(durable):
    Path("a").write_bytes(b"old")
    with Outputs(durable=durable) as outputs:
        outputs.open("a").write(LARGE)
        outputs.open("b").write(b"new")
        assert Path("a").read_bytes() == b"old"
        assert not os.path.exists("b")
    assert files() == {"a": LARGE, "b": b"new"}


def test_an_exception_leaves_the_folder_as_it_was():
    Path("a").write_bytes(b"old")
    write_and_fail("a", LARGE)
    assert files() == {"a": b"old"}


@pytest.mark.parametrize("failing", ["/dev/full", "| exit 3"])
def test_an_output_that_fails_at_the_very_end_keeps_the_others_from_appearing(failing):
    if failing == "/dev/full" and not os.path.exists(failing):
        pytest.skip("needs /dev/full")
    with pytest.raises(OutputError, match=r"No space|status 3"), Outputs() as outputs:
        outputs.open("a").write(b"new")
        outputs.open(failing).write(b"x")
    assert files() == {}


@pytest.mark.parametrize("interrupted", [False, True])
def test_an_index_is_never_beside_an_archive_of_another_run(monkeypatch, interrupted):
    for name in ("scp", "ark"):
        Path(name).write_bytes(b"old")
    seen, replace = [], os.replace

    def watched(source, target):
        replace(source, target)
        seen.append((files().get("ark"), files().get("scp")))
        if interrupted and len(seen) == 1:
            raise SystemExit

    monkeypatch.setattr(os, "replace", watched)
    try:
        with Outputs() as outputs:
            outputs.open("scp", index=True).write(b"new")
            outputs.open("ark").write(b"new")
    except SystemExit:
        assert interrupted
    assert seen == [(b"new", None), (b"new", b"new")]


def test_an_index_goes_down_a_pipe_only_once_the_archive_is_there():
    with Outputs() as outputs:
        outputs.open("| head -c 1 > /dev/null; cat ark > seen; cat > /dev/null", index=True).write(LARGE)
        outputs.open("ark").write(b"new")
    assert files()["seen"] == b"new"


def test_thousands_of_buffers_survive_short_writes(monkeypatch):
    writev = os.writev
    monkeypatch.setattr(os, "writev", lambda fd, buffers: writev(fd, [b"".join(buffers)[:10007]]))
    buffers = [np.full((n % 7, 5), n, ">f4") for n in range(3000)]
    write("a", b"head", *buffers)
    assert files()["a"] == b"head" + b"".join(buffer.tobytes() for buffer in buffers)


def test_a_file_goes_through_a_link_and_gets_the_permissions_of_the_umask():
    os.mkdir("disk")
    os.symlink("disk/real", "link")
    before = os.umask(0o027)
    try:
        write("link", b"new")
    finally:
        os.umask(before)
    assert (os.readlink("link"), files("disk")) == ("disk/real", {"real": b"new"})
    assert stat.S_IMODE(os.stat("link").st_mode) == 0o640


def test_the_longest_name_can_be_written():
    write("n" * 255, b"new")
    assert files() == {"n" * 255: b"new"}


def test_a_descriptor_that_the_shell_opened_is_appended_to():
    with open("log", "ab", buffering=0) as log:
        log.write(b"old ")
        write(f"/dev/fd/{log.fileno()}", b"new")
    assert files() == {"log": b"old new"}


def test_a_non_blocking_pipe_takes_everything():
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    thread = threading.Thread(target=write, args=(f"/dev/fd/{writing}", LARGE))
    thread.start()
    with open(reading, "rb") as pipe:
        assert pipe.read(len(LARGE)) == LARGE
    thread.join()
    os.close(writing)


def test_a_reader_that_leaves_is_told_apart_from_a_command_that_does():
    reading, writing = os.pipe()
    os.close(reading)
    with pytest.raises(ConsumerGone):
        write(f"/dev/fd/{writing}", b"x")
    os.close(writing)
    with pytest.raises(OutputError, match="'true' ended before") as caught:
        write("| true", LARGE)
    assert not isinstance(caught.value, ConsumerGone)


def test_a_command_cannot_take_a_failed_job_for_a_finished_one():
    write_and_fail("| cat > /dev/null; touch finished", LARGE)
    assert files() == {}


def test_commands_can_be_refused():
    with pytest.raises(DataError, match="allow-commands"), Outputs(allow_commands=False) as outputs:
        outputs.open("| touch ran")
    assert files() == {}


def test_writing_in_place_replaces_the_earlier_file_only_when_there_is_something_to_write():
    Path("a").write_bytes(b"old")
    write_and_fail("a", in_place=True)
    assert files() == {"a": b"old"}
    write_and_fail("a", LARGE, in_place=True)
    assert files() == {"a": LARGE}


def test_a_resumable_file_goes_on_from_an_offset():
    write_and_fail("a", LARGE, resume_at=0)
    with pytest.raises(OutputError, match="cannot resume"):
        write("a", resume_at=len(LARGE) + 1)
    write("a", b"end", resume_at=5)
    assert files() == {"a": LARGE[:5] + b"end"}


def test_what_a_killed_job_left_is_cleared_and_a_running_job_is_left_alone():
    Path(".a.partial").write_bytes(b"left behind")
    with Outputs() as outputs:
        outputs.open("a").write(b"first")
        with pytest.raises(OutputError, match="another job"):
            write("a", b"second")
    assert files() == {"a": b"first"}


def test_one_file_cannot_be_two_outputs():
    with pytest.raises(OptionError, match="twice"), Outputs() as outputs:
        outputs.open("a")
        outputs.open("./a")


@pytest.mark.parametrize(("name", "cause"), [("absent/a", "No such"), (".", "directory"), ("new/", "folder")])
def test_a_name_that_cannot_be_written_is_refused_at_once(name, cause):
    with pytest.raises(OutputError, match=f"cannot write {name}: .*{cause}"):
        Outputs().open(name)


@pytest.mark.parametrize("first", [None, 0])
@pytest.mark.parametrize("second", [None, 0])
def test_a_second_writer_is_refused_whether_or_not_either_resumes(first, second):
    with Outputs() as outputs:
        outputs.open("a", resume_at=first).write(LARGE)
        with pytest.raises(OutputError, match="another job"):
            write("a", b"other", resume_at=second)
    assert files() == {"a": LARGE}


def test_the_lock_lasts_until_the_file_has_its_name(monkeypatch):
    replace = os.replace

    def racing(*names):
        with pytest.raises(OutputError, match="another job"):
            Outputs().open("a")
        replace(*names)

    monkeypatch.setattr(os, "replace", racing)
    write("a", b"first")
    assert files() == {"a": b"first"}


def test_a_closed_file_that_another_job_took_over_is_not_published():
    other = Outputs()
    with pytest.raises(OutputError, match="another job"), Outputs() as outputs:
        outputs.open("a").close()
        os.utime(".a.partial", (0, 0))
        other.open("a").write(b"other")
    other.publish()
    assert files() == {"a": b"other"}


def test_a_file_that_grows_in_place_is_not_replaced_by_another_process():
    script = "from featpipe.io.files.transaction import Outputs; Outputs().open('a')"
    with Outputs() as outputs:
        outputs.open("a", in_place=True).write(LARGE)
        done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "another job" in done.stderr and files() == {"a": LARGE}


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
@pytest.mark.parametrize("resume_at", [None, 0])
def test_a_replaced_file_keeps_its_permissions(mode, resume_at):
    Path("a").touch()
    os.chmod("a", mode)
    write("a", b"new", resume_at=resume_at)
    assert stat.S_IMODE(os.stat("a").st_mode) == mode
