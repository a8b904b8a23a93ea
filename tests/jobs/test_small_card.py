"""A GPU with far less free memory than a batch would take."""

from pathlib import Path

import pytest
import soundfile
from commands import featpipe
from signals import speech

from featpipe.common.cupy_loader import load_cupy


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3", "a.ogg", "a.aiff"])
def test_a_job_gives_the_same_bytes_in_any_memory(name):
    soundfile.write(name, speech(20), 16000)
    Path("wav.scp").write_text("".join(f"u{number} {name}\n" for number in range(60)))
    command = "run --device=cuda --num-threads=1 scp:wav.scp ark:- fbank cmvn-online"
    usual, pool = featpipe(command).stdout, load_cupy().get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + (8 << 20))
    try:
        assert featpipe(command).stdout == usual
    finally:
        pool.set_limit(0)
