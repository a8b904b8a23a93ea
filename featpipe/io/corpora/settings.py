"""The options that say how a corpus is listed."""

from typing import TYPE_CHECKING

from featpipe.common.options import Options, option

if TYPE_CHECKING:
    from featpipe.io.audio.settings import AudioOptions
    from featpipe.io.corpora.source import Reading


class ReadingOptions(Options):
    recursive: bool = option(False, "Search a folder's subfolders even if it has audio of its own.")
    path_keys: bool = option(False, "In a folder, make a key of a file's path rather than of its name.")
    speaker_field: str = option("", "The name of a manifest's field or column that gives each utterance's speaker.")

    def reading(self, kind: str, *, allow_commands: bool, audio: "AudioOptions | None", stage_rate: float) -> "Reading":
        """What a `Source` is opened with. `stage_rate` is the first stage's sample rate, or 0 if it takes features."""
        from featpipe.io.corpora.source import Reading

        raw = audio.coding(stage_rate) if audio else None
        return Reading(kind, allow_commands, raw, self.recursive, self.path_keys, self.speaker_field)
