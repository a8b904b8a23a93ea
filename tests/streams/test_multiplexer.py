import threading
import time

import numpy as np
import pytest
from pipelines import build, cut, watching
from signals import assert_close, assert_same, frames, speech, stats_of

import featpipe as fp
from featpipe.errors import StateError
from featpipe.io.audio.samples import g711_table

AUDIO = "fbank --allow-upsample=true --allow-downsample=true cmvn-online --cmn-window=20 deltas"
SAMPLES, X = speech(0.3), frames(30, 3)
CODES = np.random.default_rng(0).integers(256, size=3000, dtype=np.uint8)
# The bytes in each encoding, and the samples that they stand for.
ENCODED = {
    "s16le": (SAMPLES.view(np.uint8), SAMPLES),
    "f32le": ((SAMPLES / np.float32(32768)).view(np.uint8), SAMPLES),
    "mulaw": (CODES, g711_table("ulaw")[CODES]),
    "alaw": (CODES, g711_table("alaw")[CODES]),
}


def outcomes(updates):
    """Each stream's frames and error, by key. Exactly one update must end each, and none may follow."""
    parts, ended = {}, {}
    for key, rows, is_last, error in updates:
        assert key not in ended and (is_last or (len(rows) and error is None))
        parts.setdefault(key, []).append(rows)
        if is_last:
            ended[key] = np.concatenate(parts.pop(key)), error
    assert not parts
    return ended


def whole(live, key, data, **options):
    live.open(key, **options)
    live.feed(key, data)
    live.end(key)


@pytest.fixture
def clock(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


def test_any_cuts_encodings_and_rates_give_the_offline_frames(device, rng):
    pipeline, updates = build(AUDIO, device), []
    live, calls = pipeline.multiplexer(), {f"{e} {rate}": (e, rate) for e in ENCODED for rate in (8000, 16000)}
    packets = {key: cut(ENCODED[encoding][0], rng, 9) for key, (encoding, _) in calls.items()}
    for key in map(str, rng.permutation(list(calls) * 9)):
        if key not in live:
            live.open(key, encoding=calls[key][0], sample_rate=calls[key][1])
        live.feed(key, packets[key].pop(0).tobytes())
        if not packets[key]:
            live.end(key)
        updates += live.step() if rng.random() < 0.15 else []
    results = outcomes(updates + live.step())
    for key, (encoding, rate) in calls.items():
        assert_same(results[key][0], pipeline(ENCODED[encoding][1], keys=key, sample_rate=rate), device)
    assert len(live) == 0 and live.step() == []


def test_a_step_with_too_much_input_for_one_batch_takes_several(device):
    batches, x = [], frames(12_000 if device == "cuda" else 400, 80)  # In all, 85 MB for a GPU and else 3 MB
    live = fp.Pipeline([watching(lambda chunks: batches.append(len(chunks)))], device=device).multiplexer()
    inputs = {str(number): x[number:] for number in range(22)}
    for key, rows in inputs.items():
        whole(live, key, rows)
    results = outcomes(live.step())
    assert 1 < len(batches) < len(inputs) == sum(batches)
    for key, rows in inputs.items():
        assert_same(results[key][0], rows)


@pytest.mark.parametrize("encoding", ENCODED)
def test_arrays_of_any_type_mix_with_bytes_and_are_copied(device, encoding, rng):
    pipeline, (data, samples), updates = build(AUDIO, device), ENCODED[encoding], []
    live = pipeline.multiplexer()
    live.open("a", encoding=encoding)
    for index in cut(np.arange(len(samples)), rng, 40):
        raw = data.reshape(len(samples), -1)[index].ravel()
        packet = [raw.data, samples[index], samples[index] / 32768, np.int32(samples[index]) << 16][rng.integers(4)]
        live.feed("a", packet)
        np.asarray(packet)[:] = 0
        updates += live.step() if rng.random() < 0.2 else []
    live.end("a")
    assert_same(outcomes(updates + live.step())["a"][0], pipeline(samples, keys="a"), device)


def test_views_of_bytes_may_be_released_and_of_any_shape():
    pipeline, data = build("fbank"), SAMPLES.tobytes()
    live = pipeline.multiplexer()
    views = {"plain": memoryview(data), "signed": memoryview(data).cast("b"), "wide": memoryview(data).cast("h")}
    for key, view in (views | {"reversed": memoryview(data[::-1])[::-1]}).items():
        with view:
            whole(live, key, view)
    for key, (rows, _) in outcomes(live.step()).items():
        assert_same(rows, pipeline(SAMPLES, keys=key), "reference")


@pytest.mark.gpu
def test_pinned_memory_is_used_again_only_when_the_caller_has_let_go_of_its_frames():
    x = frames(2000, 40)  # Small transfers are not pinned.
    pipeline, kept, addresses = build("deltas", "cuda"), [], set()
    live = pipeline.multiplexer()
    for number in range(30):
        whole(live, "a", x + number)
        rows = live.step()[0].frames[1:].T
        if number < 10:
            addresses.add(rows.ctypes.data)
        else:
            kept.append(rows)
    assert len(addresses) <= 3
    for number, rows in enumerate(kept, 10):
        assert_same(rows, pipeline(x + number)[1:].T, "cuda")


def test_threads_feed_while_steps_run(device, rng):
    pipeline, updates = build(AUDIO, device), []
    live = pipeline.multiplexer()

    def call(key, packets):
        live.open(key)
        for packet in packets:
            live.feed(key, packet.tobytes())
            time.sleep(0.001)
        live.end(key)

    threads = [threading.Thread(target=call, args=(key, cut(SAMPLES.view("u1"), rng, 30))) for key in "abcdef"]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        updates += live.step()
    results = outcomes(updates + live.step())
    for key in "abcdef":
        assert_same(results[key][0], pipeline(SAMPLES, keys=key), device)


def test_streams_of_features_may_differ_in_dimension_and_updates_keep_their_order(device):
    pipeline, inputs = build("cmvn-online deltas", device), {"c": X, "a": X[:, :2], "b": X + 1, "d": X[:0]}
    live = pipeline.multiplexer()
    for key, x in inputs.items():
        whole(live, key, x)
    results = outcomes(live.step())
    assert list(results) == list(inputs) and results["d"][0].size == 0
    for key in "abc":
        assert_same(results[key][0], pipeline(inputs[key]), device)


def test_a_stream_adapts_from_those_that_were_ended_before_it_began_even_within_a_step(device):
    pipeline, parts = build("cmvn-online", device), np.split(X, [5, 9, 20])
    live = pipeline.multiplexer()
    live.open("overlapping", speaker="ann")
    live.feed("overlapping", parts[0])
    whole(live, "first", parts[1], speaker="ann")
    whole(live, "other", X, speaker="bob")
    live.open("second", speaker="ann")
    live.feed("second", parts[2])
    live.end("overlapping")
    live.end("second")
    whole(live, "third", parts[3], speaker="ann")
    results = outcomes(live.step())
    for key, x, before in [("first", 1, None), ("second", 2, stats_of(parts[1])), ("third", 3, stats_of(X[:20]))]:
        assert_close(results[key][0], pipeline.stream(speaker_stats=before).push(parts[x]), atol=1e-5)
    assert sorted(live.speakers) == ["ann", "bob"]


def test_a_nan_or_a_drop_ends_one_stream_and_teaches_its_speaker_nothing(device):
    pipeline = build("cmvn-online", device)
    live = pipeline.multiplexer()
    for key in ("nan", "dropped", "good"):
        live.open(key, speaker="ann")
        live.feed(key, X + len(key))
    updates = live.step()
    live.feed("nan", X * np.nan)
    live.feed("dropped", X)
    live.drop("dropped", "the line broke")
    live.open("unused")
    live.drop("unused")
    updates += live.step()
    assert list(live) == ["good"]
    whole(live, "later", X, speaker="ann")
    live.end("good")
    results = outcomes(updates + live.step())
    assert "NaN" in results["nan"][1] and results["dropped"][1] == "the line broke"
    assert [len(results[key][0]) for key in ("nan", "dropped", "unused")] == [30, 30, 0]
    assert_same(results["later"][0], pipeline(X), device)
    assert_same(results["good"][0], pipeline(X + 4), device)


def test_a_stream_that_fails_while_it_is_being_fed_ends_once():
    def feed_and_fail(chunks):
        live.feed("a", X)
        live.end("a")
        raise fp.DataError("too odd")

    live = fp.Pipeline([watching(feed_and_fail)], device="reference").multiplexer()
    live.open("a")
    live.feed("a", X)
    assert [(update.ended, update.error) for update in live.step()] == [(True, "too odd")]
    assert live.step() == [] and len(live) == 0


def test_an_idle_stream_gives_its_last_frames_and_an_error(clock):
    pipeline, updates = build(AUDIO), []
    live = pipeline.multiplexer(idle_seconds=10)
    for key in ("idle", "kept alive", "waiting"):
        live.open(key)
        live.feed(key, SAMPLES)
    updates += live.step()
    live.feed("waiting", b"\0\0")
    clock[0] += 9
    live.feed("kept alive", b"")
    clock[0] += 2
    updates += live.step()
    assert list(live) == ["kept alive", "waiting"]
    clock[0] += 10
    results = outcomes(updates + live.step())
    assert {error for _, error in results.values()} == {"it was idle for 10 s"}
    assert_same(results["idle"][0], pipeline(SAMPLES, keys="idle"), "reference")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda live: live.open("a"), "in use"),
        (lambda live: live.open("ended"), "in use"),
        (lambda live: live.open(7), "a key is a string"),
        (lambda live: live.open("b", encoding="u8"), "expected s16le, f32le, mulaw or alaw"),
        (lambda live: live.open("b", sample_rate=8000), "--resample=true"),
        (lambda live: live.feed("b", b""), "no stream is open"),
        (lambda live: live.feed("ended", b""), "no stream is open"),
        (lambda live: live.end("ended"), "no stream is open"),
        (lambda live: live.feed("a", bytes(9000)), "max_backlog is 10000"),
        (lambda live: live.feed("a", SAMPLES), "middle of a sample"),
        (lambda live: live.feed("a", "text"), "expected an array"),
        (lambda live: live.step(max_seconds=0), "max_seconds"),
        (lambda live: live.export("b"), "no stream is open"),
        (lambda live: live.open("b", state=live.save()), "exported stream"),
        (lambda live: live.open("b", speaker_state=b"junk"), "speaker state"),
        (lambda live: live.load(b""), "only a new multiplexer"),
    ],
)
def test_a_mistake_changes_nothing(mistake, message):
    pipeline = build("fbank")
    live = pipeline.multiplexer(max_backlog=10_000)
    whole(live, "ended", b"")
    live.open("a")
    live.feed("a", SAMPLES.tobytes()[:1999])
    with pytest.raises(ValueError, match=message):
        mistake(live)
    live.feed("a", SAMPLES.tobytes()[1999:])
    live.end("a")
    results = outcomes(live.step())
    assert list(results) == ["ended", "a"]
    assert_same(results["a"][0], pipeline(SAMPLES, keys="a"), "reference")


def test_the_limit_on_streams_counts_those_whose_end_has_not_been_given():
    live = build("fbank").multiplexer(max_streams=1)
    whole(live, "a", b"")
    with pytest.raises(ValueError, match="1 streams are open"):
        live.open("b")
    live.step()
    live.open("a")


@pytest.mark.parametrize("limit", [{"max_streams": 0}, {"max_backlog": 1.5}, {"idle_seconds": np.nan}], ids=str)
def test_limits_that_make_no_sense_are_refused(limit):
    with pytest.raises(ValueError, match=next(iter(limit))):
        build("fbank").multiplexer(**limit)


def test_a_pipeline_that_cannot_stream_is_refused():
    with pytest.raises(ValueError, match="needs the whole utterance"):
        build("fbank cmvn").multiplexer()


def test_a_speaker_whose_name_would_not_come_back_is_not_saved():
    live = build("cmvn-online").multiplexer()
    live.open("a", speaker=("ann", 1))
    with pytest.raises(ValueError, match="cannot be saved"):
        live.save()


@pytest.mark.parametrize(("encoding", "missing"), [("s16le", 1), ("f32le", 1), ("f32le", 3)])
@pytest.mark.parametrize("is_saved", [False, True])
def test_a_stream_that_ends_in_mid_sample_gives_its_frames_and_an_error(encoding, missing, is_saved):
    pipeline, (data, samples) = build(AUDIO), ENCODED[encoding]
    live = pipeline.multiplexer()
    whole(live, "cut", data[:-missing].data, encoding=encoding)
    whole(live, "good", data.data, encoding=encoding)
    if is_saved:
        state, live = live.save(), pipeline.multiplexer()
        live.load(state)
    results = outcomes(live.step())
    assert "middle of a sample" in results["cut"][1] and results["good"][1] is None
    assert_same(results["cut"][0], pipeline(samples[:-1], keys="cut"), "reference")


def test_a_table_that_does_not_fit_one_stream_ends_that_one():
    with fp.write_table("ark:stats.ark") as table:
        table["a"], table["b"] = stats_of(X), stats_of(X[:, :2])
    pipeline = build("cmvn --stats=ark:stats.ark")
    live = pipeline.multiplexer()
    with pytest.raises(ValueError, match="unlisted"):
        live.open("unlisted")
    whole(live, "a", X)
    live.open("b")
    with pytest.raises(ValueError, match="dimension"):
        live.feed("b", X)
    live.end("b")
    assert_close(outcomes(live.step())["a"][0], X - X.mean(0))


def test_running_out_of_memory_ends_only_the_streams_that_it_hits(monkeypatch):
    def scarce(shape, *rest, zeros=np.zeros, **options):
        if np.prod(shape) > 50_000:
            raise MemoryError
        return zeros(shape, *rest, **options)

    pipeline = build("cmvn-online --cmn-window=10000")  # Each stream keeps 30,000 values.
    live = pipeline.multiplexer()
    live.open("a")
    live.feed("a", X[:9])
    updates = live.step()
    monkeypatch.setattr(np, "zeros", scarce)
    whole(live, "b", X)
    live.feed("a", X[9:])
    live.end("a")
    results = outcomes(updates + live.step())
    assert "memory" in results["b"][1]
    assert_same(results["a"][0], pipeline(X), "reference")


def test_after_an_interrupted_step_no_stream_goes_on_with_a_hole():
    def interrupt(chunks):
        raise KeyboardInterrupt

    live = fp.Pipeline([watching(interrupt)], device="reference").multiplexer()
    whole(live, "a", X)
    with pytest.raises(KeyboardInterrupt):
        live.step()
    for call in (live.step, live.save):
        with pytest.raises(StateError, match="interrupted"):
            call()


def test_streams_and_speakers_go_on_in_another_multiplexer(device):
    pipeline, (data, samples) = build(AUDIO, device), ENCODED["f32le"]
    live = pipeline.multiplexer()
    whole(live, "earlier", SAMPLES[:2000], speaker="ann")
    live.open("a", encoding="f32le", sample_rate=8000)
    live.feed("a", data[:4001].data)
    live.open("silent")
    updates = live.step()
    state, live = live.save({"port": 5}), pipeline.multiplexer(max_streams=1)
    with pytest.raises(StateError):
        live.load(state[:-1])
    assert live.load(state) == {"port": 5} and list(live) == ["a", "silent"]
    live.feed("a", data[4001:].data)
    live.end("a")
    live.end("silent")
    updates += live.step()
    whole(live, "later", SAMPLES, speaker="ann")
    results = outcomes(updates + live.step())
    assert_same(results["a"][0], pipeline(samples, keys="a", sample_rate=8000), device)
    adapted = pipeline([SAMPLES[:2000], SAMPLES], keys=["earlier", "later"], speakers=["ann"] * 2)
    assert_same(results["later"][0], adapted[1], device)


@pytest.mark.parametrize("notes", [{"count": np.int64(1)}, [1]])
def test_notes_that_json_cannot_hold_are_refused(notes):
    with pytest.raises(fp.OptionError, match="notes must be"):
        build("deltas").multiplexer().save(notes)
