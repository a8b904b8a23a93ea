from pathlib import Path

import pytest
from corpora import entries_of, lengths, opened, save
from recordings import ramp, wav

from featpipe.errors import DataError, OptionError

arrow, files = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")


def write(name, audio, kind=None, **columns):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    kind = arrow.struct([("bytes", kind or arrow.binary()), ("path", arrow.string())])
    files.write_table(arrow.table({"audio": arrow.array(audio, kind), **columns}), name, row_group_size=3)
    return name


def rows(numbers):
    return [{"bytes": wav(ramp(300 + number)), "path": f"u{number}.wav"} for number in numbers]


@pytest.mark.parametrize("kind", [arrow.binary(), arrow.large_binary()])
def test_rows_come_in_order_across_files_however_far_they_are_read_ahead(kind):
    for name, numbers in enumerate([range(7), [], range(7, 12)]):
        write(f"{name}.parquet", rows(numbers), kind)
    entries = entries_of("*.parquet", threads=4)
    assert lengths("*.parquet", threads=4) == [(f"u{number}", 300 + number) for number in range(12)]
    assert [entries[row].where for row in (6, 7)] == ["0.parquet row 7 u6.wav", "2.parquet row 1 u7.wav"]
    assert [entries[row].location for row in (6, 7)] == ["0.parquet", "2.parquet"]


@pytest.mark.parametrize("damage", [lambda data: data[:-100], lambda data: data[:4] + bytes(500) + data[504:]])
@pytest.mark.parametrize("threads", [1, 4])
def test_a_damaged_file_is_named_after_all_the_rows_before_it(damage, threads):
    save("1.parquet", damage(Path(write("0.parquet", rows(range(7)))).read_bytes()))
    with opened("*.parquet", threads=threads) as source:
        assert len(source.take(100, 1 << 20)) == 7
        with pytest.raises(DataError, match=r"1\.parquet is damaged"):
            source.take(100, 1 << 20)


def test_audio_whose_bytes_are_all_null_may_have_no_type():
    save("a.wav", wav(ramp(300)))
    assert lengths(write("x.parquet", [{"bytes": None, "path": "a.wav"}], arrow.null())) == [("a", 300)]


@pytest.mark.parametrize(("kind", "value"), [(arrow.int32(), 1), (arrow.list_(arrow.binary()), [b"a"])])
def test_bytes_of_another_type_are_refused(kind, value):
    with pytest.raises(DataError, match=r"x\.parquet: its column audio holds"):
        entries_of(write("x.parquet", [{"bytes": value, "path": "a.wav"}], kind))


def test_a_path_that_is_not_text_and_a_speaker_that_is_a_struct_are_refused():
    files.write_table(arrow.table({"audio": [{"bytes": b"a", "path": 1}]}), "x.parquet")
    with pytest.raises(DataError, match="its column audio holds"):
        entries_of("x.parquet")
    with pytest.raises(OptionError, match="holds lists or structs"):
        entries_of(write("x.parquet", rows(range(2))), speaker_field="audio")


def test_no_change_to_a_byte_of_the_footer_loses_rows_or_ends_the_process():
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


def test_a_row_with_only_a_path_is_looked_for_beside_its_own_file():
    for folder, size in ("a", 300), ("b", 400):
        write(f"{folder}/x.parquet", [{"bytes": None, "path": "x.wav"}, None], id=[folder, None])
        save(f"{folder}/x.wav", wav(ramp(size)))
    entries = entries_of("*/x.parquet")
    assert [(entry.key, len(entry.value())) for entry in entries[::2]] == [("a", 300), ("b", 400)]
    assert str(entries[3].damage) == "b/x.parquet row 2, x-2: it has no audio"
