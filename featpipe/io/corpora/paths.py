"""Where the files are that a manifest's lines name."""

import itertools
import os
from collections.abc import Sequence

from featpipe.errors import shown
from featpipe.io.corpora.settings import Reading
from featpipe.io.corpora.utterances import Utterance
from featpipe.io.files.opener import InputFile, is_url
from featpipe.io.files.stamps import file_stamps


def find_files(
    utterances: list[Utterance], manifest: InputFile, reading: Reading, subfolders: Sequence[str] = ("",)
) -> list[Utterance]:
    """Complete each location. A relative one is tried beside the manifest, and is else left to the current folder."""
    relative = []
    for utterance in utterances:
        path = utterance.location
        if utterance.container or path[:1] in ("/", ""):
            continue
        if is_url(path):
            if not reading.options.allow_urls:
                utterance.location, utterance.problem = "", f"{shown(path)} is fetched only with --allow-urls=true"
        elif path.startswith("~/"):
            utterance.location = os.path.expanduser(path)
        elif manifest.is_remote:
            utterance.location = beside(manifest, path)
        else:
            relative.append(utterance)
    for folder in (beside(manifest, subfolder) for subfolder in subfolders if relative):
        tried = [folder + utterance.location for utterance in relative]
        missing = []
        for utterance, path, size in zip(relative, tried, file_stamps(tried)[:, 0].tolist(), strict=True):
            if size < 0:
                missing.append(utterance)
            else:
                utterance.location = path
        relative = missing
    if relative and reading.missed is not None:
        paths = [utterance.location for utterance in relative]
        lost = list(itertools.compress(paths, file_stamps(paths)[:, 0] < 0))
        reading.missed.update(beside(manifest, subfolder + path) for subfolder in subfolders for path in lost)
    return utterances


def beside(manifest: InputFile, path: str) -> str:
    """The name of a file in the manifest's folder."""
    return os.path.join(os.path.dirname(manifest.name.partition("?")[0] if manifest.is_remote else manifest.name), path)
