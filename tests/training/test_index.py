import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import corpora
import pytest
from commands import featpipe
from commands import save as save_matrices
from corpora import flac, nemo, save, shards, tar_of
from epochs import assert_gives, flat, keys_of, plain, waves_of
from servers import http_server
from signals import frames

import featpipe as fp

WAVES = waves_of(12)
MORE = waves_of(12) | {"u99": WAVES["u00"]}


@pytest.mark.parametrize("layout", [nemo, shards, corpora.data_directory, corpora.parquet, corpora.speechbrain])
def test_a_named_index_gives_the_same_batches_and_has_every_field(layout, cache):
    featpipe("index", source := layout(WAVES), "train.index")
    batches = list(plain(source, index="train.index", fields=["text"]))
    assert not cache.exists() and keys_of(batches) == keys_of(plain(source))
    assert batches[0].fields["text"] == list(map(corpora.text_of, batches[0].keys))


def test_a_table_of_features_is_indexed_as_such():
    save_matrices("f.ark", a=frames(5, 2), b=frames(6, 2))
    featpipe("index ark:f.ark f.index")
    assert keys_of(fp.Pipeline([fp.Deltas()]).loader("ark:f.ark", index="f.index", batch_size=1, shuffle=False)) == [
        ["b"],
        ["a"],
    ]
    with pytest.raises(fp.OptionError, match="matrix"):
        plain("ark:f.ark", index="f.index")


def test_a_named_index_may_lie_in_its_folder_and_serves_any_current_folder(monkeypatch):
    featpipe("index", corpora.nested(WAVES), "data/train.index")
    monkeypatch.chdir("data/0")
    assert_gives(plain("..", index="../train.index"), WAVES)


def test_a_named_index_in_its_folder_notices_a_file_that_takes_anothers_place():
    save("data/a.flac", flac(WAVES["u00"]))
    featpipe("index data data/train.index")
    os.rename("data/a.flac", "data/b.flac")
    with pytest.raises(fp.DataError, match="out of date"):
        plain("data", index="data/train.index")


@pytest.mark.parametrize("layout", [nemo, shards, corpora.nested, corpora.pattern, corpora.data_directory])
def test_a_change_makes_the_cached_index_anew_and_refuses_a_named_one(layout, cache):
    featpipe("index", source := layout(WAVES), "train.index")
    plain(source)
    [made] = [(path, path.stat().st_ino) for path in cache.glob("*.index")]
    assert_gives(plain(source), WAVES)
    assert made[0].stat().st_ino == made[1]
    assert_gives(plain(layout(MORE)), MORE)
    assert list(cache.glob("*.index")) == [made[0]]
    with pytest.raises(fp.DataError, match="out of date"):
        plain(source, index="train.index")


def test_a_new_shard_and_one_that_a_list_names_are_noticed():
    plain(listed := corpora.listed_shards(WAVES)), plain("data/*.tar")
    save("data/99.tar", tar_of({"u99.flac": flac(MORE["u99"])}))
    assert_gives(plain("data/*.tar"), MORE)
    os.replace("data/99.tar", "data/02.tar")
    assert_gives(plain(listed), {key: x for key, x in MORE.items() if key not in ("u10", "u11")})


def test_relative_paths_of_an_scp_follow_the_current_folder(monkeypatch):
    table = f"scp:{os.path.abspath(save('wav.scp', 'a a.flac'))}"
    for key in "u00", "u01":
        save(f"{key}/a.flac", flac(WAVES[key]))
        with monkeypatch.context() as inside:
            inside.chdir(key)
            assert_gives(plain(table), {"a": WAVES[key]})


def test_a_recording_that_comes_back_is_used_again():
    source = nemo(WAVES)
    os.rename("data/clips/u03.flac", "away")
    save(source, Path(source).read_text().replace("clips/", f"{os.getcwd()}/data/clips/"))
    assert "u03" in featpipe("index", source, "train.index", status=1).stderr
    with pytest.warns(fp.FeatpipeWarning, match="u03"):
        assert len(flat(keys_of(plain(source)))) == len(flat(keys_of(plain(source, index="train.index")))) == 11
    os.rename("away", "data/clips/u03.flac")
    assert_gives(plain(source), WAVES)


def test_a_bad_line_does_not_make_the_index_anew_at_each_start(cache):
    save("a.flac", flac(WAVES["u00"])), save("data/wav.scp", "a a.flac\n")
    save("data/segments", "good a 0 0.2\nshort a 0 0.05\nbackwards a 0.2 0.1\nlost b 0 1\n")
    plain("data")
    [path] = cache.glob("*.index")
    before = path.stat().st_ino
    with pytest.warns(fp.FeatpipeWarning):
        assert keys_of(loader := plain("data")) == [["good"]]
    assert path.stat().st_ino == before and list(loader.skipped) == ["short", "backwards", "lost"]


def test_any_file_of_a_data_directory_is_followed_as_a_field():
    corpora.data_directory(waves_of(1))
    for label in "old", "newer":
        save("data/phones", f"u00 {label}\n")
        assert [batch.fields for batch in plain("data", fields=["phones"])] == [{"phones": [label]}]


def test_ranks_that_start_together_index_once():
    save("a.flac", flac(WAVES["u00"])), save("wav.scp", "a echo >> runs; sleep 0.2; cat a.flac |\n")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda rank: len(plain("scp:wav.scp", shard=(rank, 4))), range(4))) == [1] * 4
    assert Path("runs").read_text() == "\n"


def test_an_index_grants_no_commands():
    save("a.flac", flac(WAVES["u00"])), save("data/wav.scp", "a touch ran; cat a.flac |\n")
    featpipe("index --allow-commands=true data data.index")
    assert_gives(plain("data", index="data.index", allow_commands=True), {"a": WAVES["u00"]})
    os.remove("ran")
    with pytest.raises(fp.DataError, match="command"):
        list(plain("data", index="data.index"))
    assert not os.path.exists("ran")


@pytest.mark.parametrize("form", ["http://ann:SECRET@{}/data/00.tar", "http://{}/data/00.tar?signature=SECRET"])
def test_an_index_holds_no_credentials_and_takes_new_ones(form):
    pytest.importorskip("fsspec")
    shards(waves := waves_of(5))
    with http_server() as server:
        featpipe("index", url := form.format(server.url.removeprefix("http://")), "train.index")
        assert b"SECRET" not in Path("train.index").read_bytes()
        server.asked.clear()
        assert_gives(plain(url.replace("SECRET", "NEW"), index="train.index"), waves)
    assert all(path.endswith("=NEW") == ("?" in form) for _, path, _ in server.asked)


@pytest.mark.parametrize(
    "damage", [lambda x: x[:20], lambda x: x[:-1], lambda x: x[:-30] + b"#" + x[-29:], bytes.upper]
)
def test_a_damaged_index_is_refused_if_named_and_replaced_if_cached(damage, cache):
    plain(source := nemo(WAVES))
    [path] = cache.glob("*.index")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(fp.DataError, match=r"damaged|not an index"):
        plain(source, index=shutil.copy(path, "train.index"))
    assert_gives(plain(source), WAVES)


@pytest.mark.parametrize(
    ("source", "advice"), [("ark:-", "save it"), ("scp:cat wav.scp |", "save it"), ("data/*.tar.gz", "gunzip")]
)
def test_what_cannot_be_read_in_any_order_is_refused(source, advice, cache):
    corpora.zipped_shards(WAVES)
    with pytest.raises(fp.OptionError, match=advice):
        plain(source)
    assert advice in featpipe("index", source, "x.index", status=255).stderr
    assert not [*cache.glob("*.index"), *cache.glob("*.partial"), *Path().glob("x.index")]


def test_only_the_named_fields_are_kept_and_a_mistyped_one_is_refused():
    featpipe("index --fields=text", source := nemo(WAVES), "train.index")
    with pytest.raises(fp.OptionError, match="duration"):
        plain(source, index="train.index", fields=["duration"])
    assert "txet" in featpipe("index --fields=txet", source, "other.index", status=255).stderr
    assert not os.path.exists("other.index")


def test_a_forgotten_file_overwrites_no_shard():
    shards(WAVES)
    before = Path("data/01.tar").read_bytes()
    assert "quote a pattern" in featpipe("index data/00.tar data/01.tar", status=1).stderr
    assert Path("data/01.tar").read_bytes() == before


def test_a_cache_that_cannot_be_written_names_the_ways_out(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", os.path.abspath(save("file", "")))
    with pytest.raises(fp.OutputError, match="XDG_CACHE_HOME"):
        plain(nemo(WAVES))
