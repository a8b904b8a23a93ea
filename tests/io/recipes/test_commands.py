"""Commands against what the real programs gave (see scripts/golden/recipes.py), with none of those on the PATH."""

import io
import json
import os
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
from commands import featpipe
from signals import GOLDEN, assert_close, assert_same, speech

import featpipe as fp

with zipfile.ZipFile(GOLDEN / "recipes" / "programs.zip") as archive:
    RECORDED = {name: archive.read(name) for name in archive.namelist()}
OUTPUTS = {line: RECORDED[f"outputs/{index}"] for index, line in enumerate(json.loads(RECORDED["commands.json"]))}
AUDIO = [line for line in OUTPUTS if "-feats" not in line]
FBANK = "fbank --dither=0 --sample-frequency=8000 --num-mel-bins=15 --allow-downsample=true --high-freq=3000"
SPEED = "sox -t wav - -t wav - speed 0.9 |"


@pytest.fixture(autouse=True)
def inputs_and_no_programs(in_empty_folder, monkeypatch):
    monkeypatch.setenv("PATH", "nowhere")
    for name, content in RECORDED.items():
        if name.startswith("inputs/"):
            Path(name.removeprefix("inputs/")).write_bytes(content)


def decoded(wav):
    samples, rate = soundfile.read(io.BytesIO(wav), dtype="int16", always_2d=True)
    return samples.astype(int), rate


def samples_of(line):
    return decoded(featpipe("wav-copy", line, "-").stdout)[0]


def scp(lines, name="wav.scp"):
    Path(name).write_text("".join(f"u{number} {line}\n" for number, line in enumerate(lines)))
    return f"scp:{name}"


def features(lines, flags="", status=0):
    done = featpipe(f"run {flags} {scp(lines)} ark:out.ark {FBANK}", status=status)
    return dict(fp.read_table("ark:out.ark")), done.stderr


def steps_allowed(line):
    """sox has a filter of its own and adds in integers, and a truncated float may fall on either side."""
    is_exact = not any(word in line for word in ("speed 0.9", "speed 1.1", "1.0371", "rate ", " -r ", "-c 1", "reverb"))
    return 0 if is_exact else 2 if line.count("|") == 1 else 4


@pytest.mark.parametrize("line", AUDIO)
def test_an_audio_command_gives_what_the_programs_give(line):
    (got, rate), (want, wanted_rate) = decoded(featpipe("wav-copy", line, "-").stdout), decoded(OUTPUTS[line])
    assert rate == wanted_rate
    assert_close(got, want, atol=steps_allowed(line))
    assert abs(np.mean((got - want) * np.sign(want))) < 0.15  # Another rounding would make it half a step.


@pytest.mark.parametrize("line", [line for line in AUDIO if line.startswith("wav-reverberate")])
def test_the_tool_gives_what_kaldis_gives(line):
    *words, source, _, _ = shlex.split(line)
    featpipe(*words, "-", "out.wav", stdin=Path(source).read_bytes())
    assert_close(decoded(Path("out.wav").read_bytes())[0], decoded(OUTPUTS[line])[0], atol=steps_allowed(line))


@pytest.mark.parametrize("line", [line for line in OUTPUTS if line not in AUDIO])
def test_a_matrix_command_gives_what_the_programs_give(line, device):
    Path("want.ark").write_bytes(b"u0 " + OUTPUTS[line])
    want = dict(fp.read_table("ark:want.ark"))["u0"]
    featpipe(
        f"run --device={device} {scp([line, line + '[1:2]'])} ark:out.ark splice --left-context=0 --right-context=0"
    )
    got = dict(fp.read_table("ark:out.ark"))
    assert_close(got["u0"], want, atol=1e-6), assert_close(got["u1"], want[1:3], atol=1e-6)


def test_a_job_gives_the_features_of_what_the_programs_give_and_the_same_bits_in_any_batch(device):
    lines = ["a.wav", "wide.flac", *(line for line in AUDIO if decoded(OUTPUTS[line])[0].shape[1] == 1)]
    for number, line in enumerate(lines):
        Path(f"{number}.wav").write_bytes(OUTPUTS.get(line) or Path(line).read_bytes())
    want, _ = features([f"{number}.wav" for number in range(len(lines))], f"--device={device}")
    order = np.random.default_rng(0).permutation(3 * len(lines)) % len(lines)
    mixed, _ = features([lines[number] for number in order], f"--device={device} --num-threads=1")
    for number, line in enumerate(lines):
        alone = features([line], f"--device={device}")[0]["u0"]
        assert_close(np.exp(alone / 2), np.exp(want[f"u{number}"] / 2), atol=60, rtol=1e-3)  # As amplitudes
        for place in np.flatnonzero(order == number):
            assert_same(mixed[f"u{place}"], alone, device)


def test_the_size_of_batches_changes_no_sample(device, monkeypatch):
    source = scp(line for line in AUDIO if decoded(OUTPUTS[line])[0].shape[1] == 1)
    command = f"run --device={device} {source} ark:- resample --sample-frequency=8000"
    usual = featpipe(command).stdout
    monkeypatch.setenv("FEATPIPE_BATCH_BYTES", "1000")
    assert featpipe(command).stdout == usual


@pytest.mark.parametrize("effect", ["speed 0.9", "speed 1.0371", "rate 1000", "speed 1.1 rate 44100"])
@pytest.mark.parametrize("start", [0, 1.2345, 2.5])
def test_a_segment_has_the_samples_that_the_whole_recording_has_there(effect, start):
    soundfile.write("long.flac", speech(3, rate=8000), 8000)
    line = f"flac -c -d -s long.flac | sox -t wav - -t wav - {effect} | sox --vol 0.7 -t wav - -t wav - |"
    whole, rate = decoded(featpipe("wav-copy", line, "-").stdout)
    Path("segments").write_text(f"a u0 {start} {start + 0.15}\nb u0 {start + 0.1} -1\n")
    Path("whole.wav").write_bytes(featpipe("wav-copy", line, "-").stdout)
    got, want = (featpipe("extract-segments", scp([x]), "segments", "ark:-").stdout for x in (line, "whole.wav"))
    assert got == want and len(got) > len(whole) - start * rate


def test_a_job_cuts_segments_from_commands(device):
    soundfile.write("long.flac", speech(140, rate=8000), 8000)  # More than one piece
    lines = [
        "flac -c -d -s long.flac |",
        f"flac -c -d -s long.flac | {SPEED}",
        "wav-reverberate --duration=150 a.wav - |",
    ]
    spans = [(number, start) for number in range(3) for start in (0, 1, 1.5, 131, 133.9, 2)]
    Path("segments").write_text("".join(f"s{x}-{start} u{x} {start} {start + 1.3}\n" for x, start in spans))
    for number, line in enumerate(lines):
        featpipe("wav-copy", line, f"{number}.wav")
    got, want = (features(x, f"--device={device} --segments=segments")[0] for x in (lines, ["0.wav", "1.wav", "2.wav"]))
    assert list(got) == list(want) and len(got) == len(spans)
    for key in got:
        assert_close(got[key], want[key], atol=2e-3 if device == "reference" else 0)  # It rounds a few samples apart.


def test_one_side_of_a_call():
    both = np.c_[speech(0.2, 1, 8000), speech(0.2, 2, 8000)]
    soundfile.write("call.sph", both, 8000, "PCM_16", format="NIST")
    assert_same(samples_of("tools/sph2pipe -f wav -p -c 2 call.sph |"), both[:, 1:])
    assert_same(samples_of("sph2pipe -f wav call.sph |"), both)
    assert_same(samples_of("sph2pipe -f wav -c 2 a.wav |"), samples_of("a.wav"))
    got, _ = features([f"sph2pipe -f wav -p -c 1 call.sph | {SPEED}"])
    assert_same(got["u0"], features([f"cat call.sph | {SPEED}"], "--channel=0")[0]["u0"])


def test_python_reads_commands_in_order_and_by_key():
    line = "sox --vol 0.3 pair.wav -t wav - |"
    [(_, in_order)], by_key = fp.read_table(scp([line]), "audio"), fp.open_table("scp:wav.scp", "audio")["u0"]
    assert_same(in_order[0], decoded(OUTPUTS[line])[0]), assert_same(by_key[0], in_order[0])


def test_durations_are_those_of_the_output():
    lines = [f"cat a.wav | {SPEED}", "wav-reverberate --duration=0.5 a.wav - |", "sox a.wav -t wav - speed 2 |"]
    assert featpipe("wav-to-duration", scp(lines), "ark,t:-").stdout.split()[1::2] == [b"0.222375", b"0.5", b"0.100125"]
    assert list(features(lines * 3, "--min-duration=0.15", None)[0]) == ["u0", "u1", "u3", "u4", "u6", "u7"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"cat absent.wav | {SPEED}", "absent.wav"),
        (f"cat cut.wav | {SPEED}", "cut.wav is cut off"),
        ("flac -c -d -s cut.flac |", "cut.flac"),
        (f"cat pair.wav | {SPEED}", "--downmix"),
        ("sox nan.wav -b 16 -t wav - |", "NaN"),
        ("sox a.wav -t wav - rate 999k |", "cannot resample"),
        ("sph2pipe -f wav -c 2 a.wav |", "the second channel"),
        ("wav-reverberate --duration=1 pair.wav - |", "--input-wave-channel"),
        ("wav-reverberate --impulse-response=absent.wav a.wav - |", "absent.wav"),
        ("wav-reverberate --impulse-response=cut.wav a.wav - |", "cut.wav is cut off"),
        ("wav-reverberate --impulse-response=empty.wav a.wav - |", "empty.wav has no samples"),
        ("wav-reverberate --impulse-response=room.wav --rir-channel=1 a.wav - |", "room.wav"),
        ("wav-reverberate --additive-signals=wide.flac --snrs=1 --start-times=0 a.wav - |", "44100 Hz"),
        ("wav-reverberate --impulse-response=wide.flac a.wav - |", "44100 Hz"),
        ("wav-reverberate --impulse-response='sox --vol 0 room.wav -t wav - |' a.wav - |", "room.wav is silent"),
        ("wav-reverberate --duration=36000 wide.flac - |", "at most"),
    ],
)
def test_a_job_skips_a_command_whose_files_it_cannot_use_and_says_why(line, cause, device):
    Path("cut.wav").write_bytes(Path("a.wav").read_bytes()[:2000])
    Path("cut.flac").write_bytes(Path("a.flac").read_bytes()[:-300])
    soundfile.write("nan.wav", np.full(800, np.nan), 8000, "FLOAT")
    soundfile.write("empty.wav", np.zeros(0), 8000)
    good = f"cat a.wav | {SPEED}"
    got, log = features([good, good, line, good], f"--device={device} --num-threads=1", status=1)
    assert list(got) == ["u0", "u1", "u3"] and cause in log and "line 3" in log
    assert_same(got["u3"], got["u0"], device)


def test_a_cut_off_file_is_used_on_request():
    Path("cut.wav").write_bytes(Path("a.wav").read_bytes()[:2044])
    got, log = features([f"cat cut.wav | {SPEED}"], "--allow-damaged=true")
    assert len(got["u0"]) == 12 and "cut off" in log


def test_damage_costs_only_the_segments_that_it_lies_in():
    soundfile.write("long.flac", speech(20, rate=8000), 8000)
    content = bytearray(Path("long.flac").read_bytes())
    content[len(content) // 2] ^= 1
    Path("long.flac").write_bytes(content)
    Path("segments").write_text("a u0 0 1\nb u0 2 3\nc u0 9 13\nd u0 18 19\n")
    for flags in ("", "--downmix=true"):  # In batches, and one at a time
        assert list(features([f"cat long.flac | {SPEED}"], f"--segments=segments {flags}", 1)[0]) == ["a", "b", "d"]


@pytest.mark.parametrize(
    ("words", "warning"),
    [("pair.wav", "--input-wave-channel"), ("--impulse-response=wide.flac a.wav", "44100 Hz")],
)
def test_the_tool_goes_on_where_kaldis_does_unless_it_is_strict(words, warning):
    assert warning in featpipe(f"wav-reverberate --print-args=false {words} out.wav").stderr
    assert warning in featpipe(f"wav-reverberate --print-args=false --strict {words} strict.wav", status=255).stderr
    assert os.path.exists("out.wav") and not os.path.exists("strict.wav")


def test_the_tool_warns_of_clipping():
    assert [("clipped" in featpipe(f"wav-reverberate --volume={x} a.wav -").stderr) for x in (1, 2)] == [False, True]


def test_silence_stays_silent():
    soundfile.write("silence.wav", np.zeros(900), 8000)
    flags = "--impulse-response=room.wav --additive-signals=silence.wav,hum.wav --snrs=0,0 --start-times=0,0"
    assert_same(samples_of(f"wav-reverberate {flags} silence.wav - |"), np.zeros((900, 1)))


def test_a_noise_is_read_again_once_it_has_changed():
    line = "wav-reverberate --additive-signals=hum.wav --snrs=0 --start-times=0 a.wav - |"
    before = samples_of(line)
    os.replace("fan.wav", "hum.wav")
    assert np.abs(samples_of(line) - before).mean() > 1000


@pytest.mark.parametrize("line", ["flac -c -d -s a.flac |", f"cat a.wav | {SPEED}"])
def test_no_command_is_done_where_commands_are_not_allowed(line):
    assert "--allow-commands" in featpipe(f"run --allow-commands=false {scp([line])} ark:- {FBANK}", status=None).stderr
    assert (
        "--allow-commands"
        in featpipe("wav-copy --print-args=false --allow-commands=false", line, "-", status=255).stderr
    )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--additive-signals=hum.wav --start-times=0", "--snrs"),
        ("--additive-signals=hum.wav --snrs=loud --start-times=0", "--snrs=loud"),
        ("--additive-signals=hum.wav --snrs=1 --start-times=-1", "--start-times=-1"),
        ("--multi-channel-output", "--impulse-response"),
        ("--input-wave-channel=1", "channel 1"),
        ("--allow-commands=false --impulse-response='sox room.wav -t wav - |'", "--allow-commands"),
    ],
)
def test_the_tool_writes_nothing_for_flags_that_it_cannot_follow(flags, cause):
    assert cause in featpipe(f"wav-reverberate --print-args=false {flags} a.wav out.wav", status=255).stderr
    assert not os.path.exists("out.wav")


def test_the_tool_gives_any_other_command_to_the_shell(monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)
    got, want = (
        featpipe("wav-reverberate", f"--impulse-response={x}", "a.wav", "-") for x in ("cat ro*m.wav |", "room.wav")
    )
    assert got.stdout == want.stdout


def test_a_job_with_no_commands_imports_none_of_this():
    script = "import sys; from featpipe.cli.app import run_command; run_command(sys.argv[1:]); print(*sys.modules)"
    words = [sys.executable, "-c", script, "run", scp(["a.wav"]), "ark:out.ark", *FBANK.split()]
    assert b"featpipe.io.recipes" not in subprocess.check_output(words) and os.path.getsize("out.ark")
