import os
from pathlib import Path

import numpy as np
import pytest
from commands import featpipe
from loading import assert_same, batches, chosen, files, in_memory, loaded, members, saved, slowly
from recordings import LAYOUTS, UNKNOWN, chunk, encoded, ramp, wav

from featpipe import native
from featpipe.io.audio.segments import SegmentRules
from featpipe.io.tables.reader import TableReader

USUAL_LAYOUTS = [
    "plain",
    "from ffmpeg's pipe",
    "from sox's pipe",
    "RIFF size too small",
    "chunks all around",
    "odd chunk",
]


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW"])
@pytest.mark.parametrize(("container", "channels"), [("WAV", 1), ("WAV", 2), ("WAVEX", 3)])
def test_wav_has_the_slow_paths_values(device, rng, container, channels, subtype):
    data = encoded(rng.uniform(-1, 1, (9001, channels)) ** 3, container, subtype)
    for channel in range(-1, channels):
        got = loaded(device, saved([data]), channel=channel, downmix=channel < 0)
        assert_same(got, [chosen(slowly(data), channel)])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_usual_layouts_are_read_and_none_is_misread(layout):
    (got,) = loaded("cpu", saved([LAYOUTS[layout](ramp(700))]))
    if layout in USUAL_LAYOUTS or got is not None:
        assert_same([got], [ramp(700)[:, 0]])


def test_a_mutated_wav_is_declined_unless_the_slow_path_reads_it_alike(rng):
    originals = [LAYOUTS[name](ramp(50)) for name in USUAL_LAYOUTS]
    originals += [encoded(ramp(50), "WAVEX", subtype) for subtype in ("PCM_24", "FLOAT", "ULAW")]
    mutants = []
    for original in originals * 150:
        data, at = bytearray(original), rng.integers(rng.choice([90, len(original)]))
        data[at : at + rng.choice([1, 1, 1, 0, 9999])] = rng.bytes(int(rng.choice([1, 1, 1, 0])))
        mutants.append(bytes(data))
    pairs = zip(mutants, loaded("cpu", in_memory(mutants), channel=0), strict=True)
    accepted = {data: samples for data, samples in pairs if samples is not None}
    assert 200 < len(accepted) < len(mutants) - 200
    assert_same(list(accepted.values()), [slowly(data)[:, 0] for data in accepted])


def test_what_needs_a_message_is_declined(device):
    good = wav(ramp(100))
    loud = [encoded(np.array([0, peak, 0]), "WAV", "FLOAT") for peak in (17.0, np.nan)]
    odd = [
        b"",
        b"text",
        good[:-2],
        good + b"\1" * 100,
        good + good,
        wav(ramp(30), sizes=(UNKNOWN, UNKNOWN)) * 2,
        wav(ramp(0)),
        wav(ramp(100, 2)),
        wav(ramp(201)),
        *loud,
    ]
    places = saved([*odd, good])
    os.mkfifo("fifo")
    places = files(["missing", ".", "fifo", "", "a\0b", "\udcff", *places.files])
    assert_same(loaded(device, places, max_samples=200), [None] * (len(places) - 1) + [ramp(100)[:, 0]])
    assert_same(loaded(device, saved([good]), channel=1), [None])
    assert_same(loaded(device, saved([wav(ramp(99)), good]), min_seconds=100 / 16000), [None, ramp(100)[:, 0]])


@pytest.mark.parametrize("encoding", [("WAV",), ("WAV", "PCM_24"), ("FLAC",), ("FLAC", "PCM_24"), ("MP3",), ("OGG",)])
def test_equal_channels_are_one_and_a_single_difference_is_declined(device, encoding):
    equal = ramp(9001).repeat(2, 1) // 2
    differing = equal.copy()
    differing[8000, 1] += 9000
    contents = [encoded(samples, *encoding) for samples in (ramp(333), equal, differing, equal, ramp(5000))]
    want = [slowly(data)[:, 0] for data in contents]
    assert_same(loaded(device, saved(contents)), [*want[:2], None, *want[3:]])


def test_a_batch_ends_where_the_room_the_rate_or_the_type_does(device):
    short, wide = wav(ramp(400)), encoded(ramp(400), "FLAC", "PCM_24")
    contents = [short, short, short, b"", wav(ramp(10), 8000), wide, wide, encoded(ramp(400), "FLAC"), short]
    assert list(map(len, batches(device, saved(contents), max_samples=1000))) == [2, 2, 1, 2, 2]


def test_formats_mix_in_a_batch(device):
    samples = [ramp(length) for length in (5001, 1, 4097, 333, 9000)]
    contents = [encoded(one, container) for one, container in zip(samples, ["WAV", "FLAC"] * 3, strict=False)]
    (batch,) = batches(device, in_memory([memoryview(data) for data in contents]))
    assert_same(batch, [one[:, 0] for one in samples])


def test_staging_memory_grows_to_hold_a_batch(device, rng):
    samples = rng.integers(-32768, 32768, 20000, np.int16)
    contents = [wav(ramp(700000)), encoded(samples, "FLAC"), wav(ramp(900000))]
    (batch,) = batches(device, saved(contents), max_samples=1 << 21)
    assert_same(batch, [ramp(700000)[:, 0], samples, ramp(900000)[:, 0]])


def test_archive_entries_and_members_are_read_in_place(device):
    values = [wav(ramp(100)), encoded(ramp(200), "FLAC"), wav(ramp(300), after=chunk(b"LIST", b"INFO"))]
    values += [wav(ramp(10), sizes=(0xFFFFFFFF, 0xFFFFFFFF))]
    Path("a").write_bytes(b"".join(b"key " + value for value in values))
    lengths = np.array(list(map(len, values)))
    offsets, want = (lengths + 4).cumsum() - lengths, [ramp(length)[:, 0] for length in (100, 200, 300, 10)]
    assert_same(loaded(device, members(["a"] * 4, offsets, lengths)), want)
    assert_same(loaded(device, members(["a"] * 4, offsets, np.full(4, -1))), [want[0], None, want[2], None])
    assert_same(
        loaded(device, members(["a"] * 2, np.array([offsets[3], 1 << 62]), lengths[3:].repeat(2) + 2)), [None] * 2
    )


@pytest.mark.parametrize("container", ["WAV", "FLAC"])
def test_segments_are_those_of_extract_segments(device, rng, container):
    Path("a").write_bytes(encoded(ramp(22051, 2), container, rate=11025))
    Path("wav.scp").write_text("a a\n")
    starts = rng.uniform(0, 2.1, 150).round(3)
    ends = np.where(rng.random(150) < 0.2, -1, starts + rng.choice([0.09, 0.1, 0.11, 0.4, 0.9], 150)).round(3)
    segments = list(zip(starts, ends, rng.integers(0, 3, 150), strict=True))
    Path("segments").write_text("".join(f"{n} a {a} {b} {c}\n" for n, (a, b, c) in enumerate(segments)))
    featpipe("extract-segments --max-overshoot=0.2 scp:wav.scp segments ark:cut.ark", status=None)
    with TableReader("ark:cut.ark", "audio") as reader:
        want = {int(entry.key): entry.open().read()[:, 0] for entry in reader}
    assert 40 < len(want) < 110
    got = loaded(device, files(["a"] * 150, segments), rules=SegmentRules(max_overshoot=0.2))
    assert_same(got, [want.get(number) for number in range(150)])


LOSSY = [("MP3", "MPEG_LAYER_III"), ("OGG", "VORBIS"), ("OGG", "OPUS")]


@pytest.mark.parametrize(("container", "subtype"), LOSSY)
@pytest.mark.parametrize(("channels", "channel"), [(1, -1), (2, 1), (2, -1)])
def test_lossy_formats_have_the_slow_paths_values(device, rng, container, subtype, channels, channel):
    data = encoded(rng.normal(0, 0.1, (20001, channels)), container, subtype)
    Path("a").write_bytes(data)
    places, want = (
        files(["a"] * 4, [(0, -1, -1), (0, -1, -1), (0.5, 1, -1), (0, -1, -1)]),
        chosen(slowly(data), channel),
    )
    part = want[8000:16000] if container == "MP3" else None
    assert_same(loaded(device, places, channel=channel, downmix=channel < 0), [want, want, part, want])


@pytest.mark.parametrize(("container", "subtype"), LOSSY)
def test_a_damaged_lossy_file_is_declined_unless_the_slow_path_reads_it_alike(rng, container, subtype):
    data = encoded(rng.normal(0, 0.1, 50000), container, subtype)
    variants = [data, data + data, data + bytes(9000), data + b"TAG".ljust(128), data[data.find(data[:2], 99) :]]
    variants += [data[: data.rfind(data[:2])], data[:-1]]
    for at in rng.integers(0, len(data), 8):
        variants += [data[:at], data[:at] + data[at + 700 :], data[:at] + bytes(50) + data[at + 50 :]]
    pairs = zip(variants, loaded("cpu", saved(variants)), strict=True)
    accepted = {variant: samples for variant, samples in pairs if samples is not None}
    assert data in accepted and len(accepted) < len(variants) - 8
    assert_same(list(accepted.values()), [slowly(variant)[:, 0] for variant in accepted])


def test_no_descriptor_is_left_open():
    places = saved([wav(ramp(100)), b"text", encoded(ramp(100), "FLAC")] * 3)
    before = len(os.listdir("/dev/fd"))
    loaded("cpu", places, max_samples=250)
    assert len(os.listdir("/dev/fd")) == before


def test_without_the_c_kernels_all_is_declined(monkeypatch):
    monkeypatch.setattr(native, "load", lambda: None)
    assert_same(loaded("reference", saved([wav(ramp(100))] * 2)), [None, None])
