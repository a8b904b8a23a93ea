import os
import select
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
from commands import PROGRAM, featpipe
from pipelines import watching
from signals import assert_close, assert_same, frames, speech, stats_of

import featpipe as fp
from featpipe.common.cupy_loader import load_cupy
from featpipe.errors import DataError
from featpipe.io.formats.objects import read_matrix

SIDE = "--write-num-frames=ark,t:{0}/frames --write-utt2dur=ark,t:{0}/durations --write-stats={0}/stats"


def table(rspecifier):
    return dict(fp.read_table(rspecifier))


def assert_tables(actual, expected, device="cpu"):
    assert list(actual) == list(expected)
    for key, matrix in expected.items():
        assert_same(actual[key], matrix if len(matrix) else np.empty((0, 0)), device)


def by_python(corpus, device, keys=None):
    keys = keys or corpus.keys
    speakers = [corpus.speakers[corpus.keys.index(key)] for key in keys]
    pipe = fp.Pipeline([fp.Fbank(), fp.OnlineCmvn()], device=device)
    return dict(zip(keys, pipe([corpus.waves[key] for key in keys], keys=keys, speakers=speakers), strict=True))


def with_speakers(flags, status=0):
    line = f"run --utt2spk=ark:utt2spk {flags} scp:wav.scp ark,scp:JOB.ark,out.scp fbank cmvn-online"
    return featpipe(line, status=status)


def run_watched(watch, device="cpu", **flags):
    """As `with_speakers`, with a last stage that calls `watch`. The speakers have been carried by then."""
    pipe = fp.Pipeline([fp.Fbank(), fp.OnlineCmvn(), watching(watch)], device=device)
    return fp.run("scp:wav.scp", "ark,scp:out.ark,out.scp", pipe, utt2spk="ark:utt2spk", **flags)


@pytest.mark.parametrize(("threads", "shards"), [(1, 1), (1, 3), (4, 1), (5, 2)])
def test_threads_shards_batches_and_pieces_change_no_bit(corpus, device, small_batches, threads, shards):
    with_speakers(f"--device={device} --num-threads=1 --write-stats=whole.stats")
    small_batches()
    with_speakers(f"--device={device} --num-threads={threads} --shards={shards} --write-stats=stats")
    assert_tables(table("scp:out.scp"), by_python(corpus, device), device)
    assert_close(read_matrix("stats"), read_matrix("whole.stats"), atol=1e-2 if device == "reference" else 0)


@pytest.mark.gpu
@pytest.mark.parametrize("commands", [[], ["u01", "u07"]])
def test_a_thread_holds_none_of_its_batch_on_the_card_while_it_writes(corpus, small_batches, monkeypatch, commands):
    """Otherwise the card's memory would grow with the threads."""
    small_batches(16000)
    soundfile.write("audio/tiny.wav", speech(0.03), 16000)  # The next batch is then too large, and comes in parts.
    keys = ["tiny", *(key for key in corpus.keys if 1000 < len(corpus.waves[key]) < 16000)]
    lines = [f"{key} cat audio/{key}.wav |\n" if key in commands else f"{key} audio/{key}.wav\n" for key in keys]
    Path("wav.scp").write_text("".join(lines))
    pool, writev, used = load_cupy().get_default_memory_pool(), os.writev, []
    monkeypatch.setattr(os, "writev", lambda *arguments: used.append(pool.used_bytes()) or writev(*arguments))
    featpipe("run --device=cuda --num-threads=1 scp:wav.scp ark,f:out.ark")
    assert len(used) > 4 and max(used) - min(used) < 4000


def test_speakers_or_else_utterances_are_dealt_to_shards_in_turn(corpus):
    with_speakers("--shards=2")
    assert list(table("ark:2.ark")) == [k for k, name in zip(corpus.keys, corpus.speakers, strict=True) if name == "B"]
    featpipe("run --shards=20 scp:wav.scp ark:JOB.ark")
    assert [list(table(f"ark:{n}.ark")) for n in range(1, 21)] == [[key] for key in corpus.keys] + [[]] * 6


def test_shards_need_a_name_for_each(corpus):
    assert "JOB" in featpipe("run --shards=2 scp:wav.scp ark:out.ark", status=255).stderr


def test_side_outputs_describe_the_output(corpus, small_batches):
    small_batches()
    with_speakers(SIDE.format("."))
    got = table("scp:out.scp")
    assert dict(fp.read_table("ark:frames", "int")) == {key: len(matrix) for key, matrix in got.items()}
    seconds = {key: len(samples) / 16000 for key, samples in corpus.waves.items()}
    assert dict(fp.read_table("ark:durations", "float")) == pytest.approx(seconds)
    assert_close(read_matrix("stats"), stats_of(*filter(len, got.values())), atol=1e-6)


@pytest.mark.parametrize("sink", ["ark,t:out/a", "ark:| cat > out/a", "--compress ark:out/a", "npy:out"])
def test_every_kind_of_output_takes_long_utterances_from_threads(corpus, small_batches, sink):
    words = ["scp:wav.scp", *(sink.split() if sink.startswith("--") else [sink])]
    os.mkdir("out")
    featpipe("run --num-threads=1", *words)
    os.rename("out", "whole")
    os.mkdir("out")
    small_batches()
    featpipe("run --num-threads=3", *words)
    assert corpus.files("out") == corpus.files("whole")


def test_formats_and_rates_may_change_from_one_utterance_to_the_next(corpus):
    samples = corpus.waves
    soundfile.write("float.wav", samples["u01"] / 32768, 16000, "FLOAT")
    soundfile.write("stereo.wav", np.stack([samples["u04"], samples["u04"]], 1), 16000)
    soundfile.write("a.flac", samples["u07"], 16000)
    soundfile.write("fast.wav", speech(0.3, rate=48000), 48000)
    corpus.list(u01="float.wav", u04="stereo.wav", u07="a.flac", u08="cat audio/u08.wav |", u13="fast.wav")
    featpipe("run --device=cpu --utt2spk=ark:utt2spk scp:wav.scp ark:out fbank --allow-downsample cmvn-online")
    got = table("ark:out")
    assert len(got.pop("u13")) == 28
    assert_tables(got, by_python(corpus, "cpu", corpus.keys[:-1]))


@pytest.mark.parametrize("threads", [1, 3])
def test_bad_utterances_are_reported_in_order_and_touch_no_other(corpus, device, small_batches, threads):
    for key in ("u01", "u09"):  # The second is long, and its NaN comes after some of it was written.
        samples = corpus.waves[key] / 32768
        samples[-500] = np.nan
        soundfile.write(f"{key}.wav", samples, 16000, "FLOAT")
    soundfile.write("slow.wav", corpus.waves["u05"], 8000)
    corpus.list(u01="u01.wav", u04="absent.wav", u05="slow.wav", u08="exit 3 |", u09="u09.wav")
    Path("utt2spk").write_text(Path("utt2spk").read_text().replace("u12", "other"))
    small_batches()
    with_speakers(f"--device={device} --num-threads={threads} --failed-keys=failed", status=1)
    reasons = dict(line.split(" ", 1) for line in Path("failed").read_text().splitlines())
    causes = {"u01": "NaN", "u04": "absent.wav", "u05": "8000 Hz", "u08": "status 3", "u09": "NaN", "u12": "no speaker"}
    assert list(reasons) == list(causes) and all(cause in reasons[key] for key, cause in causes.items())
    good = [key for key in corpus.keys if key not in causes]
    assert_tables(table("scp:out.scp"), by_python(corpus, device, good), device)


@pytest.mark.parametrize("threads", [1, 4])
def test_a_tool_stops_at_the_first_unreadable_utterance_with_all_before_it_written(corpus, small_batches, threads):
    corpus.list(u08="absent.wav", u10="absent.wav")
    small_batches()
    done = featpipe(f"compute-fbank-feats --num-threads={threads} scp:wav.scp ark:-", status=255)
    Path("piped").write_bytes(done.stdout)
    assert "line 9, u08" in done.stderr and list(table("ark:piped")) == corpus.keys[:8]


def test_an_error_of_one_utterance_in_a_batch_skips_only_that_one(corpus):
    def picky(chunks):
        if any(item.size == 43 for item in chunks):  # The frames of u04
            raise DataError("too odd")

    with pytest.warns(fp.FeatpipeWarning, match="skipped u04"):
        assert run_watched(picky, strict=False).skipped == {"u04": "wav.scp line 5: too odd"}
    assert_tables(table("scp:out.scp"), by_python(corpus, "cpu", [key for key in corpus.keys if key != "u04"]))


@pytest.mark.parametrize("threads", [1, 3])
def test_a_device_short_of_memory_gets_smaller_batches(corpus, device, small_batches, threads):
    refused = []

    def cramped(chunks):
        if len(chunks.data) > 36:
            refused.append(len(chunks.data))
            raise MemoryError

    small_batches()
    run_watched(cramped, device, num_threads=threads)
    assert refused
    assert_tables(table("scp:out.scp"), by_python(corpus, device), device)


def test_a_device_with_no_memory_at_all_is_an_error(corpus):
    def full(chunks):
        raise MemoryError

    with pytest.raises(fp.DeviceError, match="no memory"):
        run_watched(full)
    assert not Path("out.scp").exists()


def test_features_of_changing_dimension_and_empty_ones_pass_through(small_batches):
    matrices = {"a": frames(9, 3), "b": np.empty((0, 0), np.float32), "c": frames(9000, 5), "d": frames(4, 3)}
    with fp.write_table("ark:in.ark") as archive:
        for key, matrix in matrices.items():
            archive[key] = matrix
    small_batches()
    assert featpipe("copy-feats --num-threads=2 ark:in.ark ark:-").stdout == Path("in.ark").read_bytes()
    featpipe("run ark:in.ark ark:out.ark reverse")
    assert_tables(table("ark:out.ark"), {key: matrix[::-1] for key, matrix in matrices.items()})
    assert "dimension 5" in featpipe("run --write-stats=stats ark:in.ark ark:out.ark reverse", status=255).stderr


def test_a_long_matrix_that_cannot_be_compressed_is_skipped_alone(small_batches):
    with fp.write_table("ark:in.ark") as archive:
        archive["long"], archive["next"] = np.full((9000, 5), np.nan, np.float32), frames(9, 5)
    small_batches()
    assert "skipped long" in featpipe("copy-feats --compress=true ark:in.ark ark:out.ark").stderr
    assert list(table("ark:out.ark")) == ["next"]


def test_segments_of_many_recordings_keep_few_files_open(corpus):
    Path("wav.scp").write_text("".join(f"r{n} audio/u09.wav\n" for n in range(600)))
    Path("segments").write_text("".join(f"s{n} r{n} 0 0.2\n" for n in range(600)))
    words = [*PROGRAM, "run", "--num-threads=2", "--segments=segments", "scp:wav.scp", "ark:out.ark"]
    subprocess.run(["sh", "-c", 'ulimit -n 40; exec "$@"', "sh", *words], check=True, timeout=60)
    assert len(table("ark:out.ark")) == 600


def test_segments_are_cut_across_shards_from_one_read(corpus):
    corpus.list(u03="echo >> calls; cat audio/u03.wav |")
    Path("segments").write_text("".join(f"s{n} u03 {n / 4} {n / 4 + 1}\n" for n in range(5)) + "lost nowhere 0 1\n")
    line = "run --device=cpu --segments=segments --shards=2 --num-threads=3 scp:wav.scp ark,scp:JOB.ark,out.scp fbank"
    assert "skipped lost" in featpipe(line, status=1).stderr
    pipe, samples = fp.Pipeline([fp.Fbank()], device="cpu"), corpus.waves["u03"]
    assert_tables(table("scp:out.scp"), {f"s{n}": pipe(samples[4000 * n :][:16000], keys=f"s{n}") for n in range(5)})
    assert Path("calls").read_text() == "\n"


@pytest.mark.parametrize("threads", [1, 2])
def test_a_pipes_consumer_does_not_wait_for_a_batch_to_fill(threads):
    words = [*PROGRAM, "copy-feats", f"--num-threads={threads}", "ark:-", "ark,t:-"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        for key in (b"first", b"second", b"third"):
            process.stdin.write(key + b" [\n 1 2 ]\n")
            assert select.select([process.stdout], [], [], 60)[0] and process.stdout.read(999).startswith(key)
    assert process.returncode == 0


def test_many_utterances_skipped_for_one_cause_are_counted_and_all_listed(corpus):
    soundfile.write("slow.wav", corpus.waves["u05"], 8000)
    Path("wav.scp").write_text("".join(f"u{n} slow.wav\n" for n in range(300)) + "gone absent.wav\nok audio/u00.wav\n")
    warnings = featpipe("run --failed-keys=failed scp:wav.scp ark:out.ark", status=1).stderr
    assert warnings.count("WARNING") < 10 and "300 times in all" in warnings and "absent.wav" in warnings
    assert len(Path("failed").read_text().splitlines()) == 301


@pytest.mark.parametrize("source", ["audio/u03.wav", "cat audio/u03.wav |"])
def test_running_out_of_descriptors_is_fatal_and_no_fault_of_an_utterance(corpus, source):
    Path("wav.scp").write_text("".join(f"u{n} {source}\n" for n in range(40)))
    statuses = set()
    for shards in (22, 26, 27, 28):
        words = [
            *PROGRAM,
            "run",
            "--strict=false",
            "--num-threads=2",
            f"--shards={shards}",
            "scp:wav.scp",
            "ark:JOB.ark",
        ]
        done = subprocess.run(["sh", "-c", 'ulimit -n 32; exec "$@"', "sh", *words], capture_output=True, text=True)
        assert "40 done, 0 skipped" in done.stderr if done.returncode == 0 else "Too many open files" in done.stderr
        statuses.add(done.returncode)
    assert 255 in statuses


@pytest.mark.parametrize(
    ("setting", "command", "status"),
    [
        ("true", "compute-fbank-feats", 1),
        ("true", "compute-fbank-feats --strict=false", 0),
        ("false", "run", 0),
        ("x", "run", 255),
    ],
)
def test_the_environment_sets_the_default_of_strict(corpus, monkeypatch, setting, command, status):
    corpus.list(u01="absent.wav")
    monkeypatch.setenv("FEATPIPE_STRICT", setting)
    done = featpipe(f"{command} scp,p:wav.scp ark:out.ark", status=status)
    assert ("FEATPIPE_STRICT=x" if status == 255 else "1 skipped") in done.stderr
