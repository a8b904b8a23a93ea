"""What a job keeps in temporary files, once it has millions of keys, changes none of its output."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from commands import featpipe

from featpipe.io.files.transaction import Outputs

CMVN = "ark,scp:out/JOB.ark,out/scp fbank cmvn-online"
COMMANDS = [
    f"run --utt2spk=ark:utt2spk --shards=3 --num-threads=1 scp:wav.scp {CMVN}",
    f"run --utt2spk=ark:utt2spk --num-threads=3 --resume=true scp:reversed.scp {CMVN}",
    f"run --spk2utt=ark:spk2utt audio {CMVN}",
    "run --path-keys=true 'aud*/*.wav' ark:out/ark",
    "run --segments=segments audio ark:out/ark",
    "run --segments=segments scp:reversed.scp ark:out/ark",
    "run --resume=true scp:reversed.scp npy:out",
    "run npy:matrices ark:out/ark cmvn",
    "run ark:feats.ark scp:places.scp cmvn",
    "apply-cmvn-online --spk2utt=ark:spk2utt global.stats 'ark:cat feats.ark |' ark:out/ark",
    "compute-cmvn-stats --spk2utt=ark:spk2utt scp:feats.scp ark:out/ark",
    "compute-cmvn-stats-two-channel calls ark:feats.ark ark:out/ark",
    "subset-feats --exclude=segments ark:feats.ark ark:out/ark",
    "paste-feats npy:matrices ark,o:feats.ark ark:out/ark",
]


@pytest.fixture
def lists(corpus):
    keys = [key for key in corpus.keys if len(corpus.waves[key]) > 4000]
    speakers = {name: [x for x in keys if corpus.speakers[corpus.keys.index(x)] == name] for name in "CAB"}
    for key in set(corpus.keys) - set(keys):
        os.unlink(f"audio/{key}.wav")
    for name, lines in {
        "wav.scp": [f"{key} audio/{key}.wav" for key in keys],
        "reversed.scp": [f"{key} audio/{key}.wav" for key in reversed(keys)],
        "places.scp": [f"{key} out/{key}.mat" for key in reversed(keys)],
        "spk2utt": [" ".join([name, *own]) for name, own in speakers.items()],
        "segments": [f"{key} {key} 0 0.2" for key in keys[::2]],
        "calls": [f"{key} call{number % 5} side" for number, key in enumerate(keys)],
    }.items():
        Path(name).write_text("\n".join(lines))
    featpipe("run --write-stats=global.stats scp:reversed.scp ark,scp:feats.ark,feats.scp")
    featpipe("copy-feats ark:feats.ark npy:matrices")


@pytest.mark.parametrize("command", COMMANDS)
def test_the_files_are_the_same(corpus, lists, device, small_batches, small_maps, monkeypatch, command):
    monkeypatch.setenv("FEATPIPE_DEVICE", device)
    small_batches()
    for name in "in_memory", "spooled":
        os.mkdir("out")
        featpipe(command)
        os.rename("out", name)
        small_maps()
    assert corpus.files("spooled") == corpus.files("in_memory")
    assert all(corpus.files("spooled").values()) and corpus.files("spooled")


def test_tables_of_files_may_be_written_by_several_threads(small_maps):
    small_maps()
    interval, names = sys.getswitchinterval(), [f"{number * 37 % 1000:03}" for number in range(1000)]

    def write(name):
        (output := outputs.open(name)).close()
        outputs.set_aside(output)

    sys.setswitchinterval(1e-5)
    try:
        with Outputs() as outputs, ThreadPoolExecutor(4) as threads:
            list(threads.map(write, names))
    finally:
        sys.setswitchinterval(interval)
    assert sorted(os.listdir()) == sorted(names)


def test_a_job_that_fails_leaves_none_of_its_files(corpus, small_maps):
    small_maps()
    corpus.list(u13="absent.wav")
    featpipe("compute-fbank-feats scp:wav.scp npy:out", status=255)
    assert not os.path.exists("out")


def test_two_files_of_one_key_are_refused_however_far_apart(corpus, small_maps):
    small_maps()
    os.mkdir("audio/z")
    os.link("audio/u05.wav", "audio/z/u05.wav")
    assert "share the key u05" in featpipe("run --recursive=true audio ark:out.ark", status=255).stderr
