"""The members of a tar or a zip as samples, as in WebDataset: utt1.flac, with utt1.txt and utt1.json beside it."""

import dataclasses
import functools
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from featpipe.errors import DataError
from featpipe.io import limits
from featpipe.io.corpora.keys import as_key, stated_key, suffix_of
from featpipe.io.corpora.settings import Reading
from featpipe.io.corpora.utterances import Utterance
from featpipe.io.files.opener import InputFile
from featpipe.io.tables.specifiers import named_as_audio, named_as_raw

# A member of one of these kinds is no sample that lacks its audio. Nor is any other text.
_DOCUMENT = re.compile(
    r"\.(txt|json|jsonl|[ct]sv|textgrid|jpe?g|png|gif|webp|bmp|tiff?|pdf|docx?|xlsx?)", re.IGNORECASE
)
_HIDDEN = re.compile(r"[\0/]\.[^\0/]*+(?!/)")  # Such as the ._ twins that macOS leaves, in names that follow NULs
_TEXT_BYTES = 4096  # Text has no NUL among its first bytes.
_MAX_HELD = 256  # Members that are kept from one block to the next


@dataclasses.dataclass(slots=True)
class Member:
    name: str
    offset: int
    length: int  # -1 for a link or a sparse file
    contents: bytes | memoryview | None = None


class Samples:
    """`read` gives up to so many bytes of a member."""

    def __init__(self, shard: InputFile, reading: Reading, read: Callable[[Member, int], bytes]) -> None:
        self._shard, self._read, self._wants_all = shard, read, reading.wants_all_fields
        self._options, self._origin = reading.options, (shard,)
        self._fields = list(dict.fromkeys(filter(None, [*reading.named_fields, reading.options.key_field])))
        self.needs_siblings = bool(self._fields) or self._wants_all
        self._is_audio = functools.cache(named_as_raw if reading.raw else named_as_audio)
        self._is_known = functools.cache(lambda suffix: self._is_audio(suffix) or _DOCUMENT.fullmatch(suffix))
        self._keys: set[str] = set()  # Of the audio so far
        self._unknown: list[str] = []  # The names of members that may be audio under another suffix

    def utterances(self, blocks: Iterable[list[Member]]) -> Iterator[Utterance]:
        """A recording's siblings are looked for in its own block of members, and among its neighbours."""
        held: list[Member] = []
        audio: list[int] = []
        given = 0  # How many of the recordings that are held have been given already
        for block in blocks:
            if len(audio) > 1:
                held, given = held[audio[-2] :], 1
            if len(held) > _MAX_HELD:  # So long a run of other files is no sample's siblings.
                held = [x for x in held[:-_MAX_HELD] if self._is_audio(suffix_of(x.name))] + held[-_MAX_HELD:]
            if _HIDDEN.search("\0".join(["", *(member.name for member in block)])):
                block = [member for member in block if not _HIDDEN.search("\0" + member.name)]
            held += block
            suffixes = [member.name[member.name.rfind(".") :] for member in held]
            audio = list(itertools.compress(itertools.count(), map(self._is_audio, suffixes)))
            yield from self._samples(held, audio, range(given, len(audio) - 1))  # The last one waits for siblings.
            if not all(map(self._is_known, set(suffixes))):
                self._note_unknown(block)
        yield from self._samples(held, audio, range(len(audio))[-1:])
        if not self._keys:
            raise DataError(f"{self._shard.shown} holds no audio files")
        yield from self._samples_without_audio()

    def _samples(self, members: list[Member], audio: list[int], wanted: range) -> Iterator[Utterance]:
        """`audio` has the indexes of the recordings among `members`, and `wanted` says which of those to give."""
        shard = self._shard
        siblings: dict[str, list[Member]] = {}  # By each of their stems
        for member in members if self.needs_siblings else ():
            for stem in () if self._is_audio(suffix_of(member.name)) else _stems(member.name):
                siblings.setdefault(stem, []).append(member)
        for number in wanted:
            member = members[audio[number]]
            name, offset, length = member.name, member.offset, member.length
            stem, where = name.rpartition(".")[0], f"{shard.shown} member {name}"
            if "." in stem.rpartition("/")[2]:
                first = audio[number - 1] if number else 0
                last = audio[number + 1] if number + 1 < len(audio) else len(members)
                stem = self._shared_stem(name, [x.name for x in members[first : last + 1]])
            self._keys.add(stem)
            key = as_key(stem.removeprefix("./"))
            try:
                if length < 0:
                    raise DataError("it is a link or a sparse file, which cannot be read in place")
                utterance = Utterance(key, where, shard.name, offset, length, member.contents, shard)
                utterance.details, utterance.origin = (None, offset), self._origin
                if shard.is_gzipped:  # Its offsets count unpacked bytes.
                    utterance.offset = -1
                if self.needs_siblings:
                    self._label(utterance, _by_field(stem, siblings.get(stem, [])))
                yield utterance
            except DataError as error:
                yield Utterance(key, where, problem=error.cause, origin=self._origin)

    def _shared_stem(self, name: str, neighbours: list[str]) -> str:
        """Beside a.json, the key of a.audio.wav is a. It never gets so short that another recording shares it."""
        for stem in _stems(name):
            others = [other for other in neighbours if other != name and other.startswith(stem + ".")]
            if any(self._is_audio(suffix_of(other)) for other in others):
                break
            if others:
                return stem
        return name.rpartition(".")[0]

    def _label(self, utterance: Utterance, siblings: dict[str, Member]) -> None:
        """A field is the sibling with that suffix, or else an entry of the sibling .json."""
        fields: dict[str, Any] = {}
        for name in self._fields:
            if sibling := siblings.get(name):
                fields[name] = self._text(sibling).strip()
        if self._wants_all:
            texts = (name for name, x in siblings.items() if name != "json" and self._is_text(x))
            fields |= {name: self._text(siblings[name]).strip() for name in texts}
        if (sibling := siblings.get("json")) and (self._wants_all or len(fields) < len(self._fields)):
            fields = self._entries(sibling) | fields
        utterance.fields = fields if self._wants_all else dict.fromkeys(siblings) | fields
        if self._options.key_field:
            utterance.key = stated_key(fields.get(self._options.key_field), "", self._options)

    def _entries(self, member: Member) -> dict[str, Any]:
        try:
            entries = json.loads(self._text(member))
            for name in self._fields:
                str(entries.get(name)).encode(errors="surrogateescape")  # This raises now, and not in an output.
            return {**entries}
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            if self._fields:
                raise DataError(f"{member.name} is not a JSON object ({error})") from None
        return {}

    def _is_text(self, member: Member) -> bool:
        return 0 <= member.length <= limits.MAX_JSON_CHARACTERS and b"\0" not in self._read(member, _TEXT_BYTES)

    def _text(self, member: Member) -> str:
        if not 0 <= member.length <= (limit := limits.MAX_JSON_CHARACTERS):
            raise DataError(f"{member.name} is a link, or is past the limit of {limit} bytes for a field")
        return self._read(member, member.length).decode("utf-8-sig", "surrogateescape")

    def _note_unknown(self, members: list[Member]) -> None:
        for member in members:
            if self._is_known(suffix_of(member.name)) or member.length <= 0:
                continue
            if self._keys.isdisjoint(_stems(member.name)) and b"\0" in self._read(member, _TEXT_BYTES):
                self._unknown.append(member.name)

    def _samples_without_audio(self) -> Iterator[Utterance]:
        """They are known only at the end, since the members of a sample need not be neighbours."""
        shared = {stem for key in self._keys for stem in _stems(key)} if self._unknown else set()
        for name in self._unknown:
            stem = next(_stems(name), name)
            if stem not in shared and self._keys.isdisjoint([stem, *_stems(name)]):
                self._keys.add(stem)
                problem = "its sample has no member with a suffix of audio, such as .wav or .flac"
                key, where = as_key(stem.removeprefix("./")), f"{self._shard.shown} member {name}"
                yield Utterance(key, where, problem=problem, origin=self._origin)


def _by_field(stem: str, siblings: list[Member]) -> dict[str, Member]:
    """A field is called by what follows the stem in its member's name."""
    fields: dict[str, Member] = {}
    for member in siblings:
        if fields.setdefault(member.name[len(stem) + 1 :], member) is not member:
            raise DataError(f"its shard has two members named {member.name}, so its label is unclear")
    return fields


def _stems(name: str) -> Iterator[str]:
    """x/a.b.wav gives x/a.b and then x/a."""
    while "." in name.rpartition("/")[2]:
        yield (name := name.rpartition(".")[0])
