import soundfile
from examples import blocks, run_python, run_shell
from signals import speech

import featpipe as fp


def test_the_examples_run(tmp_path):
    soundfile.write("a.wav", speech(), 16000)
    (tmp_path / "wav.scp").write_text("a a.wav\n")
    run_shell(blocks("pitch.md", "sh")[0])
    assert dict(fp.read_table("scp:feats.scp"))["a"].shape == (98, 16)
    soundfile.write("speech.wav", speech(2), 16000)
    run_python("pitch.md")
