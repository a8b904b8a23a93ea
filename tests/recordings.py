"""Audio files as programs write them, built byte by byte."""

import io
import struct
import types

import numpy as np
import soundfile

UNKNOWN = 0xFFFFFFFF


def ramp(length, channels=1):
    """Int16 samples in which any shift or swap shows."""
    period = np.arange(min(length * channels, 65521)) * 7919 % 65521 - 32760
    return np.resize(period.astype(np.int16), (length, channels))


def chunk(name, body, *, size=None, order="<", padded=True):
    padding = b"\0" * (padded and len(body) % 2)
    return name + struct.pack(order + "I", len(body) if size is None else size) + body + padding


def wav(samples, rate=16000, *, before=b"", between=b"", after=b"", sizes=(None, None), order="<", mark=b"RIFF"):
    """`sizes` replaces the true sizes of the whole and of the samples."""
    channels = 1 if samples.ndim == 1 else samples.shape[1]
    fields = struct.pack(order + "HHIIHH", 1, channels, rate, 2 * channels * rate, 2 * channels, 16)
    data = chunk(b"data", samples.astype(order + "i2").tobytes(), size=sizes[1], order=order)
    body = b"WAVE" + before + chunk(b"fmt ", fields, order=order) + between + data + after
    return chunk(mark, body, size=sizes[0], order=order, padded=False)


def rf64(samples, after=b""):
    sizes = struct.pack("<QQQI", 72 + samples.nbytes + len(after), samples.nbytes, len(samples), 0)
    return wav(samples, before=chunk(b"ds64", sizes), after=after, sizes=(UNKNOWN, UNKNOWN), mark=b"RF64")


def sphere(samples, order="<", **changes):
    fields = {"channel_count": samples.shape[1], "sample_count": len(samples), "sample_rate": 16000}
    fields |= {"sample_n_bytes": 2, "sample_byte_format": "01" if order == "<" else "10"} | changes
    lines = [f"{k} -i {v}" if isinstance(v, int) else f"{k} -s{len(v)} {v}" for k, v in fields.items() if v is not None]
    header = "\n".join(["NIST_1A", "   1024", *lines, "end_head\n"])
    return header.encode().ljust(1024) + samples.astype(order + "i2").tobytes()


def encoded(samples, container, subtype=None, endian=None, rate=16000):
    """As libsndfile writes them."""
    file = io.BytesIO()
    soundfile.write(file, samples / 32768 if samples.dtype == np.int16 else samples, rate, subtype, endian, container)
    return file.getvalue()


def muxed(samples, container, codec, *, rate=16000, times=None, other_tracks=(), video=False, to_pipe=False, **options):
    """As FFmpeg writes them. `times` are when the equal parts of `samples` start, and `options` the container's."""
    import av

    content = io.BytesIO()
    with av.open(
        types.SimpleNamespace(write=content.write) if to_pipe else content, "w", container, container_options=options
    ) as file:
        pictures = file.add_stream("mpeg4", 5, width=16, height=16) if video else None
        settings = {"format": "s16p"} if codec in ("alac", "wavpack") else {"bit_rate": max(32000, 2 * rate)}
        tracks = [track.reshape(len(track), -1) for track in (samples, *other_tracks) if track is not None]
        layouts = [{1: "mono", 2: "stereo", 6: "5.1", 8: "7.1"}[track.shape[1]] for track in tracks]
        streams = [file.add_stream(codec, rate, layout=layout, **settings) for layout in layouts]
        for stream, track, layout in zip(streams, tracks, layouts, strict=True):
            frame = av.AudioFrame.from_ndarray(track.reshape(1, -1), "s16", layout)
            frame.sample_rate, frame.pts = rate, 0
            for packet in stream.encode(frame) + stream.encode():
                part = min(max(0, packet.pts * len(times) // len(track)), len(times) - 1) if times else 0
                shift = round(times[part] * rate) - part * len(track) // len(times) if times else 0
                packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                file.mux(packet)
        if pictures:
            black = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
            file.mux([packet for frame in [black] * 25 + [None] for packet in pictures.encode(frame)])
    return content.getvalue()


def flac_that_states(length, samples):
    content = bytearray(encoded(samples, "FLAC"))
    content[21:26] = (content[21] >> 4 << 36 | length).to_bytes(5, "big")
    return bytes(content)


TAGS = chunk(b"LIST", b"INFO" + chunk(b"ICMT", b"data and fmt are words. " * 40))
LAYOUTS = {
    "plain": wav,
    "sizes of zero": lambda s: wav(s, sizes=(0, 0)),
    "sizes never filled in": lambda s: wav(s, sizes=(36, 0)),
    "from ffmpeg's pipe": lambda s: wav(s, between=TAGS, sizes=(UNKNOWN, UNKNOWN)),
    "from sox's pipe": lambda s: wav(s, sizes=(0x7FFFF024, 0x7FFFF000)),
    "from arecord's pipe": lambda s: wav(s, sizes=(0x80000024, 0x80000000)),
    "RIFF size too small": lambda s: wav(s, sizes=(s.nbytes, None)),
    "RIFF size too large": lambda s: wav(s, sizes=(s.nbytes + 5000, None)),
    "chunks all around": lambda s: wav(s, before=chunk(b"JUNK", bytes(28)), between=TAGS, after=TAGS),
    "odd chunk": lambda s: wav(s, before=chunk(b"bext", bytes(603))),
    "odd chunk without padding": lambda s: wav(s, between=chunk(b"note", b"odd", padded=False)),
    "ID3 tag at the end": lambda s: wav(s) + b"TAG" + b"a title".ljust(125),
    "zeros at the end": lambda s: wav(s) + bytes(300),
    "RIFX": lambda s: wav(s, order=">", mark=b"RIFX"),
    "RF64": lambda s: rf64(s, after=TAGS),
    "SPHERE": sphere,
    "big-endian SPHERE": lambda s: sphere(s, ">", sample_coding="pcm"),
    "SPHERE without a count": lambda s: sphere(s, sample_count=None),
}
