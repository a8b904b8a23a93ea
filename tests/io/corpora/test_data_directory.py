import os

import pytest
from commands import featpipe
from corpora import labels, lengths, listings_of, refusal, save
from recordings import wav
from signals import speech

from featpipe.errors import DataError, OptionError


@pytest.fixture(autouse=True)
def folder():
    save("data/wav.scp", f"r {save('r.wav', wav(speech(1)[:, None]))}\n")
    save("data/utt2spk", "a ann\nb bob\nr rose\n"), save("data/text", "\ufeffa one  two\r\nb\r\n")


def test_its_segments_and_labels_are_followed():
    assert labels("data", "speaker") == {"r": "rose"}
    save("data/segments", "a r 0 0.5\nb r 0.25 0.5\nc r 0 0.2\n")
    assert lengths("data") == [("a", 8000), ("b", 4000), ("c", 3200)]
    assert labels("data", "text") == {"a": "one  two", "b": "", "c": None}
    assert listings_of("data", speaker_field="speaker")[0].speakers == ["ann", "bob", None]
    assert lengths("data", segments=save("other", "z r 0 0.25\n")) == [("z", 4000)]


def test_labels_that_are_missing_or_unclear_are_refused():
    with pytest.raises(OptionError, match="data/utt2lang"):
        labels("data", "utt2lang")
    save("data/text", "a one\na two\n")
    with pytest.raises(DataError, match="text line 2, a: the key came before"):
        labels("data", "text")


@pytest.mark.parametrize("segments", [False, True])
@pytest.mark.parametrize("source", ["data", "da*", "{data,data/}"])
def test_its_commands_run_only_if_that_is_asked_for(source, segments):
    save("data/wav.scp", "r touch ran; cat r.wav |\n")
    if segments:
        save("data/segments", "a r 0 0.5\n")
    assert "--allow-commands=true" in featpipe("run", source, "ark:out.ark", status=255).stderr
    assert not os.path.exists("ran")
    assert "1 done" in featpipe("run --strict=false --allow-commands=true", source, "ark:out.ark").stderr
    assert os.path.exists("ran")


def test_a_command_that_is_done_in_the_process_needs_no_leave(monkeypatch):
    save("data/wav.scp", "r sox r.wav -t wav - speed 1.1 |\n"), monkeypatch.setenv("PATH", "")
    assert "1 done" in featpipe("run data ark:out.ark").stderr


def test_a_program_with_a_known_name_is_never_started():
    os.chmod(save("data/sox", "#!/bin/sh\ntouch ran\n"), 0o755)
    save("data/wav.scp", "r data/sox r.wav -t wav - |\n")
    assert "1 done" in featpipe("run data ark:out.ark").stderr
    assert "--allow-commands=true" in featpipe("run --raw=s16le data ark:out.ark", status=255).stderr
    assert not os.path.exists("ran")


@pytest.mark.parametrize("name", ["segments", "wav.scp"])
def test_a_broken_link_is_not_taken_for_a_file_that_the_folder_lacks(name):
    save("data/r.wav", wav(speech(1)[:, None])), os.remove(save(f"data/{name}", ""))
    os.symlink("absent", f"data/{name}")
    with pytest.raises(DataError, match=f"data/{name}"):
        lengths("data")


def test_a_folder_whose_name_starts_with_a_blank_is_not_taken_for_another():
    os.rename("data", " data"), save("data/wav.scp", "x touch ran |\n")
    assert lengths(" data") == [("r", 16000)] and not os.path.exists("ran")


@pytest.mark.parametrize("name", ["wav.scp", "segments", "text"])
def test_a_list_past_the_limit_on_keys_is_refused_before_any_work(name):
    save(f"data/{name}", b"a\n" * 50_000_001)
    said = refusal("data", "--write-field=text=ark,t:text")
    os.remove(f"data/{name}")
    assert f"data/{name}: it has more than the limit of 50000000 keys" in said
