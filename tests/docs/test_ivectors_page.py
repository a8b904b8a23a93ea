import soundfile
from examples import blocks, run_python, run_shell
from ivectors import FEATURE_DIM, IVECTOR_DIM, table, unpack
from signals import speech


def test_the_examples_run():
    unpack()
    for block in blocks("ivectors.md", "sh"):
        run_shell(block)
    assert table("ark:inputs.ark")["a1"].shape == (88, FEATURE_DIM + IVECTOR_DIM)
    assert table("ark:ivectors.ark")["a1"].shape == (9, IVECTOR_DIM)
    soundfile.write("speech.wav", speech(0.5), 16000)
    run_python("ivectors.md")
