"""The folders of Kaldi's online models: as Vosk lays them out, and as `prepare_online_decoding.sh` does."""

from pathlib import Path
from typing import Any

from featpipe.errors import OptionError
from featpipe.stages.online_conf import FrontEnd, ivector_options, read_online_conf

Parts = dict[str, dict[str, Any]]  # As `FrontEnd.parts` gives them

# Vosk fixes these in its code, so no file of a model says them.
VOSK_CHUNK_SECONDS = 0.2
VOSK_MAX_COUNT = 100
VOSK_IVECTOR_FILES = {
    "ivector_extractor": "final.ie",
    "diag_ubm": "final.dubm",
    "lda_matrix": "final.mat",
    "global_cmvn_stats": "global_cmvn.stats",
    "cmvn_config": "online_cmvn.conf",
    "splice_config": "splice.conf",
}


def read_kaldi_folder(folder: Path) -> Parts | None:
    """None if it is no such folder."""
    if (folder / "am/final.mdl").exists() and (folder / "conf/model.conf").exists():
        return _vosk(folder, configs=folder / "conf", model=folder / "am")
    if (online_conf := folder / "conf/online.conf").exists():
        return read_online_conf(str(online_conf), locate=lambda name: _within(folder, name))
    if (folder / "final.mdl").exists() and (folder / "mfcc.conf").exists():
        return _vosk(folder, configs=folder, model=folder)
    return None


def _vosk(folder: Path, *, configs: Path, model: Path) -> Parts:
    kind = next((kind for kind in ("mfcc", "fbank") if (configs / f"{kind}.conf").exists()), None)
    if kind is None:
        raise OptionError(f"{folder} is laid out as a Vosk model, but {configs} has no mfcc.conf or fbank.conf")
    files: dict[str, Any] = {f"{kind}_config": str(configs / f"{kind}.conf")}
    if (pitch := configs / "pitch.conf").exists():
        files |= {"add_pitch": True, "online_pitch_config": str(pitch)}
    parts = FrontEnd(feature_type=kind, **files).parts(VOSK_CHUNK_SECONDS)
    parts[kind]["allow_downsample"] = True
    if (stats := model / "global_cmvn.stats").exists():
        parts["cmvn-online"] = {"global_stats": str(stats)}
    if (folder / "ivector").is_dir():
        named = {option: str(folder / "ivector" / name) for option, name in VOSK_IVECTOR_FILES.items()}
        parts["ivector"] = ivector_options(named | {"max_count": VOSK_MAX_COUNT})
    return parts


def _within(folder: Path, name: str) -> str:
    """The script writes absolute paths, which lead nowhere, or to another model, once the folder has been moved."""
    parts = Path(name).parts
    return next((str(path) for count in (2, 1) if (path := folder.joinpath(*parts[-count:])).is_file()), name)
