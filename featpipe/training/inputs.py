"""What an index is made from, and how a change to that is noticed."""

import functools
import hashlib
import json
import os
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from featpipe.errors import DataError, OptionError, shown, without_secrets
from featpipe.io.corpora.finished import FinishedShards
from featpipe.io.corpora.layouts import input_files, is_data_directory, open_corpus
from featpipe.io.corpora.settings import Reading
from featpipe.io.corpora.source import Source
from featpipe.io.corpora.utterances import Utterance, listed_opener
from featpipe.io.files.opener import InputFile, is_url
from featpipe.io.files.stamps import is_file
from featpipe.io.formats.values import Opener
from featpipe.io.recipes.parsing import parse
from featpipe.io.rows import Rows
from featpipe.io.tables.specifiers import is_rspecifier, named_as_audio, parse_rspecifier

STAMPING_THREADS = 16  # A server takes a while to answer for each shard.
_LISTED_AT_ONCE = 4096
_SERVER = re.compile(r"^[^/]*//[^/]*/")


class Inputs:
    """The INPUT of a loader or of `featpipe index`, and the files that it stands for now.

    Whether commands run and URLs are fetched follows from these, and never from what an index says.
    """

    def __init__(self, names: Sequence[str], reading: Reading, segments: str) -> None:
        self.names, self.reading, self._segments = names, reading, segments
        self.shown = shown(names[0]) + (", ..." if names[1:] else "")
        for name in filter(None, [*names, segments]):
            path = parse_rspecifier(name).name if is_rspecifier(name) else name
            if (
                path == "-"
                or path.endswith("|")
                or (os.path.exists(path) and not (is_file(path) or os.path.isdir(path)))
            ):
                raise OptionError(f"'{name}' can be read only once, and a loader reads in any order; save it as a file")
        self._files = [*input_files(names, reading), *filter(None, [segments])]
        urls = list(filter(is_url, self._files))
        self._allows_urls = bool(urls) or reading.options.allow_urls
        # A folder's wav.scp may have the commands that are done in the process. Others need allow_commands=True.
        has_table, has_folder = any(map(is_rspecifier, names)), any(map(is_data_directory, names))
        self.allows_recipes = reading.allow_commands and not reading.raw and (has_table or has_folder)
        self._allows_shell = reading.allow_commands and (has_table or (has_folder and reading.trusts_commands))
        # An index holds no credentials. A server that always has the same login is known by its plain name,
        # and any other URL with a secret by its number.
        servers = {server[0] for server in filter(None, map(_SERVER.match, urls))}
        logins = Counter(map(shown, servers))
        self._hidden = {server: shown(server) for server in servers if logins[shown(server)] == 1}
        self._hidden |= {x: f"{shown(x)}#{n}" for n, x in enumerate(urls) if "?" in x or self._has_unknown_secret(x)}
        self._revealed = {hidden: url for url, hidden in self._hidden.items()}
        self.has_listed_secrets, self._listing = False, threading.Lock()
        self._folder = os.path.join(os.getcwd(), "")
        self._containers: dict[str, InputFile] = {}

    def open(self, **changes: Any) -> Source:
        """`changes` are to its `Reading`."""
        names = self.names[0] if len(self.names) == 1 else self.names
        return open_corpus(names, self.reading._replace(**changes), self._segments)

    def read_listed_secrets(self) -> None:
        """Lines of a list may hold credentials too. An index knows them by number, so each loader reads them again."""
        with self._listing:
            if self.has_listed_secrets:
                return
            first = len(self._hidden)
            with self.open(fields=(), finished=_UnopenedShards()) as source:
                while listing := source.take(_LISTED_AT_ONCE, 1):
                    for location in filter(self._has_unknown_secret, filter(None, listing.locations or ())):
                        self._hidden[location] = hidden = f"{_plain(location)}#line{len(self._hidden) - first}"
                        self._revealed[hidden] = location
            self.has_listed_secrets = True

    def _has_unknown_secret(self, location: str) -> bool:
        """Whether it has credentials for which no stand-in has been chosen yet."""
        if "://" not in location or location in self._hidden:
            return False
        renamed = _renamed(location, self._hidden)
        return _plain(renamed) != renamed

    @property
    def settings(self) -> dict[str, Any]:
        """The options that an index depends on."""
        reading = self.reading
        raw = {"raw": list(reading.raw)} if reading.raw else {}
        return {"kind": reading.kind, **reading.options.changed(), **raw}

    @property
    def cache_key(self) -> str:
        """It stays the same when the files change, so that a new index replaces the old."""
        paths = [parse_rspecifier(name).name if is_rspecifier(name) else name for name in self.names]
        names = [shown(name) if is_url(name) else self.stored(name) for name in [*paths, self._segments]]
        return _digest([list(map(os.path.normpath, names)), self.settings, sorted(self.reading.fields)])

    @functools.cached_property
    def stored_files(self) -> list[str]:
        return list(map(self.stored, self._files))

    @functools.cached_property
    def files_digest(self) -> str:
        return _digest(list(map(os.path.normpath, self.stored_files)))

    def stored(self, location: str) -> str:
        """A location as an index holds it: without secrets, and valid in any current folder."""
        if self._has_unknown_secret(location):
            self.read_listed_secrets()
            return self._hidden.get(location) or _plain(location)
        if location in self._hidden:
            return self._hidden[location]
        if location[:1] in ("/", "") or location.endswith("|"):
            return location
        return _renamed(location, self._hidden) if is_url(location) else self._folder + location

    def real(self, stored: str) -> str:
        """The reverse of `stored`: the location with its credentials again."""
        if not is_url(stored):
            return self._revealed.get(stored, stored)
        if not self._allows_urls:
            raise DataError(f"the index names {shown(stored)}, which is fetched only with allow_urls=True")
        return _renamed(stored, self._revealed)

    def container(self, stored: str) -> InputFile:
        """A list or a shard, as it was when it was first asked for."""
        if stored not in self._containers:
            self._containers[stored] = InputFile(self.real(stored))
        return self._containers[stored]

    def opener(self) -> Callable[[str], Rows]:
        """Reads what a whole location names."""
        kind, raw = self.reading.kind, self.reading.raw
        plain, for_recipes = Opener(kind, self._allows_shell, raw), Opener(kind, self.allows_recipes, raw)

        def open_location(location: str) -> Rows:
            if self._allows_urls and is_url(location):
                return listed_opener(self.reading)(location)
            return (for_recipes if not raw and location.endswith("|") and parse(location, kind) else plain)(location)

        return open_location

    def watched(self) -> Iterator[str]:
        """The lists, shards and folders, by their stored names. Recordings are too many to look at for each start."""
        for folder in filter(is_data_directory, self.names):  # Any file in it can be a field.
            yield from (self.stored(os.path.join(folder, field)) for field in self.reading.named_fields)
        seen: set[str] = set()
        for name in self._files:
            if not os.path.isdir(name):
                yield from [] if named_as_audio(name) else [self.stored(name)]
                continue
            for folder, subfolders, _ in os.walk(name, followlinks=True):
                is_new = (real := os.path.realpath(folder)) not in seen  # A link may lead in a circle.
                seen.add(real)
                subfolders[:] = [x for x in subfolders if x[0] != "." and is_new and self.reading.options.recursive]
                yield self.stored(folder)

    def stamps(self, names: Iterable[str], index: str) -> dict[str, list[int]]:
        """The size and time of each, or nothing if it is missing. `index` is the index's own file."""
        own_folder, own_name = os.path.split(os.path.realpath(index))

        def stamp(name: str) -> list[int]:
            if not os.path.isdir(name):
                return self.container(name).stamp[:2] if is_url(name) or os.path.exists(name) else []
            if os.path.realpath(name) == own_folder:  # Writing the index changes this folder's time.
                entries = sorted(entry for entry in os.listdir(name) if entry[0] != "." and entry != own_name)
                return [int(_digest(entries), 16)]
            return [os.stat(name).st_mtime_ns]

        names = list(names)
        if not any(map(is_url, names)):
            return dict(zip(names, map(stamp, names), strict=True))
        with ThreadPoolExecutor(STAMPING_THREADS) as pool:
            return dict(zip(names, pool.map(stamp, names), strict=True))


class _UnopenedShards(FinishedShards):
    """With this, a source lists a tar or a zip as one utterance, and fetches none of it."""

    def of_shard(self, name: str) -> Iterator[Utterance] | None:
        return iter([Utterance("", "", name)]) if shown(name).lower().endswith((".tar", ".zip")) else None


def _plain(location: str) -> str:
    """A URL, or a command with URLs among its words, without their credentials."""
    return shown(location) if is_url(location) else without_secrets(location)


def _renamed(url: str, names: dict[str, str]) -> str:
    return names.get(url) or _SERVER.sub(lambda server: names.get(server[0], server[0]), url)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
