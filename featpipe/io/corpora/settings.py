"""The options that say how a corpus is listed."""

from typing import TYPE_CHECKING, NamedTuple

from featpipe.common.options import Options, option

if TYPE_CHECKING:
    from featpipe.io.audio.samples import Coding
    from featpipe.io.corpora.finished import FinishedShards

ALL_FIELDS = "*"  # Among `Reading.fields`: every one that an utterance has, but for audio and pictures


class ReadingOptions(Options):
    recursive: bool = option(True, "Search a folder's subfolders too.")
    path_keys: bool = option(False, "Make a key of an utterance's path, rather than of its name or its id.")
    audio_field: str = option("", "The manifest's field or column that has the audio, if its name is not a usual one.")
    key_field: str = option("", "The manifest's field or column that has the key, if that is not `key` or `id`.")
    speaker_field: str = option("", "The name of the field or column that gives each utterance's speaker.")
    spans: bool = option(True, "Cut the span of its file that a manifest names; false takes whole files.")
    allow_urls: bool = option(False, "Fetch the URLs that a manifest's lines name.")


class Reading(NamedTuple):
    """How a source is read."""

    kind: str = "audio"  # As `TableReader` takes it
    allow_commands: bool = True
    raw: "Coding | None" = None
    options: ReadingOptions = ReadingOptions()
    fields: tuple[str, ...] = ()  # Those that each listing is to have
    trusts_commands: bool = False  # The user gave --allow-commands=true, which a folder's wav.scp needs.
    any_channels: bool = False  # The job chooses a channel, so a line of a segments file need not.
    threads: int = 1
    finished: "FinishedShards | None" = None  # With --resume: the shards on a server that need not be fetched again
    missed: set[str] | None = None  # While an index is made, this gathers the paths that were tried for missing files.

    @property
    def named_fields(self) -> list[str]:
        """The fields that were asked for by name, including the one that gives the speakers."""
        return [
            name for name in dict.fromkeys([*self.fields, self.options.speaker_field]) if name not in ("", ALL_FIELDS)
        ]

    @property
    def wants_all_fields(self) -> bool:
        return ALL_FIELDS in self.fields
