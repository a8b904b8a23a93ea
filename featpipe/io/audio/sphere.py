"""The header of a NIST SPHERE file, as on the LDC's discs."""

from featpipe.errors import DataError
from featpipe.io.audio.header import Header, read_header_bytes
from featpipe.io.audio.samples import Coding, check_format
from featpipe.io.files.input import Input

MARK = b"NIST"
_MAX_HEADER_BYTES = 1 << 20
_KINDS = {"pcm": "int", "ulaw": "ulaw", "mu-law": "ulaw", "alaw": "alaw"}
_ADVICE = "list it in wav.scp as a command: sph2pipe -f wav FILE |"


def read_sphere_header(source: Input) -> Header | None:
    """Leaves `source` at the first sample. None, with nothing consumed, if the samples are compressed with shorten."""
    size = source.peek(16)[8:].strip()
    if not size.isdigit() or not 16 <= int(size) <= _MAX_HEADER_BYTES:
        raise DataError("the SPHERE header does not state its size")
    text = source.peek(int(size))[16:].decode("latin-1").partition("end_head")[0]
    lines = (line.split(None, 2) for line in text.splitlines())  # A name, a type and a value
    fields = {words[0]: words[2].strip() for words in lines if len(words) == 3}

    name, byte_format = fields.get("sample_coding", "pcm"), fields.get("sample_byte_format", "01")
    if "shorten" in name:
        return None
    read_header_bytes(source, int(size))
    kind = _KINDS.get(name)
    width = _number(fields, "sample_n_bytes", 2 if kind == "int" else 1)
    if kind is None or not byte_format.isdigit() or not 1 <= width <= (4 if kind == "int" else 1):
        raise DataError(f"SPHERE samples of {width} bytes in the coding {name!r:.40} cannot be read; {_ADVICE}")
    channels, rate = _number(fields, "channel_count", 1), _number(fields, "sample_rate", 0)
    check_format(channels, rate)
    coding = Coding(kind, width, "<" if byte_format.startswith("0") else ">", channels, rate)
    return Header(coding, _number(fields, "sample_count", 0) * coding.block or None)


def _number(fields: dict[str, str], name: str, default: int) -> int:
    whole = fields.get(name, str(default)).partition(".")[0]
    if not (whole.isascii() and whole.isdigit() and len(whole) < 15):
        raise DataError(f"the SPHERE header is damaged: its {name} is not a number")
    return int(whole)
