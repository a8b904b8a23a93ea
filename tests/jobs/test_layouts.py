import os
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import soundfile
from commands import featpipe
from corpora import LABELLED, LAYOUTS, flac, json_lines, parquet, save, tar_of, text_of
from signals import assert_close, assert_same, speech, stats_of

import featpipe as fp
from featpipe.common.arrays import to_numpy
from featpipe.errors import DataError, FeatpipeWarning, OptionError


@pytest.fixture
def waves(corpus):
    """FLAC cannot hold a recording with no samples."""
    del corpus.waves["u06"]
    corpus.keys.remove("u06")
    corpus.list()
    return corpus.waves


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_bytes_of_its_wav_scp(waves, device, small_batches, layout):
    want, source = featpipe(f"run --device={device} scp:wav.scp ark:-").stdout, layout(waves)
    assert featpipe(f"run --device={device}", source, "ark:-").stdout == want
    small_batches()
    featpipe(f"run --device={device} --resume=true --shards=2 --num-threads=3", source, "ark,scp:JOB.ark,out.scp")
    assert featpipe("copy-feats scp:out.scp ark:-").stdout == want


@pytest.mark.parametrize("layout", LABELLED)
def test_a_field_is_written_beside_the_features(waves, layout):
    featpipe("run --device=cpu --write-field=text=ark,t:labels", layout(waves), "ark:out.ark")
    lines = Path("labels").read_text("utf-8").splitlines()
    assert [line.rstrip() for line in lines] == [f"{key} {text_of(key)}" for key in waves]


def test_python_takes_a_list_of_inputs_of_any_kinds(corpus):
    wave = flac(speech())
    inputs = [
        save("a.tar", tar_of({"a.flac": wave})),
        Path(save("b.flac", wave)),
        "scp:wav.scp",
        save("c.txt", "c.flac"),
    ]
    save("c.flac", wave)
    assert [key for keys, _ in fp.Pipeline([fp.Fbank()]).read(inputs) for key in keys] == ["a", "b", *corpus.keys, "c"]
    with pytest.raises(DataError, match="no file or folder absent"):
        fp.run([*inputs, "absent"], "ark:out.ark", fp.Pipeline([fp.Fbank()]))


def test_speakers_come_from_a_field(corpus):
    records = [{"wav": f"audio/{key}.wav", "who": name} for key, name in zip(corpus.keys, corpus.speakers, strict=True)]
    got = featpipe(
        "run --speaker-field=who", save("m.jsonl", json_lines([*records, {"wav": "x.wav"}])), "ark:-", status=1
    )
    assert got.stdout == featpipe("run --utt2spk=ark:utt2spk scp:wav.scp ark:-").stdout
    assert "skipped x: m.jsonl line 15: the field who gives it no speaker" in got.stderr


def test_a_missing_extra_is_named(waves, monkeypatch):
    source = parquet(waves)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert '".[parquet]"' in featpipe("run", source, "ark:-", status=255).stderr


@pytest.mark.parametrize("form", ["a.wav", "a.flac", "'cat a.wav |'", "a.pcm"])
def test_downmix_is_the_mean_of_the_channels(corpus, device, form):
    stereo = np.stack([corpus.waves["u03"], corpus.waves["u09"][:40000]], 1)
    soundfile.write("a.wav", stereo, 16000), soundfile.write("a.flac", stereo, 16000), stereo.tofile("a.pcm")
    raw = "--raw=s16le --raw-channels=2" * form.endswith("pcm")
    save("a.scp", "a " + form.strip("'"))
    featpipe(f"run --device={device} --downmix=true {raw} scp:a.scp ark:out.ark fbank")
    want = fp.Pipeline([fp.Fbank()], device=device)((stereo.mean(1) / 32768).astype("f4"), keys="a")
    assert_same(dict(fp.read_table("ark:out.ark"))["a"], want, device)


def test_compute_stats_sums_what_enters_the_first_cmvn(corpus, device):
    featpipe(f"compute-stats --device={device} audio stats.npz fbank cmvn-online --global-stats=stats.npz deltas")
    features = fp.Pipeline([fp.Fbank()], device=device)(list(corpus.waves.values()), keys=corpus.keys)
    assert_close(fp.read_stats("stats.npz"), stats_of(*filter(len, features)), atol=1e-2)
    assert np.load("stats.npz")["sum"].shape == (23,)


def test_python_runs_a_job_and_reports_what_it_skipped(corpus, device):
    corpus.list(u04="absent.wav")
    pipe = fp.Pipeline([fp.Fbank()], device=device, seed=3)
    with pytest.warns(FeatpipeWarning, match="skipped u04"):
        report = fp.run("scp:wav.scp", "ark:out.ark", pipe, compress=True, strict=False)
        with pytest.raises(DataError, match="13 done, 1 skipped"):
            fp.run("scp:wav.scp", "ark:strict.ark", pipe, compress=True)
    assert report.done == 13 and list(report.skipped) == ["u04"] and "absent.wav" in report.skipped["u04"]
    want = featpipe(f"run --device={device} --seed=3 --compress scp:wav.scp ark:- fbank", status=1).stdout
    assert Path("out.ark").read_bytes() == Path("strict.ark").read_bytes() == want
    with pytest.raises(OptionError, match="did you mean compress"):
        fp.run("audio", "ark:out.ark", pipe, compres=True)


def read(pipe, source="audio", **options):
    return [(keys, [to_numpy(rows) for rows in batch]) for keys, batch in pipe.read(source, **options)]


@pytest.mark.parametrize("threads", [1, 3])
def test_read_gives_batches_by_duration_in_input_order(corpus, device, small_batches, threads):
    small_batches()
    pipe = fp.Pipeline([fp.Fbank(), fp.OnlineCmvn()], device=device)
    batches = read(pipe, batch_seconds=2, num_threads=threads, utt2spk="ark:utt2spk")
    assert [len(keys) for keys, _ in batches] == [3, 1, 5, 1, 4]
    assert [key for keys, _ in batches for key in keys] == corpus.keys
    want = pipe(list(corpus.waves.values()), keys=corpus.keys, speakers=corpus.speakers)
    for got, expected in zip((rows for _, batch in batches for rows in batch), want, strict=True):
        assert_same(got, expected, device)


@pytest.mark.parametrize("limit", [0.01, 0.5, 3, 1000])
def test_a_batch_ends_only_where_the_next_utterance_would_not_fit(device, limit):
    rng = np.random.default_rng(0)
    matrices = {f"u{n}": rng.random((rng.integers(1, 30), 2), np.float32) for n in range(3000)}
    with fp.write_table("ark:feats.ark") as table:
        for key, matrix in matrices.items():
            table[key] = matrix
    batches = read(fp.Pipeline([fp.Select(columns="0-1")], device=device), "ark:feats.ark", batch_seconds=limit + 0.001)
    assert [key for keys, _ in batches for key in keys] == list(matrices)
    assert all(map(np.array_equal, (rows for _, batch in batches for rows in batch), matrices.values()))
    frames = [sum(map(len, batch)) for _, batch in batches]
    assert all(count <= 100 * limit or len(keys) == 1 for count, (keys, _) in zip(frames, batches, strict=True))
    assert all(count + len(after[0]) > 100 * limit for count, (_, after) in zip(frames, batches[1:], strict=False))


def test_utterances_of_different_dimensions_cannot_share_a_batch(device):
    with fp.write_table("ark:feats.ark") as table:
        for number, dim in enumerate([2, 2, 2, 2, 3, 3, 3, 3]):
            table[f"u{number}"] = np.ones((100, dim), np.float32)
    pipe = fp.Pipeline([fp.Deltas()], device=device)
    assert [batch[0].shape[1] for _, batch in read(pipe, "ark:feats.ark", batch_seconds=2)] == [6, 6, 9, 9]
    batches = pipe.read("ark:feats.ark", batch_seconds=3)
    assert next(batches)[0] == ["u0", "u1", "u2"]
    with pytest.raises(DataError, match=r"from u3 to u[45] differ in dimension"):
        next(batches)


def test_each_utterance_is_read_by_one_rank(corpus):
    ranks = [read(fp.Pipeline([fp.Fbank()]), shard=(rank, 3)) for rank in range(3)]
    assert [keys for [(keys, _)] in ranks] == [corpus.keys[rank::3] for rank in range(3)]


def test_read_leaves_out_a_bad_utterance_and_then_says_so(corpus, device):
    soundfile.write("nan.wav", np.full(900, np.nan), 16000, "FLOAT")
    soundfile.write("float.wav", corpus.waves["u05"] / 32768, 16000, "FLOAT")
    corpus.list(u04="nan.wav", u05="float.wav")
    pipe = fp.Pipeline([fp.Fbank()], device=device)
    with pytest.warns(FeatpipeWarning, match="skipped u04"):
        [(keys, batch)] = read(pipe, "scp:wav.scp", strict=False)
        batches = pipe.read("scp:wav.scp")
        assert next(batches)[0] == keys
        with pytest.raises(DataError, match="1 skipped"):
            next(batches)
    assert keys == [key for key in corpus.keys if key != "u04"]
    assert_same(batch[4], pipe(corpus.waves["u05"], keys="u05"), device)


def test_a_reader_that_stops_early_ends_the_job(corpus, small_batches):
    small_batches()
    Path("wav.scp").write_text("".join(f"u{n} audio/u00.wav\n" for n in range(5000)))
    before, descriptors = set(threading.enumerate()), len(os.listdir("/dev/fd"))
    batches = fp.Pipeline([fp.Fbank()]).read("scp:wav.scp", batch_seconds=1, num_threads=2)
    assert next(batches)[0] == ["u0"]
    batches.close()
    for thread in set(threading.enumerate()) - before:
        thread.join(60)
        assert not thread.is_alive()
    assert len(os.listdir("/dev/fd")) <= descriptors


def test_python_does_not_report_a_job_that_did_nothing_or_lost_its_reader(corpus):
    pipe, (reader, writer) = fp.Pipeline([fp.Fbank()]), os.pipe()
    with pytest.raises(DataError, match="nothing was done"):
        fp.run(save("empty.txt", ""), "ark:out.ark", pipe)
    os.close(reader)
    with pytest.raises(fp.OutputError, match="has gone"):
        fp.run("audio", f"ark:/dev/fd/{writer}", pipe)
    os.close(writer)


def test_segments_refuse_recordings_and_speakers_that_are_unclear(corpus):
    save("segments", "s u00 0 0.5\n"), save("other/u00.wav", Path("audio/u03.wav").read_bytes())
    line = f"run --segments=segments {{}} {save('files.txt', 'audio/u00.wav' + chr(10) + 'other/u00.wav')} ark:-"
    assert "share the key u00" in featpipe(line.format(""), status=255).stderr
    assert "use --utt2spk" in featpipe(line.format("--speaker-field=who"), status=255).stderr


def test_a_manifest_may_be_a_named_pipe(corpus):
    os.mkfifo("files.txt")
    threading.Thread(target=Path("files.txt").write_text, args=["audio/u00.wav\n"], daemon=True).start()
    assert "1 done" in featpipe("run files.txt ark:-").stderr


def test_a_bad_line_is_named_as_such_when_speakers_come_from_a_field(corpus):
    save("m.jsonl", json_lines([{"wav": "audio/u00.wav", "who": "ann"}]) + '{"wav": "a')
    assert "m.jsonl line 2: this is not a whole" in featpipe("run --speaker-field=who m.jsonl ark:-", status=1).stderr


@pytest.mark.parametrize(("output", "message"), [("b.wav", "only one INPUT"), ("ark:b.wav", "a plain file")])
def test_compute_stats_never_writes_over_a_recording_or_to_a_table(output, message):
    for name in "a.wav", "b.wav":
        soundfile.write(name, speech(), 16000)
    assert message in featpipe(f"compute-stats a.wav {output}", status=1).stderr
    assert Path("b.wav").read_bytes() == Path("a.wav").read_bytes() and not Path("ark:b.wav").exists()
