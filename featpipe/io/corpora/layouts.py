"""Which source an input's name stands for. To add a layout, write its `Source` and give it a line in `LAYOUTS`."""

import glob
import importlib
import os
from collections.abc import Iterable, Sequence

import numpy as np

from featpipe.common import messages
from featpipe.errors import DataError, FeatpipeError, OptionError
from featpipe.io.corpora.source import Estimate, Listing, Reading, Source
from featpipe.io.files.key_map import KeyMap
from featpipe.io.files.spooled_list import SpooledList, in_order
from featpipe.io.tables.specifiers import is_rspecifier, named_as_audio, parse_rspecifier

# By the end of the name: a module of this package, and its class that takes the name and a Reading.
LAYOUTS = {
    (".txt", ".list", ".lst", ".json", ".jsonl", ".json.gz", ".jsonl.gz", ".list.gz"): "manifests.Lines",
    (".tsv", ".csv", ".tsv.gz", ".csv.gz"): "manifests.Columns",
    (".tar", ".tar.gz", ".tgz"): "tars.Tar",
    (".parquet",): "parquet.Parquet",
}
SHARDS = (".tar", ".tar.gz", ".tgz", ".parquet")  # Not to be passed over, as a transcript is


def open_table(rspecifier: str, reading: Reading) -> Source:
    from featpipe.io.corpora.kaldi import Archive, Script

    return (Script if parse_rspecifier(rspecifier).kind == "scp" else Archive)(rspecifier, reading)


def open_corpus(name: str, reading: Reading) -> Source:
    """A table or, for audio, any other layout."""
    source = open_table(name, reading) if is_rspecifier(name) or reading.kind != "audio" else _open_files(name, reading)
    if reading.speaker_field and not source.has_fields:
        with source:
            raise OptionError(f"--speaker-field names a field of a manifest, and {name} has none; use --utt2spk")
    return source


def _open_files(name: str, reading: Reading) -> Source:
    from featpipe.io.corpora.folders import Files, folder, matching

    if os.path.isdir(name):
        return folder(name, reading)
    if name.endswith((".scp", ".ark")):
        raise OptionError(f"{name} is a table, and so needs its kind before it: {name[-3:]}:{name}")
    if name == "-" or os.path.exists(name):
        layout = _layout(name)
        return layout(name, reading) if layout else Files(name, reading, [name], os.path.dirname(name))
    if not (matches := SpooledList(in_order(matching(name), os.fsencode))):
        missing = "nothing matches the pattern" if glob.has_magic(name) else "there is no file or folder"
        raise DataError(f"{missing} {name}; a table starts with ark: or scp:")
    return _open_matches(name, reading, matches)


def _open_matches(pattern: str, reading: Reading, matches: Iterable[str]) -> Source:
    """Transcripts may match too, and with ** the folders that hold the other matches."""
    from featpipe.io.corpora.folders import Files

    all_folders, files, parents = SpooledList[str](), SpooledList[str](), KeyMap[None]()
    for match in matches:
        (all_folders if os.path.isdir(match) else files).append(match)
    for match in matches if all_folders else ():
        parents.add(os.path.dirname(match.rstrip("/")), None)
    folders = [path for path in all_folders if path.rstrip("/") not in parents and os.listdir(path)]
    audio, shards = SpooledList(filter(named_as_audio, files)), [x for x in files if x.lower().endswith(SHARDS)]
    if audio and (others := folders + shards):
        first = next(iter(audio))
        raise OptionError(f"{pattern} matches both audio, such as {first}, and {min(others)}; narrow it to one kind")
    parts = [] if audio else sorted(folders + (shards or list(filter(_layout, files))), key=os.fsencode)
    if passed := len(files) - (len(parts) - len(folders) if parts else len(audio or files)):
        messages.log(f"{passed} files that match {pattern} are of other kinds, and are passed over")
    if parts and all(part.lower().endswith(".parquet") for part in parts):
        from featpipe.io.corpora.parquet import Parquet

        return Parquet(parts[0], reading, parts[1:])
    if parts:
        return Chained(pattern, reading, parts)
    files = audio or files
    root = os.path.commonprefix([min(files, default=""), max(files, default="")]).rpartition("/")[0]  # noqa: RUF071
    return Files(pattern, reading, files, root)


def _layout(name: str) -> type[Source] | None:
    for endings, path in LAYOUTS.items():
        if name.lower().endswith(endings):
            module, _, layout = path.partition(".")
            return getattr(importlib.import_module(f"{__package__}.{module}"), layout)
    return None


class Chained(Source):
    """The utterances of several inputs, one after another. Only one is open at a time."""

    def __init__(self, name: str, reading: Reading, parts: Sequence[str]) -> None:
        super().__init__(name, reading)
        self._parts, self._waiting = parts, iter(parts[1:])
        self._current = self.resources.enter_context(_open_files(parts[0], reading))
        self.has_fields = self._current.has_fields
        self._held: Listing | FeatpipeError | None = None  # What ended the last listing

    def take(self, count: int, nbytes: int) -> Listing | None:
        """It goes on into the next input, since small shards would otherwise make small batches."""
        pieces: list[Listing] = []
        while count > 0 and nbytes > 0:
            try:
                piece = self._next(count, nbytes)
            except FeatpipeError as error:
                if not pieces:
                    raise
                self._held = error
                break
            if not piece or (pieces and not pieces[0].is_like(piece)):
                self._held = piece
                break
            pieces.append(piece)
            count, nbytes = count - len(piece), nbytes - sum(map(len, piece.places.contents or ()))
        return Listing.joined(pieces) if pieces else None

    def _next(self, count: int, nbytes: int) -> Listing | None:
        held, self._held = self._held, None
        if isinstance(held, FeatpipeError):
            raise held
        if held and len(held) > count:
            held, self._held = held.select(np.arange(count)), held.select(np.arange(count, len(held)))
        while not (held := held or self._current.take(count, nbytes)) and (part := next(self._waiting, None)):
            self.resources.close()
            self._current = self.resources.enter_context(open_corpus(part, self.reading))
        return held

    def estimate(self) -> Estimate:
        with _open_files(self._parts[0], self.reading) as first:
            utterances, hours, flac_share = first.estimate()
        return Estimate(utterances * len(self._parts), hours * len(self._parts), flac_share)
