"""Kaldi's data directory: a wav.scp, perhaps its segments, and files of labels such as utt2spk and text."""

import os
import re

from featpipe.errors import DataError, OptionError
from featpipe.io.corpora.kaldi import ScpSource
from featpipe.io.corpora.segments import SegmentsSource
from featpipe.io.corpora.settings import Reading
from featpipe.io.corpora.source import Estimate, Source, add_fields, check_line_count
from featpipe.io.files.lines import read_lines, words
from featpipe.io.files.opener import InputFile
from featpipe.io.listing import Listing

_FILES = {"speaker": "utt2spk"}  # Any other field is the file of its own name.


class DataDirectory(Source):
    """`segments` replaces the folder's own file of that name."""

    def __init__(self, folder: str, reading: Reading, segments: str = "") -> None:
        super().__init__(folder, reading)
        if folder[:1].isspace():  # An rspecifier drops the blanks before a name, and would read another folder.
            folder = os.path.join(os.curdir, folder)
        names = [*reading.named_fields, *(_usual_fields(folder) if reading.wants_all_fields else ())]
        self._labels = {name: _labels(folder, name) for name in dict.fromkeys(names)}
        scp, own_segments = os.path.join(folder, "wav.scp"), os.path.join(folder, "segments")
        self._checked = None if reading.trusts_commands else _without_commands(scp, reading)
        if segments or os.path.lexists(own_segments):
            self._utterances: Source = SegmentsSource(segments or own_segments, reading, f"scp:{scp}")
        else:
            self._utterances = ScpSource(f"scp:{scp}", reading)
        self.resources.enter_context(self._utterances)

    def take(self, count: int, nbytes: int) -> Listing | None:
        listing = self._utterances.take(count, nbytes)
        if self._checked:  # A line that is added later has not been looked at.
            self._checked.check_unchanged()
        if not listing:
            return None
        return add_fields(listing, self.reading, lambda x: list(map(self._labels[x].get, listing.keys)), self._labels)

    def estimate(self) -> Estimate:
        return self._utterances.estimate()


def directory_files(folder: str) -> list[str]:
    names = "wav.scp", "segments", *(_FILES.get(field, field) for field in _usual_fields(folder))
    return list(filter(os.path.exists, (os.path.join(folder, name) for name in names)))


def _usual_fields(folder: str) -> list[str]:
    files = sorted(name for name in os.listdir(folder) if re.fullmatch(r"text|utt2\w+", name))
    return ["speaker" if name == _FILES["speaker"] else name for name in files]


def _without_commands(scp: str, reading: Reading) -> InputFile:
    """A folder may have been downloaded, so its commands are run only if the user asks for that."""
    file = InputFile(scp)
    check_line_count(scp)
    for number, line in read_lines(scp):
        if line.endswith("|"):
            from featpipe.io.recipes.parsing import parse

            command = words(line, 1)[-1]
            if reading.raw or parse(command) is None:  # With --raw, no command is done in the process.
                cause = f"'{command}' is a command; if you trust this folder, pass --allow-commands=true"
                raise DataError(cause, where=f"{scp} line {number}")
    return file


def _labels(folder: str, field: str) -> dict[str, str]:
    """What follows each key in the field's file."""
    if not os.path.isfile(name := os.path.join(folder, _FILES.get(field, field))):
        raise OptionError(f"the data directory {folder} has no field {field}, which would be the file {name}")
    check_line_count(name)
    labels: dict[str, str] = {}
    for number, line in read_lines(name, allow_commands=False):
        key, label = [*words(line, 1), ""][:2]
        if labels.setdefault(key, label) != label:
            raise DataError(f"the key came before, with another {field}", where=f"{name} line {number}", key=key)
    return labels
