"""Which source an input's name stands for. To add a layout, write its generator and give it a line in `LAYOUTS`."""

import functools
import glob
import importlib
import itertools
import os
import re
from collections.abc import Generator, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from featpipe.common import messages
from featpipe.errors import DataError, OptionError, shown
from featpipe.io import limits
from featpipe.io.corpora.keys import suffix_of
from featpipe.io.corpora.settings import Reading
from featpipe.io.corpora.source import Estimate, Source, refuse_fields
from featpipe.io.files.opener import InputFile, is_url
from featpipe.io.listing import Listing
from featpipe.io.tables.specifiers import is_rspecifier, named_as_audio, named_as_raw, parse_rspecifier

if TYPE_CHECKING:
    from featpipe.io.corpora.utterances import GroupReader, Utterance

# By the end of the name: a module of this package, and its function from a name and a Reading to utterances.
# All but the manifests are shards, which a folder stands for and which are never passed over.
LAYOUTS = {
    (".txt", ".list", ".lst", ".json", ".jsonl", ".json.gz", ".jsonl.gz", ".list.gz"): "manifests.listed",
    (".tsv", ".csv", ".tsv.gz", ".csv.gz"): "manifests.tabulated",
    (".tar", ".tar.gz", ".tgz"): "tars.tar_utterances",
    (".zip",): "zips.zip_utterances",
    (".parquet",): "parquet.parquet_utterances",
    (".arrow",): "parquet.arrow_utterances",
}
# For the layouts whose utterances are unpacked in groups: the function from an InputFile and a Reading to a GroupReader
GROUP_READERS = {".zip": "zips.zip_groups", ".parquet": "parquet.parquet_groups", ".arrow": "parquet.arrow_groups"}
_READ_TOGETHER = ("parquet.parquet_utterances",)  # These take a list of names, to read ahead from one into the next.
_DATASETS_CACHE = re.compile(r"/cache-[0-9a-f]{16}[^/]*\.arrow$")  # Copies of rows that Hugging Face's map() leaves
_BRACES = re.compile(r"\{[^{}]*(\.\.|,)[^{}]*\}")


def open_table(rspecifier: str, reading: Reading) -> Source:
    from featpipe.io.corpora.kaldi import ArchiveSource, ScpSource

    kind = parse_rspecifier(rspecifier).kind
    refuse_fields(rspecifier, reading)
    return (ScpSource if kind == "scp" else ArchiveSource)(rspecifier, reading)


def open_corpus(inputs: str | Sequence[str], reading: Reading, segments: str = "") -> Source:
    """A table or, for audio, any other layout; or several, one after another. `segments` cuts their recordings."""
    names = _names(inputs)
    if not segments:
        return _open_all(inputs if isinstance(inputs, str) else names[0], reading, names)
    from featpipe.io.corpora.data_directory import DataDirectory
    from featpipe.io.corpora.segments import SegmentsSource

    if reading.kind != "audio":
        raise OptionError("--segments cuts audio, and the first stage takes features")
    if len(names) == 1 and is_data_directory(names[0]):
        return DataDirectory(names[0], reading, segments)
    refuse_fields(segments, reading)
    is_table = len(names) == 1 and is_rspecifier(names[0])
    return SegmentsSource(segments, reading, names[0] if is_table else _open_all(names[0], reading, names))


def input_files(inputs: str | Sequence[str], reading: Reading) -> list[str]:
    """The lists, shards, recordings and top folders that the inputs stand for now. None of them is read."""
    from featpipe.io.corpora.data_directory import directory_files
    from featpipe.io.files.remote import remote_files

    files: list[str] = []
    for name in _names(inputs):
        if is_rspecifier(name):
            files.append(parse_rspecifier(name).name)
        elif is_url(name):
            files += sorted(remote_files(name, shown(name), recursive=reading.options.recursive) or [name])
        else:
            for path in [name] if os.path.exists(name) else sorted(glob.iglob(name, recursive=True)):
                files += directory_files(path) if is_data_directory(path) else [path]
    return files


def group_reader(shard: InputFile, reading: Reading) -> "GroupReader":
    """For reading the utterances of a listing that has `groups` again, in any order."""
    return _imported(GROUP_READERS[suffix_of(shard.shown).lower()])(shard, reading)


def _names(inputs: str | Sequence[str]) -> list[str]:
    names = [name for given in ([inputs] if isinstance(inputs, str) else inputs) for name in _expanded(given)]
    if not names:
        raise OptionError("the list of inputs is empty")
    for url in (shown(name) for name in names if name.startswith(("http://", "https://"))):
        if "*" in url or url.endswith("/"):
            raise OptionError(f"{url}: a web server lists no files; name them as in s-{{000..127}}.tar, or in a .list")
    return names


def _expanded(name: str) -> list[str]:
    """s-{08..10}.tar stands for three names, as in the shell."""
    if not _BRACES.search(name) or is_rspecifier(name) or os.path.exists(name):
        return [name]
    from braceexpand import braceexpand

    too_many = OptionError(f"{shown(name)} stands for more than the limit of {limits.MAX_INPUTS} inputs")
    if any(abs(int(last) - int(first)) >= limits.MAX_INPUTS for first, last in re.findall(r"(\d+)\.\.(\d+)", name)):
        raise too_many  # braceexpand would make a list of the whole range.
    try:
        names = list(itertools.islice(braceexpand(name, escape=False), limits.MAX_INPUTS + 1))
    except ValueError:
        raise OptionError(f"the braces of {shown(name)} do not match") from None
    if len(names) > limits.MAX_INPUTS:
        raise too_many
    return names


def _open_all(name: str, reading: Reading, parts: list[str]) -> Source:
    """`name` stands for all the parts."""
    if reading.kind == "audio" and all(map(_is_listed_by_layout, parts)):
        return _open_by_layout(name, reading, parts)
    if len(parts) == 1:
        return _open_one(parts[0], reading)
    if reading.kind == "audio" and all(named_as_audio(part) and os.path.isfile(part) for part in parts):
        return _audio_files(name, reading, parts)
    return Chained(name, reading, parts)


def _is_listed_by_layout(name: str) -> bool:
    """Whether it is one manifest or shard."""
    if is_url(name):
        return bool(_layout_name(name)) and (name.startswith("http") or not glob.has_magic(name))
    return bool(_layout_name(name)) and not is_rspecifier(name) and os.path.lexists(name) and not os.path.isdir(name)


def _open_one(name: str, reading: Reading) -> Source:
    if is_rspecifier(name):
        return open_table(name, reading)
    if name.endswith((".scp", ".ark")) and not os.path.isdir(name):
        advice = "download it first" if is_url(name) else f"needs its kind before it: {name[-3:]}:{name}"
        raise OptionError(f"{shown(name)} is a table, and so {advice}")
    if reading.kind != "audio":
        advice = "for audio, put a stage such as fbank before it; stored features start with ark:, scp: or npy:"
        raise OptionError(f"the first stage takes features, and {shown(name)} does not name a table; {advice}")
    if is_url(name):
        return _open_remote(name, reading)
    if is_data_directory(name):
        from featpipe.io.corpora.data_directory import DataDirectory

        return DataDirectory(name, reading)
    if os.path.isdir(name):
        return _open_folder(name, reading)
    if name == "-" or os.path.lexists(name):
        return _audio_files(name, reading, [name])
    return _open_pattern(name, reading)


def is_data_directory(name: str) -> bool:
    return os.path.lexists(os.path.join(name, "wav.scp"))


def _open_folder(folder: str, reading: Reading) -> Source:
    from featpipe.io.corpora.folders import FilesSource, files_in

    files = sorted(files_in(folder, recursive=reading.options.recursive), key=os.fsencode)
    audio, shards = _audio_and_shards(files, reading)
    if audio and shards:
        below = os.path.join(glob.escape(folder), "**" if reading.options.recursive else "", "*")
        patterns = " or ".join(f"'{below}{_any_suffix(kind)}'" for kind in (audio, shards))
        raise OptionError(f"{folder} holds both audio, such as {audio[0]}, and {shards[0]}; choose by {patterns}")
    if not (audio or shards):
        raise DataError(f"the folder {folder} {_why_no_audio(reading, files)}")
    if passed := len(files) - len(audio or shards):
        messages.log(f"{folder}: passed over {passed} of {len(files)} files, whose names are not those of audio")
    return FilesSource(folder, reading, audio, folder) if audio else _open_all(folder, reading, shards)


def _any_suffix(files: list[str]) -> str:
    """The end of a pattern that matches them all."""
    suffixes = sorted(set(map(suffix_of, files)))
    return suffixes[0] if len(suffixes) == 1 else "{" + ",".join(suffixes) + "}"


def _why_no_audio(reading: Reading, files: list[str]) -> str:
    if reading.raw:
        return "holds no .raw or .pcm files; list other names in a wav.scp"
    if any(map(named_as_raw, files)):
        return "seems to hold bare samples; describe them with --raw and --raw-rate"
    if scp := next((file for file in files if os.path.basename(file) == "wav.scp"), None):
        return f"holds no audio files; name one of its data directories, such as {os.path.dirname(scp)}"
    return "holds no audio files"


def _open_pattern(pattern: str, reading: Reading) -> Source:
    """Transcripts may match too, and with ** the folders that hold the other matches."""
    matches = list(itertools.islice(glob.iglob(pattern, recursive=True), limits.MAX_KEYS + 1))
    limits.check_key_count(len(matches), pattern)
    if not matches:
        raise _nothing_at(pattern)
    all_folders = set(filter(os.path.isdir, matches))
    parents = {os.path.dirname(match.rstrip("/")) for match in matches} if all_folders else set()
    folders = [path for path in all_folders if path.rstrip("/") not in parents and os.listdir(path)]
    files = sorted(set(matches) - all_folders, key=os.fsencode)
    audio, shards = _audio_and_shards(files, reading)
    if audio and (others := folders + shards):
        raise OptionError(f"{pattern} matches both audio, such as {audio[0]}, and {min(others)}; narrow it to one kind")
    parts = [] if audio else sorted(folders + (shards or list(filter(_layout_name, files))), key=os.fsencode)
    if passed := len(files) - (len(parts) - len(folders) if parts else len(audio or files)):
        messages.log(f"{pattern}: passed over {passed} of {len(files)} files, which are of other kinds")
    # A match that is named like ark:x is a file, not a table.
    parts = [os.path.join(os.curdir, part) if is_rspecifier(part) else part for part in parts]
    return _open_all(pattern, reading, parts) if parts else _audio_files(pattern, reading, audio or files)


def _nothing_at(name: str) -> DataError:
    missing = "nothing matches the pattern" if glob.has_magic(name) else "there is no file or folder"
    return DataError(f"{missing} {shown(name)}; a table starts with ark: or scp:")


def _open_remote(url: str, reading: Reading) -> Source:
    """A pattern or a folder of shards, or one recording."""
    from featpipe.io.files.remote import remote_files

    if (files := remote_files(url, shown(url), recursive=reading.options.recursive)) is None:
        refuse_fields(shown(url), reading)
        return _open_by_layout(url, reading, [url])
    audio, shards = _audio_and_shards(sorted(file for file in files if "/." not in file), reading)
    if audio:
        raise OptionError(f"{shown(url)} has audio files, such as {shown(audio[0])}; name only shards or a manifest")
    if not (parts := shards or sorted(filter(_layout_name, files) if glob.has_magic(url) else ())):
        raise DataError(f"there are no shards at {shown(url)}")
    return _open_by_layout(url, reading, parts)


def _audio_and_shards(files: list[str], reading: Reading) -> tuple[list[str], list[str]]:
    is_audio = functools.lru_cache(named_as_raw if reading.raw else named_as_audio)
    endings = tuple(x for endings, path in LAYOUTS.items() for x in endings if not path.startswith("manifests."))
    shards = [x for x in files if x.lower().endswith(endings) and not _DATASETS_CACHE.search(x)]
    return [x for x in files if is_audio(suffix_of(x))], shards


def _audio_files(name: str, reading: Reading, files: list[str]) -> Source:
    from featpipe.io.corpora.folders import FilesSource

    root = os.path.commonprefix(files).rpartition("/")[0]  # noqa: RUF071
    return FilesSource(name, reading, files, root)


def _layout_name(name: str) -> str:
    return next((path for endings, path in LAYOUTS.items() if shown(name).lower().endswith(endings)), "")


def _open_by_layout(name: str, reading: Reading, files: list[str]) -> Source:
    from featpipe.io.corpora.utterances import UtteranceSource

    return UtteranceSource(name, reading, files, _utterances)


def _utterances(files: list[str], reading: Reading) -> "Generator[Utterance, None, None]":
    from featpipe.io.corpora.utterances import one_ahead

    def way_to_list(name: str) -> "Iterator[Utterance] | str":
        return (reading.finished and reading.finished.of_shard(name)) or _layout_name(name)

    for path, run in itertools.groupby(files, way_to_list):
        if not isinstance(path, str):  # They are the utterances of a finished shard.
            yield from path
            continue
        layout, names = _imported(path or "utterances.one_recording"), list(run)
        if path in _READ_TOGETHER:
            yield from layout(names, reading)
        elif is_url(names[-1]):
            yield from one_ahead(layout, names, reading)
        else:
            for name in names:
                yield from layout(name, reading)


def _imported(path: str) -> Any:
    module, _, function = path.partition(".")
    return getattr(importlib.import_module(f"{__package__}.{module}"), function)


def _has_match(pattern: str) -> bool:
    return any(glob.iglob(pattern, recursive=True))


class Chained(Source):
    """The utterances of several inputs of any kinds, one after another. Only one is open at a time."""

    def __init__(self, name: str, reading: Reading, parts: list[str]) -> None:
        super().__init__(name, reading)
        for part in parts:  # Say so now, not after hours of work.
            if not (is_rspecifier(part) or is_url(part) or os.path.exists(part) or _has_match(part)):
                raise _nothing_at(part)
        self._parts, self._waiting = parts, iter(parts[1:])
        self._current = self.resources.enter_context(_open_all(parts[0], reading, parts[:1]))

    def take(self, count: int, nbytes: int) -> Listing | None:
        while not (listing := self._current.take(count, nbytes)) and (part := next(self._waiting, None)):
            self.resources.close()
            self._current = self.resources.enter_context(_open_all(part, self.reading, [part]))
        return listing

    def estimate(self) -> Estimate:
        first, count = self._current.estimate(), len(self._parts)
        return first._replace(utterances=first.utterances * count, hours=first.hours * count)

    def fingerprint(self) -> object:
        from featpipe.io.corpora.kaldi import table_fingerprint

        return list(map(table_fingerprint, filter(is_rspecifier, self._parts))) or None
