import json
import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from commands import featpipe
from corpora import entries_of, json_lines, labels, lengths, listings_of, opened, refusal, save, tar_of
from recordings import ramp, wav

from featpipe.errors import DataError, OptionError

RECORDS = [{"audio_filepath": "a.wav", "who": "ann"}, {"audio_filepath": "b b.wav", "who": 7}]
CLEAN = {
    "m.jsonl": json_lines(RECORDS),
    "m.csv": 'who,path,text\nann,a.wav,"one, two"\n7,b b.wav,"three\nfour"\n',
    "m.tsv": 'who\tpath\ttext\nann\ta.wav\t"open\n7\tb b.wav\té\n',
    "m.txt": "a.wav\nb b.wav\n",
}
RECORDING = {"id": "r", "sources": [{"type": "file", "channels": [0], "source": "a.wav"}], "duration": 1.0}
CUT = {"id": "c", "start": 0.25, "duration": 0.5, "channel": 0, "recording": RECORDING, "type": "MonoCut"}


@pytest.fixture(autouse=True)
def audio():
    save("data/a.wav", wav(ramp(16000)))
    save("data/b b.wav", wav(ramp(5)))


@pytest.mark.parametrize("name", CLEAN)
@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.rstrip().encode(),
        lambda text: f"\n{text}\n \n".encode(),
        lambda text: text.encode("cp1252"),
    ],
)
def test_a_manifest_as_people_save_it_reads_like_a_clean_one(name, saved):
    assert lengths(save(f"data/{name}", saved(CLEAN[name]))) == [("a", 16000), ("b_b", 5)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.json", json.dumps(RECORDS, indent=2)),
        ("m.json", json.dumps(RECORDS, indent=2).replace("\n", "\n\n\n")),
        ("m.csv", "Clips of May\n\nWho; Path \nann;a.wav\n;\n7; b b.wav\n"),
        ("m.tsv", '"path"\t"who"\n"a.wav"\t"ann"\n"path"\t"who"\n"b b.wav"\t"7"\n'),
        ("m.jsonl.gz", CLEAN["m.jsonl"]),
    ],
)
def test_other_spellings_give_the_same_utterances_and_speakers(name, text):
    assert lengths(save(f"data/{name}", text)) == [("a", 16000), ("b_b", 5)]
    with opened(f"data/{name}", speaker_field="who") as source:
        assert source.take(9, 1).speakers == ["ann", "7"]


@pytest.mark.parametrize("name", CLEAN)
def test_utf_16_is_refused_by_name(name):
    with pytest.raises(DataError, match="UTF-16"):
        entries_of(save(f"data/{name}", CLEAN[name].encode("utf-16")))


def test_a_path_is_tried_beside_the_manifest_and_then_in_the_current_folder():
    save("a.wav", wav(ramp(1))), save("c.wav", wav(ramp(2)))
    assert lengths(save("data/m.txt", "a.wav\nc.wav\n")) == [("a", 16000), ("c", 2)]


@pytest.mark.parametrize(
    ("record", "key"),
    [
        ({"audio_filepath": "a.wav", "offset": 0.25, "duration": 0.5}, "a-250"),
        ({"key": "k", "wav": "a.wav", "start": 0.25, "end": 0.75}, "k"),
        (CUT, "c"),
    ],
)
def test_offsets_and_cuts_are_segments(record, key):
    _, entry, _ = entries_of(save("data/m.jsonl", json_lines([RECORDS[0], record, RECORDS[1]])))
    assert entry.key == key
    np.testing.assert_array_equal(entry.value(), entries_of("data/a.wav")[0].value()[4000:12000])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"audio_filepath": "a.w', "not a whole JSON object"),
        ('"a.wav"', "expected a JSON object"),
        ('{"text": "words"}', "names no file"),
        ('{"audio_filepath": "a.wav", "offset": -1}', "not a time"),
        ('{"wav": "a.wav", "start": null, "end": 1}', "start is empty"),
        ('{"wav": "a.wav", "begin": 0.5, "end": 1}', "no field named start"),
        ('{"wav": "a.wav", "start": 0.5, "stop": 1.5}', "count samples"),
        ('{"audio_filepath": "a.wav", "offset": "soon"}', "not a time.*--spans=false"),
        ('{"audio_filepath": "touch ran |"}', "only an scp may run"),
        (json.dumps({"id": "m", "tracks": [], "type": "MixedCut"}), "MixedCut"),
        (json.dumps(CUT | {"recording": RECORDING | {"transforms": [{"name": "Tempo"}]}}), "transform Tempo"),
        (json.dumps({"id": "r", "sources": [{"type": "command", "source": "touch ran"}]}), "type command"),
    ],
)
def test_a_bad_line_is_named_and_the_rest_is_read(line, cause):
    first, bad, last = entries_of(save("data/m.jsonl", f"{json.dumps(RECORDS[0])}\n{line}\n{json.dumps(RECORDS[1])}"))
    with pytest.raises(DataError, match=f"m.jsonl line 2.*{cause}"):
        bad.value()
    assert (len(first.value()), len(last.value())) == (16000, 5) and not os.path.exists("ran")


def test_damage_never_passes_for_the_end():
    name = save("data/m.jsonl.gz", CLEAN["m.jsonl"] * 99)
    os.truncate(name, os.path.getsize(name) - 9)
    with pytest.raises(DataError, match="cut off"):
        entries_of(name)
    with pytest.raises(DataError, match="quotation mark"):
        entries_of(save("data/m.csv", 'path,text\na.wav,"open\na.wav,more\n'))


def test_a_missing_column_is_named():
    with pytest.raises(DataError, match="one of file, text with --audio-field"):
        entries_of(save("data/m.csv", "file,text\na.wav,x\n"))
    with pytest.raises(OptionError, match="who, path, text"):
        entries_of(save("data/m.tsv", CLEAN["m.tsv"]), speaker_field="speaker")
    with pytest.raises(OptionError, match="--utt2spk"):
        entries_of(Path("data"), speaker_field="who")


def test_a_cuts_speaker_is_that_of_the_supervision_that_it_was_trimmed_to():
    other, own = {"start": -1, "duration": 1.2, "speaker": "bob"}, {"start": 0, "duration": 0.5, "speaker": "ann"}
    cuts = [CUT | {"supervisions": [other, own]}, CUT | {"supervisions": [other, own | {"start": 0.1}]}]
    with opened(save("data/m.jsonl", json_lines(cuts)), speaker_field="speaker") as source:
        listing = source.take(9, 1)
    assert listing.speakers == ["ann", None] and "differ in speaker" in str(listing.entry(1).damage)


def test_a_short_cut_and_a_comma_in_a_header_are_read():
    assert lengths(save("data/m.jsonl", json_lines([CUT | {"duration": 0.05}]))) == [("c", 800)]
    assert lengths(save("data/m.csv", '"text, raw",path,who\nx,a.wav,y\n')) == [("a", 16000)]


def test_a_zipped_manifest_with_a_wrong_checksum_is_named():
    data = bytearray(Path(name := save("data/m.jsonl.gz", CLEAN["m.jsonl"] * 20)).read_bytes())
    data[-6] ^= 1
    Path(name).write_bytes(data)
    assert "is damaged" in featpipe("run", name, "ark:out.ark", status=255).stderr


@pytest.mark.parametrize("field", ["wav", "key", "who"])
def test_half_a_character_costs_its_line_alone(field):
    good = {"wav": "a.wav", "who": "ann"}
    name = save("data/m.jsonl", json_lines([good, good | {"key": "k", field: "\ud800.wav"}]))
    said = featpipe("run --resume=true --speaker-field=who", name, "ark:out.ark", status=1).stderr
    assert "1 done, 1 skipped" in said and "half of a character" in said


def test_a_huge_line_before_the_header_is_named():
    with pytest.raises(DataError, match=r"m\.csv line 1: field larger"):
        entries_of(save("data/m.csv", "x" * 140_000 + "\npath\na.wav\n"))


@pytest.mark.parametrize("end", [', {"a" 1}]', "]\n\n\n[]", ""])
def test_a_broken_array_is_refused_with_the_place(end):
    with pytest.raises(DataError, match=r"m\.json is not valid JSON: .* line \d"):
        entries_of(save("data/m.json", json.dumps(RECORDS)[:-1] + end))


def test_a_line_of_json_past_the_limit_is_skipped_by_name():
    long, short = entries_of(save("data/m.jsonl", json_lines([RECORDS[0] | {"text": "x" * 10**7}, RECORDS[1]])))
    assert "line 1" in str(long.damage) and "than the limit" in str(long.damage)
    assert not short.damage


@pytest.mark.parametrize("start", ["[\n", "["])
def test_an_array_past_the_limit_is_refused_before_it_is_read(start):
    os.truncate(save("m.json", start), 10 << 30)
    assert "save it as JSON lines" in refusal("m.json")


@pytest.mark.parametrize(
    ("name", "text", "key"),
    [
        ("m.csv", "path,Offset,duration\na.wav,0.25,0.5\n", "a-250"),
        ("m.csv", "ID,wav,start,stop\nk,a.wav,4000,12000\n", "k"),
        ("m.tsv", "file_name\tstart\tend\na.wav\t0.25\t0.75\n", "a-250"),
        ("m.jsonl", '{"audio": "a.wav", "start": 0.25, "duration": 0.5}', "a-250"),
        ("m.json", json.dumps({"k": {"wav": "a.wav", "start": 4000, "stop": 12000}}, indent=1), "k"),
    ],
)
def test_a_span_is_followed_however_it_is_spelled(name, text, key):
    [entry] = entries_of(save(f"data/{name}", text))
    assert entry.key == key
    np.testing.assert_array_equal(entry.value(), entries_of("data/a.wav")[0].value()[4000:12000])
    assert lengths(f"data/{name}", spans=False) == [(key.removesuffix("-250"), 16000)]


@pytest.mark.parametrize(
    ("record", "length"),
    [
        ({"audio_filepath": "a.wav", "duration": 0.5}, 8000),
        ({"audio_filepath": "a.wav", "duration": 0.96}, 16000),
        ({"audio_filepath": "a.wav", "duration": None}, 16000),
        ({"wav": "a.wav", "duration": 0.5}, 16000),
        ({"wav": "a.wav", "start": 0.25, "end": -1}, 12000),
        ({"wav": "a.wav", "start": 0, "stop": 0}, 16000),
        (RECORDING | {"duration": 0.5}, 8000),
    ],
)
def test_a_duration_alone_and_an_open_end(record, length):
    assert lengths(save("data/m.jsonl", json_lines([record])))[0][1] == length


def test_a_listing_has_the_stated_seconds():
    rows = [{"wav": "a.wav", "duration": 7}, {"wav": "a.wav", "start": 1, "end": 3}, {"wav": "a.wav"}]
    np.testing.assert_array_equal(listings_of(save("m.jsonl", json_lines(rows)))[0].seconds, [7, 2, np.nan])


def test_fields_of_any_name_can_be_the_audio_and_the_key():
    name = save("data/m.jsonl", json_lines([{"source": "a.wav", "utt": "k", "recording": "r", "sources": ["web"]}]))
    assert "--audio-field" in str(entries_of(name)[0].damage)
    assert labels(name, "recording", audio_field="source", key_field="utt") == {"k": "r"}
    assert "no key in absent" in str(entries_of(name, audio_field="source", key_field="absent")[0].damage)


def test_the_advice_on_a_repeated_id_works():
    name = save("data/m.jsonl", json_lines([{"id": 1, "wav": "a.wav"}, {"id": 1, "wav": "b b.wav"}]))
    assert lengths(name, path_keys=True) == [("a", 16000), ("b_b", 5)]


def test_a_path_may_start_at_the_home_folder(monkeypatch):
    monkeypatch.setenv("HOME", os.path.abspath("data"))
    assert lengths(save("m.jsonl", '{"audio_filepath": "~/a.wav"}')) == [("a", 16000)]


def test_a_label_is_taken_whole_or_its_row_is_named():
    assert labels(save("data/m.tsv", 'path\ttext\na.wav\t"Yes," he said, "no."\n'), "text") == {
        "a": '"Yes," he said, "no."'
    }
    [entry] = entries_of(save("data/m.csv", "path,text\na.wav,one, two\n"), fields=("text",))
    assert "3 cells and the header 2" in str(entry.damage)


def test_lines_may_go_back_and_forth_between_tars():
    for shard in 0, 1:
        save(f"audio_{shard}.tar", tar_of({f"u{n}.wav": wav(ramp(300 + n)) for n in range(shard, 6, 2)}))
    save("m.json", json_lines({"audio_filepath": f"u{n}.wav", "shard_id": n % 2} for n in range(6)))
    assert lengths("m.json") == [(f"u{n}", 300 + n) for n in range(6)]


def test_the_members_of_the_tars_that_a_manifest_has_left_take_no_memory():
    tar = tar_of({f"u{n}.wav": b"RIFF" for n in range(500)})
    for shard in range(20):
        save(f"audio_{shard}.tar", tar)
    save("m.json", json_lines({"audio_filepath": "u0.wav", "shard_id": n // 256} for n in range(20 * 256)))
    with opened("m.json") as source:
        source.take(1, 1), tracemalloc.start()
        try:
            assert sum(len(source.take(256, 1)) for _ in range(19)) == 19 * 256
            assert tracemalloc.get_traced_memory()[0] < 1 << 20
        finally:
            tracemalloc.stop()


def test_nemos_tarred_manifest_names_spans_of_members():
    save("data/audio_3.tar", tar_of({"x.wav": wav(ramp(16000))}))
    spans = {"x.wav": 0, "x-sub1.wav": 0.5, "absent.wav": 0}
    rows = [{"audio_filepath": name, "offset": start, "duration": 0.25, "shard_id": 3} for name, start in spans.items()]
    first, second, absent = entries_of(save("data/m.json", json_lines(rows)))
    np.testing.assert_array_equal(second.value(), entries_of("data/a.wav")[0].value()[8000:12000])
    assert len(first.value()) == 4000 and "audio_3.tar has no recording absent" in str(absent.damage)


@pytest.mark.parametrize(("channel", "columns"), [([4, 5], [0, 1]), (5, [1]), ([5], [1])])
def test_a_cut_takes_one_or_all_of_its_files_channels(channel, columns):
    recording = {"sources": [{"type": "file", "channels": [4, 5], "source": save("s.wav", wav(ramp(16000, 2)))}]}
    [entry] = entries_of(save("m.jsonl", json_lines([CUT | {"channel": channel, "recording": recording}])))
    np.testing.assert_array_equal(entry.value(), entries_of("s.wav")[0].value()[4000:12000, columns])


def test_a_cut_is_a_span_of_its_recording_after_the_transforms():
    def tone(hertz, rate, seconds):
        return 8000 * np.sin(2 * np.pi * hertz * np.arange(int(rate * seconds)) / rate)

    save("data/a.ogg", wav(tone(500, 48000, 1).astype("i2")[:, None], 48000))
    resample, volume = (
        {"name": "Resample", "kwargs": {"target_sampling_rate": 16000}},
        {"name": "Volume", "kwargs": {"factor": 0.5}},
    )
    recording = {"sources": [{"type": "file", "channels": [0], "source": "a.ogg"}]}
    chains = [[resample, {"name": "Speed", "kwargs": {"factor": factor}}, volume] for factor in (0.9, 1.1)]
    name = save("data/m.jsonl", json_lines(CUT | {"recording": recording | {"transforms": chain}} for chain in chains))
    for entry, hertz in zip(entries_of(name), (450, 550), strict=True):
        np.testing.assert_allclose(entry.value()[:, 0], tone(hertz, 16000, 0.75)[4000:] / 2, atol=10)
    assert listings_of(name)[0].files == ["", ""]  # Native code would leave the transforms out.


def test_what_resume_journals_digest_stays_as_it_was_released():
    rows = [{"audio_filepath": "a.wav", "duration": 1}, {"audio_filepath": "a.wav", "offset": 0.25}, RECORDING, CUT, {}]
    [listing] = listings_of(save("data/m.jsonl", json_lines(rows)), 9)
    assert listing.keys == ["a", "a-250", "r", "c", "line-5"] and listing.locations == ["data/a.wav"] * 4 + [""]
    assert (
        ascii(listing.details) == "[(None, -1), ((0.25, -1.0, -1), -1), (None, -1), ((0.25, 0.75, 0), -1), (None, -1)]"
    )


@pytest.mark.parametrize("source", ["", None, 5, ["a.wav"]])
def test_a_recording_whose_source_is_no_name_costs_its_line_alone(source):
    rows = [RECORDING | {"sources": [{"type": "file", "channels": [0], "source": source}]}, RECORDS[1]]
    bad, good = entries_of(save("data/m.jsonl", json_lines(rows)))
    assert "names no file" in str(bad.damage) and len(good.value()) == 5


def test_a_row_that_is_cut_off_inside_its_span_is_named():
    whole, cut = entries_of(save("data/m.csv", "path,offset,duration,text\na.wav,0,0.5\na.wav,0.25"))
    assert len(whole.value()) == 8000 and "2 cells and the header 4" in str(cut.damage)


def test_joined_tables_must_have_the_same_columns():
    first = "\ufeffpath,text,who\na.wav,one,ann\n"
    name = save("data/m.csv", f"{first}\ufeffpath,text,who\nb b.wav,two,bob\n")
    assert labels(name, "text") == {"a": "one", "b_b": "two"}
    with pytest.raises(DataError, match="line 3: a second header"):
        labels(save("data/m.csv", f"{first}path,who,text\nb b.wav,bob,two\n"), "text")
