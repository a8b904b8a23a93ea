"""The part of scripts/check_install that runs inside an environment, in the folder that holds the clone `source`."""

import http.server
import shutil
import subprocess
import sys
import tarfile
import threading
from pathlib import Path

SAMPLE = Path("source/scripts/sample.flac")


def make_inputs() -> None:
    """The sample in a nested folder, and as M4A, Parquet and tar."""
    import av
    import pyarrow.parquet
    import soundfile

    for key in "ann", "bob":
        Path("corpus", key).mkdir(parents=True)
        shutil.copy(SAMPLE, Path("corpus", key, f"{key}.flac"))
    audio = {"bytes": SAMPLE.read_bytes(), "path": SAMPLE.name}
    pyarrow.parquet.write_table(pyarrow.table({"audio": [audio]}), "shard.parquet")
    with tarfile.open("shard.tar", "w") as shard:
        shard.add(SAMPLE, SAMPLE.name)
    samples, rate = soundfile.read(SAMPLE, dtype="int16")
    with av.open("sample.m4a", "w") as container:
        stream = container.add_stream("alac", rate, layout="mono", format="s16p")  # Lossless, so it can be compared.
        frame = av.AudioFrame.from_ndarray(samples[None], "s16p", "mono")
        frame.sample_rate = rate
        container.mux([*stream.encode(frame), *stream.encode()])


def run(*words: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([Path(sys.executable).with_name("featpipe"), *words], capture_output=True, text=True)


def succeed(*words: str) -> None:
    result = run(*words)
    assert result.returncode == 0, result.stderr


def check_files(*, is_compiled: bool) -> None:
    """Everything but the C sources is installed: CUDA kernels and their headers are compiled at run time."""
    import featpipe
    from featpipe import native
    from featpipe.backends.cuda.runtime import source_of

    home = Path(featpipe.__file__).parent
    assert home.is_relative_to(sys.prefix), home
    for folder, installed in (Path("source/featpipe"), home), (Path("source/configs"), home / "configs"):
        names = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and path.suffix != ".c"]
        missing = [str(name) for name in names if not (installed / name).is_file()]
        assert names and not missing, f"not installed: {missing}"
    assert all("__global__" in source_of(str(path)) for path in home.rglob("*.cu"))
    assert bool(native.instruction_sets()) == is_compiled, native.instruction_sets()


def check_main_job() -> None:
    import numpy as np

    import featpipe as fp

    succeed("compute-stats", "corpus", "global.stats")
    stages = "fbank", "--num-mel-bins=80", "--dither=0", "cmvn-online", "--global-stats=global.stats", "--norm-vars"
    succeed("run", "--compress=true", "--shards=2", "corpus", "ark,scp:feats.JOB.ark,feats.scp", *stages)
    assert Path("feats.2.ark").read_bytes().startswith(b"bob \0BCM ")
    cmvn = fp.OnlineCmvn(global_stats="global.stats", norm_vars=True)
    expected = fp.Pipeline([fp.Fbank(num_mel_bins=80, dither=0), cmvn], device="reference")(fp.read_audio(SAMPLE)[0])
    features = dict(fp.read_table("scp:feats.scp"))
    assert list(features) == ["ann", "bob"]
    for matrix in features.values():
        np.testing.assert_allclose(matrix, expected, atol=np.ptp(expected) / 100)  # A value is stored in one byte.


def check_extras(*, are_installed: bool) -> None:
    succeed("run", "--pipeline=icefall", str(SAMPLE), "ark:flac.ark")
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/shard.tar"
    for extra, name in ("", "sample.m4a"), ("parquet", "shard.parquet"), ("remote", url):
        result = run("run", "--pipeline=icefall", name, "ark:other.ark")
        if are_installed or not extra:
            assert result.returncode == 0, result.stderr
            assert Path("other.ark").read_bytes() == Path("flac.ark").read_bytes(), name
        else:
            assert result.returncode != 0 and f"[{extra}]" in result.stderr, result.stderr


if __name__ == "__main__":
    if (mode := sys.argv[1]) == "make-inputs":
        make_inputs()
    else:
        check_files(is_compiled=mode != "no-compiler")
        check_main_job()
        check_extras(are_installed=mode == "extras")
