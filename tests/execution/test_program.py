import numpy as np
import pytest
from pipelines import build, in_pieces
from signals import assert_same, frames, pack, speech, stats_of

import featpipe as fp
from featpipe.backends import get_backend
from featpipe.engine.speakers import Speakers
from featpipe.engine.step import Signal
from featpipe.execution.executor import Executor
from featpipe.execution.program import Program, before_cmvn, program_of

ITEMS = [frames(size, 3, size) for size in (5, 9, 4, 7, 6)]


def executor_of(pipe):
    return Executor(program_of(pipe), get_backend(pipe.device))


def test_a_missing_or_bad_table_entry_fails_only_its_utterances(device):
    table = {"a": frames(2, 3), "b": frames(2, 4), "wide": frames(2, 9), "nan": frames(2, 3) * np.nan}
    pipe, batch = fp.Pipeline([fp.OnlineCmvn(), fp.Transform(matrix=table)], device=device), pack([*ITEMS, ITEMS[0]])
    executor, names = executor_of(pipe), ["a", "absent", "b", "wide", "nan", "a"]
    backend = executor.backend
    with backend.active(), Speakers(backend).reserve(names) as turn:
        data = backend.upload(batch.data)
        result = executor.run(data, batch.lengths, Signal(3), speakers=names, turn=turn, ends_turn=True)
        found = result.ragged(backend.download(result.data))
    assert result.failed.tolist() == [False, True, False, True, True, False]
    assert result.sizes.tolist() == [5, 0, 4, 0, 0, 5]
    for index, reason in {1: "no entry for absent", 3: "has 9 columns", 4: "NaN"}.items():
        assert reason in result.reason(index)
    for index, wanted in zip((0, 2, 5), pipe([batch[0], batch[2], batch[5]], speakers=list("aba")), strict=True):
        assert_same(found[index], wanted, device)
    with pytest.raises(fp.DataError, match="no entry for absent"):
        in_pieces(pipe, ITEMS, key="absent")


def test_matrices_of_different_heights_cannot_share_a_batch():
    with pytest.raises(fp.DataError, match=r"differ in dimension: \[2, 4\]"):
        fp.Pipeline([fp.Transform(matrix={"a": frames(2, 3), "b": frames(4, 3)})])(ITEMS[:2], keys=["a", "b"])


def test_a_table_is_asked_once_for_each_name_and_a_part_keeps_its_entries():
    asked = []

    class Counted(dict):
        def get(self, name):
            asked.append(name)
            return super().get(name)

    pipe = fp.Pipeline([fp.Cmvn(stats=Counted(a=stats_of(ITEMS[0]), b=stats_of(ITEMS[1]), k4=stats_of(ITEMS[2])))])
    keys, names = [f"k{index}" for index in range(5)], ["b", "a", "b", "a", None]
    params = program_of(pipe).look_up(keys, names)
    assert asked == ["b", "a", "k4"]
    batch, executor = pack(ITEMS[3:]), Executor(program_of(pipe), get_backend("reference"))
    result = executor.run(batch.data, batch.lengths, Signal(3), params=params[3:])
    assert len(asked) == 3
    np.testing.assert_allclose(result.data, np.concatenate(pipe(ITEMS, keys=keys, speakers=names)[3:]), atol=1e-5)


def test_a_wrong_rate_fails_every_utterance_with_its_reason():
    result = executor_of(build("fbank")).run(speech(0.2), np.array([1600, 1600]), Signal(rate=8000))
    assert result.failed.all() and not len(result.data) and "is 8000 Hz" in result.reason(1)


@pytest.mark.parametrize(
    ("stages", "varies"),
    [("fbank", True), ("fbank --dither=0", False), ("mfcc --dither=0 append-pitch --delta-pitch=0.03", True)],
)
def test_keys_are_hashed_only_for_noise(stages, varies):
    first, second = build(stages)([speech(0.1)] * 2, keys=["a", "b"])
    assert (not np.array_equal(first, second)) == varies == bool(np.ndim(program_of(build(stages)).seeds(["a"])))


def test_a_row_costs_as_much_as_the_widest_array():
    assert executor_of(build("splice subsample --n=3")).row_bytes(Signal(10)) == 4 * 90
    assert executor_of(build("mfcc")).row_bytes(Signal(rate=16000)) == 2


def test_the_program_before_the_first_cmvn():
    def before(*stages):
        program = Program(first) if (first := before_cmvn(stages)) else None
        return program and [stage.name for stage in program.stages]

    assert before(fp.Mfcc(), fp.Deltas(), fp.Cmvn(), fp.Splice(), fp.OnlineCmvn()) == ["mfcc", "deltas"]
    assert before(fp.Mfcc(), fp.Paste([], [fp.Splice(), fp.OnlineCmvn()]), fp.Cmvn()) == ["mfcc", "splice"]
    assert before(fp.Mfcc(), fp.Paste([], fp.Deltas())) == ["mfcc", "paste"]
    assert before(fp.Cmvn(), fp.Deltas()) is None


@pytest.mark.parametrize("rate", [[16000, 16000], (8000,), np.array([16000, 8000]), "16000", {}, 0, np.nan])
def test_a_sample_rate_that_is_not_one_number_is_named(rate):
    for call in (
        lambda: build("fbank")([speech(0.1)] * 2, sample_rate=rate),
        lambda: build("fbank").pool(2, sample_rate=rate),
    ):
        with pytest.raises(fp.OptionError, match="sample_rate"):
            call()


@pytest.mark.parametrize("speakers", [{"u1": "a", "u2": "a"}, 5, np.array(5), iter("ab"), "ab"])
def test_speakers_that_are_not_one_for_each_item_are_refused(speakers):
    pipe = build("cmvn-online")
    for call in (lambda: pipe(ITEMS[:2], speakers=speakers), lambda: pipe.pool(2).open([0, 1], speakers=speakers)):
        with pytest.raises(fp.OptionError, match="speakers must"):
            call()


def test_the_views_of_a_dict_can_select_from_a_table():
    table = {"a": stats_of(ITEMS[0]), "b": stats_of(ITEMS[1])}
    pipe = fp.Pipeline([fp.Cmvn(stats=table)])
    expected = np.concatenate(pipe(ITEMS[:2], keys=["a", "b"]))
    assert_same(np.concatenate(pipe(ITEMS[:2], keys=table.keys())), expected)
    (pool := pipe.pool(2)).open([0, 1], speakers={"u1": "a", "u2": "b"}.values())
    assert_same(pool.push([0, 1], pack(ITEMS[:2])).data, expected)


def test_changes_that_are_not_a_dict_are_refused():
    with pytest.raises(fp.OptionError, match="changes go by stage"):
        fp.Pipeline.load("whisper", ["cmvn"])


def test_an_empty_matrix_needs_no_entry_in_a_table():
    pipe = fp.Pipeline([fp.Cmvn(stats={"ann": np.ones((2, 3))})])
    assert pipe(np.empty((0, 0), np.float32), keys="bob").shape == (0, 0)
