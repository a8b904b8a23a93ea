"""What a row is given: corpora, peers, and ways to make a side of a command or of a Python call."""

import functools
import importlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import featpipe as fp
from benchmarks.corpus import SPEAKER_UTTERANCES, Corpus, Speech

CHECKED = SPEAKER_UTTERANCES + 2  # The utterances whose values are compared, which reach into a second speaker
FBANK, FBANK_FLAGS = fp.Fbank(num_mel_bins=80, dither=0), "--num-mel-bins=80 --dither=0"


class Missing(Exception):
    """A row cannot run here, and is listed as skipped."""


class Failure(Exception):
    """A command failed or two outputs differ, so there is no figure to report."""


class Side(NamedTuple):
    """One half of a row. Its figure is the least `measure()`, less the least `start_up()`, times `scale`."""

    label: str
    measure: Callable[[], float]
    output: Callable[[], list[Any]]  # Host arrays. A peer that computes no features gives what featpipe's should be.
    start_up: Callable[[], float] = lambda: 0
    scale: float = 1


class Bench:
    """`device` is that of the GPU's rows. What is made in `inputs` serves later rows too."""

    def __init__(self, recordings: tuple[Path, ...], inputs: Path, scratch: Path, scale: float, device: str) -> None:
        self.inputs, self.scale, self._device = inputs, scale, device
        self.inputs.mkdir(exist_ok=True)
        self.corpus = Speech(recordings, self.inputs, scale).corpus
        self._outputs, launcher = scratch / "outputs", Path(tempfile.mkdtemp(dir=scratch), "featpipe")
        launcher.write_text(f"#!{sys.executable}\nfrom featpipe.__main__ import main\nmain()\n")
        launcher.chmod(0o755)
        # Commands get the featpipe that this process has imported.
        imports = ":".join(filter(None, [str(Path(fp.__path__[0]).parent), os.environ.get("PYTHONPATH")]))
        self._variables = {"PATH": f"{launcher.parent}:{os.environ['PATH']}", "FEATPIPE_DEVICE": "cpu"}
        self._variables |= {"PYTHONPATH": imports, "PYTHON": sys.executable, "HERE": str(Path(__file__).parent)}

    def clean_up(self) -> None:
        """Give back the files and the device memory of the last row."""
        _empty(self._outputs)
        if vars(self).get("gpu") == "cuda":
            module("cupy").get_default_memory_pool().free_all_blocks()
        if "torch" in sys.modules:
            sys.modules["torch"].cuda.empty_cache()

    @functools.cached_property
    def gpu(self) -> str:
        try:
            fp.Pipeline([FBANK], device=self._device)(np.zeros(400, np.int16))
        except fp.DeviceError as error:
            raise Missing(str(error)) from None
        return self._device

    def made(self, name: str, make: Callable[[Path], object]) -> Path:
        """A folder of inputs, which `make` fills the first time."""
        if not (mark := self.inputs / f"{name}.done").exists():
            _empty(self.inputs / name)
            make(self.inputs / name)
            mark.touch()
        return self.inputs / name

    @property
    def stats(self) -> Path:
        command = f"featpipe compute-stats scp:$DATA/wav.scp $OUT fbank {FBANK_FLAGS}"
        return self.made("stats", lambda folder: self.shell(command, self.corpus(0.1), folder / "global")) / "global"

    @property
    def stages(self) -> str:
        """The work of most rows, for a command. `pipeline` is the same in Python."""
        return f"fbank {FBANK_FLAGS} cmvn-online --norm-vars=true --global-stats={self.stats}"

    def pipeline(self, device: str) -> fp.Pipeline:
        return fp.Pipeline([FBANK, fp.OnlineCmvn(global_stats=self.stats, norm_vars=True)], device=device)

    def features(self, hours: float, stage: str) -> Corpus:
        """A corpus that lists stored features in place of its audio."""
        corpus, command = self.corpus(hours), f"featpipe run scp:$DATA/wav.scp ark,scp:$OUT.ark,$OUT.scp {stage}"
        count = len(set(corpus.audio))
        folder = self.made(f"{stage.split()[0]}-{count}", lambda to: self.shell(command, corpus.first(count), to / "a"))
        locations = (folder / "a.scp").read_text().split()[1::2]
        return corpus.with_audio(locations[index % count] for index in range(len(corpus.audio)))

    def new_output(self) -> Path:
        """A name in an empty folder, which lasts as long as the row."""
        return Path(tempfile.mkdtemp(dir=self._outputs), "out")

    def shell(self, command: str, corpus: Corpus | None = None, out: Path | None = None, watch: Any = None) -> float:
        """A command's seconds. $DATA is the corpus's folder. `watch` is called with its process id while it runs."""
        out = out or self.new_output()
        _empty(out.parent)
        variables = os.environ | self._variables | {"DATA": str(corpus and corpus.folder), "OUT": str(out)}
        with open(f"{out.parent}.log", "w") as log:
            words, start = ["bash", "-eo", "pipefail", "-c", command], time.perf_counter()
            process = subprocess.Popen(words, env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            while watch and process.poll() is None:
                watch(process.pid)
                time.sleep(0.002)
            if process.wait():
                raise Failure(f"`{command}` failed: {Path(log.name).read_text()[-500:].strip()}")
            return time.perf_counter() - start

    def command(
        self, label: str, command: str, corpus: Corpus, less_start_up: bool = False, share: float = 1, read: Any = None
    ) -> Side:
        """Start-up is the command's time on one utterance. A slow peer does a `share` of the corpus, and is scaled up.

        `read` takes $OUT and the corpus, and gives the output. By default that is the start of the table $OUT.scp.
        """
        part, out = corpus.first(max(CHECKED, round(share * len(corpus.audio)))), self.new_output()
        scale = sum(corpus.seconds) / sum(part.seconds)
        return Side(
            f"{label} (scaled up from {part.duration})" if scale > 1 else label,
            lambda: self.shell(command, part, out),
            lambda: (read or first_entries)(out, part),
            lambda: self.shell(command, corpus.first(1)) if less_start_up or scale > 1 else 0,
            scale,
        )

    def call(self, label: str, call: Callable[[], object], output: Callable[[], list[Any]], scale: float = 1) -> Side:
        """The quickest call in a tenth of a second of them, each until the GPU is idle, if one has been used."""
        wait = module("cupy").cuda.runtime.deviceSynchronize if vars(self).get("gpu") == "cuda" else lambda: None

        def measure() -> float:
            wait()
            times = [time.perf_counter()]
            while times[-1] - times[0] < 0.1:
                call()
                wait()
                times.append(time.perf_counter())
            return float(np.diff(times).min())

        return Side(label, measure, output, scale=scale)


def module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except (ImportError, OSError) as error:
        raise Missing(f"{name} is not installed, or does not load ({error})") from None


def require(*programs: str) -> None:
    for program in programs:
        if not (path := shutil.which(program)) or b"featpipe" in Path(path).read_bytes()[:300]:
            raise Missing(f"{program} is not on the PATH, or is featpipe's shim; see --kaldi")


def first_entries(out: Path, corpus: Corpus) -> list[Any]:
    """The first matrices of $OUT.scp, which must have each of the corpus's keys once, in any order."""
    lines = sorted(out.with_suffix(".scp").read_text().splitlines(keepends=True))
    if [line.split()[0] for line in lines] != corpus.keys:
        raise Failure(f"the {len(lines)} keys of an output are not the {len(corpus.keys)} of its input")
    out.with_suffix(".first").write_text("".join(lines[:CHECKED]))
    return [matrix for _, matrix in fp.read_table(f"scp:{out}.first")]


def on_host(array: Any) -> Any:
    return np.array(array.cpu().numpy() if hasattr(array, "cpu") else array.get() if hasattr(array, "get") else array)


def _empty(folder: Path) -> None:
    """One thread would take longer to free a job's archives than the job took to write them."""
    files = [path for path in folder.rglob("*") if not path.is_dir()]
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda part: list(map(os.unlink, part)), [files[index::16] for index in range(16)]))
    folder.mkdir(exist_ok=True)
