from pathlib import Path

import corpora
import numpy as np
import pytest
from corpora import entries_of, labels, lengths, opened, refusal, save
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


def test_rows_of_one_id_can_have_keys_of_their_own():
    name = write("x.parquet", rows(range(2)), id=[12, 12], take=["a", "b"])
    assert [entry.key for entry in entries_of(name)] == ["12", "12"]
    assert [entry.key for entry in entries_of(name, path_keys=True)] == ["u0", "u1"]
    assert [entry.key for entry in entries_of(name, key_field="take")] == ["a", "b"]


@pytest.mark.parametrize("changed", [b"utterance0", b"u0.wav", b"RIFF", b"label"])
def test_checksums_cover_every_column_that_is_read(changed):
    table = arrow.table({"id": ["utterance0"], "audio": rows([0]), "text": ["label"]})
    files.write_table(table, "x.parquet", compression="none", write_page_checksum=True, write_statistics=False)
    save("x.parquet", Path("x.parquet").read_bytes().replace(changed, changed[:-1] + b"?", 1))
    with pytest.raises(DataError, match=r"x\.parquet is damaged"):
        labels("x.parquet", "text")


SAMPLES = ramp(300)[:, 0]


@pytest.mark.parametrize(
    "columns",
    [
        {"wav": [wav(ramp(300))], "path": ["x/a.wav"]},
        {"sound": [wav(ramp(300))], "id": [b"a"]},
        {"speech": [{"bytes": wav(ramp(300)), "path": "a.wav"}], "path": ["/elsewhere/b.wav"]},
        {"speech": [{"bytes": wav(ramp(300)), "path": "a.wav"}], "image": [{"bytes": b"", "path": "b.png"}]},
        {"audio": [{"array": SAMPLES / 32768, "sampling_rate": 16000, "path": "a.wav"}]},
        {"audio": [{"array": SAMPLES, "sampling_rate": 16000}], "id": ["a"], "start": [5.0], "end": [5.001]},
        {"file_name": ["a.wav"]},
    ],
)
def test_audio_may_have_any_usual_form_and_is_never_cut_inside_the_file(columns):
    files.write_table(arrow.table(columns), "x.parquet"), save("a.wav", wav(ramp(300)))
    [entry] = entries_of("x.parquet")
    assert entry.key == "a" and np.array_equal(entry.value(), entries_of("a.wav")[0].value())


def test_an_arrow_stream_that_is_cut_between_batches_is_refused():
    whole = Path(corpora.arrow({f"u{n}": SAMPLES for n in range(5)})).read_bytes()
    with pytest.raises(DataError, match="cut off"):
        entries_of(save("train.arrow", whole[: whole.rindex(b"\xff" * 4, 0, -8)]))


def test_a_row_group_past_the_limit_is_refused_before_it_is_read():
    """Its footer is changed to state 3 GB, since writing that much would take long."""

    def stored(size):
        return bytes(
            2 * size >> 7 * n & 127 | 128 * (2 * size >> 7 * n > 127) for n in range(-(-(2 * size).bit_length() // 7))
        )

    whole, size = (
        Path(write("x.parquet", rows([0]))).read_bytes(),
        files.read_metadata("x.parquet").row_group(0).total_byte_size,
    )
    before, _, after = whole[:-8].rpartition(b"\x16" + stored(size) + b"\x16\x02")
    length = int.from_bytes(whole[-8:-4], "little") + len(stored(3 << 30)) - len(stored(size))
    save("x.parquet", before + b"\x16" + stored(3 << 30) + b"\x16\x02" + after + length.to_bytes(4, "little") + b"PAR1")
    assert "row group past the limit" in refusal("x.parquet")


def test_a_row_group_that_repeats_a_recording_past_the_limit_is_refused_early():
    audio = arrow.DictionaryArray.from_arrays([0] * 5000, [wav(ramp(500_000))])
    files.write_table(arrow.table({"audio": audio}), "x.parquet", store_schema=False)
    assert "row group past the limit" in refusal("x.parquet")


def test_an_arrow_batch_past_the_limit_is_refused_before_it_is_read():
    """Its header is changed to state 3 GB."""
    whole = Path(corpora.arrow({"a": SAMPLES})).read_bytes()
    *_, batch = pytest.importorskip("pyarrow.ipc").MessageReader.open_stream(whole)
    header = batch.metadata.to_pybytes()
    changed = header.replace(batch.body.size.to_bytes(8, "little"), (3 << 30).to_bytes(8, "little"), 1)
    assert "row group past the limit" in refusal(save("train.arrow", whole.replace(header, changed)))


def test_rows_with_no_name_get_keys_of_their_own_from_the_paths_of_their_files():
    for language in "de", "en":
        write(f"hub/{language}/0.parquet", [{"bytes": wav(ramp(5))}])
    assert lengths("hub", path_keys=True) == [("hub/de/0-1", 5), ("hub/en/0-1", 5)]


def test_the_copies_that_map_leaves_in_a_saved_data_set_are_passed_over():
    data = Path(corpora.arrow({"a": SAMPLES})).read_bytes()
    save("saved/data-00000-of-00001.arrow", data), save("saved/cache-0123456789abcdef_00000_of_00002.arrow", data)
    assert lengths("saved") == [("a", 300)]


@pytest.mark.parametrize("kind", [arrow.binary(), arrow.large_binary(), arrow.binary_view()])
def test_rows_with_bytes_and_rows_with_only_a_path_may_alternate(kind):
    save("a.wav", wav(ramp(5)))
    name = write("x.parquet", [*rows([0]), {"bytes": None, "path": "a.wav"}, *rows([1])], kind)
    assert lengths(name) == [("u0", 300), ("a", 5), ("u1", 301)]
