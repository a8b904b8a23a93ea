"""Saying what a file is, once no decoder has taken it. But for `holds_files`, these guesses only explain a failure."""

import re

from featpipe.io.files.lines import quoted
from featpipe.io.tables.specifiers import named_as_raw

HEAD_BYTES = 1024
_BARE = "bare samples need --raw"

_AUDIO = {
    rb"fLaC": "FLAC",
    rb"OggS": "Ogg",
    rb"FORM....AIF": "AIFF",
    rb"RIF[FX]": "WAV",
    rb"ID3": "MP3 or AAC",
    rb"\.snd|riff|caff|Creative Voice|Extended Instr|MATLAB|PVF1": "audio",
}
_MEDIA = {
    rb"....(ftyp|moov|mdat)": "MP4 or M4A",
    rb"\x1aE\xdf\xa3": "WebM or Matroska",
    rb"0&\xb2u": "WMA",
    rb"#!AMR": "AMR",
    rb"FLV\x01": "Flash video",
    rb"RIFF....AVI ": "AVI",
    rb"NIST_1A.*shorten": "SPHERE with shorten, which sph2pipe -f wav also decodes",
}
_KALDI_VALUE = rb"(\0B[FDC<\x04]|\s*\[\s)"
_NOT_AUDIO = {
    rb"\Z": "it is empty",
    rb"([!-~]+ )?" + _KALDI_VALUE: "it holds features or other Kaldi data",
    rb"[!-~]+ (RIFF....WAVE|AUDIO)": "it is an archive of recordings; read it with ark:, or give the offset of one",
    rb"\x93NUMPY|NPY[\x01-\x08]": "it is a NumPy array, which has no sample rate; save the samples as WAV or FLAC",
    rb"RIFF": "it is a RIFF file, but not WAVE audio",
    rb"\x1f\x8b\x08": "it is compressed with gzip; list it in wav.scp as a command: gunzip -c FILE |",
    rb"BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd": "it is compressed with bzip2, xz or zstd; decompress it",
    rb"version https://git-lfs": "it is a Git LFS pointer; fetch the file with git lfs pull",
    rb"#EXTM3U|ffconcat |\[playlist\]": "it is a playlist, and those are never followed; list its files instead",
}
_HOLD_FILES = {
    rb"PK\x03\x04": "it is a zip archive; give it as the input, with a name that ends in .zip",
    rb"Rar!\x1a\x07|7z\xbc\xaf\x27\x1c": "it is a RAR or 7-Zip archive; unpack it",
    rb".{257}ustar": "it is a tar archive; give it as the input, with a name that ends in .tar",
    rb"PAR1\x15": "it is a Parquet file; give it as the input, with a name that ends in .parquet",
    rb"ARROW1|\xff{4}..\0\0\x10\0\0\0": "it is an Arrow file; give it as the input, with a name that ends in .arrow",
    rb"SQLite format 3|\x89HDF\r\n": "it is a database; save its recordings as files",
}
_TEXT = rb"[\t\n\r -~]+\Z"


def holds_files(head: bytes) -> str | None:
    """What a file is, if it holds others. A decoder would find the MP3 clips in it, and take them for one recording."""
    return _first(_HOLD_FILES, head)


def what_else(head: bytes) -> str | None:
    """What a file that starts with `head` is, if it is plainly not audio."""
    if _first(_MEDIA, head) or (_first(_AUDIO, head) and not head.startswith(b"RIFF")) or head[8:12] == b"WAVE":
        return None
    text = f"it is text that starts with {quoted(head)}" if re.match(_TEXT, head) else None
    return holds_files(head) or _first(_NOT_AUDIO, head) or text


def why_undecoded(head: bytes, name: str) -> str:
    """The message for a file that starts with `head`."""
    if format := _first(_MEDIA, head):
        return f"this is {format}, but it is damaged or cut off, or has no audio that FFmpeg decodes"
    if head and named_as_raw(name):
        return f"it has no audio header; {_BARE}"
    if reason := what_else(head):
        return f"expected audio, but {reason}"
    if format := _first(_AUDIO, head):
        return f"this {format} file is damaged or cut off, or has an unknown codec"
    return f"this is not audio in a known format; {_BARE}"


def _first(patterns: dict[bytes, str], head: bytes) -> str | None:
    return next((text for pattern, text in patterns.items() if re.match(pattern, head, re.DOTALL)), None)
