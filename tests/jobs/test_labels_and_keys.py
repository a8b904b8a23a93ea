"""What a job writes beside its features, and under which keys: the same alone, resumed and on a cluster."""

import json
import os
import tarfile
from pathlib import Path

import pytest
from commands import featpipe

import featpipe as fp

TEXTS = {"u00": "größer als  eins", "u01": "two\nlines", "u03": "", "u04": "全角\u3000空白", "u09": 7}
JOB = (
    "run --device=cpu --shards=2 --key-prefix=sp- --write-field=text=ark,t:out/text --speaker-field=who"
    " --write-field=who=ark,t:out/utt2spk --write-num-frames=ark,t:out/frames train.jsonl ark,scp:out/JOB.ark,out/scp"
)


def manifest(texts):
    lines = [{"audio_filepath": f"audio/{key}.wav", "text": text, "who": key[-1]} for key, text in texts.items()]
    Path("train.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


@pytest.fixture
def whole(corpus, small_batches):
    small_batches()
    manifest(TEXTS)
    os.mkdir("out")
    featpipe(JOB)
    return corpus.files("out")


def test_every_output_has_the_prefix_and_a_label_has_one_line(corpus, whole):
    lines = [line.rstrip(" ") for line in whole["text"].decode().split("\n")]
    assert lines == ["sp-u00 größer als eins", "sp-u01 two lines", "sp-u03", "sp-u04 全角\u3000空白", "sp-u09 7", ""]
    assert dict(fp.read_table("ark:out/utt2spk", "token")) == {f"sp-{key}": key[-1] for key in TEXTS}
    featpipe("run --device=cpu --speaker-field=who train.jsonl ark:plain.ark")
    plain = {f"sp-{key}": rows for key, rows in fp.read_table("ark:plain.ark")}
    assert dict(fp.read_table("ark:out/frames", "int")) == {key: len(rows) for key, rows in plain.items()}
    assert {key: x.tobytes() for key, x in fp.read_table("scp:out/scp")} == {k: x.tobytes() for k, x in plain.items()}
    assert [key for key, _ in fp.read_table("ark:out/1.ark")] == ["sp-u00", "sp-u03", "sp-u09"]


def test_an_utterance_without_the_field_is_in_no_output(corpus, whole):
    manifest(TEXTS | {"u01": None})
    assert "skipped u01: train.jsonl line 2: it has no field text" in featpipe(JOB, status=1).stderr
    assert not any(b"sp-u01" in data for data in corpus.files("out").values())


def test_a_resumed_job_keeps_its_labels_and_refuses_others(corpus, whole):
    featpipe(f"{JOB} --resume=true --write-utt2dur='ark,t:| cat >/dev/null; exit 1'", status=255)
    manifest(TEXTS | {"u00": "other words"})
    assert "other inputs" in featpipe(f"{JOB} --resume=true", status=255).stderr
    manifest(TEXTS)
    assert "other options" in featpipe(f"{JOB} --resume=true --key-prefix=x", status=255).stderr
    assert "finished earlier" in featpipe(f"{JOB} --resume=true").stderr
    assert corpus.files("out") == whole


def test_a_cluster_writes_the_same_labels_and_keys(corpus, whole):
    distributed = pytest.importorskip("distributed")
    os.rename("out", "alone")
    os.mkdir("out")
    places = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **places) as cluster:
        featpipe(f"{JOB} --scheduler={cluster.scheduler_address}")
    assert corpus.files("out") == whole


@pytest.mark.parametrize(
    "flag", ["--write-field=text", "--write-field=ark:text", "--write-field=text=out", "'--key-prefix=a b'"]
)
def test_a_malformed_flag_is_refused(corpus, flag):
    assert flag.strip("'").partition("=")[0] in featpipe(f"run {flag} audio ark:out.ark", status=255).stderr


def test_python_takes_a_list_of_inputs_and_a_mapping_of_fields(corpus):
    manifest({"u00": "one"})
    os.rename("train.jsonl", "first.jsonl")
    manifest({"u01": "two"})
    pipe, inputs = fp.Pipeline([fp.Fbank()]), [Path("train.jsonl"), "first.jsonl"]
    assert fp.run(inputs, "npy:out", pipe, write_field={"text": "ark,t:text"}, resume=True).done == 2
    assert Path("text").read_text().split() == ["u01", "two", "u00", "one"]
    assert [keys for keys, _ in pipe.read(inputs)] == [["u01", "u00"]]
    with pytest.raises(fp.OptionError, match="empty"):
        fp.run([], "npy:out", pipe)


def test_a_field_that_a_tar_lacks_is_answered_with_those_that_it_has(corpus):
    Path("u00.txt").write_text("words")
    with tarfile.open("a.tar", "w") as shard:
        shard.add("audio/u00.wav", "u00.wav"), shard.add("u00.txt")
    assert "the corpus has txt" in featpipe("run --write-field=text=ark,t:text a.tar ark:a.ark", status=1).stderr
