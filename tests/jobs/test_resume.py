import errno
import itertools
import os
import shlex
import shutil
import signal
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
from commands import PROGRAM, featpipe
from servers import http_server
from signals import assert_close

import featpipe as fp

FLAGS = (
    "run --device=cpu --shards=2 --utt2spk=ark:utt2spk --strict=false --failed-keys=out/failed --write-stats=out/stats"
    " --write-num-frames=ark,t:out/frames --write-utt2dur=ark,t:out/durations"
)
FILES = "scp:wav.scp ark,scp:out/JOB.ark,out/feats.scp fbank cmvn-online"
RESUMED = f"{FLAGS} --resume=true {FILES}"


@pytest.fixture
def whole(corpus, small_batches, monkeypatch):
    """The files of a run that was not interrupted. The folder `out` is then empty."""
    small_batches(16000)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # Or the number of rounds would depend on the threads' timing.
    corpus.list(u01="absent.wav")
    os.mkdir("out")
    featpipe(f"{FLAGS} {FILES}")
    os.rename("out", "whole")
    os.mkdir("out")
    return corpus.files("whole")


def interrupt(rounds, line=RESUMED):
    """Run until the journal has so many more rounds. The next write to it fails."""
    writev, count = os.writev, itertools.count(-1)  # A header comes first.

    def failing(fd, buffers):
        is_journal = any(os.path.samestat(os.fstat(fd), path.stat()) for path in Path().rglob(".*.journal"))
        if is_journal and next(count) == rounds:
            raise OSError(errno.EIO, "interrupted")
        return writev(fd, buffers)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "writev", failing)
        assert "interrupted" in featpipe(line, status=255).stderr


def interrupt_publishing(files, line=RESUMED):
    """Run until so many files have their names."""
    replace, count = os.replace, itertools.count()

    def failing(source, target):
        if next(count) >= files:
            raise OSError(errno.EIO, "interrupted")
        replace(source, target)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "replace", failing)
        assert "interrupted" in featpipe(line, status=255).stderr


@pytest.mark.parametrize("rounds", [[0], [1], [2], [1, 1]])
@pytest.mark.parametrize("threads", [1, 3])
def test_a_resumed_run_gives_the_same_files_and_leaves_no_other(corpus, whole, rounds, threads):
    for count in rounds:
        interrupt(count, line=f"{FLAGS} --resume=true --num-threads={threads} {FILES}")
    assert all(name.startswith(".") for name in os.listdir("out"))
    assert ("finished earlier" in featpipe(RESUMED).stderr) == (rounds != [0])
    assert corpus.files("out") == whole


@pytest.mark.parametrize("published", [1, 2, 6])
def test_a_run_that_died_while_it_published_gives_the_same_files(corpus, whole, published):
    interrupt_publishing(published)
    featpipe(RESUMED)
    assert corpus.files("out") == whole


@pytest.mark.parametrize("name", [".1.ark.journal", ".1.ark.resume", ".2.ark.resume"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.6])
def test_saved_work_that_was_cut_short_is_done_again(corpus, whole, name, kept):
    interrupt(3)
    os.truncate(f"out/{name}", int(kept * os.path.getsize(f"out/{name}")))
    featpipe(RESUMED)
    assert corpus.files("out") == whole


@pytest.mark.parametrize("change", ["seed", "option", "device", "list", "shorter", "audio", "speaker"])
def test_the_work_of_another_job_is_refused_and_a_plain_run_clears_it_away(corpus, whole, change):
    interrupt(3)
    flag = {"seed": "--seed=1", "device": "--device=reference"}.get(change, "")
    files = FILES + " --norm-vars" * (change == "option")
    if change == "list":
        corpus.list(u00="audio/u05.wav", u01="absent.wav")
    elif change == "shorter":
        Path("wav.scp").write_text("u00 audio/u00.wav\n")
    elif change == "audio":
        soundfile.write("audio/u00.wav", corpus.waves["u05"], 16000)
    elif change == "speaker":
        Path("utt2spk").write_text(Path("utt2spk").read_text().replace("u00 A", "u00 D"))
    kept = corpus.files("out")
    assert ".1.ark.journal to start over" in featpipe(f"{FLAGS} {flag} --resume=true {files}", status=255).stderr
    assert corpus.files("out") == kept
    featpipe(f"{FLAGS} {flag} {files}")
    assert sorted(os.listdir("out")) == sorted(whole)


def test_a_folder_of_npy_files_resumes_too(corpus, whole):
    featpipe("run audio npy:all")
    interrupt(3, line="run --resume=true audio npy:out")
    assert "finished earlier" in featpipe("run --resume=true audio npy:out").stderr
    assert corpus.files("out") == corpus.files("all")


@pytest.mark.parametrize("files", ["scp:wav.scp ark:-", "scp:wav.scp ark,f:out.ark", "ark:- ark:out.ark"])
def test_pipes_cannot_be_resumed(corpus, files):
    assert "file" in featpipe(f"run --resume=true {files}", status=255).stderr


def test_after_kill_9_finished_utterances_are_not_read_again(corpus):
    sources = {key: f"echo {key} >> calls; cat audio/{key}.wav |" for key in corpus.keys}
    corpus.list(**sources | {"u12": "if mkdir killed 2>/dev/null; then kill -9 $PPID; fi; cat audio/u12.wav |"})
    words = ["run", "--resume=true", "--num-threads=1", "scp:wav.scp", "ark:out.ark"]
    assert subprocess.run([*PROGRAM, *words], timeout=60).returncode == -signal.SIGKILL
    os.remove("calls")
    featpipe("", *words)
    assert "u00" not in Path("calls").read_text()
    assert Path("out.ark").read_bytes() == featpipe("run scp:wav.scp ark:-").stdout


def cut_up(start=0):
    Path("segments").write_text("".join(f"s{n:02} u09 {start + n / 50} {2 + n / 50}\n" for n in range(12)))


@pytest.mark.parametrize("source", ["scp:wav.scp", "audio"])
@pytest.mark.parametrize("change", ["audio", "segments"])
def test_other_audio_behind_segments_and_other_segments_are_refused(corpus, whole, source, change):
    line = f"run --resume=true --segments=segments {source} ark:out/a.ark"
    cut_up()
    interrupt(3, line=line)
    if change == "audio":  # Of the same size, and within the same second
        soundfile.write("audio/u09.wav", corpus.waves["u09"][::-1], 16000)
    else:
        cut_up(0.5)
    assert "other inputs, from s00 on" in featpipe(line, status=255).stderr


@pytest.mark.parametrize("table", ["scp:cmvn.scp", "ark:cmvn.ark", "'ark:cat cmvn.ark |'"])
def test_other_statistics_in_a_stages_table_are_refused(corpus, whole, table):
    def write(mean):
        with fp.write_table("ark,scp:cmvn.ark,cmvn.scp") as writer:
            for key in corpus.keys:
                writer[key] = np.array([[mean] * 23 + [1.0], [200.0] * 23 + [0.0]])

    line = f"run --resume=true --strict=false scp:wav.scp ark:out/a.ark fbank cmvn --stats={table}"
    write(1.0)
    interrupt(3, line=line)
    write(9.0)
    assert "other options or inputs" in featpipe(line, status=255).stderr
    write(1.0)
    assert "finished earlier" in featpipe(line).stderr


def test_resuming_into_npy_leaves_earlier_files_until_it_succeeds(corpus, whole):
    featpipe("run audio npy:out")
    earlier = {path: path.stat().st_mtime_ns for path in Path("out").glob("u*")}
    interrupt(5, line="run --resume=true audio npy:out")
    assert {path: path.stat().st_mtime_ns for path in Path("out").glob("u*")} == earlier


@pytest.mark.parametrize("lost", ["out/.u02.npy.resume", "out"])
def test_finished_npy_files_that_have_gone_are_made_again(corpus, whole, lost):
    featpipe("run audio npy:all")
    interrupt(5, line="run --resume=true audio npy:out")
    (shutil.rmtree if lost == "out" else os.remove)(lost)
    featpipe("run --resume=true audio npy:out")
    assert corpus.files("out") == corpus.files("all")


@pytest.mark.parametrize("sink", ["ark:out/a.ark", "npy:out"])
@pytest.mark.parametrize(("first", "second"), [(True, True), (True, False), (False, True)])
def test_a_second_job_on_one_output_is_refused_and_harms_nothing(corpus, sink, first, second):
    if sink == "npy:out" and not first:
        sink = "ark,scp:out/a.ark,out/a.scp"  # Plain jobs may share a folder of npy files, as job arrays do.
    os.mkdir("out")
    other = f"{shlex.join(map(str, PROGRAM))} run --resume={second} audio/u00.wav {sink} 2> refusal"
    corpus.list(u05=f"{other}; cat audio/u05.wav |")
    featpipe(f"run --resume={first} scp:wav.scp {sink}")
    assert "another job is writing it" in Path("refusal").read_text()
    assert [key for key, _ in fp.read_table("npy:out" if sink == "npy:out" else "ark:out/a.ark")] == corpus.keys


@pytest.mark.parametrize("name", ["archives", "npy"])
def test_a_journal_of_the_first_release_is_finished(name):
    with tarfile.open(Path(__file__).parents[1] / f"golden/interrupted-{name}.tar.xz") as saved:
        saved.extractall(filter="data")
    line = Path("command").read_text()
    interrupt_publishing(0, line)  # So the journal has lines of both versions.
    assert "finished earlier" in featpipe(line).stderr
    os.rename("out", "resumed")
    os.mkdir("out")
    featpipe(line.replace("--resume=true", ""))
    assert sorted(os.listdir("resumed")) == sorted(os.listdir("out"))
    for table in ["npy:{}"] if name == "npy" else ["ark:{}/1.ark", "ark:{}/2.ark"]:
        resumed, fresh = (dict(fp.read_table(table.format(folder))) for folder in ("resumed", "out"))
        assert list(resumed) == list(fresh)
        assert_close(np.vstack(list(resumed.values())), np.vstack(list(fresh.values())), atol=1e-3)


def test_a_released_journal_is_refused_if_it_took_more_audio_than_a_manifests_duration():
    with tarfile.open(Path(__file__).parents[1] / "golden/interrupted-manifests.tar.xz") as saved:
        saved.extractall(filter="data")
    line = "run --resume=true --device=cpu {0}.jsonl ark:{0}.ark fbank"
    assert "finished earlier" in featpipe(line.format("whole")).stderr
    assert "took all the audio of a" in featpipe(line.format("shorter"), status=255).stderr


def test_an_archive_that_another_interrupted_job_wrote_anew_is_not_trusted(corpus, whole):
    interrupt(3)
    interrupt(12, line="run --resume=true audio ark:out/2.ark fbank --num-mel-bins=80")
    os.remove("out/.2.ark.journal")
    featpipe(RESUMED)
    assert corpus.files("out") == whole


@pytest.mark.parametrize(
    "command",
    [
        "cat 'my audio.wav' |",
        r"cat my\ audio.wav |",
        "cat < a.wav | cat |",
        'sh -c "cat a.wav" |',
        "dd status=none if=$FOLDER/a.wav |",
    ],
)
def test_another_file_behind_a_command_is_refused(corpus, whole, monkeypatch, command):
    monkeypatch.setenv("FOLDER", os.getcwd())
    for name in "a.wav", "my audio.wav":
        shutil.copy("audio/u00.wav", name)
    corpus.list(u00=f"echo >> calls; {command}")
    interrupt(2)
    Path("calls").write_text("A file that the command only writes may change.")
    interrupt(1)
    for name in "a.wav", "my audio.wav":
        soundfile.write(name, corpus.waves["u00"][::-1], 16000)
    assert ".wav, which a command of the list names" in featpipe(RESUMED, status=255).stderr


def after_a_restart(monkeypatch):
    """Linux has another boot id each time that it starts."""
    read = Path.read_text
    monkeypatch.setattr(Path, "read_text", lambda path: "another" if path.name == "boot_id" else read(path))


def test_after_a_power_cut_only_work_that_was_forced_to_the_disk_counts(corpus, monkeypatch):
    kills = "if mkdir killed 2>/dev/null; then kill -9 $PPID; fi; cat audio/u12.wav |"
    corpus.list(u12=kills)
    words = ["run", "--resume=true", "--num-threads=1", "scp:wav.scp", "ark:out.ark"]
    assert subprocess.run([*PROGRAM, *words], timeout=60).returncode == -signal.SIGKILL
    with open(".out.ark.resume", "r+b") as archive:  # The size and the end have reached the disk, but not this block.
        archive.write(bytes(4096))
    after_a_restart(monkeypatch)
    assert "finished earlier" not in featpipe("", *words).stderr
    assert Path("out.ark").read_bytes() == featpipe("run scp:wav.scp ark:-").stdout


def test_a_job_that_fails_keeps_its_work_for_another_machine(corpus, whole, monkeypatch):
    interrupt(3)
    after_a_restart(monkeypatch)
    assert "finished earlier" in featpipe(RESUMED).stderr
    assert corpus.files("out") == whole


def test_what_was_left_out_or_repeated_stays_so(corpus, whole):
    Path("wav.scp").write_text("u00 audio/u00.wav\n" + Path("wav.scp").read_text())
    line = "run --resume=true --strict=false --min-duration=0.3 scp:wav.scp npy:out"
    interrupt(5, line=line)
    assert "9 done, 2 skipped, 4 left out" in featpipe(line).stderr
    assert Path("out/u00.npy").exists()


@pytest.fixture
def served(corpus, whole):
    """Two tar shards of the corpus, behind a URL that is signed."""
    pytest.importorskip("fsspec"), pytest.importorskip("aiohttp")
    for number, keys in enumerate([corpus.keys[:7], corpus.keys[7:]]):
        with tarfile.open(f"{number}.tar", "w") as shard:
            for key in keys:
                shard.add(f"audio/{key}.wav", f"{key}.wav")
    with http_server() as server:
        yield server.url + "/{0..1}.tar?signature="


def test_shards_on_a_server_resume_under_a_new_signature_and_no_journal_keeps_one(corpus, served):
    interrupt(3, line=f"run --resume=true {served}secret ark:out/a.ark")
    assert not any(b"secret" in data for data in corpus.files("out").values())
    assert "finished earlier" in featpipe(f"run --resume=true {served}other ark:out/a.ark").stderr
    assert Path("out/a.ark").read_bytes() == featpipe("run audio ark:-").stdout


def test_a_shard_that_was_replaced_on_its_server_is_refused(corpus, served):
    interrupt(3, line=f"run --resume=true {served}x ark:out/a.ark")
    os.replace(shutil.copy("0.tar", "new.tar"), "0.tar")
    assert "other inputs" in featpipe(f"run --resume=true {served}x ark:out/a.ark", status=255).stderr


def test_a_cluster_reads_shards_from_a_server(corpus, served):
    pytest.importorskip("distributed")
    featpipe(f"run --device=cpu --scheduler=local --shards=2 {served}x ark,scp:out/JOB.ark,out/scp")
    assert featpipe("copy-feats scp:out/scp ark:-").stdout == featpipe("run --device=cpu audio ark:-").stdout


def test_another_recording_behind_the_command_of_segments_is_refused(corpus, whole):
    corpus.list(u09="cat audio/u09.wav |")
    cut_up()
    interrupt(3, line=(line := "run --resume=true --segments=segments scp:wav.scp ark:out/a.ark"))
    soundfile.write("audio/u09.wav", corpus.waves["u09"][::-1], 16000)
    assert "another audio/u09.wav" in featpipe(line, status=255).stderr
