"""Record what Kaldi's recipes feed to speaker models, for tests/stages. Kaldi's programs must be on the PATH."""

import runpy
import subprocess
import tempfile
from pathlib import Path

import kaldi_io
import numpy as np
import soundfile

TESTS = Path(__file__).parents[2] / "tests"
VAD = "--vad-energy-threshold=10.5 --vad-frames-context=2 --vad-proportion-threshold=0.12"
SLIDING = "--center=true --cmn-window=30"
# The stages between mfcc and select-voiced, and Kaldi's programs for them
CASES = {
    "": "cat",
    f"cmvn-sliding {SLIDING}": f"apply-cmvn-sliding {SLIDING} ark:- ark:-",
    f"deltas cmvn-sliding {SLIDING}": f"add-deltas ark:- ark:- | apply-cmvn-sliding {SLIDING} ark:- ark:-",
}


def main() -> None:
    samples = runpy.run_path(str(TESTS / "signals.py"))["speech"](0.8)
    results = {"samples": samples}
    with tempfile.TemporaryDirectory() as folder:
        soundfile.write(f"{folder}/a.wav", samples, 16000)
        for stages, programs in CASES.items():
            script = f"""
                echo a a.wav | compute-mfcc-feats --dither=0 --num-ceps=6 scp:- ark:raw.ark
                compute-vad {VAD} ark:raw.ark ark:vad.ark
                cat raw.ark | {programs} | select-voiced-frames ark:- ark:vad.ark ark:out.ark
            """
            subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=folder, check=True)
            [(_, matrix)] = kaldi_io.read_mat_ark(f"{folder}/out.ark")
            results[f"mfcc --dither=0 --num-ceps=6 {stages} select-voiced {VAD}"] = matrix
    np.savez_compressed(TESTS / "golden/stages/voiced.npz", **results)


if __name__ == "__main__":
    main()
