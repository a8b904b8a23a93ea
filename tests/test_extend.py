"""Stages that users write, with `featpipe.extend` alone."""

from typing import NamedTuple

import numpy as np
import pytest
from pipelines import cut, in_pieces, streamed
from signals import assert_close, assert_same, frames, speech

import featpipe as fp
from featpipe.extend import EachFrame, Signal, Stage, Step, Timing, input_of, option, output_of, output_rows, rows_at

X = frames(30, 4)


class Norm(Stage):
    name = "norm"
    width: int = option(1, "The columns that it declares.")

    def steps(self, signal, variant):
        return [Step(EachFrame(lambda rows: np.linalg.norm(rows, axis=1, keepdims=True)), Signal(self.width))]


class Accumulate(NamedTuple):
    """An operation that is written like those of the reference back end."""

    factor: float


class Kernel:
    def __init__(self, spec):
        self.factor = spec.factor

    def __call__(self, chunks, out):
        for item in chunks:
            total = chunks.state["total"][item.slot] if chunks.state else np.zeros(out.shape[1])
            for row, target in zip(input_of(item, chunks), output_of(item, out), strict=True):
                total += self.factor * row
                target[:] = total


class RunningSum(Stage):
    name = "running-sum"

    def steps(self, signal, variant):
        return [Step(Accumulate(2), signal, fields={"total": ((signal.dim,), np.float64)})]


class PairMeans(Stage):
    """Audio at twice the speed."""

    name = "pair-means"
    gives_audio = True
    timing = Timing(step=2)

    def steps(self, signal, variant):
        def means(chunks, out):
            for item in chunks:
                output_of(item, out)[:] = rows_at(chunks, item, 2 * output_rows(item)[:, None] + [0, 1]).mean(1)

        return [Step(means, signal, timing=self.timing, history=1)]


@pytest.mark.parametrize(
    ("stage", "wanted"),
    [(Norm(), np.linalg.norm(X, axis=1, keepdims=True)), (RunningSum(), 2 * X.astype(np.float64).cumsum(0))],
)
def test_numpy_arithmetic_works_offline_live_and_after_saving(device, stage, wanted, rng):
    pipe = fp.Pipeline([stage], device=device)
    assert_close(pipe([X[:3], X[:0], X])[2], wanted, atol=0, rtol=1e-6)
    stream = pipe.stream()
    first = stream.push(X[:11])
    assert_same(np.r_[first, streamed(pipe.stream(state=stream.save()), cut(X[11:], rng))], pipe(X), device)


def test_a_stage_that_gives_audio_goes_before_the_features(device, rng):
    samples, front = speech(0.2) / np.float32(32768), fp.Paste(fp.Fbank(dither=0), fp.Mfcc(dither=0))
    pipe = fp.Pipeline([PairMeans(), front], device=device)
    wanted = fp.Pipeline([front], device=device)(samples.reshape(-1, 2).mean(1))
    assert (pipe.sample_rate, pipe.look_ahead) == (16000, 800)
    assert_same(pipe(samples), wanted, device)
    assert_same(streamed(pipe.stream(), cut(samples, rng)), wanted, device)
    assert_same(np.concatenate(in_pieces(pipe, cut(samples * 32768, rng))), wanted, device)


@pytest.mark.parametrize(
    ("stages", "reason"),
    [
        ([fp.Paste(PairMeans(), fp.Fbank())], "must follow it"),
        ([PairMeans(), fp.Deltas()], "deltas takes frames"),
        ([fp.Fbank(), PairMeans(), fp.Fbank()], "pair-means takes audio"),
    ],
)
def test_audio_and_frames_are_not_mixed_up(stages, reason):
    with pytest.raises(fp.OptionError, match=reason):
        fp.Pipeline(stages)


def test_a_function_that_gives_another_shape_than_declared_is_refused():
    with pytest.raises(fp.OptionError, match=r"\(30, 1\), and its step declares \(30, 2\)"):
        fp.Pipeline([Norm(width=2)])(X)


def test_a_step_that_is_given_no_operation_says_so():
    class Lost(Stage):
        name = "lost"

        def steps(self, signal, variant):
            return [Step(3.0, signal)]

    with pytest.raises(fp.OptionError, match="cannot compute a float"):
        fp.Pipeline([Lost()])(X)


def test_a_stage_must_declare_what_its_steps_need():
    class Undeclared(Stage):
        name = "undeclared"
        online: bool = option(False, "Whether its step adapts to speakers, or needs the whole utterance.")

        def steps(self, signal, variant):
            return (fp.OnlineCmvn() if self.online else fp.Cmvn()).steps(signal, None)

    with pytest.raises(fp.OptionError, match="its timing must say so"):
        fp.Pipeline([Undeclared()]).stream().push(X)
    with pytest.raises(fp.OptionError, match="must set follows_speakers"):
        fp.Pipeline([Undeclared(online=True)])(X)


@pytest.mark.parametrize(("history", "least"), [(0, 0), (1, -1)])
def test_a_step_that_reads_a_row_which_it_does_not_have_is_told_so(history, least):
    class Previous(Stage):
        name = "previous"

        def steps(self, signal, variant):
            def shift(chunks, out):
                for item in chunks:
                    output_of(item, out)[:] = rows_at(chunks, item, (output_rows(item) - 1).clip(least))

            return [Step(shift, signal, history=history)]

    stream = fp.Pipeline([Previous()]).stream()
    with pytest.raises(fp.OptionError, match="history"):
        stream.push(np.ones((1, 1))), stream.push(np.ones((1, 1)))
