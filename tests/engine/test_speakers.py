"""A speaker's state is carried with the same bits through batches, threads, long utterances and streams."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pipelines import build, cut, in_pieces, streamed
from signals import assert_close, assert_same, frames, pack, stats_of

import featpipe as fp
from featpipe.backends import get_backend
from featpipe.engine.speakers import Speakers
from featpipe.engine.step import Join, Signal
from featpipe.errors import StateError
from featpipe.execution.executor import Executor
from featpipe.execution.program import program_of
from featpipe.stages.base import Stage
from featpipe.stages.online_cmvn import OnlineCmvnStep

DIM = 3
NAMES = [*"abaacbba", None, *"cadeab"]
ITEMS = [frames(size, DIM, size) for size in (9, 30, 0, 17, 5, 8, 21, 3, 6, 12, 40, 7, 2, 11, 13)]


class Forgetful(Stage):
    """Like the i-vector stage: a small graph, with two steps that remember a limited number of a speaker's frames."""

    name = "forgetful"
    follows_speakers = True

    def steps(self, signal, variant):
        def cmvn(signal, limit):
            return OnlineCmvnStep(fp.OnlineCmvn(cmn_window=50).steps(signal, None)[0].spec, max_count=limit)

        join = Join([[cmvn(signal, 20), *fp.Splice(left_context=1, right_context=2).steps(signal, None)], []], signal)
        return [join, cmvn(join.output, 35)]


@pytest.fixture(params=["two", "forgetful"])
def pipe(request, device):
    if request.param == "two":
        return build("cmvn-online --cmn-window=16 --speaker-frames=9 deltas cmvn-online --norm-vars=true", device)
    return fp.Pipeline([Forgetful()], device=device)


def computed(pipe, turn, span, items=ITEMS, **facts):
    backend, batch = get_backend(pipe.device), pack(items[span])
    with backend.active():
        run = Executor(program_of(pipe), backend).run
        result = run(backend.upload(batch.data), batch.lengths, Signal(DIM), speakers=NAMES[span], turn=turn, **facts)
        return list(result.ragged(backend.download(result.data)))


def in_turns(pipe, speakers, spans):
    output = []
    for span in spans:
        with speakers.reserve(NAMES[span]) as turn:
            output += computed(pipe, turn, span, ends_turn=True)
    return output


def spans_of(size, start=0):
    return [slice(at, at + size) for at in range(start, len(ITEMS), size)]


def assert_all_same(found, pipe):
    for rows, wanted in zip(found, pipe(ITEMS, speakers=NAMES), strict=True):
        np.testing.assert_array_equal(rows, wanted)


def test_a_speaker_is_scaled_down_to_the_limit_after_each_utterance(device):
    state = None
    items, speakers = [ITEMS[1], ITEMS[3], ITEMS[0]], Speakers(get_backend(device))
    pipe = fp.Pipeline([Forgetful()], device=device)
    for item in items:
        state = stats_of(item) + (0 if state is None else state)
        state *= min(1, 20 / state[0, -1])
        with speakers.reserve("a") as turn:
            computed(pipe, turn, slice(1), [item])
    with speakers.backend.active(), speakers.reserve("a") as turn:
        assert_close(speakers.backend.download(turn.states(("0", (2, DIM + 1))))[0], state, atol=0, rtol=1e-12)
    assert not np.allclose(pipe(items, speakers=list("aaa"))[2], pipe(items[2]))


@pytest.mark.parametrize("size", [1, 4])
def test_any_batches_give_the_same_bits(pipe, size):
    assert_all_same(in_turns(pipe, Speakers(get_backend(pipe.device)), spans_of(size)), pipe)


def test_the_states_of_many_speakers_come_back_whole_and_are_not_all_held_in_memory(device):
    speakers, shape = Speakers(get_backend(device)), (2, 1 << 14)
    tracemalloc.start()
    try:
        for first in range(0, 800, 16):  # 200 MB in all
            speakers.assign(range(first, first + 16), [("0", np.ones((16, *shape)).cumsum(0) + first)])
        assert tracemalloc.get_traced_memory()[0] < 120 << 20
    finally:
        tracemalloc.stop()
    with speakers.backend.active(), speakers.reserve(names := [799, 3, 400, 17]) as turn:
        states = speakers.backend.download(turn.states(("0", shape)))
    assert [np.unique(state).tolist() for state in states] == [[name + 1] for name in names]


def test_threads_with_their_own_streams_wait_for_earlier_turns(pipe):
    backend = get_backend(pipe.device)
    speakers = Speakers(backend)
    turns = [(speakers.reserve(NAMES[span]), span) for span in spans_of(2)]

    def work(job):
        with backend.active(), backend.own_stream(), job[0]:
            return computed(pipe, *job, ends_turn=True)

    with ThreadPoolExecutor(len(turns)) as threads:
        parts = list(threads.map(work, reversed(turns)))
    assert_all_same([rows for part in reversed(parts) for rows in part], pipe)


def test_a_turn_waits_neither_for_other_speakers_nor_for_the_end_of_a_turn(pipe):
    speakers = Speakers(get_backend(pipe.device))
    spans = slice(0, 1), slice(1, 2), slice(5, 6)  # Of a, b and b
    _, first, second = (speakers.reserve(NAMES[span]) for span in spans)
    computed(pipe, first, spans[1], ends_turn=True)
    np.testing.assert_array_equal(computed(pipe, second, spans[2])[0], pipe(ITEMS, speakers=NAMES)[5])


def test_a_call_that_is_undone_can_be_repeated_in_parts(pipe):
    speakers = Speakers(get_backend(pipe.device))
    with speakers.reserve(NAMES[:6]) as turn:
        turn.begin_call()
        computed(pipe, turn, slice(6), ends_turn=True)
        turn.undo()
        output = computed(pipe, turn, slice(3)) + computed(pipe, turn, slice(3, 6), ends_turn=True)
    assert_all_same(output + in_turns(pipe, speakers, spans_of(5, 6)), pipe)


def test_a_turn_that_computes_nothing_passes_its_speakers_on(pipe):
    speakers = Speakers(get_backend(pipe.device))
    output = in_turns(pipe, speakers, [slice(6)])
    with speakers.reserve("abc") as idle:
        pass
    assert idle.saved() == b""
    assert_all_same(output + in_turns(pipe, speakers, [slice(6, None)]), pipe)


def test_an_utterance_with_a_nan_leaves_its_speaker_as_it_was(pipe):
    result = pipe(pack([ITEMS[1], ITEMS[0] * np.nan, ITEMS[3]]), speakers=list("aaa"))
    assert result.failed.tolist() == [False, True, False]
    np.testing.assert_array_equal(result[2], pipe([ITEMS[1], ITEMS[3]], speakers=list("aa"))[1])


@pytest.mark.parametrize("whole", [False, True])
def test_saved_states_go_on(pipe, whole):
    backend, output, journal = get_backend(pipe.device), [], []
    speakers, restored = Speakers(backend), Speakers(backend)
    for span in spans_of(3)[:3]:
        with speakers.reserve(NAMES[span]) as turn:
            output += computed(pipe, turn, span)
        journal.append(turn.saved())
    for saved in [speakers.saved()] if whole else journal:
        restored.restore(saved)
    assert_all_same(output + in_turns(pipe, restored, [slice(9, None)]), pipe)


def test_kaldis_statistics_from_a_released_journal_go_on(device):
    pipe, speakers = build("deltas --delta-order=0 cmvn-online", device), Speakers(get_backend(device))
    program_of(pipe).restore_cmvn(speakers, {"a": stats_of(ITEMS[0]), "b": stats_of(ITEMS[1]), "z": np.ones((2, 9))})
    found = in_turns(pipe, speakers, [slice(2, None)])
    assert_close(np.concatenate(found), np.concatenate(pipe(ITEMS, speakers=NAMES)[2:]), atol=1e-5)


def test_long_utterances_and_streams_carry_as_batches_do(pipe, rng):
    speakers, states = Speakers(get_backend(pipe.device)), {}
    for name, item, wanted in zip(NAMES[:7], ITEMS, pipe(ITEMS, speakers=NAMES), strict=False):
        with speakers.reserve([name]) as turn:
            assert_same(
                np.concatenate(in_pieces(pipe, cut(item, rng, 2), speaker=name, turn=turn)), wanted, pipe.device
            )
        stream = pipe.stream(speaker_state=states.get(name))
        assert_same(streamed(stream, cut(item, rng, 2)), wanted, pipe.device)
        states[name] = stream.speaker_state()


def test_a_pool_gives_and_takes_speaker_states(pipe):
    pool, ends = pipe.pool(4), np.ones(3, bool)
    pool.push([0, 1, 2], pack([ITEMS[0], ITEMS[1], ITEMS[4] * np.nan]), ends)
    a, b, failed = pool.speaker_state([0, 1, 2])
    pool.open([3, 0, 1, 2], speaker_state=[b, None, a, failed])
    found = pool.push([3, 0, 1, 2], pack([ITEMS[5], ITEMS[4], ITEMS[3], ITEMS[4]]), np.ones(4, bool))
    wanted = pipe(ITEMS, speakers=NAMES)
    for rows, index in zip(found, (5, 4, 3, 4), strict=True):
        assert_same(rows, wanted[index], pipe.device)


def test_a_speaker_state_outlasts_a_stream_with_no_frames(pipe):
    first = pipe.stream()
    streamed(first, [ITEMS[0]])
    third = pipe.stream(speaker_state=pipe.stream(speaker_state=first.speaker_state()).speaker_state())
    assert_same(streamed(third, [ITEMS[3]]), pipe(ITEMS, speakers=NAMES)[3], pipe.device)


def test_a_speaker_state_of_something_else_is_refused():
    pipe = build("cmvn-online")
    stream = pipe.stream()
    stream.push(ITEMS[0])
    with pytest.raises(StateError, match="other stages"):
        build("cmvn-online --norm-vars=true").stream(speaker_state=stream.speaker_state())
    with pytest.raises(StateError, match="expected speaker state, but this is stream state"):
        pipe.stream(speaker_state=stream.save())
    with pytest.raises(ValueError, match="do not fit"):
        pipe.stream(speaker_state=stream.speaker_state()).push(frames(4, DIM + 1))
    with pytest.raises(ValueError, match="one entry for each"):
        pipe.pool(1).open([0], speaker_state=stream.speaker_state())


def test_speakers_may_be_numbers_in_a_tensor():
    torch, pipe = pytest.importorskip("torch"), build("cmvn-online")
    np.testing.assert_equal(pipe(ITEMS[:2], speakers=torch.tensor([7, 7])), pipe(ITEMS[:2], speakers=["a", "a"]))


@pytest.mark.parametrize("idle", [1, 3])
def test_turns_that_end_with_nothing_done_before_the_first_has_begun_lose_no_state(pipe, idle):
    speakers = Speakers(get_backend(pipe.device))
    first, *skipped, last = (speakers.reserve("a") for _ in range(idle + 2))
    for turn in skipped:
        turn.close()
    with first:
        computed(pipe, first, slice(0, 1))
    with last:
        [got] = computed(pipe, last, slice(3, 4))
    assert_same(got, pipe([ITEMS[0], ITEMS[3]], speakers=["a", "a"])[1], pipe.device)
