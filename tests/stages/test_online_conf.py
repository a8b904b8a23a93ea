from pathlib import Path

import numpy as np
import pytest
import soundfile
from ivectors import FEATURE_DIM, assert_like_ivectors, by_kaldi, unpack
from pipelines import cut, streamed
from signals import GOLDEN, assert_close, assert_same, speech

import featpipe as fp

CMVN = "--cmvn-config=short_cmvn.conf --global-cmvn-stats=model/global_cmvn.stats"
PITCH = "--add-pitch=true --online-pitch-config=pitch.conf"


@pytest.fixture(autouse=True)
def audio(in_empty_folder):
    unpack()
    return [soundfile.read(f"{key}.wav", dtype="int16")[0] for key in ("b2", "b1")]


def load(more="", device="reference", base="periodic_online.conf", **changes):
    Path("online.conf").write_text(Path(base).read_text() + more.replace(" ", "\n"))
    return fp.Pipeline.load("online.conf", device=device, changes=changes)


def test_it_gives_what_kaldi_dumps_whatever_the_decoders_settings(device, audio):
    more = "--endpoint.silence-phones=1:2 --beam=13 --frames-per-chunk=51 --ivector-silence-weighting.silence-weight=1"
    got = load(more, device, "model/online.conf")(audio, speakers=["b", "b"])
    for key, rows in zip(("b2", "b1"), got, strict=True):
        want = by_kaldi("--config=model/online.conf")[key]
        assert_close(rows[:, :FEATURE_DIM], want[:, :FEATURE_DIM], atol=2e-3)
        assert_like_ivectors(rows[:, FEATURE_DIM:], want[:, FEATURE_DIM:])


@pytest.mark.parametrize("more", ["", CMVN, PITCH, f"{PITCH} {CMVN.replace('model/global_cmvn', 'wider')}"])
def test_it_streams_with_the_bits_of_one_call(device, audio, rng, more):
    Path("wider.stats").write_text(f"[ {'0 ' * 16} 9\n{'9 ' * 16} 0 ]")
    pipe, adapted = load(more, device), {}
    for samples, expected in zip(audio, pipe(audio, speakers=["b", "b"]), strict=True):
        stream, rows = pipe.stream(**adapted), []
        for chunk in cut(samples, rng):
            rows.append(stream.push(chunk))
            stream = pipe.stream(state=stream.save())
        assert_same(np.concatenate([*rows, stream.finish()]), expected, device)
        adapted = {"speaker_state": stream.speaker_state()}


def test_callers_of_a_multiplexer_carry_their_speaker_on(device, audio):
    pipe = load(device=device)
    live = pipe.multiplexer(max_streams=2)
    for samples, expected in zip(audio, pipe(audio, speakers=["b", "b"]), strict=True):
        live.open("call", speaker="b")
        live.feed("call", samples.tobytes())
        live.end("call")
        assert_same(np.concatenate([update.frames for update in live.step()]), expected, device)


def test_its_cmvn_follows_speakers_as_a_decoders_does(audio):
    cmvn = fp.OnlineCmvn(
        global_stats="model/global_cmvn.stats", cmn_window=40, speaker_frames=30, global_frames=10, norm_vars=True
    )
    alone = fp.Pipeline([fp.Mfcc(dither=0, use_energy=False), cmvn], device="reference")
    got, want = (pipe(audio, speakers=["b", "b"])[1] for pipe in (load(CMVN), alone))
    assert_same(got[:, :FEATURE_DIM], want)


def test_changes_reach_its_stages_and_other_stages_are_appended(audio):
    plain, dithered = (load(mfcc={"dither": dither})(audio[0]) for dither in (0, 50))
    assert np.abs(plain - dithered).max() > 0.1
    assert_same(load(subsample={"n": 3})(audio[0]), plain[::3])


@pytest.mark.parametrize(
    ("more", "words"),
    [
        (
            "--ivector-silence-weighting.silence-phones=1 --ivector-silence-weighting.silence-weight=0.1",
            "silence-weight",
        ),
        ("--ivector-extraction-config=greedy.conf", "greedy.conf: --greedy-ivector-extractor"),
        ("--online=false", "--online=false"),
        (f"{PITCH} --chunk-length=0.055", "--chunk-length"),
        ("--cmvn-config=short_cmvn.conf", "needs --global-cmvn-stats"),
        ("--mfcc-confg=x", "line 3: .* did you mean --mfcc-config"),
        ("--feature-type=whisper", "--feature-type"),
        ("--mfcc-config=pitch.conf", "pitch.conf line 1"),
        ("--num-ceps=20", "give it to that stage as --config"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(more, words):
    Path("greedy.conf").write_text(Path("periodic.conf").read_text() + "--greedy-ivector-extractor=true\n")
    with pytest.raises(fp.OptionError, match=words):
        load(more)


@pytest.mark.parametrize("rate", [8000, 44100])
def test_other_rates_go_through_the_filter_of_kaldis_decoders_also_in_a_stream_that_was_saved(device, rate):
    recorded, samples = np.load(GOLDEN / "stages/online_resampling.npz"), speech(0.25, rate=rate)
    Path("mfcc.conf").write_text("--dither=0\n--allow-upsample=true\n--allow-downsample=true\n")
    Path("online.conf").write_text("--mfcc-config=mfcc.conf\n")
    pipe, expected = fp.Pipeline.load("online.conf", device=device), recorded[f"frames_{rate}"]
    assert_close(pipe(samples, sample_rate=rate), expected, atol=0.01)
    offline = fp.Pipeline.load("online.conf", {"mfcc": {"online_resampler": False}})
    assert np.abs(offline(samples, sample_rate=rate) - expected).max() > 0.05
    assert offline.fingerprint != pipe.fingerprint
    rest = streamed(pipe.stream(state=recorded[f"state_{rate}"].tobytes()), [samples[recorded["saved_at"] :]])
    assert_close(rest[3:], expected[3 - len(rest) :], atol=0.01)  # The first still hold samples of the other filter.
