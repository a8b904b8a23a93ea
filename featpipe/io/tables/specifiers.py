"""Kaldi's names for tables: `ark:feats.ark`, `scp,p:wav.scp`, `ark,scp:out.ark,out.scp`."""

import os
import re
from typing import NamedTuple

from featpipe.errors import OptionError

KINDS = ("ark", "scp", "npy")
READ_OPTIONS = frozenset([*KINDS, "b", "t", "o", "no", "p", "np", "s", "ns", "cs", "ncs", "bg"])
WRITE_OPTIONS = frozenset([*KINDS, "b", "t", "f", "nf", "p"])
# These tell audio from transcripts and the like, as in a folder. The content still decides how a file is read.
_AUDIO_NAME = (
    r".*\.(wave?|rf64|w64|bwf|flac|sph|nist|wv[12]|og[ga]|opus|mp[34]|aif[fc]?|au|snd|caf|voc|m4a|m4b|aac|"
    r"ac3|web[ma]|mk[av]|mov|avi|flv|3gp|wma|wmv|amr|ape|wv|spx|mp2|tta|tak|shn|eac3|dts|mpg|ogv)"
)
_RAW_NAME = r".*\.(raw|pcm|s16|s16le|sw|sln(16)?|f32|f32le|ul|al|m?ulaw|alaw|pcm[ua]|g711[ua]?)"


class Rspecifier(NamedTuple):
    kind: str  # "ark", "scp" or "npy"
    name: str
    permissive: bool = False  # p: an entry that cannot be read is skipped.
    sorted: bool = False  # s: the keys are in order.
    called_sorted: bool = False  # cs: keys will be asked for in order.
    once: bool = False  # o: no key will be asked for twice.


class Wspecifier(NamedTuple):
    """With `scp` alone, that file is read: it says where each key goes."""

    ark: str | None = None
    scp: str | None = None
    binary: bool = True
    flush: bool = False  # f: each entry is written as it comes, in place.
    permissive: bool = False  # p: a key that the scp does not list is dropped.
    npy: str | None = None


def is_rspecifier(text: str) -> bool:
    """Whether `text` is meant as a table rather than a file. It may still have a mistake that parsing will name."""
    return any(option in KINDS for option in _split(text)[0])


def is_wspecifier(text: str) -> bool:
    return is_rspecifier(text)


def named_as_audio(name: str) -> bool:
    return bool(re.fullmatch(_AUDIO_NAME, name, re.IGNORECASE | re.DOTALL))


def named_as_raw(name: str) -> bool:
    """Whether the suffix is one that files of bare samples usually have."""
    return bool(re.fullmatch(_RAW_NAME, name, re.IGNORECASE | re.DOTALL))


def parse_rspecifier(text: str) -> Rspecifier:
    options, name = _split(text)
    kinds = [option for option in options if option in KINDS]
    if not kinds:
        raise _not_a_table(text, "to read", _reading_hint(str(text)))
    _check_options(text, options, READ_OPTIONS)
    if len(kinds) > 1:
        raise OptionError(f"{text}: a table is read either as ark: or as scp: or as npy:, not both")
    if kinds == ["npy"] and not name:
        raise OptionError(f"{text}: expected npy:FOLDER")
    flags = (_last(options, on, f"n{on}") for on in ("p", "s", "cs", "o"))
    return Rspecifier(kinds[0], _file(name), *flags)


def parse_wspecifier(text: str) -> Wspecifier:
    options, name = _split(text)
    kinds = [option for option in options if option in KINDS]
    if not kinds:
        raise _not_a_table(text, "to write", _writing_hint(str(text)))
    _check_options(text, options, WRITE_OPTIONS)
    spec = Wspecifier(binary=not _last(options, "t", "b"), flush=_last(options, "f", "nf"), permissive="p" in options)
    match kinds:
        case ["ark"]:
            return spec._replace(ark=_file(name))
        case ["scp"]:
            return spec._replace(scp=_file(name))
        case ["npy"] if name:
            return spec._replace(npy=_file(name))
        case ["ark", "scp"] if "," in name:
            ark, _, scp = name.partition(",")
            return spec._replace(ark=_file(ark), scp=_file(scp))
    raise OptionError(f"{text}: expected ark:FILE, ark,scp:ARCHIVE,LIST (in that order), scp:LIST or npy:FOLDER")


def _split(text: str) -> tuple[list[str], str]:
    head, colon, name = str(text).partition(":")  # From Python, a Path may come.
    options = [option.strip() for option in head.split(",")]
    return (options, name.strip(" \t\r\n")) if colon and "/" not in head else ([], text)


def _file(name: str) -> str:
    if name.startswith("~/") and not name.endswith("|") and not os.path.isdir("~"):
        raise OptionError(f"{name}: the shell leaves a ~ inside a word as it is; write $HOME{name[1:]}")
    return name or "-"


def _last(options: list[str], on: str, off: str) -> bool:
    """An option and its opposite may both be given, and the later one holds."""
    return next((option == on for option in reversed(options) if option in (on, off)), False)


def _check_options(text: str, options: list[str], known: frozenset[str]) -> None:
    for option in options:
        if option not in known:
            raise OptionError(f"{text}: {option!r} is not an option here; these are: {', '.join(sorted(known))}")


def _not_a_table(text: str, purpose: str, hint: str) -> OptionError:
    return OptionError(f"{str(text)!r} does not name a table {purpose}, which starts with ark: or scp:; {hint}")


def _reading_hint(text: str) -> str:
    if text.endswith(".npy"):
        return "npy:FOLDER reads the .npy files of a folder"
    if named_as_audio(text):
        return "list audio files in an scp, with a key before each, or give this one to `featpipe run`"
    return f"did you mean {'scp' if text.endswith('.scp') else 'ark'}:{text}?"


def _writing_hint(text: str) -> str:
    """It never suggests writing an archive over a file of another kind."""
    stem, _, suffix = text.rpartition(".")
    if suffix == "npy":
        return "npy:FOLDER writes an .npy file for each key"
    if text.endswith("/") or os.path.isdir(text):
        return f"did you mean npy:{text}, or ark:{os.path.join(text, 'feats.ark')}?"
    if suffix == "scp":
        return f"did you mean ark,scp:{stem}.ark,{text}?"
    return "the output comes last, as in ark:out.ark" if named_as_audio(text) else f"did you mean ark:{text}?"
