"""Gives a loader its index: the file that the user names, or else one in the user's cache, made when needed."""

import contextlib
import fcntl
import glob
import os
import tempfile
import weakref

import numpy as np

from featpipe.errors import DataError, OptionError, OutputError, input_error
from featpipe.training.fetching import Fetcher
from featpipe.training.index import VERSION, Index
from featpipe.training.indexing import write_index
from featpipe.training.inputs import Inputs


def named_index(name: str, inputs: Inputs) -> Index:
    index = _opened(name)
    if (settings := index.facts["settings"]) != inputs.settings:
        raise OptionError(f"the index {name} was made with {settings}, and this loader reads with {inputs.settings}")
    if change := _change(index, inputs):
        raise DataError(f"the index {name} is out of date: {change}; run `featpipe index` again")
    return index


def cached_index(inputs: Inputs, ranks: int, *, progress: bool) -> Index:
    """All ranks need equal indexes. Another machine's cannot be compared, so refuse one that may differ from it."""
    index = _cached(inputs, ranks, progress)
    if (rows := index.facts.get("unreached")) and ranks > 1 and _spans_machines():
        raise DataError(
            f"{index.problems(np.array(rows))[0]}; a rank on another machine may read it, and would plan another "
            "epoch; mend that, or run `featpipe index` once and give its file to every rank as index="
        )
    return index


def _spans_machines() -> bool:
    """Whether the variables of torchrun, Slurm or Lightning say that some ranks are on other machines."""
    get = os.environ.get
    has_ranks_elsewhere = get("LOCAL_WORLD_SIZE", get("WORLD_SIZE")) != get("WORLD_SIZE")
    return has_ranks_elsewhere or get("SLURM_NNODES", "1") != "1" or get("NODE_RANK", "0") != "0"


def _cached(inputs: Inputs, ranks: int, progress: bool) -> Index:
    """Of the ranks that start together, one makes it while the others wait."""
    folder = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "featpipe")
    name = os.path.join(folder, f"{inputs.cache_key}.{VERSION}.index")
    if (index := _if_current(name, inputs)) and not len(index.unusable):
        return index
    try:
        os.makedirs(folder, exist_ok=True)
        with open(f"{name}.lock", "ab") as lock:
            with contextlib.suppress(OSError):  # On a file system without locks, each rank makes its own.
                fcntl.flock(lock, fcntl.LOCK_EX)
                for leftover in glob.glob(f"{glob.escape(name)}.*.partial"):  # Of a process that was killed
                    os.unlink(leftover)
            index = _if_current(name, inputs)
            # A recording may come back while the ranks start. All of them must then do without it.
            if not index or ((ranks == 1 or not _is_in_use(name)) and _has_repairs(index, inputs)):
                index = _made(name, inputs, progress)
            if ranks > 1:
                weakref.finalize(index, os.close, users := os.open(f"{name}.users", os.O_RDWR | os.O_CREAT, 0o666))
                with contextlib.suppress(OSError):
                    fcntl.flock(users, fcntl.LOCK_SH)
            return index
    except OSError as error:
        if not error.errno:  # It is one of ours, about the input.
            raise
        advice = "set XDG_CACHE_HOME, or give index= a file from `featpipe index`"
        raise OutputError(f"cannot keep an index in {folder}: {error.strerror}; {advice}") from None


def _is_in_use(name: str) -> bool:
    """Whether a rank has this index now. Each holds a shared lock, which ends with its loader or its process."""
    with open(f"{name}.users", "ab") as users:
        try:
            fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return False


def _made(name: str, inputs: Inputs, progress: bool) -> Index:
    fd, partial = tempfile.mkstemp(".partial", f"{os.path.basename(name)}.", os.path.dirname(name))
    try:
        with open(fd, "w+b") as file:
            write_index(inputs, file.write, name, progress=progress)
            file.flush()
            os.fsync(fd)
            index = Index(file, name)
        with contextlib.suppress(FileNotFoundError):  # Where locks hold only within a machine, another has removed it.
            os.replace(partial, name)
        if change := _change(index, inputs):
            raise DataError(f"{inputs.shown} was still being written while it was indexed: {change}")
        return index
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(partial)


def _if_current(name: str, inputs: Inputs) -> Index | None:
    try:
        index = _opened(name)
    except DataError:
        return None
    is_here = index.facts["folder"] in (None, os.getcwd())  # Relative paths would now name other files.
    return index if is_here and not _change(index, inputs) else None


def _opened(name: str) -> Index:
    try:
        with open(name, "rb") as file:
            return Index(file, name)
    except OSError as error:
        raise input_error(f"cannot read the index {name}", error) from None


def _change(index: Index, inputs: Inputs) -> str | None:
    """Why the index is out of date, or None if it is not."""
    if index.facts["files"] != inputs.files_digest:
        return f"it was made from other files than {inputs.shown} stands for"
    stamps, named = index.facts["stamps"], set(inputs.stored_files)

    def first_change(names: list[str]) -> str | None:
        now = inputs.stamps(names, index.name)
        return next((f"{name} has changed" for name in names if now[name] != stamps[name]), None)

    # The lists come first, since a shard that they no longer name may be gone from its server.
    if change := first_change([name for name in stamps if name in named]):
        return change
    if index.facts.get("has_listed_secrets"):
        inputs.read_listed_secrets()
    return first_change([name for name in stamps if name not in named])


def _has_repairs(index: Index, inputs: Inputs) -> bool:
    """Whether a recording that could not be read now can, as when its disk was not mounted."""
    if any(map(os.path.exists, index.facts.get("missed", ()))):
        return True
    fetcher = Fetcher(inputs)
    for record in index.records(index.unusable):
        if record.problem and record.location and not record.group:
            with contextlib.suppress(DataError), fetcher.listing([fetcher.utterance(record)]).entry(0).open():
                return True
    return False
