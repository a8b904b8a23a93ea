import contextlib
import hashlib
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pipelines import build, streamed
from signals import GOLDEN, assert_close, assert_same, frames, speech, stats_of

from featpipe.common.envelope import seal, unseal
from featpipe.errors import FeatpipeError, StateError
from featpipe.pipeline import Pipeline

X = frames(9, 2)
STAGES = "cmvn-online --cmn-window=3 splice --left-context=1 --right-context=1"


def state_of(pipeline, chunk, **options):
    stream = pipeline.stream(**options)
    stream.push(chunk)
    return stream.save()


STATE = state_of(build(STAGES), X, speaker_stats=stats_of(X))


def with_checksum(body):
    return bytes(body) + hashlib.sha256(body).digest()


@pytest.mark.parametrize("version", [1])
def test_a_state_of_any_released_version_goes_on(device, version):
    folder = GOLDEN / f"streams/version-{version}"
    rest = np.load(folder / "rest.npz")
    stream = build(str(rest["stages"]), device).stream(state=(folder / "stream.state").read_bytes())
    assert_close(streamed(stream, [rest["samples"]]), rest["frames"], atol=1e-3)


def test_every_changed_byte_and_every_cut_is_refused():
    pipeline = build(STAGES)
    for at in range(len(STATE)):
        for damaged in (STATE[:at], STATE[:at] + bytes([STATE[at] ^ 1]) + STATE[at + 1 :]):
            with pytest.raises(StateError):
                pipeline.stream(state=damaged)


@settings(max_examples=150)
@given(st.integers(8, len(STATE) - 33), st.sampled_from(b'0129-.e[]",x\0\xff'))
def test_nonsense_under_a_right_checksum_gives_frames_or_a_clear_error(device, at, byte):
    body = bytearray(STATE[:-32])
    body[at] = byte
    with contextlib.suppress(FeatpipeError), np.errstate(all="ignore"):
        assert build(STAGES, device).stream(state=with_checksum(body)).push(X).shape[1] == 6


@pytest.mark.parametrize("name", ["position", "own/0", "0/sums", "0/history", "1/history"])
def test_a_part_of_the_wrong_size_is_refused(name):
    facts, arrays = unseal("stream state", STATE)
    with pytest.raises(StateError):
        build(STAGES).stream(state=seal("stream state", facts, arrays | {name: arrays[name][1:]}))


def test_a_later_version_and_another_kind_are_named():
    with pytest.raises(StateError, match="version 2"):
        unseal("stream state", with_checksum(STATE[:8] + struct.pack("<I", 2) + STATE[12:-32]))
    with pytest.raises(StateError, match="expected progress, but this is stream state"):
        unseal("progress", STATE)


def test_other_options_statistics_or_seed_are_refused():
    stages = "fbank cmvn-online --global-stats=stats"
    stats = stats_of(frames(9, 23))
    ours = build(stages, stats=stats)
    state = state_of(ours, speech(0.1))
    for other in (
        build(f"{stages} deltas", stats=stats),
        build(stages, stats=2 * stats),
        Pipeline(ours.stages, seed=1),
    ):
        with pytest.raises(StateError, match="other stages, options or seed"):
            other.stream(state=state)
    build(f"fbank --dither=1 --debug-mel=true {stages[6:]}", stats=stats.copy()).stream(state=state)


def test_a_state_knows_its_sample_rate():
    pipeline, samples = build("fbank --allow-upsample=true"), speech(0.2, rate=8000)
    state = state_of(pipeline, samples[:150], sample_rate=8000)
    assert_same(
        streamed(pipeline.stream(state=state), [samples[150:]]), pipeline(samples, sample_rate=8000), "reference"
    )
    with pytest.raises(StateError, match="another sample rate"):
        pipeline.pool(1).load(0, state)


def test_a_stream_saved_before_its_first_frame_keeps_its_speaker():
    pipeline, known = build(STAGES), stats_of(X + 1)
    restored = pipeline.stream(state=pipeline.stream(speaker_stats=known).save())
    assert_same(restored.push(X), pipeline.stream(speaker_stats=known).push(X))


def test_state_does_not_grow_with_age():
    pipeline = build(STAGES)
    assert len(state_of(pipeline, frames(3000, 2))) == len(state_of(pipeline, X))
