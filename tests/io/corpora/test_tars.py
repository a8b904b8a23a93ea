import gzip
import tarfile
from pathlib import Path

import pytest
from corpora import entries_of, lengths, opened, save, tar_of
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
