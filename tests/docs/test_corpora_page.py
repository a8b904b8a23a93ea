from corpora import flac, save, tar_of
from examples import blocks, run_python, run_shell
from recordings import encoded
from signals import speech

import featpipe as fp


def test_the_examples_hold():
    save("LibriSpeech/train-clean-100/19/198/19-198-0000.flac", flac(speech()))
    save("cv/clips/a.wav", encoded(speech(rate=48000), "WAV", "PCM_16"))
    save("cv/train.tsv", "client_id\tpath\nann\ta.wav\n")
    for number, key in enumerate("bc"):
        save(f"shards/{number}.tar", tar_of({f"{key}.flac": flac(speech()), f"{key}.txt": b"Yes"}))
    run_shell("".join(blocks("corpora.md", "sh")))
    run_python("corpora.md")
    tables = {
        "scp:feats.scp": "19-198-0000",
        "npy:feats": "a",
        "ark:whisper.ark": "b c",
        "ark:wenet.ark": "19-198-0000",
    }
    for table, keys in tables.items():
        assert [(found, frames.shape[1]) for found, frames in fp.read_table(table)] == [(x, 80) for x in keys.split()]
    assert dict(fp.read_table("ark:text", "token")) == {"b": "Yes", "c": "Yes"}
