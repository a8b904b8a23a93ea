"""Save pickled pipelines, their fingerprints and stream states, for every later version to open.

Run it with the Python of a release, as `python -I`. It never replaces the file of a version that has one.
"""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

import featpipe as fp

SAVED_AT = 1700
RATE = 16000


def main() -> None:
    rng = np.random.default_rng(0)
    samples = (3000 * np.sin(np.arange(2400) / 13) + 300 * rng.standard_normal(2400)).astype(np.int16)
    stats, matrix = np.array([[90, 20, -30, 10], [900, 500, 400, 0.0]]), rng.standard_normal((2, 9))
    mfcc = fp.Mfcc(num_ceps=3)
    cases: dict[str, list[Any]] = {
        "paste": [
            fp.Paste([mfcc, fp.Cmvn(stats=stats)], fp.Fbank(num_mel_bins=4, snip_edges=False), length_tolerance=2)
        ],
        "append_pitch": [mfcc, fp.AppendPitch(delta_pitch=0.03)],
        "tables": [
            fp.Mfcc(num_ceps=3, sample_frequency=8000, allow_downsample=True, vtln_map={"ann": 0.9}),
            fp.OnlineCmvn(cmn_window=5, speaker_stats={"ann": stats}, global_stats=2 * stats),
            fp.Splice(left_context=1, right_context=1),
            fp.Transform(matrix={"ann": matrix}),
            fp.Deltas(),
        ],
    }
    arrays: dict[str, Any] = {"samples": samples, "saved_at": SAVED_AT}
    for name, stages in cases.items():
        pipe = fp.Pipeline(stages, device="reference", seed=3)
        arrays[f"{name}_pickle"] = np.frombuffer(pickle.dumps(pipe), np.uint8)
        arrays[f"{name}_fingerprint"] = pipe.fingerprint
        arrays[f"{name}_frames"] = pipe(samples, keys="k", speakers=["ann"], sample_rate=RATE)
        if pipe.look_ahead:
            stream = pipe.stream(key="k", speaker="ann", sample_rate=RATE)
            stream.push(samples[:SAVED_AT])
            arrays[f"{name}_state"] = np.frombuffer(stream.save(), np.uint8)
    with open(Path(__file__).parents[2] / f"tests/golden/streams/pickles-{fp.__version__}.npz", "xb") as file:
        np.savez_compressed(file, **arrays)


if __name__ == "__main__":
    main()
