import gc
from pathlib import Path

import pytest
from corpora import entries_of, lengths, save
from recordings import ramp, wav

import featpipe as fp
from featpipe.errors import DataError, OptionError
from featpipe.io import limits
from featpipe.io.corpora import parquet
from featpipe.io.corpora.layouts import open_corpus
from featpipe.io.corpora.source import Reading

arrow, files = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")


@pytest.fixture(params=[1 << 20, 1], ids=["whole footer", "footer in parts"])
def footer(request, monkeypatch):
    monkeypatch.setattr("featpipe.io.parquet.footer.PART_BYTES", request.param)


def write(name, audio, kind=None, **columns):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    kind = arrow.struct([("bytes", kind or arrow.binary()), ("path", arrow.string())])
    files.write_table(arrow.table({"audio": arrow.array(audio, kind), **columns}), name, row_group_size=3)
    return name


def rows(numbers):
    return [{"bytes": wav(ramp(300 + number)), "path": f"u{number}.wav"} for number in numbers]


@pytest.mark.parametrize("ahead", [1, 7000, 1 << 20])
@pytest.mark.parametrize("kind", [arrow.binary(), arrow.large_binary()])
def test_rows_come_in_order_across_files_however_far_they_are_read_ahead(monkeypatch, footer, ahead, kind):
    monkeypatch.setattr(parquet, "AHEAD_BYTES", ahead // 3), monkeypatch.setattr(limits, "PIECE_BYTES", 1000)
    for name, numbers in enumerate([range(7), [], range(7, 12)]):
        write(f"{name}.parquet", rows(numbers), kind)
    entries = entries_of("*.parquet", threads=4)
    assert lengths("*.parquet", threads=4) == [(f"u{number}", 300 + number) for number in range(12)]
    assert [entries[row].where for row in (6, 7)] == ["0.parquet row 7 u6.wav", "2.parquet row 1 u7.wav"]
    assert [entries[row].location for row in (6, 7)] == ["0.parquet", "2.parquet"]


@pytest.mark.parametrize("damage", [lambda data: data[:-100], lambda data: data[:4] + bytes(500) + data[504:]])
@pytest.mark.parametrize("threads", [1, 4])
def test_a_damaged_file_is_named_after_all_the_rows_before_it(footer, damage, threads):
    save("1.parquet", damage(Path(write("0.parquet", rows(range(7)))).read_bytes()))
    with open_corpus("*.parquet", Reading(threads=threads)) as source:
        assert len(source.take(100, 1 << 20)) == 7
        with pytest.raises(DataError, match=r"1\.parquet is damaged"):
            source.take(100, 1 << 20)


@pytest.mark.parametrize(("threads", "reads_ahead"), [(1, False), (2, True)])
def test_only_a_job_of_several_threads_holds_groups_that_it_has_read_ahead(monkeypatch, threads, reads_ahead):
    begun, groups = parquet._begun, []
    monkeypatch.setattr(parquet, "_begun", lambda group: groups.append(group) or begun(group))
    name = write("x.parquet", rows(range(500, 507)))
    fp.run(name, "ark:out.ark", fp.Pipeline([fp.Fbank()]), num_threads=threads)
    assert len(list(fp.read_table("ark:out.ark"))) == 7
    assert bool(groups) == reads_ahead


def test_only_so_many_groups_are_read_ahead_however_small_they_are(monkeypatch):
    group, made = parquet.RowGroup, []
    monkeypatch.setattr(parquet, "RowGroup", lambda *fields: made.append(fields) or group(*fields))
    monkeypatch.setattr(parquet, "MOST_GROUPS_AHEAD", 2)
    with open_corpus(write("x.parquet", rows(range(30))), Reading(threads=4)) as source:
        assert (len(source.take(1, 1 << 20)), len(made)) == (1, 3)
        assert (len(source.take(100, 1 << 20)), len(made)) == (29, 10)


def test_a_footer_is_freed_without_the_garbage_collector(footer):
    """It is small to Python, so the collector would come too seldom."""
    name = write("x.parquet", rows(range(30)))
    gc.collect(), gc.disable()
    try:
        assert len(entries_of(name)) == 30
        assert not [x for x in gc.get_objects() if type(x) is files.FileMetaData]
    finally:
        gc.enable()


def test_an_estimate_reads_nothing_ahead_and_leaves_the_rows_to_be_taken(monkeypatch, footer):
    begun, groups = parquet._begun, []
    monkeypatch.setattr(parquet, "_begun", lambda group: groups.append(group) or begun(group))
    write("0.parquet", rows(range(20))), write("1.parquet", rows(range(20, 40)))
    with open_corpus("*.parquet", Reading(threads=4)) as source:
        assert (source.estimate().utterances, groups) == (40, [])
        assert len(source.take(100, 1 << 20)) == 40
        assert groups


@pytest.mark.parametrize("threads", [1, 4])
def test_recordings_too_large_for_memory_and_repeated_ones_give_the_same_features(monkeypatch, threads):
    name, pipe = write("x.parquet", rows([900, 100, 900, 2000, 2000]), id=list("abcde")), fp.Pipeline([fp.Fbank()])
    fp.run(name, "ark:want.ark", pipe, num_threads=threads)
    monkeypatch.setattr(limits, "SPOOL_MEMORY_BYTES", 1024), monkeypatch.setattr(limits, "PIECE_BYTES", 256)
    assert fp.run(name, "ark:got.ark", pipe, num_threads=threads).done == 5
    assert Path("got.ark").read_bytes() == Path("want.ark").read_bytes()


def test_audio_whose_bytes_are_all_null_may_have_no_type():
    save("a.wav", wav(ramp(300)))
    assert lengths(write("x.parquet", [{"bytes": None, "path": "a.wav"}], arrow.null())) == [("a", 300)]


@pytest.mark.parametrize(("kind", "value"), [(arrow.int32(), 1), (arrow.list_(arrow.binary()), [b"a"])])
def test_bytes_of_another_type_are_refused(kind, value):
    with pytest.raises(DataError, match=r"x\.parquet has no column audio with bytes"):
        entries_of(write("x.parquet", [{"bytes": value, "path": "a.wav"}], kind))


def test_a_path_that_is_not_text_and_a_speaker_that_is_a_struct_are_refused():
    files.write_table(arrow.table({"audio": [{"bytes": b"a", "path": b"a.wav"}]}), "x.parquet")
    with pytest.raises(DataError, match="has no column audio with bytes and a path"):
        entries_of("x.parquet")
    with pytest.raises(OptionError, match="holds lists or structs"):
        entries_of(write("x.parquet", rows(range(2))), speaker_field="audio")


def test_no_change_to_a_byte_of_the_footer_loses_rows_or_ends_the_process(footer):
    """Without checks of our own, a group's count of 0 drops its rows, and pyarrow aborts on a wrong histogram."""
    table = arrow.table({"audio": rows(range(4))})
    files.write_table(table, "x.parquet", row_group_size=2, store_schema=False, write_statistics=["audio.path"])
    sound, errors = Path("x.parquet").read_bytes(), 0
    for place in range(len(sound) - 8 - int.from_bytes(sound[-8:-4], "little"), len(sound)):
        for byte in 0, 3:
            save("x.parquet", sound[:place] + bytes([byte]) + sound[place + 1 :])
            try:
                assert len(entries_of("x.parquet")) == 4
            except DataError as error:
                errors += "x.parquet" in str(error)
    assert errors > 200


def test_repeated_recordings_are_read_ahead_only_as_far_as_the_size_of_their_group(monkeypatch):
    from featpipe.io.parquet import column

    joined, made = column._joined, []
    monkeypatch.setattr(column, "_joined", lambda *given: made.append(1) or joined(*given))
    monkeypatch.setattr(limits, "PIECE_BYTES", 1000)
    files.write_table(arrow.table({"audio": rows([5000]) * 200}), "x.parquet")
    with open_corpus("x.parquet", Reading(threads=4)) as source:
        assert len(source.take(1, 1 << 20)) == 1
        assert 0 < len(made) < 10
        assert len(source.take(500, 1 << 30)) == 199


def test_a_row_with_only_a_path_is_looked_for_beside_its_own_file():
    for folder, size in ("a", 300), ("b", 400):
        write(f"{folder}/x.parquet", [{"bytes": None, "path": "x.wav"}, None], id=[folder, None])
        save(f"{folder}/x.wav", wav(ramp(size)))
    entries = entries_of("*/x.parquet")
    assert [(entry.key, len(entry.value())) for entry in entries[::2]] == [("a", 300), ("b", 400)]
    assert str(entries[3].damage) == "b/x.parquet row 2, x-2: it has no audio"
