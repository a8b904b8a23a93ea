"""Recognises the command lines that are done in the process. The shell gets any other line as it is.

A line is taken only if the shell would do nothing to it but split it and remove its quotes, and only if every command
in it is known, also those inside a flag. So reading a line that is taken never starts a program.
"""

import contextlib
import functools
import os
import re
from collections import deque
from collections.abc import Callable

from featpipe.common.options import declared
from featpipe.errors import OptionError
from featpipe.io.formats.flags import FlagReader
from featpipe.io.recipes.commands import (
    AudioCommand,
    Channel,
    Effect,
    MatrixCommand,
    NoiseSource,
    Reverberate,
    ReverberateOptions,
    Sox,
)

MAX_PROGRAMS = 64  # Joined by | in one line, besides those inside its flags
_SPECIAL = r"""\x00-\x08\x0a-\x1f|&;<>()$`\\"'*?\[\]#~{}!"""  # To the shell, besides blanks
_QUOTED = r"""'[^']*+'|"[^"$`\\]*+\""""
_WORD = rf"(?:[^ \t{_SPECIAL}]++|{_QUOTED})++"
# At the end of a word. To the shell it is a pattern, which matches no file and so is passed on.
_RANGE = r"(?<![ \t])\[[0-9:,]++\](?=[ \t])"
_NUMBER = r"[0-9]{1,9}(?:\.[0-9]*+)?"
# Each speed needs a filter of its own, and one for more decimals takes longer to design than sox takes to run.
_SPEED = r"[0-9](?:\.[0-9]{0,4}0*+)?"
_RATE = r"[1-9][0-9]{0,2}k|[1-9][0-9]{2,5}"


def _pattern(text: str) -> re.Pattern[str]:
    """For a program's arguments. A space in `text` stands for any blanks, and WORD for any one argument."""
    return re.compile(text.replace(" ", r"[ \t]++").replace("WORD", _WORD) + r"[ \t]*+")


# One program of a pipe, as its base name and its arguments. Anything else matches with an empty name.
_PROGRAM = re.compile(
    rf"[ \t]*+(?:[^ \t=/{_SPECIAL}]*+/)*+([a-z2-]++)([ \t](?:[^{_SPECIAL}]++|{_QUOTED}|{_RANGE})*+)\||(?s:.+)"
)
_ARGUMENT = re.compile(rf"{_WORD}(?:{_RANGE})?")
_QUOTES = re.compile(_QUOTED)
_CAT = _pattern(r" (WORD)")
_FLAC = _pattern(r"((?: -[cds]++)++) (WORD)")
_SPH2PIPE = _pattern(r" -f wav(?: -p)?(?: -c ([12]))? (WORD)")
# No library decodes these kinds of SPHERE, such as the compressed µ-law of Fisher's calls.
_ONLY_FOR_SPH2PIPE = re.compile(rb"law,embedded-shorten|shortpack|pculaw")
_SOX = _pattern(rf"(?: -D| --vol ({_NUMBER})| -t (wav))*+ (WORD)(.*)")
_SOX_OUTPUT = _pattern(rf"(?: -r ({_RATE})| -c (1)| -b (16)| -t (wav))++ -(?: speed ({_SPEED}))?(?: rate ({_RATE}))?")
_SOX_FORMATS = (".wav", ".flac", ".sph")  # Of others, sox may give other samples than our decoders do.
# What Kaldi takes for a flag, a table, standard input or a mistake
_NO_RXFILENAME = re.compile(r"$|[-|\s]|(?:[a-z]+,)*(?:ark|scp|npy)[,:]")
# A name that is no flag, pattern or URL to sox, and no offset or command to the reader of tables
_PATH = re.compile(r"(?!-)(?:[^*?\[|:]++|:(?!//|[0-9]+$))++")
_SHIFT = re.compile(r"--shift=(-?[0-9]{1,9})")
_QUIET = ("--print-args=false", "--print-args=true")

Invocation = tuple[str, tuple[Effect, ...]]  # The file that it reads, or "" for its standard input, and what it does


class _Unknown(Exception):
    """The line has something that only the shell or the real program can do."""


def parse(rxfilename: str, kind: str = "audio") -> AudioCommand | MatrixCommand | None:
    """For a table of "audio" or "matrix" values. None for a file, and for a command that is left to the shell."""
    return parse_audio(rxfilename) if kind == "audio" else parse_matrix(rxfilename) if kind == "matrix" else None


@functools.lru_cache(1024)  # Segments repeat their recording's line, and lines their noises and responses.
def parse_audio(rxfilename: str) -> AudioCommand | None:
    file = ""
    effects: tuple[Effect, ...] = ()
    try:
        for name, arguments in (programs := _programs(rxfilename)):
            if name not in _AUDIO_PROGRAMS:
                return None
            own_file, own_effects = _AUDIO_PROGRAMS[name](arguments)
            if bool(own_file) == bool(file):  # The first program reads a file, and each other one its standard input.
                return None
            file, effects = file or own_file, effects + own_effects
    except _Unknown:
        return None
    return None if len(programs) == 1 and name == "cat" else AudioCommand(file, effects)


def parse_matrix(rxfilename: str) -> MatrixCommand | None:
    command = None
    try:
        for name, arguments in _programs(rxfilename):
            command = _matrix_program(name, _kaldi_words(arguments), command)
    except _Unknown:
        return None
    return command


def reverberate_effect(options: ReverberateOptions, sound: Callable[[str], AudioCommand]) -> Reverberate:
    """`sound` gives the command for the rxfilename of a response or a noise."""
    noises = tuple(NoiseSource(sound(name), snr, start) for name, snr, start in options.noises())
    return Reverberate(options, sound(options.impulse_response) if options.impulse_response else None, noises)


def _programs(line: str) -> list[tuple[str, str]]:
    programs = _PROGRAM.findall(line)
    if not 0 < len(programs) <= MAX_PROGRAMS or not programs[-1][0]:
        raise _Unknown
    return programs


def _cat(arguments: str) -> Invocation:
    return _path(_matched(_CAT, arguments)[1]), ()


def _flac(arguments: str) -> Invocation:
    flags, file = _matched(_FLAC, arguments).groups()
    if "c" not in flags or "d" not in flags:
        raise _Unknown
    return _path(file), ()


def _sph2pipe(arguments: str) -> Invocation:
    channel, word = _matched(_SPH2PIPE, arguments).groups()
    if _is_only_for_sph2pipe(path := _path(word)):
        raise _Unknown
    return path, (Channel(int(channel) - 1),) if channel else ()


@functools.cache  # A folder's line that was found to need no shell must not get one later, whatever its file becomes.
def _is_only_for_sph2pipe(path: str) -> bool:
    if os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:  # Reading it will say why.
            return bool(_ONLY_FOR_SPH2PIPE.search(file.read(1024)))
    return False


def _sox(arguments: str) -> Invocation:
    volume, is_wav, word, output = _matched(_SOX, arguments).groups()
    file, effect = "" if word == "-" else _path(word), _sox_output(output)
    if not (is_wav or file.lower().endswith(_SOX_FORMATS)):
        raise _Unknown
    return file, (Sox(float(volume), *effect[1:]) if volume else effect,)


@functools.lru_cache(256)  # Few lines of a list differ in this.
def _sox_output(arguments: str) -> Sox:
    file_rate, downmix, bits, is_wav, speed, rate = _matched(_SOX_OUTPUT, arguments).groups()
    if not is_wav or (speed and float(speed) < 0.1) or (rate and file_rate and rate != file_rate):
        raise _Unknown
    hertz = int((rate or file_rate or "0").replace("k", "000"))
    return Sox(speed=float(speed or 1), rate=hertz, downmix=bool(downmix), to_16_bits=bool(bits))


def _wav_copy(arguments: str) -> Invocation:
    if len(words := _kaldi_words(arguments)) != 1:
        raise _Unknown
    return _applied(Sox(to_16_bits=True), words[0])


def _wav_reverberate(arguments: str) -> Invocation:
    words = deque(_kaldi_words(arguments))
    try:
        (flags := FlagReader(declared(ReverberateOptions), "wav-reverberate")).take(words)
        effect = reverberate_effect(ReverberateOptions(**flags.values), _sound)
    except OptionError:
        raise _Unknown from None
    if len(words) != 1:
        raise _Unknown
    return _applied(effect, words[0])


def _applied(effect: Effect, rxfilename: str) -> Invocation:
    """For a Kaldi program, whose input may be a command too."""
    file, effects = ("", ()) if rxfilename == "-" else _sound(rxfilename)
    return file, (*effects, effect)


_AUDIO_PROGRAMS: dict[str, Callable[[str], Invocation]] = {
    "cat": _cat,
    "flac": _flac,
    "sph2pipe": _sph2pipe,
    "sox": _sox,
    "wav-copy": _wav_copy,
    "wav-reverberate": _wav_reverberate,
}


def _matrix_program(name: str, words: list[str], piped: MatrixCommand | None) -> MatrixCommand:
    shift = None
    if name == "shift-feats" and len(words) == 2 and (flag := _SHIFT.fullmatch(words[0])):
        shift, words = int(flag[1]), words[1:]
    elif name != "concat-feats" or len(words) < 2:
        raise _Unknown
    if words.count("-") != (piped is not None):
        raise _Unknown
    return MatrixCommand(tuple(piped if piped and word == "-" else _matrix(word) for word in words), shift)


def _matrix(rxfilename: str) -> MatrixCommand | str:
    if _NO_RXFILENAME.match(rxfilename):
        raise _Unknown
    if "|" not in rxfilename:
        return rxfilename
    if command := parse_matrix(rxfilename):
        return command
    raise _Unknown


def _sound(rxfilename: str) -> AudioCommand:
    """What an argument of a Kaldi program names."""
    if _NO_RXFILENAME.match(rxfilename) or rxfilename.endswith("]"):
        raise _Unknown
    if "|" not in rxfilename:
        return AudioCommand(rxfilename)
    if command := parse_audio(rxfilename):
        return command
    raise _Unknown


def _path(word: str) -> str:
    """What an argument of any other program names."""
    if not _PATH.fullmatch(path := _unquoted(word)):
        raise _Unknown
    return path


def _kaldi_words(arguments: str) -> list[str]:
    """The arguments of a Kaldi program that writes to standard output, without that last one and --print-args."""
    words = list(map(_unquoted, _ARGUMENT.findall(arguments)))
    if words[-1:] != ["-"]:
        raise _Unknown
    return [word for word in words[:-1] if word not in _QUIET]


def _unquoted(word: str) -> str:
    return _QUOTES.sub(lambda quoted: quoted[0][1:-1], word) if "'" in word or '"' in word else word


def _matched(pattern: re.Pattern[str], arguments: str) -> re.Match[str]:
    if match := pattern.fullmatch(arguments):
        return match
    raise _Unknown
