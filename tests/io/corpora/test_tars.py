import gzip
import tarfile
import zipfile
from pathlib import Path

import pytest
from corpora import entries_of, labels, lengths, listings_of, opened, refusal, save, tar_of, zip_of
from recordings import ramp, wav

from featpipe import native
from featpipe.errors import DataError

NAMES = ["./a.wav", "a.txt", "._a.wav", f"{'deep/' * 25}b.v2.wav", "c c.wav", "é.wav"]
MEMBERS = {name: wav(ramp(300 + number)) for number, name in enumerate(NAMES)}
EXPECTED = [("a", 300), (f"{'deep/' * 25}b.v2", 303), ("c_c", 304), ("é", 305)]


@pytest.fixture(params=["natively", "by tarfile", "zipped"])
def shard(request, monkeypatch):
    if request.param == "by tarfile":
        monkeypatch.setattr(native, "load", lambda: None)
    return lambda data: save("a.tar.gz" if request.param == "zipped" else "a.tar", data)


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_audio_members_are_read_in_place(shard, format):
    assert lengths(name := shard(tar_of(MEMBERS, format))) == EXPECTED
    assert [path.name for path in Path().iterdir()] == [name]


def test_shards_that_were_joined_are_read_to_the_end(shard):
    assert lengths(shard(tar_of(MEMBERS) * 2)) == EXPECTED * 2


def test_a_shard_cut_anywhere_is_never_taken_for_whole(shard):
    whole = tar_of(MEMBERS, tarfile.USTAR_FORMAT)
    end = -(-len(whole.rstrip(b"\0")) // 512) * 512
    for length in [*range(0, end + 1, 256), end + 511]:
        with pytest.raises(DataError, match=r"a\.tar.* cut off"):
            entries_of(shard(whole[:length]))


def test_a_damaged_header_is_not_passed_over(shard):
    data = bytearray(tar_of(MEMBERS, tarfile.USTAR_FORMAT))
    data[data.index(b"c c.wav")] ^= 1
    with pytest.raises(DataError, match=r"damaged.* at byte 6144"):
        entries_of(shard(bytes(data)))


def test_a_zipped_shard_that_lacks_its_last_bytes_is_refused():
    Path("a.tgz").write_bytes(gzip.compress(tar_of(MEMBERS))[:-4])
    with pytest.raises(DataError, match="cut off"):
        entries_of("a.tgz")


def test_a_link_is_named():
    with tarfile.open("a.tar", "w") as archive:
        (link := tarfile.TarInfo("a.wav")).type = tarfile.SYMTYPE
        archive.addfile(link)
    with pytest.raises(DataError, match="it is a link"):
        entries_of("a.tar")[0].value()


def test_a_download_that_stopped_in_a_preallocated_file_is_refused(shard):
    with pytest.raises(DataError, match="unfinished download"):
        entries_of(shard(tar_of(MEMBERS)[:5000].ljust(100_000, b"\0")))


def test_a_listing_goes_on_across_shards_up_to_a_damaged_one_or_one_of_another_kind():
    for name in ("0.tar", "1.tar", "2.tar.gz", "3.tar"):
        save(f"shards/{name}", tar_of(MEMBERS))
    save("shards/4.tar", b"cut")
    with opened("shards/*") as source:
        listings = [source.take(count, 1 << 20) for count in (6, 9, 3, 9, 9)]
        with pytest.raises(DataError, match=r"4\.tar"):
            source.take(9, 1 << 20)
    assert list(map(len, listings)) == [6, 2, 3, 1, 4]
    entries = [listing.entry(row) for listing in listings for row in range(len(listing))]
    assert [(entry.key, len(entry.value())) for entry in entries] == EXPECTED * 4


SOUND = wav(ramp(300))


@pytest.fixture(params=["a.tar", "a.tar.gz", "a.zip"])
def packed(request):
    return lambda members: save(request.param, (zip_of if request.param == "a.zip" else tar_of)(members))


@pytest.mark.parametrize(
    ("names", "keys"),
    [
        ("a.audio.wav a.json b.json b.audio.wav", "a b"),
        ("a.audio.wav a.meta.json", "a"),
        ("a.v2.wav", "a.v2"),
        ("x.1.wav x.1.txt x.2.wav x.2.txt", "x.1 x.2"),
        ("x.1.audio.wav x.1.txt x.2.audio.wav x.2.txt", "x.1 x.2"),
        ("a.clean.wav a.json a.noisy.wav a.npy", "a.clean a.noisy"),
        ("v1.0/a.wav v1.0/b.txt", "v1.0/a"),
    ],
)
def test_a_key_ends_where_its_siblings_show(packed, names, keys):
    assert [key for key, _ in lengths(packed(dict.fromkeys(names.split(), SOUND)))] == keys.split()


def test_siblings_and_the_entries_of_json_are_fields(packed):
    name = packed(
        {"a.txt": b"one\n", "a.wav": SOUND, "b.wav": SOUND, "b.json": b'{"txt": 2, "n": "k"}', "c.wav": SOUND}
    )
    assert labels(name, "txt") == {"a": "one", "b": 2, "c": None}
    assert [entry.key for entry in entries_of(name, key_field="n") if not entry.damage] == ["k"]


def test_siblings_are_found_across_the_blocks_of_a_long_stream():
    sound = wav(ramp(150_000))
    members = {f"{n}.{end}": x for n in range(40) for end, x in [("a.txt", b"%d" % n), ("b.wav", sound), ("z", b"z")]}
    Path("a.tgz").write_bytes(gzip.compress(tar_of(members), 1))
    assert labels("a.tgz", "a.txt") == {str(n): str(n) for n in range(40)}
    assert labels("a.tgz", "z") == {str(n): "z" for n in range(40)}


def test_a_label_may_lie_anywhere_in_a_plain_tar():
    members = {f"{n}.{end}": x for end, x in [("wav", SOUND), ("txt", b"words")] for n in range(2100)}
    assert set(labels(save("a.tar", tar_of(members)), "txt", count=999).values()) == {"words"}


def test_a_sample_whose_audio_has_an_unknown_suffix_is_named_and_documents_are_not(packed):
    others = {
        "README": b"Speech",
        "cover.JPG": b"\0",
        "wav.scp": b"a a.wav",
        "z.npy": b"\0",
        "b.audio": SOUND,
        "b.txt": b"b",
    }
    a, z, b = entries_of(packed({"a.wav": SOUND, "a.npy": b"\0", **others, "z.wav": SOUND}))
    assert (a.key, z.key, b.key) == ("a", "z", "b") and "member b.audio" in str(b.damage)


def test_a_zip_that_is_cut_or_changed_is_refused():
    whole = zip_of({"a.wav": SOUND}, zipfile.ZIP_STORED)
    for data in whole[:-30], whole[:300] + b"x" + whole[301:]:
        with pytest.raises(DataError, match=r"a\.zip is damaged"):
            entries_of(save("a.zip", data))


def test_a_packed_member_past_the_limit_is_refused_before_it_is_read():
    (header := tarfile.TarInfo("a.wav")).size = 3 << 30
    assert "past the limit" in refusal(save("a.tar.gz", header.tobuf() + bytes(9000)))
    data = bytearray(zip_of({"a.wav": SOUND}))
    size_at = data.index(b"PK\1\2") + 24
    data[size_at : size_at + 4] = (3 << 30).to_bytes(4, "little")
    assert "past the limit" in refusal(save("a.zip", bytes(data)))


def test_what_resume_journals_digest_stays_as_it_was_released(shard):
    [listing] = listings_of(name := shard(tar_of({"a.wav": SOUND}, tarfile.USTAR_FORMAT)))
    assert (listing.locations, listing.details) == ([name], [(None, 512)])


def test_a_recording_never_gets_the_label_of_another_of_its_name(shard):
    name = shard(b"".join(tar_of({"a.wav": SOUND, "a.txt": text}) for text in (b"one", b"two")))
    assert listings_of(name, fields=("txt",))[0].fields["txt"][0] in ("one", None)
    assert "two members named a.txt" in str(entries_of(name, fields=("txt",))[1].damage)


@pytest.mark.parametrize("suffix", ["txt", "json"])
def test_a_label_past_the_limit_costs_its_sample_alone(packed, suffix):
    name = packed({"a.wav": SOUND, f"a.{suffix}": b" " * (10**7 + 1), "b.wav": SOUND, "b.txt": b"two"})
    long, short = entries_of(name, fields=("txt",))
    assert f"a.{suffix} is a link, or is past the limit" in str(long.damage) and not short.damage


def test_a_listing_names_the_fields_that_its_samples_have():
    name = save("a.tar", tar_of({"a.wav": SOUND, "a.txt": b"one", "a.json": b'{"who": "ann"}'}))
    [listing] = listings_of(name, fields=("text",))
    assert listing.fields == {"text": [None]} and {"txt", "who"} <= set(listing.field_names)
