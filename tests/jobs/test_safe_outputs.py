"""With default settings, no job destroys a file, mixes its output with another's, or counts a loss as done."""

import os
import signal
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
from commands import PROGRAM, featpipe, save
from signals import frames

import featpipe as fp


def keys_of(rspecifier):
    return [key for key, _ in fp.read_table(rspecifier)]


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("second", ["b.tar", "b.json", "b.list", "audio/u01.wav"])
def test_statistics_never_overwrite_the_second_match_of_a_pattern(corpus, second):
    with tarfile.open("b.tar", "w") as shard:
        shard.add("audio/u01.wav")
    Path("b.json").write_text('{"audio_filepath": "audio/u01.wav"}\n')
    Path("b.list").write_text("audio/u01.wav\n")
    before = contents()
    assert "only one INPUT" in featpipe(f"compute-stats audio/u00.wav {second}", status=1).stderr
    assert contents() == before


@pytest.mark.parametrize("name", ["global.stats", "cmvn.json", "stats.npz", "am.mvn"])
def test_statistics_replace_earlier_statistics(corpus, name):
    featpipe(f"compute-stats audio/u00.wav {name}")
    earlier = Path(name).read_bytes()
    featpipe(f"compute-stats audio/u01.wav {name}")
    assert Path(name).read_bytes() != earlier


@pytest.fixture
def features():
    """Of a, b and c, of which b has no speaker, no frame to paste and a NaN."""
    save("first.ark", a=frames(9, 3), b=np.full((9, 3), np.nan), c=frames(9, 3))
    save("other.ark", a=frames(9, 2), c=frames(9, 2))
    featpipe("copy-feats ark:first.ark ark,scp:f.ark,f.scp")
    featpipe("copy-feats ark:first.ark npy:folder")
    os.symlink("f.ark", "link.ark")


@pytest.mark.parametrize(
    "line",
    [
        "run --strict=false scp:f.scp ark,scp:f.ark,f.scp cmvn",
        "run scp:f.scp ark:f.ark cmvn",
        "run scp:f.scp ark,scp:new.ark,f.scp cmvn",
        "run ark:link.ark ark:f.ark cmvn",
        "run 'ark:cat f.ark |' ark:f.ark cmvn",
        "run 'scp:sort f.scp |' ark:f.ark cmvn",
        "run npy:folder npy:folder cmvn",
        "copy-feats --compress=true ark:f.ark ark:f.ark",
        "paste-feats ark:f.ark ark:other.ark ark:f.ark",
        "paste-feats ark:first.ark ark:other.ark ark:other.ark",
    ],
)
def test_a_job_that_skips_does_not_replace_its_own_input(features, line):
    before = contents()
    assert "would lose what was skipped" in featpipe(line, status=1).stderr
    assert contents() == before


def test_nor_an_input_that_the_shell_redirects(features):
    with open("f.ark", "rb") as archive:
        done = subprocess.run([*PROGRAM, "run", "--strict=false", "ark:-", "ark:f.ark", "cmvn"], stdin=archive)
    assert done.returncode == 1 and keys_of("ark:f.ark") == ["a", "b", "c"]


def test_an_input_is_replaced_if_nothing_is_skipped_and_another_file_in_any_case(features):
    featpipe("run ark:other.ark ark:other.ark deltas")
    assert [rows.shape for _, rows in fp.read_table("ark:other.ark")] == [(9, 6)] * 2
    featpipe("run --strict=false ark:first.ark ark:f.ark cmvn")
    assert keys_of("ark:f.ark") == ["a", "c"]


def test_an_input_is_never_written_in_place(features):
    before = contents()
    assert "is an input too" in featpipe("copy-feats scp:f.scp ark,f:f.ark", status=255).stderr
    assert contents() == before


@pytest.mark.parametrize("sink", ["ark,scp:out.ark,out.scp", "npy:out"])
def test_a_file_is_on_the_disk_before_it_replaces_another_and_only_then(corpus, monkeypatch, sink):
    synced, fsync, replace = set(), os.fsync, os.replace
    monkeypatch.setattr(os, "fsync", lambda fd: (synced.add(os.fstat(fd).st_ino), fsync(fd)))
    renamed = {}

    def noting(source, target):
        renamed[Path(target).name] = os.stat(source).st_ino in synced
        replace(source, target)

    monkeypatch.setattr(os, "replace", noting)
    for is_replacing in False, True:
        featpipe(f"run audio/u00.wav {sink}")
        renamed.pop(".featpipe.json", None)
        assert set(renamed.values()) == {is_replacing}


def test_a_repeated_key_is_skipped_in_run_and_in_python(corpus):
    Path("wav.scp").write_text("a audio/u00.wav\nb audio/u01.wav\nb audio/u03.wav\na audio/u04.wav\n")
    done = featpipe("run --shards=2 scp:wav.scp ark,scp:JOB.ark,out.scp", status=1)
    assert "skipped b: wav.scp line 3" in done.stderr and "--path-keys" in done.stderr
    assert {key: len(rows) for key, rows in fp.read_table("scp:out.scp")} == {"a": 58, "b": 29}
    with pytest.warns(fp.FeatpipeWarning), pytest.raises(fp.DataError, match="1 skipped"):
        list(fp.Pipeline([fp.Fbank()]).read("scp:wav.scp", shard=(1, 2)))


def test_a_tool_writes_a_repeated_key_as_kaldi_does_unless_it_is_strict(corpus):
    Path("wav.scp").write_text("a audio/u00.wav\na audio/u01.wav\n")
    assert "stands more than once" in featpipe("compute-fbank-feats scp:wav.scp ark:out.ark").stderr
    assert keys_of("ark:out.ark") == ["a", "a"]
    featpipe("compute-fbank-feats --strict=true scp:wav.scp ark:out.ark", status=1)
    assert keys_of("ark:out.ark") == ["a"]


@pytest.mark.parametrize(
    "line", ["run audio npy:out mfcc", "run --seed=1 audio npy:out fbank", "copy-feats ark:- npy:out"]
)
def test_an_npy_folder_refuses_another_pipeline_before_any_work(corpus, line):
    featpipe("run audio/u00.wav npy:out fbank")
    featpipe("run audio/u01.wav npy:out fbank")
    before = contents()
    assert "another pipeline" in featpipe(line, status=255).stderr
    assert contents() == before and keys_of("npy:out") == ["u00", "u01"]


@pytest.mark.parametrize("removed", ["u00.npy", ".featpipe.json"])
def test_a_folder_that_is_emptied_or_records_no_pipeline_is_taken(corpus, removed):
    featpipe("run audio/u00.wav npy:out fbank")
    os.remove(f"out/{removed}")
    featpipe("run audio/u01.wav npy:out mfcc")
    featpipe("run audio/u01.wav npy:out fbank", status=255)


def test_a_record_of_a_later_version_is_refused(corpus):
    featpipe("run audio/u00.wav npy:out")
    Path("out/.featpipe.json").write_text('{"version": 2}')
    assert "later version" in featpipe("run audio/u00.wav npy:out", status=255).stderr


def test_a_skipped_key_loses_its_old_file_and_no_other_key_does(corpus):
    featpipe("run audio npy:out")
    lines = ["u00 audio/u00.wav", "u00 absent.wav", "u01 absent.wav", "a/b audio/u00.wav", "a%2Fb absent.wav"]
    Path("wav.scp").write_text("\n".join(lines))
    featpipe("run scp:wav.scp npy:out", status=1)
    assert sorted(path.stem for path in Path("out").glob("*.npy")) == ["a%2Fb", "u00", *corpus.keys[2:]]


def test_a_job_that_fails_leaves_none_of_its_npy_files(corpus):
    corpus.list(u13="absent.wav")
    featpipe("compute-fbank-feats scp:wav.scp npy:out", status=255)
    assert not os.path.exists("out")


def test_shards_left_over_from_a_wider_job_are_refused_before_any_work(corpus):
    featpipe("run --shards=11 audio ark:JOB.ark")
    os.remove("3.ark")
    before = contents()
    assert "4.ark to 11.ark" in featpipe("run --shards=2 audio ark:JOB.ark", status=255).stderr
    assert contents() == before
    featpipe("run --shards=12 audio ark:JOB.ark")


@pytest.mark.parametrize("command", ["run", "compute-fbank-feats --strict=true"])
def test_a_least_duration_is_a_filter_and_no_failure(corpus, command):
    done = featpipe(f"{command} --min-duration=2 --failed-keys=failed scp:wav.scp ark:out.ark")
    assert "2 done, 0 skipped, 12 left out" in done.stderr and ("WARNING" in done.stderr) == (command != "run")
    assert keys_of("ark:out.ark") == ["u03", "u09"] and not Path("failed").read_text()
    assert "no output is written" in featpipe(f"{command} --min-duration=9 scp:wav.scp ark:out.ark", status=1).stderr
    assert keys_of("ark:out.ark") == ["u03", "u09"]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_reader_that_began_before_a_fork_refuses_in_the_child_and_goes_on_in_the_parent(corpus):
    batches = fp.Pipeline([fp.Fbank()], device="cpu").read("audio", batch_seconds=1)
    keys = next(batches)[0]
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            next(batches)
        except fp.OptionError:
            os._exit(7)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    assert keys + [key for own, _ in batches for key in own] == corpus.keys


@pytest.mark.parametrize("words", ["ark:f.ark ark:f.ark deltas", "--raw=s16le 'cat f.ark |' ark:f.ark fbank"])
def test_a_stream_never_writes_over_its_input(features, words):
    before = Path("f.ark").read_bytes()
    assert "is an input too" in featpipe(f"stream {words}", status=255).stderr
    assert Path("f.ark").read_bytes() == before


def test_an_empty_input_replaces_nothing_unless_the_job_is_not_strict(features):
    featpipe("compute-stats --strict=false ark:f.ark g.stats deltas")
    before = Path("f.ark").read_bytes(), Path("g.stats").read_bytes()
    Path("empty.scp").touch()
    for line in "run scp:empty.scp ark:f.ark deltas", "compute-stats scp:empty.scp g.stats deltas":
        assert "nothing was done; no output is written" in featpipe(line, status=1).stderr
    assert (Path("f.ark").read_bytes(), Path("g.stats").read_bytes()) == before
    featpipe("add-deltas scp:empty.scp ark:f.ark")
    assert not Path("f.ark").read_bytes()


@pytest.fixture
def directory(corpus):
    os.mkdir("d")
    for name, source in ("wav.scp", "wav.scp"), ("utt2spk", "utt2spk"), ("text", "utt2spk"), ("utt2dur", "utt2spk"):
        Path("d", name).write_bytes(Path(source).read_bytes())
    Path("segments").write_text("a u03 0 1\n")
    featpipe("wav-copy 'scp:head -6 wav.scp |' ark,scp:wav.ark,listed.scp")
    featpipe("compute-stats scp:wav.scp g.stats fbank")
    return lambda: {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "words",
    [
        "--write-field=text=ark,t:d/text d ark:out.ark",
        "--write-field=speaker=ark,t:d/utt2spk 'd*' ark:out.ark",
        "--failed-keys=d/wav.scp d ark:out.ark",
        "d ark,scp:out.ark,d/wav.scp",
        "audio/u00.wav ark:audio/u00.wav",
        "--write-stats=audio/u01.wav 'audio/u0{0,1}.wav' ark:out.ark",
        "--key-prefix=sp- scp:listed.scp ark:wav.ark speed --factor=0.9",
        "--segments=segments scp:wav.scp ark,scp:out.ark,wav.scp",
    ],
)
def test_only_a_table_that_keeps_its_keys_may_be_replaced_by_the_job_that_reads_it(directory, words):
    before = directory()
    assert "is an input too" in featpipe(f"run {words}", status=255).stderr
    assert directory() == before


@pytest.mark.parametrize(
    "words",
    [
        "scp:listed.scp ark:wav.ark speed --factor=0.9",
        "scp:wav.scp ark:wav.ark noise --noises=scp:listed.scp",
        "--write-stats=g.stats scp:wav.scp ark:out.ark fbank cmvn --stats=g.stats",
    ],
)
def test_a_job_that_leaves_utterances_out_does_not_replace_what_it_or_its_stages_read(directory, words):
    before = directory()
    assert "would lose" in featpipe(f"run --min-duration=0.3 {words}", status=1).stderr
    assert directory() == before


def test_an_earlier_output_that_a_pattern_matches_is_no_input(corpus):
    for _ in range(2):
        featpipe("run 'audio/*' ark,scp:audio/feats.ark,audio/feats.scp")


def test_a_data_directory_gets_new_side_outputs_and_a_hint_at_its_speakers(directory):
    line = "run --min-duration=0.3 --write-utt2dur=ark,t:d/utt2dur {} d ark,scp:d/feats.ark,d/feats.scp"
    assert "--speaker-field=speaker" in featpipe(line.format("")).stderr
    assert "--speaker-field" not in featpipe(line.format("--speaker-field=speaker")).stderr
    assert Path("d/utt2dur").read_text().startswith("u00 0.6")


def test_a_folder_as_the_output_gets_advice_that_works(corpus):
    assert "npy:out/" in featpipe("run audio out/", status=255).stderr
    featpipe("run audio npy:out/")


@pytest.mark.parametrize("line", ["copy-feats scp:part.scp ark:all.ark", "run scp:part.scp ark:all.ark deltas"])
def test_an_archive_is_not_replaced_by_the_part_of_it_that_an_scp_lists(line):
    with fp.write_table("ark,scp:all.ark,all.scp") as table:
        table["a"], table["b"] = frames(3, 2), frames(4, 2)
    Path("part.scp").write_text(Path("all.scp").read_text().splitlines(True)[0])
    before = contents()
    assert "does not list" in featpipe(line, status=1).stderr
    assert contents() == before
    featpipe(line.replace("part.scp", "all.scp"))
    assert keys_of("ark:all.ark") == ["a", "b"]


@pytest.mark.parametrize("line", ["copy-feats {} ark:all.ark ark:out.ark", "run {} ark:all.ark ark:out.ark deltas"])
def test_the_list_of_failed_keys_never_replaces_an_input(line):
    with fp.write_table("ark:all.ark") as table:
        table["a"] = frames(3, 2)
    before = contents()
    assert "--failed-keys would destroy" in featpipe(line.format("--failed-keys=all.ark"), status=255).stderr
    assert contents() == before
