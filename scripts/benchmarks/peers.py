"""Finding the programs that featpipe is compared with, and installing those that are missing."""

import importlib
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "featpipe" / "peers"
PACKAGES = HOME / f"python{sys.version_info.major}.{sys.version_info.minor}"
KALDI = "kaldi=5.5.1172=cpu*"
REQUIREMENTS = {
    "asrfront": "asrfront",
    "kaldi_native_fbank": "kaldi-native-fbank",
    "pyarrow": "pyarrow",
    "soxr": "soxr",
    "torch": "torch",
    "torchaudio": "torchaudio",
    "transformers": "transformers",
}


class Missing(Exception):
    """A row cannot run here. It is listed as skipped, with this reason."""


class Peers:
    """With `install`, what is missing goes into a cache folder, never into the running environment."""

    def __init__(self, kaldi_folder: Path | None, install: bool) -> None:
        folders = [kaldi_folder, HOME / "kaldi" / "bin", *os.get_exec_path()]
        self._path = os.pathsep.join(os.path.abspath(folder) for folder in folders if folder)
        self._install = install
        sys.path.append(str(PACKAGES))

    def kaldi(self, program: str) -> str:
        """The path of one of Kaldi's programs."""
        if self._install and not self._native("copy-feats"):
            conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
            if not conda:
                raise Missing("installing Kaldi takes micromamba or conda")
            _installed("Kaldi", conda, "create", "-qy", "-p", str(HOME / "kaldi"), "-c", "conda-forge", KALDI)
        if path := self._native(program):
            return path
        raise Missing(f"Kaldi's {program} was not found (see --kaldi and --install)")

    def module(self, name: str) -> Any:
        """A Python peer, imported."""
        package = name.partition(".")[0]
        if package in ("torchaudio", "transformers"):
            self.module("torch")
        if self._install and package in REQUIREMENTS and not importlib.util.find_spec(package):
            alone = [] if package in ("torch", "transformers") else ["--no-deps"]  # The rest need nothing more.
            pip = [sys.executable, "-m", "pip", "install", "-q", "--target", str(PACKAGES), *alone]
            _installed(package, *pip, REQUIREMENTS[package])
            importlib.invalidate_caches()
        if package == "torchaudio" and package not in sys.modules and (spec := importlib.util.find_spec(package)):
            # Its Kaldi functions are plain PyTorch. Its start-up, left out here, demands the PyTorch it was built with.
            sys.modules[package] = importlib.util.module_from_spec(spec)
        try:
            return importlib.import_module(name)
        except (ImportError, OSError) as error:
            raise Missing(f"{package} cannot be imported (see --install): {error}") from None

    def _native(self, program: str) -> str | None:
        """Skips featpipe's own shims, which may be on the PATH under Kaldi's names."""
        for folder in self._path.split(os.pathsep):
            if path := shutil.which(program, path=folder):
                with open(path, "rb") as file:
                    start = file.read(1024)
                if not (start.startswith(b"#!") and b"featpipe" in start):
                    return path
        return None


def _installed(name: str, *command: str) -> None:
    print(f"installing {name} under {HOME}", file=sys.stderr)
    if subprocess.run(command, stdout=sys.stderr).returncode:
        raise Missing(f"{name} could not be installed")
