"""The audio of NeMo's tarred manifests and of lhotse's Shar cuts, which lies in tars beside them."""

import functools
import os
import re
from collections.abc import Iterator

from featpipe.io.corpora.keys import suffix_of
from featpipe.io.corpora.paths import beside
from featpipe.io.corpora.samples import Member
from featpipe.io.corpora.settings import Reading
from featpipe.io.corpora.tars import is_read_in_place, member_blocks
from featpipe.io.corpora.utterances import Utterance
from featpipe.io.files.opener import InputFile
from featpipe.io.tables.specifiers import named_as_audio

_is_audio = functools.lru_cache(named_as_audio)
_FURTHER_SPAN = re.compile(r"-sub\d+$")  # NeMo stores a file once, and numbers its further lines so.


class TarsBeside:
    """A tar on a disk is indexed whole. One on a server is streamed, in step with its manifest's lines."""

    def __init__(self, manifest: InputFile, reading: Reading) -> None:
        self._manifest, self._missed = manifest, reading.missed
        self._finished = reading.finished and functools.lru_cache(1)(reading.finished.of_lines)
        self._shard = functools.cache(self._find_shard)
        self._kept_index = functools.lru_cache(1024)(self._whole_index)
        self._visited: set[InputFile] = set()
        self._current: InputFile | None = None  # The tar that the next two belong to
        self._blocks: Iterator[dict[str, Member]] = iter(())
        self._block: dict[str, Member] = {}

    def located(self, utterance: Utterance, tar: str) -> Utterance:
        """The utterance whose location is the name of a member of `tar`, now with that member's bytes."""
        if not (shard := self._shard(tar)):
            return utterance  # Its shard_id means something else, or its tars have been unpacked.
        origin = shard, self._manifest
        if self._finished and (finished := self._finished(*origin).get(utterance.where)):
            if not finished.problem:
                finished.span, finished.details = utterance.span, (utterance.span, finished.details[1])
            return finished
        stem = utterance.location.rpartition(".")[0]
        stems = stem, _FURTHER_SPAN.sub("", stem)
        member = self._from_disk(shard, stems) if is_read_in_place(shard) else self._from_stream(shard, stems)
        if not member or member.length < 0:
            problem = f"{shard.shown} has no recording {stem}"
            return Utterance(utterance.key, utterance.where, problem=problem, origin=origin)
        utterance.offset, utterance.length, utterance.contents = member.offset, member.length, member.contents
        utterance.location, utterance.container, utterance.origin = shard.name, shard, origin
        utterance.details = utterance.span, member.offset
        return utterance

    def _find_shard(self, tar: str) -> InputFile | None:
        """NeMo keeps its sharded manifests in a folder below its tars."""
        path = beside(self._manifest, tar)
        folder = os.path.dirname(path if self._manifest.is_remote else os.path.abspath(path))
        if os.path.basename(folder) == "sharded_manifests":
            path = os.path.join(os.path.dirname(folder), tar)
        if self._manifest.is_remote or tar.startswith("recording") or os.path.exists(path):
            return InputFile(path)
        if self._missed is not None:
            self._missed.add(path)
        return None

    def _whole_index(self, shard: InputFile) -> dict[str, Member]:
        return {stem: member for block in self._recordings(shard) for stem, member in block.items()}

    def _from_disk(self, shard: InputFile, stems: tuple[str, str]) -> Member | None:
        """Most manifests are sorted by tar, so an index is kept for later only once the lines return to its tar."""
        if shard is not self._current:
            index_of = self._kept_index if shard in self._visited else self._whole_index
            self._current, self._block = shard, index_of(shard)
            self._visited.add(shard)
        return _first(self._block, stems)

    def _from_stream(self, shard: InputFile, stems: tuple[str, str]) -> Member | None:
        """It reads on, and starts again from the top if the lines are in another order than the members."""
        member = self._read_on(stems) if shard is self._current else None
        if not member:
            self._current, self._blocks, self._block = shard, self._recordings(shard), {}
        return member or self._read_on(stems)

    def _read_on(self, stems: tuple[str, str]) -> Member | None:
        while not (member := _first(self._block, stems)) and (block := next(self._blocks, None)) is not None:
            self._block = block
        return member

    def _recordings(self, shard: InputFile) -> Iterator[dict[str, Member]]:
        with shard.open() as file:
            for block in member_blocks(shard, file):
                yield {x.name.rpartition(".")[0]: x for x in block if _is_audio(suffix_of(x.name))}


def _first(members: dict[str, Member], stems: tuple[str, str]) -> Member | None:
    return members.get(stems[0]) or members.get(stems[1])
