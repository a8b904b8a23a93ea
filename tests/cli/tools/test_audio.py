import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
from commands import featpipe
from recordings import LAYOUTS, encoded, ramp, wav
from signals import GOLDEN

KALDI = json.loads((GOLDEN / "audio" / "kaldi.json").read_text())


@pytest.mark.parametrize("line", KALDI["sha256"])
def test_the_output_is_kaldi_s_byte_for_byte(line):
    for key, (length, channels, rate) in KALDI["recordings"].items():
        Path(f"{key}.wav").write_bytes(wav(ramp(length, channels), rate))
    for name, text in KALDI["texts"].items():
        Path(name).write_text(text)
    assert hashlib.sha256(featpipe(line).stdout).hexdigest() == KALDI["sha256"][line]
    Path("long.wav").unlink()


def test_a_rejected_segment_is_listed_with_its_line_and_the_others_are_written():
    Path("a.wav").write_bytes(wav(ramp(16000)))
    Path("segments").write_text("x a 0 0.5\n\nlate a 0 9\nlost b 0 1\nodd a nan 1\n")
    done = featpipe("extract-segments --strict --failed-keys=failed scp:- segments ark:-", stdin=b"a a.wav", status=1)
    assert done.stdout == b"x " + wav(ramp(8000))
    assert [line.partition(":")[0] for line in Path("failed").read_text().splitlines()] == [
        "late segments line 3",
        "lost segments line 4",
        "odd segments line 5",
    ]


def test_several_channels_need_one_to_be_named():
    Path("segments").write_text("x a 0 0.5\n")
    done = featpipe("extract-segments ark:- segments ark:-", stdin=b"a " + wav(ramp(16000, 2)), status=255)
    assert "fifth field" in done.stderr


def test_the_segments_of_a_recording_share_one_read_in_any_order_of_time():
    Path("a.flac").write_bytes(encoded(ramp(16000), "FLAC"))
    Path("segments").write_text("x a 0.5 1\ny a 0 0.75\n")
    done = featpipe("extract-segments scp:- segments ark:-", stdin=b"a echo >> calls; cat a.flac |")
    assert done.stdout == b"x " + wav(ramp(16000)[8000:]) + b"y " + wav(ramp(12000))
    assert Path("calls").read_text() == "\n"


def test_a_single_file_of_any_format_becomes_16_bit_wav():
    assert featpipe("wav-copy - -", stdin=encoded(ramp(900, 2), "FLAC", "PCM_24")).stdout == wav(ramp(900, 2))


def test_audio_with_a_nan_leaves_nothing_in_the_archive():
    Path("bad.wav").write_bytes(encoded(np.append(np.zeros(900), np.nan), "WAV", "FLOAT"))
    Path("good.wav").write_bytes(wav(ramp(900)))
    assert "NaN" in featpipe("wav-copy scp:- ark:out.ark", stdin=b"bad bad.wav\ngood good.wav").stderr
    assert Path("out.ark").read_bytes() == b"good " + wav(ramp(900))


@pytest.mark.parametrize("flags", ["", "--read-entire-file"])
def test_a_duration_never_comes_from_a_placeholder(flags):
    contents = [make(ramp(24000)) for make in LAYOUTS.values()] + [encoded(ramp(24000), "FLAC")]
    for number, content in enumerate(contents):
        Path(f"{number}.wav").write_bytes(content)
    Path("wav.scp").write_text("".join(f"f{n} {n}.wav\np{n} cat {n}.wav |\n" for n in range(len(contents))))
    assert featpipe(f"wav-to-duration {flags} scp:wav.scp ark,t:-").stdout.split()[1::2] == [b"1.5"] * 2 * len(contents)
