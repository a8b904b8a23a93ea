import gc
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


@pytest.mark.parametrize(
    ("layout", "file"),
    [
        (nemo, "data/clips/u03.flac"),
        (corpora.common_voice, "data/clips/u03.flac"),
        (corpora.data_directory, "data/clips/u03.flac"),
        (corpora.nemo_tarred, "data/audio_0.tar"),
    ],
)
def test_a_recording_that_comes_back_is_used_again(layout, file, cache):
    source = layout(WAVES)
    os.rename(file, "away")
    assert "u03" in featpipe("index", source, "train.index", status=1).stderr
    with pytest.warns(fp.FeatpipeWarning, match="skipped u0"):
        assert keys_of(plain(source)) == keys_of(plain(source, index="train.index"))
    [path] = cache.glob("*.index")
    before = path.stat().st_ino
    plain(source)
    assert path.stat().st_ino == before
    os.rename("away", file)
    assert_gives(plain(source), WAVES)


@pytest.mark.filterwarnings("ignore")
def test_a_recording_that_comes_back_is_noticed_behind_many_that_do_not():
    save("a.flac", flac(WAVES["u00"])), save("wav.scp", "".join(f"{x} {x}.flac\n" for x in ["a", *range(150), "b"]))
    plain("scp:wav.scp")
    save("b.flac", flac(WAVES["u01"]))
    assert_gives(plain("scp:wav.scp", max_skipped=150), {"a": WAVES["u00"], "b": WAVES["u01"]})


def launched(monkeypatch, source, rank, on_this_machine, **options):
    """One of the two ranks that torchrun starts."""
    for name, value in {"RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": on_this_machine}.items():
        monkeypatch.setenv(name, str(value))
    return plain(source, batch_seconds=1.5, **options)


def assert_one_epoch(loaders, keys):
    steps = list(map(keys_of, loaders))
    assert len(steps[0]) == len(steps[1]) and sorted(flat(flat(steps))) == sorted(keys)


def segmented(waves):
    save("data/segments", "".join(f"{key} {key} 0 0.2\n" for key in waves))
    return corpora.data_directory(waves)


def piped(waves):
    lines = (f"{key} cat data/{path} |\n" for key, path in corpora.clips(waves).items())
    return f"scp:{save('wav.scp', ''.join(lines))}"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("layout", [nemo, corpora.data_directory, segmented, piped])
def test_a_rank_that_may_be_alone_in_missing_a_file_says_so_and_a_named_index_mends_it(layout, monkeypatch):
    source = layout(WAVES)
    os.remove("data/clips/u03.flac")
    assert_one_epoch([plain(source, shard=(rank, 2)) for rank in (0, 1)], {*WAVES} - {"u03"})
    with pytest.raises(fp.DataError, match=r"u03.*another machine.*featpipe index"):
        launched(monkeypatch, source, 1, on_this_machine=1)
    featpipe("index", source, "x.index", status=1)
    assert_one_epoch([launched(monkeypatch, source, rank, 1, index="x.index") for rank in (0, 1)], {*WAVES} - {"u03"})


@pytest.mark.parametrize("variable", ["SLURM_NNODES", "NODE_RANK"])
def test_a_servers_passing_failure_stops_a_rank_and_is_not_kept(monkeypatch, variable):
    pytest.importorskip("fsspec")
    monkeypatch.setenv(variable, "2")
    with http_server() as server:
        url = f"{server.url}/{nemo(WAVES)}"
        os.rename("data/clips/u03.flac", "away")
        with pytest.raises(fp.DataError, match=r"u03.*another machine"):
            plain(url, shard=(0, 2))
        os.rename("away", "data/clips/u03.flac")
        assert_one_epoch([plain(url, shard=(rank, 2)) for rank in (0, 1)], WAVES)


@pytest.mark.filterwarnings("ignore")
def test_damage_is_the_same_on_every_machine_and_stops_no_rank(monkeypatch):
    source, loaders = nemo(WAVES), []
    save("data/clips/u03.flac", "no audio")
    for rank in 0, 1:
        monkeypatch.setenv("XDG_CACHE_HOME", os.path.abspath(f"machine{rank}"))
        loaders.append(launched(monkeypatch, source, rank, on_this_machine=1))
    assert_one_epoch(loaders, {*WAVES} - {"u03"})


@pytest.mark.filterwarnings("ignore")
def test_the_ranks_of_one_machine_agree_on_a_file_that_comes_back_while_they_start(monkeypatch):
    source = nemo(WAVES)
    os.rename("data/clips/u03.flac", "away")
    loaders = [launched(monkeypatch, source, 0, on_this_machine=2)]
    os.rename("away", "data/clips/u03.flac")
    loaders.append(launched(monkeypatch, source, 1, on_this_machine=2))
    assert_one_epoch(loaders, {*WAVES} - {"u03"})
    del loaders
    gc.collect()
    assert_one_epoch([launched(monkeypatch, source, rank, on_this_machine=2) for rank in (0, 1)], WAVES)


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


def signed_json(urls):
    lines = ({"wav": url, "copy": url, "parts": [{"url": url}], "text": key} for key, url in urls("flac").items())
    return save("m.json", corpora.json_lines(lines))


def signed_csv(urls):
    return save("m.csv", "\n".join(["wav", *urls("flac").values()]))


def signed_shards(urls):
    return save("m.list", "\n".join(urls("tar").values()))


def signed_cuts(urls):
    sources = {key: [{"type": "url", "channels": [0], "source": url}] for key, url in urls("flac").items()}
    return save("m.jsonl", corpora.json_lines({"id": key, "sources": x} for key, x in sources.items()))


def signed_rows(urls):
    table = pytest.importorskip("pyarrow").table({"path": list(urls("flac").values())})
    pytest.importorskip("pyarrow.parquet").write_table(table, "m.parquet")
    return "m.parquet"


def signed_commands(urls):
    lines = (f"{key} : '{url}'; cat {key}.flac |\n" for key, url in urls("flac").items())
    return f"scp:{save('wav.scp', ''.join(lines))}"


@pytest.mark.parametrize("form", ["http://ann:SECRET@{}/{}.{}", "http://{}/{}.{}?signature=SECRET"])
@pytest.mark.parametrize("layout", [signed_json, signed_csv, signed_shards, signed_cuts, signed_rows, signed_commands])
def test_an_index_holds_no_credentials_of_a_lists_lines(layout, form, cache):
    pytest.importorskip("fsspec")
    for key, wave in (waves := waves_of(3)).items():
        save(f"{key}.flac", flac(wave)), save(f"{key}.tar", tar_of({f"{key}.flac": flac(wave)}))
    with http_server() as server:

        def signed(secret):
            host, own = server.url.removeprefix("http://"), form.replace("SECRET", secret)
            return layout(lambda suffix: {key: own.format(host, key, suffix) for key in waves})

        featpipe("index --allow-urls=true", source := signed("SECRET"), "train.index")
        for index in "train.index", None, None:
            assert_gives(plain(source, allow_urls=True, index=index), waves)
        assert all(b"SECRET" not in path.read_bytes() for path in [Path("train.index"), *cache.iterdir()])
        assert all(path.endswith("=SECRET") == ("?" in form) for _, path, _ in server.asked)
        assert any(server.logins) == ("@" in form and layout is not signed_commands) == all(server.logins or [0])
        server.asked.clear()
        plain(source, allow_urls=True)
        assert all(command == "HEAD" for command, _, _ in server.asked)
        assert_gives(plain(signed("NEW"), allow_urls=True), waves)


def test_lines_that_differ_only_in_their_query_stay_apart():
    pytest.importorskip("fsspec")
    save("a.flac", flac(WAVES["u00"]))
    with http_server() as server:
        save("m.json", corpora.json_lines({"id": n, "wav": f"{server.url}/a.flac?id={n}"} for n in range(3)))
        plain("m.json", allow_urls=True), server.asked.clear()
        list(plain("m.json", allow_urls=True))
    assert {path for _, path, _ in server.asked} == {f"/a.flac?id={n}" for n in range(3)}


def test_inputs_on_one_server_keep_their_own_logins():
    pytest.importorskip("fsspec")
    shards(WAVES), corpora.nemo(others := {"v": WAVES["u00"]})
    with http_server() as server:
        ann, bob = (server.url.replace("//", f"//{user}:SECRET@") for user in ("ann", "bob"))
        urls = [f"{ann}/data/00.tar", f"{ann}/data/train.json", f"{bob}/data/01.tar", f"{server.url}/data/02.tar"]
        for _ in range(2):
            assert_gives(plain(urls), WAVES | others)
    assert len({(path, login) for (_, path, _), login in zip(server.asked, server.logins, strict=True)}) == 5


@pytest.mark.parametrize("url", ["https://videos.invalid/watch?v=1", "wget https://ann:secret@videos.invalid/a"])
def test_a_field_that_may_hold_credentials_is_kept_only_if_it_is_named(url):
    save("a.flac", flac(WAVES["u00"]))
    save("m.json", corpora.json_lines([{"wav": "a.flac", "url": url}]))
    featpipe("index m.json all.index"), featpipe("index --fields=url m.json named.index")
    with pytest.raises(fp.OptionError, match="name it in --fields"):
        plain("m.json", index="all.index", fields=["url"])
    assert [x.fields for x in plain("m.json", index="named.index", fields=["url"])] == [{"url": [url]}]


def test_a_list_may_drop_a_shard_that_is_gone_from_its_server():
    pytest.importorskip("fsspec")
    with http_server() as server:
        plain(url := f"{server.url}/{corpora.listed_shards(WAVES)}")
        os.remove("data/02.tar"), save("data/shards.list", "00.tar\n01.tar")
        assert_gives(plain(url), dict(list(WAVES.items())[:10]))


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
