"""A multiplexer in a running service: bounded steps and speakers, and streams that are saved or moved at any moment."""

import threading
import tracemalloc

import numpy as np
import pytest
from pipelines import build, cut
from signals import assert_same, frames, speech

import featpipe as fp

AUDIO = "fbank cmvn-online --cmn-window=30 --speaker-frames=20 --global-frames=0 deltas"


def call(live, key, data, **options):
    live.open(key, **options)
    live.feed(key, data)
    live.end(key)


def drained(live, updates=(), **options):
    """Each stream's frames, once all have ended."""
    updates = list(updates)
    while len(live):
        updates += live.step(**options)
    assert not any(update.error for update in updates)
    return {key: np.concatenate([x.frames for x in updates if x.key == key]) for key in {x.key for x in updates}}


@pytest.mark.parametrize("seed", range(12))
def test_bounded_steps_saves_and_moves_at_random_moments_change_no_bit(device, seed):
    """Each speaker's calls follow one another at once, so that one often has to wait for the one before it."""
    rng, takes_audio = np.random.default_rng(seed), seed % 3 > 0
    pipeline = build(AUDIO if takes_audio else AUDIO.removeprefix("fbank"), device)
    speakers = {f"{name}{number}": name for name in ("ann", "bob") for number in range(3)}
    inputs = {key: speech(0.4, n) if takes_audio else frames(40, 3, n) for n, key in enumerate(speakers)}
    plans = {"ann": [], "bob": []}
    for key, name in speakers.items():
        pieces = cut(inputs[key], rng, 4)
        if takes_audio:  # Bytes that are cut inside a sample, or arrays, which wait as floats
            pieces = [x.data for x in cut(inputs[key].view("u1"), rng, 4)] if seed % 2 else [x / 32768 for x in pieces]
        plans[name] += [("open", key, name), *(("feed", key, piece) for piece in pieces), ("end", key, None)]
    live, updates = pipeline.multiplexer(), []
    while names := [name for name, plan in plans.items() if plan]:
        action, key, value = plans[rng.choice(names)].pop(0)
        if action == "open":
            live.open(key, speaker=value)
        else:
            getattr(live, action)(key, *([] if value is None else [value]))
        chance = rng.random()
        if chance < 0.25:
            updates += live.step(max_seconds=0.07)
        elif chance < 0.45:
            state, live = live.save(), pipeline.multiplexer()
            live.load(state)
        elif chance < 0.7 and len([other for other in live if speakers[other] == speakers[key]]) == 1:
            live.open(key, state=live.export(key))
    found = drained(live, updates, max_seconds=0.07)
    expected = pipeline(list(inputs.values()), keys=list(speakers), speakers=list(speakers.values()))
    for key, rows in zip(speakers, expected, strict=True):
        assert_same(found[key], rows, device)


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("stages", [AUDIO, "cmvn-online"])
def test_a_moved_call_takes_its_speaker_along(device, stages, fed):
    pipeline, inputs = (
        build(stages, device),
        [speech(0.3, n) if stages == AUDIO else frames(30, 3, n) for n in range(3)],
    )
    old, new = pipeline.multiplexer(), pipeline.multiplexer()
    call(old, "a", inputs[0], speaker="ann")
    old.step()
    old.open("b", speaker="ann")
    old.feed("b", inputs[1][: 9 * fed])
    new.open("b", state=old.export("b"))
    new.feed("b", inputs[1][9 * fed :])
    new.end("b")
    call(new, "c", inputs[2], speaker="ann")
    found, expected = drained(new), pipeline(inputs, keys=list("abc"), speakers=["ann"] * 3)
    assert not list(old) and not old.step()
    assert_same(found["b"], expected[1], device)
    assert_same(found["c"], expected[2], device)


def test_a_call_that_waits_for_its_speakers_last_one_is_not_moved_without_it():
    live = build(AUDIO).multiplexer()
    call(live, "a", speech(0.1), speaker="ann")
    call(live, "b", speech(0.1), speaker="ann")
    with pytest.raises(fp.OptionError, match="a step must end that first"):
        live.export("b")
    assert sorted(drained(live)) == ["a", "b"]


def test_a_dropped_stream_ends_with_its_error_wherever_it_goes():
    old, new, newest = (build(AUDIO).multiplexer() for _ in range(3))
    old.open("a")
    old.drop("a", "the line broke")
    new.load(old.save())
    newest.open("b", state=new.export("a"))
    assert [(x.key, x.ended, x.error) for x in newest.step()] == [("b", True, "the line broke")]


def test_a_state_that_is_saved_under_traffic_holds_all_that_was_fed_before():
    pipeline, samples = build("fbank", "reference"), speech(1)
    live, states = pipeline.multiplexer(), []
    live.open("a")
    live.feed("a", samples[:400])
    packets = np.array_split(samples[400:].view("u1"), 4999)
    feeder = threading.Thread(target=lambda: [live.feed("a", packet.data) for packet in packets])
    feeder.start()
    while feeder.is_alive() or not states:
        states.append(live.save())
    for state in states[:: len(states) // 4 + 1]:
        (other := pipeline.multiplexer()).load(state)
        count = round(other.backlog("a") * 16000)
        assert_same(other.step()[0].frames, pipeline(samples[:count], keys="a"), "reference")


def test_an_upload_holds_up_no_other_caller():
    live = build("fbank").multiplexer()
    call(live, "upload", speech(2))
    call(live, "short", speech(0.1))
    updates = live.step(max_seconds=0.5)
    assert [(x.key, len(x.frames), x.ended) for x in updates] == [("upload", 48, False), ("short", 8, True)]
    assert live.backlog("upload") == 1.5


def test_the_speaker_who_was_heard_least_recently_is_forgotten_first():
    live = build("cmvn-online").multiplexer(max_speakers=2)
    for name in ("ann", "bob", "ann", "cat"):
        call(live, "a", frames(5, 3), speaker=name)
        live.step()
    assert live.speakers == ["ann", "cat"] and live.speaker_state("bob") is None
    live.forget("ann")
    assert live.speakers == ["cat"]


@pytest.mark.parametrize("reloaded", [False, True])
def test_a_speaker_is_not_forgotten_during_a_call(reloaded):
    pipeline, states = build("cmvn-online"), []
    for limit in None, 2:
        live = pipeline.multiplexer(max_speakers=limit)
        call(live, "earlier", frames(50, 3), speaker="ann")
        live.step()
        live.open("long", speaker="ann")
        live.feed("long", frames(5, 3, 1))
        for name in "bob", "cat", "dan":
            call(live, "short", frames(5, 3), speaker=name)
            live.step()
        if reloaded:
            state, live = live.save(), pipeline.multiplexer(max_speakers=limit and 1)
            live.load(state)
        live.end("long")
        live.step()
        states.append(live.speaker_state("ann"))
    assert states[0] == states[1] and len(live.speakers) == (1 if reloaded else 2)


def test_the_speakers_of_all_calls_that_a_step_ends_can_be_read_until_the_next():
    live = build("cmvn-online").multiplexer(max_speakers=1)
    for name in "ann", "bob", "cat":
        call(live, name, frames(5, 3), speaker=name)
    assert [bool(live.speaker_state(update.key)) for update in live.step()] == [True] * 3
    live.step()
    assert live.speakers == ["cat"]


@pytest.mark.parametrize(("error", "text"), [(OSError("no line"), "no line"), ("", "it was dropped")])
def test_a_dropped_stream_always_has_text_for_its_error_and_can_be_saved(error, text):
    live, other = (build("cmvn-online").multiplexer() for _ in range(2))
    live.open("a")
    live.feed("a", frames(5, 3))
    live.drop("a", error)
    other.load(live.save())
    assert [update.error for update in other.step()] == [text]


def test_a_speakers_state_can_live_outside_and_serves_a_stream_too(device):
    pipeline, inputs, store = build(AUDIO, device), [speech(0.3, n) for n in range(3)], {}
    expected = pipeline(inputs, keys=["k"] * 3, speakers=["ann"] * 3)
    for samples, rows in zip(inputs, expected, strict=True):
        stream, live = pipeline.stream(key="k", speaker_state=store.get("ann")), pipeline.multiplexer()
        call(live, "k", samples, speaker="ann", speaker_state=store.get("ann"))
        assert_same(drained(live)["k"], rows, device)
        assert_same(np.concatenate([stream.push(samples), stream.finish()]), rows, device)
        (reloaded := pipeline.multiplexer()).load(live.save())
        store["ann"] = reloaded.speaker_state("ann")


def test_new_speakers_take_no_more_memory_past_the_limit():
    live, x, sizes = build("cmvn-online --cmn-window=2").multiplexer(max_speakers=20), frames(1, 40), []
    tracemalloc.start()
    for step in range(30):
        for number in range(20):
            call(live, str(number), x, speaker=f"{step}-{number}")
        live.step()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert min(sizes[-5:]) - max(sizes[5:10]) < 50_000  # Those 400 speakers would take over 250 kB.


def test_overlapping_calls_that_start_from_a_store_all_add_to_their_speaker():
    inputs = {key: frames(10 << n, 3, n) for n, key in enumerate("abcd")}
    pipeline, counts = build("cmvn-online"), []
    live = pipeline.multiplexer()
    live.open("b", speaker="ann")
    live.feed("b", inputs["b"])
    call(live, "a", inputs["a"], speaker="ann")
    live.step()
    for key in "cd":
        live.open(key, speaker="ann", speaker_state=live.speaker_state("ann"))
        live.feed(key, inputs[key])
    live.step()
    for finish, key in (live.drop, "d"), (live.end, "b"), (live.end, "c"):
        finish(key)
        live.step()
        stream = pipeline.stream(speaker_state=live.speaker_state("ann"))
        stream.push(frames(1, 3))
        counts.append(stream.speaker_stats()[0, -1] - 1)
    assert counts == [10, 30, 70]


@pytest.mark.parametrize("fed", [0, 9])
def test_a_moved_call_adds_to_the_stores_speaker_and_not_to_an_older_one(device, fed):
    pipeline, inputs = build("cmvn-online", device), [frames(30, 3, n) for n in range(4)]
    old, new = pipeline.multiplexer(), pipeline.multiplexer()
    call(new, "a", inputs[0], speaker="ann")
    new.step()
    call(old, "b", inputs[1], speaker="ann", speaker_state=new.speaker_state("ann"))
    old.step()
    old.open("c", speaker="ann", speaker_state=(stored := old.speaker_state("ann")))
    old.feed("c", inputs[2][:fed])
    new.open("c", state=old.export("c"), speaker_state=stored)
    new.feed("c", inputs[2][fed:])
    new.end("c")
    call(new, "d", inputs[3], speaker="ann")
    assert_same(drained(new)["d"], pipeline(inputs, speakers=["ann"] * 4)[3], device)


def test_first_features_that_come_during_a_save_leave_the_saved_stream_able_to_start():
    pipeline, x, late = build("cmvn-online"), frames(20, 3), []
    live, other = pipeline.multiplexer(), pipeline.multiplexer()

    class Name(str):
        def __hash__(self):  # It feeds in the middle of the save, as another thread might.
            if late:
                live.feed("a", late.pop())
            return 0

    live.open("a", speaker=Name("ann"))
    live.feed("a", x[:0])
    late.append(x)
    other.load(live.save())
    other.feed("a", x)
    other.end("a")
    assert not late
    assert_same(drained(other)["a"], pipeline(x))
