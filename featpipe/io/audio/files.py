"""An audio file, or a folder of them, as a table whose keys are the files' stems."""

import functools
import os

from featpipe import messages
from featpipe.errors import DataError, OptionError
from featpipe.io.audio.samples import Coding
from featpipe.io.files.lines import NOT_IN_KEY, decode
from featpipe.io.formats.values import Opener
from featpipe.io.tables.reader import Entry
from featpipe.io.tables.specifiers import named_as_audio, named_as_raw


def file_entries(path: str, raw: Coding | None = None) -> list[Entry]:
    """A folder's files come in name order. A space in a name is an underscore in its key."""
    if path.endswith((".scp", ".ark")) and not os.path.isdir(path):
        raise OptionError(f"{path} is a table, and so needs its kind before it: {path[-3:]}:{path}")
    if path != "-" and not os.path.exists(path):
        raise DataError(f"there is no file or folder {path}; a table starts with ark: or scp:")
    opener = Opener("audio", allow_commands=False, raw=raw)
    entries: dict[str, Entry] = {}
    for name in _audio_in(path, bool(raw)) if os.path.isdir(path) else [path]:
        key = "stdin" if name == "-" else _key_of(name)
        if key in entries:
            raise DataError(f"{entries[key].location} and {name} would share the key {key}; list them in a wav.scp")
        entries[key] = Entry(key, path, functools.partial(opener, name), name)
    return list(entries.values())


def _key_of(name: str) -> str:
    stem = os.path.splitext(os.path.basename(name))[0]
    return decode(NOT_IN_KEY.sub(b"_", stem.encode("utf-8", "surrogateescape")))


def _audio_in(folder: str, raw: bool) -> list[str]:
    try:
        # Hidden files include the ._ twins that macOS leaves on other systems' disks.
        found = sorted((item for item in os.scandir(folder) if item.name[0] != "."), key=lambda i: os.fsencode(i.name))
    except OSError as error:
        raise DataError(f"cannot read the folder {folder}: {error.strerror}") from None
    folders = [item.name for item in found if item.is_dir()]
    is_wanted = named_as_raw if raw else named_as_audio
    paths = [item.path for item in found if is_wanted(item.name) and not item.is_dir()]
    if not paths:
        if raw:
            raise DataError(f"the folder {folder} holds no .raw or .pcm files; list other names in a wav.scp")
        if any(named_as_raw(item.name) for item in found):
            raise DataError(f"the folder {folder} seems to hold bare samples; describe them with --raw and --raw-rate")
        hint = "; its subfolders are not searched, so list their files in a wav.scp" if folders else ""
        raise DataError(f"the folder {folder} holds no audio files{hint}")
    if folders:
        messages.warn(f"the subfolders of {folder}, such as {folders[0]}, are not searched")
    if others := len(found) - len(folders) - len(paths):
        messages.log(f"{others} files in {folder} are not named as audio is, and are passed over")
    return paths
