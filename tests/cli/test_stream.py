import io
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
from commands import PROGRAM, featpipe
from pipelines import build
from signals import GOLDEN, assert_close, assert_same, frames, speech

import featpipe as fp
from featpipe.io.formats.forms import encode

END = np.zeros((0, 0), np.float32)
SAMPLES, X = speech(0.5), frames(30, 3)
AUDIO = "mfcc --snip-edges=false cmvn-online --cmn-window=20 deltas"
CMVN = "cmvn-online --cmn-window=20 deltas"


def wav(samples, rate=16000, format="WAV"):
    soundfile.write(file := io.BytesIO(), samples, rate, format=format)
    return file.getvalue()


def archive(*entries):
    """Of (key, bytes or a matrix)."""
    parts = ((key, [x] if isinstance(x, bytes) else encode(x, "matrix", True)) for key, x in entries)
    return b"".join(b"".join([f"{key} ".encode(), *buffers]) for key, buffers in parts)


def chunks_of(output):
    Path("output.ark").write_bytes(output)
    return list(fp.read_table("ark:output.ark"))


def assert_streams(output, wanted, device="cpu"):
    """`wanted` is each key with its frames, in the order in which the streams end. Nothing else may come."""
    begun, ended = {}, []
    for key, chunk in chunks_of(output):
        if len(chunk):
            begun.setdefault(key, []).append(chunk)
        else:
            ended.append((key, np.concatenate(begun.pop(key, [END]))))
    assert not begun and [key for key, _ in ended] == [key for key, _ in wanted]
    for (_, ours), (_, whole) in zip(ended, wanted, strict=True):
        assert_same(ours, whole, device)


def offline(stages, whole, device="cpu", key="stream", **arguments):
    return key, build(stages, device)(whole, keys=key, **arguments)


@pytest.mark.parametrize(
    ("flags", "data"),
    [
        ("", wav(SAMPLES)),
        ("--chunk-ms=70", wav(SAMPLES, format="FLAC")),
        ("--channel=1", wav(np.stack([SAMPLES * 0, SAMPLES], 1))),
        ("--downmix=true", wav(np.stack([SAMPLES * 2, SAMPLES * 0], 1))),
        ("--raw=s16le --chunk-ms=33", SAMPLES.tobytes()),
        ("--raw=s16le --raw-channels=2 --channel=0", np.stack([SAMPLES, SAMPLES * 0], 1).tobytes()),
        ("--raw=f32le --chunk-ms=9999", (SAMPLES / 32768).astype("<f4").tobytes()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_stream_of_audio_gives_the_offline_frames(device, flags, data):
    done = featpipe(f"stream --device={device} --key=mic {flags} - ark:- {AUDIO}", stdin=data)
    assert_streams(done.stdout, [offline(AUDIO, SAMPLES, device, "mic")], device)


@pytest.mark.parametrize("law", ["mulaw", "alaw"])
def test_telephone_audio_is_decoded(law):
    form = {"format": "RAW", "subtype": law[-4:].upper()}
    soundfile.write("call.raw", SAMPLES, 8000, **form)
    samples, _ = soundfile.read("call.raw", dtype="int16", samplerate=8000, channels=1, **form)
    done = featpipe(f"stream --raw={law} call.raw ark:- fbank --sample-frequency=8000")
    assert_streams(done.stdout, [offline("fbank --sample-frequency=8000", samples)])


def test_an_archive_is_resampled_and_mixed_down_as_by_run():
    Path("in.ark").write_bytes(
        archive(("a", wav(np.stack([SAMPLES, SAMPLES[::-1]], 1), 44100)), ("b", wav(SAMPLES, 8000)))
    )
    words = "--resample=true --downmix=true ark:in.ark ark:- fbank"
    assert_streams(featpipe(f"stream {words}").stdout, chunks_of(featpipe(f"run --device=cpu {words}").stdout))


def test_each_chunk_writes_its_frames_and_no_input_writes_just_the_end():
    output = featpipe("stream --chunk-ms=200 - ark:- fbank", stdin=wav(SAMPLES)).stdout
    assert [len(chunk) for _, chunk in chunks_of(output)] == [18, 20, 10, 0]
    assert_streams(featpipe("stream --raw=s16le - ark:-").stdout, [("stream", END)])


def test_interleaved_streams_of_several_rates_go_on_from_call_to_call(device):
    stages, rates = "fbank --allow-upsample=true --high-freq=3800 deltas", {"a": 16000, "b": 8000, "c": 16000}
    entries = [(key, wav(part, rates[key])) for part in np.split(SAMPLES[:3000], [1, 900]) for key in rates]
    output = b"".join(
        featpipe(
            f"stream --device={device} --state=s --finish={finish} ark:- ark:- {stages}", stdin=archive(*part)
        ).stdout
        for finish, part in ((False, entries[:4]), (False, []), (True, entries[4:]))
    )
    wanted = [offline(stages, SAMPLES[:3000], device, key, sample_rate=rate) for key, rate in rates.items()]
    assert_streams(output, wanted, device)
    assert os.listdir() == ["output.ark"]


def test_a_long_archive_of_any_kinds_of_wav_keeps_its_order_from_a_file_and_a_pipe(rng):
    """Plain entries are read in bulk, and the others one by one."""

    def entry(samples):
        subtype = rng.choice(["PCM_16", "FLOAT", "PCM_24"], p=[0.9, 0.05, 0.05])
        soundfile.write(file := io.BytesIO(), samples / 32768, 16000, subtype, format="WAV")
        return file.getvalue()

    calls = {f"call{number}": speech(1, number) for number in range(40)}
    entries = [(key, entry(x[at : at + 1600])) for at in range(0, 16001, 1600) for key, x in calls.items()]
    Path("in.ark").write_bytes(data := archive(*entries))
    output = featpipe("stream ark:in.ark ark:- fbank deltas").stdout
    assert featpipe("stream ark:- ark:- fbank deltas", stdin=data).stdout == output
    assert [key for key, _ in chunks_of(output)] == [*calls] * 10 + sorted([*calls] * 2, key=[*calls].index)
    assert_streams(output, [offline("fbank deltas", x, key=key) for key, x in calls.items()])


def test_a_stream_past_the_limit_is_skipped_and_an_ended_one_makes_room():
    data = archive(("a", X), ("b", X), ("c", X), ("a", END), ("d", X), ("c", X))
    done = featpipe(f"stream --max-streams=2 ark:- ark:- {CMVN}", stdin=data, status=1)
    assert "skipped c: " in done.stderr and "raise --max-streams" in done.stderr
    assert_streams(done.stdout, [*(offline(CMVN, X, key=key) for key in "abd"), ("c", END)])


def test_a_chunk_at_another_rate_drops_the_rest_of_its_stream():
    data = archive(("a", wav(SAMPLES)), ("a", wav(SAMPLES, 8000)), ("a", wav(SAMPLES)))
    done = featpipe("stream ark:- ark:- fbank --allow-upsample=true", stdin=data, status=1)
    assert "a chunk of 8000 Hz came to a stream of 16000 Hz" in done.stderr
    assert_streams(done.stdout, [offline("fbank", SAMPLES, key="a")])


def test_an_empty_entry_ends_its_stream_and_frees_the_key():
    data = archive(("a", X[:9]), ("b", X[:, :2]), ("a", X[9:]), ("a", END), ("c", END), ("a", X + 1))
    wanted = [offline(CMVN, X, key="a"), ("c", END), offline(CMVN, X[:, :2], key="b"), offline(CMVN, X + 1, key="a")]
    assert_streams(featpipe(f"stream ark:- ark:- {CMVN}", stdin=data).stdout, wanted)


def test_speakers_adapt_from_stream_to_stream_and_from_call_to_call(device):
    Path("utt2spk").write_text("a1 a\na2 a\na3 a\nb1 b\n")
    wholes = {key: frames(9, 3, seed) for seed, key in enumerate(["a1", "b1", "a2", "a3"])}
    entries = [(key, part) for key, x in wholes.items() for part in (x[:4], x[4:], END)]
    line = f"stream --device={device} --state=s --utt2spk=ark:utt2spk ark:- ark:- {CMVN}"
    output = b"".join(featpipe(line, stdin=archive(*part)).stdout for part in (entries[:4], entries[4:]))
    wanted = build(CMVN, device)(list(wholes.values()), speakers=list("abaa"))
    assert_streams(output, list(zip(wholes, wanted, strict=True)), device)


def test_both_of_a_speakers_overlapping_streams_count():
    Path("utt2spk").write_text("1 a\n2 a\n3 a\n")
    data = archive(("1", X[:5]), ("2", X[5:9]), ("1", END), ("2", END), ("3", X))
    output = featpipe("stream --utt2spk=ark:utt2spk ark:- ark:- cmvn-online", stdin=data).stdout
    assert_close(chunks_of(output)[-2][1], build("cmvn-online")([X[:9], X], speakers=["a", "a"])[1], atol=1e-5)


@pytest.mark.parametrize(("bad", "reason"), [(X * np.nan, "NaN"), (X[:, :2], "dimension 2 came")])
def test_a_bad_chunk_drops_the_rest_of_its_stream_alone_and_adds_nothing_to_its_speaker(bad, reason):
    Path("utt2spk").write_text("bad one\ngood two\n")
    line = "stream --state=s --utt2spk=ark:utt2spk --failed-keys=failed ark:- ark:- cmvn-online"
    first = featpipe(line, stdin=archive(("bad", X + 1), ("good", X[:9]), ("bad", bad), ("good", X[9:])), status=1)
    assert "WARNING (stream): skipped bad: standard input byte" in first.stderr
    assert reason in Path("failed").read_text()
    second = featpipe(line, stdin=archive(("bad", X), ("bad", END), ("good", END), ("bad", X), ("bad", END)))
    wanted = [offline("cmvn-online", x, key=key) for key, x in (("bad", X + 1), ("good", X), ("bad", X))]
    assert_streams(first.stdout + second.stdout, wanted)


def test_audio_gives_its_frames_up_to_the_chunk_with_a_nan():
    samples = (SAMPLES / 32768).astype("<f4")
    samples[3300] = np.nan
    done = featpipe("stream --raw=f32le - ark:- fbank", stdin=samples.tobytes(), status=1)
    assert_streams(done.stdout, [offline("fbank", SAMPLES[:3200])])


def test_a_stream_with_no_speaker_is_skipped():
    Path("utt2spk").write_text("known one\n")
    data = archive(("other", X), ("known", X), ("other", X))
    done = featpipe(f"stream --strict=false --utt2spk=ark:utt2spk ark:- ark:- {CMVN}", stdin=data)
    assert done.stderr.count("gives other no speaker") == 1
    assert_streams(done.stdout, [offline(CMVN, X, key="known"), ("other", END)])


def test_a_stream_that_the_options_do_not_fit_is_fatal_and_named():
    done = featpipe("stream ark:- ark:- deltas --truncate=3", stdin=archive(("a", X), ("b", X[:, :2])), status=255)
    assert "standard input byte 377, b: --truncate=3" in done.stderr and len(chunks_of(done.stdout)) == 1


def test_what_came_before_a_cut_in_the_archive_is_written():
    done = featpipe("stream ark:- ark:- cmvn-online", stdin=archive(("a", X), ("b", X))[:-5], status=255)
    assert [(key, len(chunk)) for key, chunk in chunks_of(done.stdout)] == [("a", 30)]


@pytest.mark.parametrize(
    ("words", "data", "message"),
    [
        ("- ark:/dev/full fbank", wav(SAMPLES), "No space left"),
        ("- 'ark:| cat >/dev/null; exit 3' fbank", wav(SAMPLES), "status 3"),
        ("'cat a.wav; exit 3 |' ark:- fbank", b"", "status 3"),
        ("--finish=true - ark:- fbank", wav(SAMPLES, 8000), "8000 Hz"),
        ("ark:- ark:- fbank", b"stream " + wav(SAMPLES)[:30], "stream"),
        ("--finish=true a.wav ark:- mfcc", b"", "call.state: the state was saved by a pipeline with other"),
        ("--seed=1 a.wav ark:- fbank", b"", "call.state: the state was saved by a pipeline with other"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failed_call_leaves_the_state_as_it_was(words, data, message):
    Path("a.wav").write_bytes(wav(SAMPLES))
    featpipe("stream --state=call.state a.wav ark:- fbank")
    before = Path("call.state").read_bytes()
    assert message in featpipe(f"stream --state=call.state {words}", stdin=data, status=255).stderr
    assert Path("call.state").read_bytes() == before and sorted(os.listdir()) == ["a.wav", "call.state"]


@pytest.mark.parametrize("content", [b"", b"notes\n" * 20, build("fbank").stream().save()], ids=len)
def test_a_file_that_is_not_a_state_is_left_alone(content):
    Path("notes").write_bytes(content)
    done = featpipe("stream --state=notes --finish=true - ark:- fbank", stdin=wav(SAMPLES), status=255)
    assert "ERROR (stream): notes: " in done.stderr and not done.stdout and Path("notes").read_bytes() == content


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("- ark:- fbank cmvn", "cmvn, with these options, needs the whole utterance"),
        ("feats.ark ark:- deltas", "such as ark:feats.ark"),
        ("--raw=s16le ark:- ark:-", "--raw is for a single stream"),
        ("--raw-rate=8000 - ark:-", "need --raw"),
        ("--raw=s16le --raw-rate=8000 - ark:-", "--resample=true"),
        ("--downmix=true --channel=0 - ark:-", "give one of them"),
        ("--chunk-ms=0 - ark:-", "more than 0"),
        ("'--key=a b' - ark:-", "one word"),
        ("--state=missing/s --raw=s16le - ark:-", "cannot write missing/s"),
        ("--state=a --raw=s16le - ark:./a", "would replace the output"),
        ("--raw=s16le - npy:out", "write to ark:"),
        ("--raw=u8 - ark:-", "expected s16le, f32le, mulaw or alaw"),
        ("--state=. --raw=s16le - ark:-", "regular file"),
    ],
)
def test_a_mistake_is_explained_before_any_output(words, message):
    done = featpipe(f"stream {words}", stdin=SAMPLES.tobytes(), status=255)
    assert message in done.stderr and not done.stdout


@pytest.mark.parametrize(("encoding", "status"), [("s16le", 0), ("mulaw", 255)])
def test_a_multiplexers_state_goes_on_unless_its_streams_are_in_another_encoding(encoding, status):
    live = build("fbank").multiplexer()
    live.open("a", encoding=encoding)
    live.step()
    Path("s").write_bytes(live.save())
    done = featpipe(
        "stream --state=s --finish=true ark:- ark:- fbank", stdin=archive(("a", wav(SAMPLES))), status=status
    )
    assert_streams(done.stdout, [] if status else [offline("fbank", SAMPLES, "cpu", "a")])
    assert ("can go on only there" in done.stderr) == bool(status)


@pytest.mark.parametrize("version", [1])
def test_a_state_of_any_released_version_goes_on(version):
    folder = GOLDEN / f"streams/version-{version}"
    rest = np.load(folder / "rest.npz")
    Path("s").write_bytes((folder / "command.state").read_bytes())
    done = featpipe(f"stream --state=s --finish=true - ark:- {rest['stages']}", stdin=wav(rest["samples"]))
    assert_close(np.concatenate([x for _, x in chunks_of(done.stdout)[:-1]]), rest["frames"], atol=1e-3)


def started(words, data):
    """A process whose input stays open, and the first of its output, which shows that it has read `data`."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen([*PROGRAM, "stream", "--device=cpu", *words.split()], bufsize=0, **pipes)
    process.stdin.write(data)
    return process, process.stdout.read(1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_saves_all_that_has_arrived(number):
    process, output = started(f"--state=s --finish=true --raw=s16le - ark:- {AUDIO}", SAMPLES[:2000].tobytes())
    with process:
        process.stdin.write(SAMPLES[2000:2777].tobytes())
        process.send_signal(number)
        output += process.stdout.read()
        assert process.wait() == -number and b"after 2777 samples" in process.stderr.read()
    output += featpipe(f"stream --state=s --finish=true - ark:- {AUDIO}", stdin=wav(SAMPLES[2777:])).stdout
    assert_streams(output, [offline(AUDIO, SAMPLES)])


def test_a_signal_in_the_middle_of_an_entry_ends_the_streams_if_there_is_no_state():
    process, output = started(f"ark:- ark:- {CMVN}", archive(("a", X)))
    with process:
        process.stdin.write(archive(("b", X), ("a", X))[:-5])
        process.terminate()
        assert_streams(output + process.stdout.read(), [offline(CMVN, X, key=key) for key in "ab"])


def test_a_second_call_waits_for_the_first_and_goes_on_from_it():
    first, output = started(f"--state=s ark:- ark:- {CMVN}", archive(("a", X[:20])))
    Path("rest.ark").write_bytes(archive(("a", X[20:])))
    command = [*PROGRAM, *f"stream --state=s --finish=true ark:rest.ark ark:- {CMVN}".split()]
    with first, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as second:
        assert b"waiting for another call" in second.stderr.readline()
        output += first.communicate()[0] + second.communicate()[0]
    assert_streams(output, [offline(CMVN, X, key="a")])


def test_a_consumer_that_leaves_keeps_the_state_from_advancing():
    process, _ = started("--state=s ark:- ark:- cmvn-online", archive(("a", X)))
    with process:
        process.stdout.close()
        process.stdin.write(archive(("a", X)))
        assert process.wait() != 0
    assert not os.listdir()


def test_stages_that_end_in_audio_are_refused():
    assert "end in audio" in featpipe("stream --raw=s16le - ark:- speed --factor=0.9", status=255).stderr
