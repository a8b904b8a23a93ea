import os
import re
from pathlib import Path

import pytest
from corpora import entries_of, lengths, save, tar_of
from recordings import ramp, wav

from featpipe.errors import FeatpipeError


def folder_of(*names):
    for length, name in enumerate(names):
        path = Path("audio", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(wav(ramp(length + 1)))
    return "audio"


def test_a_folder_gives_its_audio_in_name_order_by_stem():
    entries = entries_of(folder_of("b.flac", "take 1.WAV", "a.v2.wav", "a.txt", "._b.flac"))
    assert [(entry.key, len(entry.value())) for entry in entries] == [("a.v2", 3), ("b", 1), ("take_1", 2)]


def test_a_single_file_needs_no_suffix():
    folder_of("take")
    assert [(entry.key, len(entry.value())) for entry in entries_of("audio/take")] == [("take", 1)]


def test_the_name_of_a_file_is_never_run():
    folder_of("x; touch ran #.wav")
    assert len(entries_of("audio")[0].value()) == 1
    assert not os.path.exists("ran")


def test_one_stray_file_does_not_hide_the_corpus_below_it():
    assert [entry.key for entry in entries_of(folder_of("a.wav", "more/b.wav"))] == ["a", "b"]
    assert [entry.key for entry in entries_of("audio", recursive=False)] == ["a"]


def test_subfolders_come_in_the_order_of_their_paths_and_links_do_not_loop():
    folder_of("y/b.wav", "x/deep/c.wav", "x/a.wav", "x/.hidden/d.wav")
    os.symlink("..", "audio/x/up")
    assert [entry.key for entry in entries_of("audio")] == ["a", "c", "b"]
    assert [entry.key for entry in entries_of("audio/", path_keys=True)] == ["x/a", "x/deep/c", "y/b"]
    assert [entry.key for entry in entries_of("audio/[xy]/*.wav", path_keys=True)] == ["x/a", "y/b"]
    assert [entry.key for entry in entries_of("./audio/[xy]/*.wav", path_keys=True)] == ["x/a", "y/b"]
    folder_of("z.wav")
    assert [entry.key for entry in entries_of("audio")] == ["a", "c", "b", "z"]


@pytest.mark.parametrize(
    ("names", "path", "cause"),
    [
        (["a.wav", "a.flac"], "audio", "share the key a"),
        (["x/a.wav", "y/a.wav"], "audio", "--path-keys=true"),
        (["a.txt"], "audio", "no audio files"),
        (["x/wav.scp"], "audio", "data directories, such as audio/x"),
        (["0.tar"], "audio/{0..1}.tar", "no file or folder audio/1.tar"),
        ([], "{0..99999999999}.tar", "more than the limit"),
        ([], "{0..999}{0..999}{0..9}}.tar", "braces"),
        (["a.wav", "x/b.wav"], "audio/*", "matches both audio"),
        ([], "*.tar", "nothing matches"),
        (["a.wav"], "audio/*.{wav,flac}", "nothing matches the pattern audio/.*flac"),
        (["wav.scp"], "audio/wav.scp", "scp:audio/wav.scp"),
        ([], "absent", "no file or folder absent"),
    ],
)
def test_what_cannot_be_listed_is_explained(names, path, cause):
    folder_of(*names)
    with pytest.raises(FeatpipeError, match=cause):
        entries_of(path)


def test_shards_are_never_passed_over_and_the_advice_works():
    save("audio/data/0.tar", tar_of({"b.wav": wav(ramp(5))}))
    assert lengths("audio") == [("b", 5)]
    with pytest.raises(FeatpipeError, match="holds both audio") as refused:
        entries_of(folder_of("sample.wav", "x/more.flac"))
    assert [lengths(x) for x in re.findall("'(.*?)'", str(refused.value))] == [[("more", 2), ("sample", 1)], [("b", 5)]]


def test_braces_stand_for_each_of_their_names_unless_a_file_has_that_name():
    folder_of("x/09.wav", "x/10.wav", "x/11.wav", "y/b.wav", "{a,b}.wav")
    assert [key for key, _ in lengths("audio/x/{09..10}.wav")] == ["09", "10"]
    assert [key for key, _ in lengths("audio/{y,x}")] == ["b", "09", "10", "11"]
    assert [key for key, _ in lengths("audio/{a,b}.wav")] == ["{a,b}"]


def test_a_shard_whose_link_is_broken_is_named():
    os.symlink("absent", "0.tar")
    with pytest.raises(FeatpipeError, match=r"cannot read 0\.tar"):
        entries_of("*.tar")


def test_a_match_is_never_taken_for_a_table():
    save("ark:touch ran |/a.wav", wav(ramp(5)))
    assert lengths("ark*") == [("a", 5)] and not os.path.exists("ran")


def test_audio_for_a_stage_that_takes_features_is_explained():
    with pytest.raises(FeatpipeError, match="put a stage such as fbank before it"):
        entries_of(folder_of("a.wav"), kind="matrix")
