"""Corpora on servers that the tests start on the loopback address."""

import base64
import datetime
import gzip
import json
import os
import re
import subprocess
import sys
import time
import types
import zlib
from pathlib import Path

import corpora
import numpy as np
import pytest
from commands import PROGRAM, featpipe
from corpora import entries_of, json_lines, labels, lengths, opened, save, tar_of, text_of
from recordings import ramp, wav
from servers import COMMIT, Handler, HubHandler, http_server
from signals import speech

import featpipe as fp
from featpipe.errors import DataError

pytest.importorskip("fsspec"), pytest.importorskip("aiohttp")

WAVES = {f"u{number}": speech(0.3, number) for number in range(8)}
TWENTY = {f"u{number}": speech(0.1, number) for number in range(20)}  # Four shards
LONG = {f"u{number}.wav": wav(ramp(500_000 + number)) for number in range(20)}  # Three blocks


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("featpipe.io.files.remote.time", types.SimpleNamespace(sleep=lambda seconds: None))
    with http_server() as started:
        yield started


def zipped_shard(waves):
    return save("a.tar.gz", tar_of(corpora.members_of(waves)))


def one_zip(waves):
    return save("a.zip", corpora.zip_of(corpora.members_of(waves)))


def shar(waves):
    return corpora.shar(waves).replace("*", "{000000..000001}")


SHARDS = [corpora.numbered_shards, corpora.listed_shards, zipped_shard, one_zip, corpora.parquet, corpora.arrow]


@pytest.mark.parametrize("layout", [*SHARDS, corpora.nemo, corpora.nemo_tarred, corpora.speechbrain, shar])
def test_a_server_gives_what_the_disk_does(server, layout):
    name, run = layout(WAVES), "run --device=cpu --num-threads=2"
    server.faults = ["break", None, "short", None, "busy"]
    assert featpipe(run, f"{server.url}/{name}", "ark:-").stdout == featpipe(run, name, "ark:-").stdout
    assert labels(f"{server.url}/{name}", "text") == {key: text_of(key) for key in WAVES}


@pytest.mark.parametrize("faults", [["break", "short"], ["stale", "stale"]])
def test_a_broken_read_costs_only_its_block(server, faults):
    server.faults = [None, *faults]
    entries = entries_of(f"{server.url}/{save('a.tar', tar_of(LONG))}")
    assert all(np.array_equal(x.value(), y.value()) for x, y in zip(entries, entries_of("a.tar"), strict=True))
    assert sum(command == "GET" for command, _, _ in server.asked) == 3 + 2


def test_a_server_is_not_asked_after_each_block_whether_the_shard_has_changed(server):
    assert len(entries_of(f"{server.url}/{save('a.tar', tar_of(LONG) * 5)}")) == 100
    commands = [command for command, _, _ in server.asked]
    assert commands.count("GET") == 12 and commands.count("HEAD") == 1


class Compressing(Handler):
    """As nginx with gzip on: what it compresses, it sends whole."""

    def reply(self, fault):
        if "gzip" not in self.headers["Accept-Encoding"]:
            return super().reply(fault)
        self.send_response(200), self.send_header("Content-Encoding", "gzip"), self.end_headers()
        return gzip.compress(self.file().read_bytes(), 1)


def test_a_server_that_likes_to_compress_gives_ranges_all_the_same():
    with http_server(Compressing) as server:
        assert lengths(f"{server.url}/{save('a.tar', tar_of(LONG))}") == lengths("a.tar")


@pytest.mark.parametrize("order", ["label after its audio", "labels last"])
def test_the_labels_of_a_zip_do_not_make_its_blocks_come_again(server, order):
    members = LONG | {name.replace("wav", "txt"): name.encode() for name in LONG}
    names = list(members) if order == "labels last" else sorted(members, key=lambda x: x.replace("txt", "z"))
    save("a.zip", corpora.zip_of({name: members[name] for name in names}, compression=0))
    assert labels(f"{server.url}/a.zip", "txt") == labels("a.zip", "txt")
    ranges = [span.removeprefix("bytes=").split("-") for _, _, span in server.asked if span]
    assert sum(int(last) - int(first) for first, last in ranges) < 1.25 * os.path.getsize("a.zip")


@pytest.mark.parametrize("fault", ["break", "short", "busy", "no ranges", "shifted", "stale"])
def test_a_server_that_keeps_failing_ends_the_job(server, fault):
    server.faults = [fault] * 99
    said = featpipe("run", f"{server.url}/{save('a.tar', tar_of(LONG))}", "ark:out.ark", status=255).stderr
    assert f"cannot read {server.url}/a.tar at byte" in said and not os.path.exists("out.ark")


def test_a_shard_that_is_replaced_on_its_server_is_noticed(server):
    whole = tar_of(LONG) * 5  # More than is read ahead
    with opened(f"{server.url}/{save('a.tar', whole)}") as source:
        source.take(1, 1), os.replace(save("b.tar", whole), "a.tar")
        with pytest.raises(DataError, match="changed or replaced"):
            list(iter(lambda: source.take(9, 1), None))


def test_lines_in_another_order_than_their_tar_are_found(server):
    save("audio_0.tar", tar_of(LONG))
    save("m.json", json_lines({"audio_filepath": f"u{n}.wav", "shard_id": 0} for n in (19, 0, 10)))
    assert lengths(f"{server.url}/m.json") == [(f"u{n}", 500_000 + n) for n in (19, 0, 10)]


@pytest.mark.parametrize("line", ["{}/a.wav", '{{"wav": "{}/a.wav?x=1"}}', "{}/a.tar"])
def test_a_manifest_names_a_url_only_with_leave(server, line):
    save("a.wav", sound := wav(ramp(5))), save("a.tar", tar_of({"a.wav": sound}))
    name = save("m.list", line.format(server.url))
    assert "--allow-urls=true" in str(entries_of(name)[0].damage) and not server.asked
    assert lengths(name, allow_urls=True) == [("a", 5)]


def test_a_line_of_a_manifest_on_a_server_stays_on_that_server(server):
    with http_server() as other:
        save("m.list", f"x::{other.url}/{save('a.wav', wav(ramp(5)))}")
        with pytest.raises(DataError, match="may not hold ::"):
            lengths(f"{server.url}/m.list")
    assert not other.asked


def test_a_job_resumes_notices_another_shard_and_shows_no_secret(server):
    save("a.tar", tar_of({**corpora.members_of(WAVES), "bad.wav": b"RIFF"}))
    url = f"{server.url.replace('//', '//ann:dummy-secret@')}/a.tar?signature=dummy-secret"
    run = f"run --device=cpu --resume=true --strict=false '{url}' ark:out.ark"
    failing = run.replace("run", "run --write-num-frames='ark:| cat; exit 1'", 1)
    said = featpipe(failing, status=255).stderr
    assert b"secret" not in Path(".out.ark.journal").read_bytes()
    os.rename("a.tar", "first.tar"), save("a.tar", Path("first.tar").read_bytes())
    assert "other inputs" in (refused := featpipe(run, status=255).stderr)
    os.rename("first.tar", "a.tar")
    assert "going on after the 9" in (resumed := featpipe(run).stderr)
    missing = featpipe("run", url.replace("a.tar", "absent.tar"), "ark:-", status=255).stderr
    assert "404" in missing and "member bad.wav" in said and "secret" not in said + refused + resumed + missing


def spoiled_shards(waves, suffix="tar"):
    """The first has a damaged recording, a sample with none and one with no label. The second repeats a key."""
    first, second, *others = map(corpora.members_of, corpora.fives(waves))
    odd = {"bad.wav": b"RIFF", "bad.text": b"a", "other.bin": b"\0", "bare.wav": wav(ramp(999))}
    for number, members in enumerate([odd | first, second | corpora.members_of({"u0": waves["u9"]}), *others]):
        save(f"data/{number:02}.{suffix}", (corpora.zip_of if suffix == "zip" else tar_of)(members))
    return f"data/{{00..03}}.{suffix}"


def spoiled_zips(waves):
    return spoiled_shards(waves, "zip")


def parquet_shards(waves, **columns):
    files = pytest.importorskip("pyarrow.parquet")
    for number, part in enumerate(corpora.fives(waves)):
        rows = [*corpora.arrow_table(part).to_pylist(), {"audio": None, "text": "no audio"}]
        table = pytest.importorskip("pyarrow").Table.from_pylist([row | columns for row in rows])
        files.write_table(table, save(f"data/{number:02}.parquet", b""))
    return "data/{00..03}.parquet"


def tarred_with_a_lost_line(waves):
    name, lost = corpora.nemo_tarred(waves), {"audio_filepath": "lost.flac", "shard_id": 0, "text": "a"}
    return save(name, json_lines([lost]) + Path(name).read_text())


def four_shars(waves):
    return corpora.shar(waves).replace("*", "{000000..000003}")


def fetched_shards(server):
    """Their numbers, since this was last asked."""
    asked, server.asked = server.asked, []
    found = (re.search(r"(\d)\.(tar|zip|parquet)", path) for _, path, span in asked if span)
    return {int(shard[1]) for shard in found if shard}


def resumable(url, folder, flags=""):
    """The command fails after its last utterance, until there is a file named go."""
    os.makedirs(folder, exist_ok=True)
    flags += f" --write-field=text=ark,t:{folder}/text --write-num-frames='ark:| cat > /dev/null; test -e go'"
    return f"run --device=cpu --resume=true --strict=false --shards=3 {flags} '{url}' ark:{folder}/JOB.ark"


def files_of(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize(
    "layout", [spoiled_shards, spoiled_zips, parquet_shards, corpora.listed_shards, tarred_with_a_lost_line, four_shars]
)
def test_a_resumed_job_fetches_no_shard_that_it_had_finished(server, layout):
    url, flags = f"{server.url}/{layout(TWENTY)}", "--speaker-field=text --num-threads=1"
    [third] = Path("data").glob("*2.[tzp]*")
    third.rename("away")
    featpipe(resumable(url, "out", flags), status=255)
    assert fetched_shards(server) == {0, 1}
    os.rename("away", third)
    featpipe(resumable(url, "out", flags), status=255)
    assert fetched_shards(server) == {1, 2, 3}  # The job knows that a shard has ended when the next begins.
    save("go", "")
    said = featpipe(resumable(url, "out", flags)).stderr
    assert fetched_shards(server) == {3}
    assert said.endswith(featpipe(resumable(url, "whole", flags)).stderr.splitlines(True)[-1])
    assert files_of("out") == files_of("whole")


@pytest.mark.parametrize("layout", [corpora.numbered_shards, corpora.nemo_tarred])
def test_a_finished_shard_that_has_changed_is_refused(server, layout):
    featpipe(line := resumable(f"{server.url}/{layout(TWENTY)}", "out"), status=255)
    [first] = Path("data").glob("*0.tar")
    os.replace(save("new", first.read_bytes()), first), save("go", "")
    assert "other inputs" in featpipe(line, status=255).stderr


def test_a_finished_line_that_names_another_member_is_refused(server):
    save("audio_0.tar", tar_of(corpora.members_of(WAVES))), save("audio_1.tar", Path("audio_0.tar").read_bytes())
    lines = json_lines({"id": n, "wav": f"u{n}.flac", "shard_id": n, "text": "a"} for n in (0, 1))
    featpipe(line := resumable(f"{server.url}/{save('m.json', lines)}", "out"), status=255)
    os.replace(save("new", lines.replace("u0", "u2")), "m.json"), save("go", "")
    assert "other inputs" in featpipe(line, status=255).stderr


def test_a_journal_keeps_only_the_fields_that_were_asked_for(server):
    entries = json.dumps({"text": "a", "source": "https://host.invalid/a?signature=secret"}).encode()
    for key in "a", "b":
        save(f"{key}.tar", tar_of({f"{key}.wav": wav(ramp(999)), f"{key}.json": entries}))
    featpipe(resumable(f"{server.url}/{{a,b}}.tar", "out"), status=255)
    records = [json.loads(line[9:]) for line in Path("out/.1.ark.journal").read_text().splitlines()]
    [rows] = [zlib.decompress(base64.b64decode(x[-1])) for record in records for x in record.get("listed", ())]
    assert b"text" in rows and b"secret" not in rows


def test_a_job_resumes_when_only_some_lines_have_spans(server):
    save("audio_0.tar", tar_of(LONG))
    lines = [{"audio_filepath": name, "shard_id": 0, "text": "a"} for name in LONG]
    lines[5]["duration"] = 1.0
    url = f"{server.url}/{save('m.json', json_lines(lines))}"
    featpipe(line := resumable(url, "out", "--num-threads=2"), status=255), save("go", "")
    featpipe(line), featpipe(resumable(url, "whole"))
    assert files_of("out") == files_of("whole")


class ByQuery(Handler):
    """Its URLs differ only in their query, and its files have no versions."""

    def file(self):
        return Path(self.path.partition("=")[2])

    def etag(self, path):
        return ""


def test_a_finished_shard_is_not_taken_for_another_of_its_name_and_size():
    for key in "abc":
        save(key, tar_of({f"{key}.wav": wav(ramp(999)), f"{key}.text": b"a"}))
    with http_server(ByQuery) as server:
        url = f"{server.url}/get.tar?name={{a,b,c}}"
        featpipe(resumable(url, "out"), status=255), save("go", "")
        featpipe(resumable(url, "out")), featpipe(resumable(url, "whole"))
    assert files_of("out") == files_of("whole")


def test_a_job_resumes_with_a_field_that_json_cannot_hold(server):
    url = f"{server.url}/{parquet_shards(TWENTY, text=datetime.date(2000, 1, 1))}"
    featpipe(resumable(url, "out"), status=255), save("go", "")
    featpipe(resumable(url, "out")), featpipe(resumable(url, "whole"))
    assert files_of("out") == files_of("whole")


def test_the_workers_of_a_cluster_resume_without_the_finished_shards(server):
    places = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    url, start = f"{server.url}/{spoiled_shards(TWENTY)}", pytest.importorskip("distributed").LocalCluster
    with start(n_workers=1, threads_per_worker=1, processes=False, **places) as cluster:
        line = resumable(url, "out", f"--speaker-field=text --scheduler={cluster.scheduler_address}")
        featpipe(line, status=255), save("go", ""), fetched_shards(server)
        featpipe(line)
    assert fetched_shards(server) == {3}
    featpipe(resumable(url, "whole", "--speaker-field=text"))
    assert files_of("out") == files_of("whole")


@pytest.mark.parametrize("path", ["data/*.tar", "data/"])
def test_a_pattern_or_a_folder_on_a_web_server_is_refused_with_advice(server, path):
    assert "{000..127}" in featpipe("run", f"{server.url}/{path}", "ark:-", status=255).stderr


def test_the_repr_of_an_error_shows_no_secret():
    with pytest.raises(fp.OptionError) as raised:
        fp.Pipeline.load("https://ann:secret@host.invalid/p.toml")
    assert "host.invalid" in repr(raised.value) and "secret" not in repr(raised.value)


def test_a_missing_extra_is_named(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    assert '".[remote]"' in featpipe("run", f"{server.url}/a.tar", "ark:-", status=255).stderr


def test_shards_in_an_s3_bucket():
    """The command has a process of its own, so that fsspec finds only these settings."""
    s3fs, moto = pytest.importorskip("s3fs"), pytest.importorskip("moto.server")
    (server := moto.ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("AWS", "FSSPEC"))}
    environment |= {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy", "AWS_ENDPOINT_URL": endpoint}
    environment |= {"AWS_EC2_METADATA_DISABLED": "true", "HOME": os.getcwd()}

    def run(source):
        words = [*PROGRAM, "run", "--device=cpu", source, "ark:-"]
        return subprocess.run(words, env=environment, capture_output=True, check=False)

    try:
        store = s3fs.S3FileSystem(
            key="dummy", secret="dummy", endpoint_url=endpoint, client_kwargs={"region_name": "eu-west-1"}
        )
        want = featpipe("run --device=cpu", corpora.shards(WAVES), "ark:-").stdout
        store.mkdir("speech"), store.pipe("speech/hub/data/0.parquet", Path(corpora.parquet(WAVES)).read_bytes())
        store.pipe({f"speech/{path}": path.read_bytes() for path in Path("data").iterdir()})
        for source in "s3://speech/data/*.tar", "s3://speech/hub":
            assert (done := run(source)).stdout == want, done.stderr
        assert b"cannot read s3://speech/absent.tar" in run("s3://speech/absent.tar").stderr
    finally:
        server.stop()


@pytest.mark.parametrize("path", ["/repo", "@main/repo/**/*.parquet", "/data/{00..03}.tar", "/data/train.json"])
def test_a_data_set_on_the_hub_is_read_at_one_commit_with_few_questions(path):
    pytest.importorskip("huggingface_hub")
    corpora.hub_repository(TWENTY), corpora.nemo(TWENTY)
    want = featpipe("run --device=cpu", corpora.shards(TWENTY), "ark:-").stdout
    with http_server(HubHandler) as server:
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "FSSPEC"))}
        environment |= {"HF_ENDPOINT": server.url, "HF_HOME": os.getcwd(), "HF_HUB_DISABLE_TELEMETRY": "1"}
        words = [*PROGRAM, "run", "--device=cpu", "--num-threads=1", f"hf://datasets/ann/speech{path}", "ark:-"]
        done = subprocess.run(words, env=environment, capture_output=True, check=False)
    assert done.stdout == want, done.stderr
    assert server.revisions == {COMMIT} and sum(command == "API" for command, _, _ in server.asked) < 10


@pytest.mark.parametrize("password", ["dummy/secret", "dummy?secret", "dummy@secret"])
@pytest.mark.parametrize("name", ["absent.tar", "absent.wav", "wav.scp"])
def test_a_password_that_is_not_escaped_is_not_shown_either(password, name, monkeypatch):
    def refuse(url, **_):
        raise ValueError(f'Invalid bucket name "{url.partition("//")[2]}"')

    monkeypatch.setattr("fsspec.url_to_fs", refuse)
    said = featpipe("run", f"s3://ann:{password}@bucket/{name}", "ark:-", status=255).stderr
    assert f"s3://bucket/{name}" in said and "dummy" not in said and "secret" not in said


def test_a_signed_url_is_sent_as_it_is_spelled(server):
    path = f"/{save('a.wav', wav(ramp(5)))}?credential=a%2Fb%3Ac"
    assert lengths(server.url + path) == [("a", 5)] and {asked for _, asked, _ in server.asked} == {path}


def test_no_row_of_a_parquet_file_that_was_replaced_on_its_server_is_given(server):
    files = pytest.importorskip("pyarrow.parquet")
    files.write_table(corpora.arrow_table({f"u{n}": WAVES["u0"] for n in range(30)}), "a.parquet", row_group_size=1)
    with opened(f"{server.url}/a.parquet") as source:
        source.take(1, 1), os.replace(save("b", Path("a.parquet").read_bytes()), "a.parquet")
        with pytest.raises(DataError, match="changed or replaced"):
            [source.take(1, 1) for _ in range(15)]  # More than are read ahead


def test_the_next_shard_is_begun_early_and_its_error_comes_in_its_turn(server):
    save("0.tar", tar_of(corpora.members_of(WAVES)))
    with opened(f"{server.url}/{{0..1}}.tar") as source:
        source.take(1, 1)
        assert any(("HEAD", "/1.tar", None) in server.asked or time.sleep(0.01) for _ in range(1000))
        assert len(source.take(99, 1 << 30)) == 7
        with pytest.raises(DataError, match=r"1\.tar.*404"):
            source.take(99, 1 << 30)


@pytest.mark.parametrize("words", ["scp:URL", "--segments=URL a.wav", "--utt2spk=ark:URL a.wav", "scp:wav.scp"])
def test_a_url_where_none_is_read_shows_no_secret(server, words):
    url = f"{server.url.replace('//', '//ann:dummy-secret@')}/a?signature=dummy-secret"
    save("a.wav", wav(ramp(500))), save("wav.scp", f"a {url}\nb false '{url}' |\n")
    said = featpipe("run", *words.replace("URL", url).split(), "ark:-", status=None).stderr
    assert f"{server.url}/a" in said and "secret" not in said


def test_a_key_that_is_a_url_shows_no_secret():
    save("m.json", json_lines([{"id": "https://ann:secret@host.invalid/a?signature=secret", "wav": "absent.wav"}]))
    said = featpipe("run m.json ark:-", status=None).stderr
    with pytest.warns(fp.FeatpipeWarning) as warned, pytest.raises(DataError) as raised:
        list(fp.Pipeline([], device="cpu").read("m.json"))
    assert "host.invalid/a" in said and "secret" not in f"{said} {warned[0].message} {raised.value}"


@pytest.mark.parametrize("given", ['"URL"', '["URL"]', "config"])
def test_a_pipeline_or_config_file_names_a_url_only_with_leave(server, given):
    url = f"{server.url}/{save('a.wav', wav(speech(1)[:, None]))}"
    save("p.toml", f'[[stage]]\nname = "noise"\nnoises = {given.replace("URL", url)}'), save("c", f"--noises={url}")
    words = "a.wav ark:out.ark noise --config=c" if given == "config" else "--pipeline=p.toml a.wav ark:out.ark"
    assert "--allow-commands=true" in featpipe(f"run {words}", status=255).stderr and not server.asked
    assert "1 done" in featpipe(f"run --allow-commands=true {words}").stderr
