"""Save states in the present format version, for tests/streams and tests/cli to open for ever after.

Run it once when the version rises. It never replaces the files of a version that has them.
"""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np

from featpipe.common.envelope import VERSION

TESTS = Path(__file__).parents[2] / "tests"
STAGES = "mfcc --num-ceps=4 --snip-edges=false cmvn-online --cmn-window=12 --norm-vars=true deltas"
SAVED_AT = 3000


def main() -> None:
    folder = TESTS / f"golden/streams/version-{VERSION}"
    folder.mkdir()
    samples = runpy.run_path(str(TESTS / "signals.py"))["speech"](0.3)
    stream = runpy.run_path(str(TESTS / "pipelines.py"))["build"](STAGES).stream()
    stream.push(samples[:SAVED_AT])
    (folder / "stream.state").write_bytes(stream.save())
    rest = np.concatenate([stream.push(samples[SAVED_AT:]), stream.finish()])
    np.savez(folder / "rest.npz", stages=STAGES, samples=samples[SAVED_AT:], frames=rest)
    flags = ["--device=reference", "--raw=s16le", f"--state={folder}/command.state"]
    command = [sys.executable, "-m", "featpipe", "stream", *flags, "-", "ark:/dev/null", *STAGES.split()]
    subprocess.run(command, input=samples[:SAVED_AT].tobytes(), check=True)


if __name__ == "__main__":
    main()
