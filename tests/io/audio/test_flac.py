import io
from pathlib import Path

import numpy as np
import pytest
import soundfile
from flac_encoder import bits, flac, flac_parts, frame_header, packed, stream_header, varied_samples, with_crc16
from loading import assert_same, chosen, files, in_memory, loaded, saved
from recordings import encoded, ramp

SPEECH = Path(__file__).parents[3] / "scripts" / "sample.flac"


def at_kaldi_scale(samples, depth):
    if depth <= 16:
        return (samples << 16 - depth).astype(np.int16)
    return samples.astype(np.float32) * np.float32(2.0 ** (16 - depth))


def by_libsndfile(data):
    with soundfile.SoundFile(io.BytesIO(data)) as file:
        samples = file.read(dtype="int32", always_2d=True)
        return at_kaldi_scale(samples >> 8, 24) if file.subtype == "PCM_24" else at_kaldi_scale(samples >> 16, 16)


def random_stream(rng, channels, depth, **flags):
    block_size = int(rng.choice([16, 17, 192, 256, 333, 576]))
    samples = varied_samples(int(rng.integers(1, 11 * min(block_size, 130))), channels, depth, rng)
    flags = {"varies": rng.random() < 0.3, "states_length": rng.random() < 0.7} | flags
    return flac(samples, rng, depth=depth, block_size=block_size, **flags), at_kaldi_scale(samples, depth)


@pytest.mark.parametrize("depth", [8, 16, 24])
def test_the_tests_encoder_writes_what_libsndfile_reads(rng, depth):
    for channels in [1, 2, 2, 2, 3]:
        data, want = random_stream(rng, channels, depth, states_length=True)
        np.testing.assert_array_equal(by_libsndfile(data), want, strict=True)


@pytest.mark.parametrize("depth", [4, 8, 12, 16, 17, 20, 24, 32])
@pytest.mark.parametrize("channels", [1, 2, 5])
def test_every_coding_gives_back_its_samples(decoder, rng, channels, depth):
    streams, samples = zip(*(random_stream(rng, channels, depth) for _ in range(8 // channels)), strict=True)
    for channel in range(-(depth <= 24), channels):
        got = loaded(decoder, in_memory(streams), channel=channel, downmix=channel < 0)
        assert_same(got, [chosen(one, channel) for one in samples])


@pytest.mark.parametrize("block_size", [4608, 16384, 65535])
def test_large_blocks(decoder, rng, block_size):
    samples = varied_samples(block_size + 1, 1, 16, rng)
    assert_same(loaded(decoder, saved([flac(samples, rng, block_size=block_size)])), [samples[:, 0].astype(np.int16)])


@pytest.mark.parametrize("level", [0, 0.6, 1])
@pytest.mark.parametrize("subtype", ["PCM_S8", "PCM_16", "PCM_24"])
def test_speech_is_as_libsndfile_decodes_it(decoder, subtype, level):
    speech, file = soundfile.read(SPEECH, frames=45000)[0], io.BytesIO()
    stereo = np.stack([speech, 0.8 * speech + 0.1 * speech[::-1]], 1)
    soundfile.write(file, stereo, 44100, subtype, format="FLAC", compression_level=level)
    assert_same(loaded(decoder, saved([file.getvalue()]), channel=1), [by_libsndfile(file.getvalue())[:, 1]])


def test_tags_and_metadata_are_passed_over(device, rng):
    samples = ramp(500)
    header, *frames = flac_parts(samples, rng)
    body, picture = b"".join(frames), b"\x86" + (70000).to_bytes(3) + (b"".join(frames) * 99)[:70000].ljust(70000)
    variants = [
        b"ID3\3\0\0\0\0\x10\0" + bytes(2048) + header + body,
        header[:4] + b"\0" + header[5:] + b"\1\0\0\3" + bytes(3) + picture + body,
        header + body + b"TAG" + b"a title".ljust(125),
    ]
    assert_same(loaded(device, saved(variants)), [samples[:, 0]] * 3)


def test_samples_that_look_like_the_next_header_are_samples(decoder, rng):
    headers = [frame_header(number, 64, 16000, 16, 0, False, rng) for number in range(3)]
    bodies = [(header * 128)[:64].ljust(128, b"x") for header in headers[1:]]
    frames = [with_crc16(header + b"\2" + body) for header, body in zip(headers, bodies, strict=False)]
    got = loaded(decoder, saved([stream_header(128, 1, 16000, 16, 64) + b"".join(frames)]))
    assert_same(got, [np.frombuffer(b"".join(bodies), ">i2").astype(np.int16)])


@pytest.mark.parametrize("settings", [{}, {"varies": True}, {"states_length": False}], ids=str)
def test_segments_in_any_order_are_cut_to_the_sample(decoder, rng, settings):
    samples = varied_samples(24000, 1, 16, rng)
    samples[3000:15000] = 0  # So that a sample's place in the file is far from proportional
    Path("a").write_bytes(flac(samples, rng, rate=1000, block_size=64, **settings))
    firsts = [0, 23800, *rng.integers(0, 23800, 40), *range(0, 23800, 1400)]
    got = loaded(decoder, files(["a"] * len(firsts), [(first / 1000, first / 1000 + 0.2, -1) for first in firsts]))
    assert_same(got, [samples[first : first + 200, 0].astype(np.int16) for first in firsts])


def test_a_segment_needs_only_its_own_frames(device):
    samples = ramp(400000)
    data = bytearray(encoded(samples, "FLAC"))
    data[len(data) // 2] ^= 1
    Path("a").write_bytes(data)
    got = loaded(device, files(["a"] * 3, [(20, 21, -1), (11, 14, -1), (1, 2, -1)]), max_samples=50000)
    assert_same(got, [samples[320000:336000, 0], None, samples[16000:32000, 0]])


def test_any_flipped_bit_or_cut_in_the_frames_is_declined(device, rng):
    header, *frames = flac_parts(varied_samples(400, 1, 16, rng), rng)
    body = np.frombuffer(b"".join(frames), np.uint8)
    flipped = [body ^ np.uint8(1 << rng.integers(8)) * (np.arange(len(body)) == at) for at in range(len(body))]
    damaged = [*map(bytes, flipped), *(bytes(body[:at]) for at in range(len(body)))]
    damaged += [frames[0] + frames[2], b"".join([*frames, frames[-1]]), bytes(body) + bytes(2)]
    got = loaded(device, in_memory([header + one for one in [bytes(body), *damaged]]))
    assert [samples is not None for samples in got] == [True] + [False] * len(damaged)


@pytest.mark.parametrize("stated", [192, 383, 385, 1 << 19])
def test_a_stated_length_that_the_frames_contradict_is_declined(device, rng, stated):
    frames = flac_parts(ramp(384), rng)[1:]
    assert_same(loaded(device, saved([stream_header(stated, 1, 16000, 16, 192) + b"".join(frames)])), [None])


FIXED_0, FIXED_1, LPC_1 = bits(8, 7) + "0", bits(9, 7) + "0", bits(32, 7) + "0" + bits(0, 16)
ZEROS = bits(0, 10) + "1" * 15  # A residual of 15 of them
MALFORMED = {
    "reserved type": bits(2, 7) + "0" + bits(0, 16),
    "all bits wasted": bits(0, 7) + "1" + "0" * 15 + "1",
    "reserved precision": LPC_1 + "1111" + bits(0, 5) + bits(0, 16) + ZEROS,
    "negative shift": LPC_1 + "0000" + bits(-1, 5) + "0" + ZEROS,
    "reserved residual coding": FIXED_0 + "10" + bits(0, 10) + "1" * 16,
    "partitions of half a sample": FIXED_0 + "00" + bits(5, 4) + "00001" * 32,
    "too few values": FIXED_0 + ZEROS,
    "too many bytes": FIXED_0 + ZEROS + "1" * 17,
    "endless zeros": FIXED_0 + "0" * 900,
    "a sample out of range": FIXED_1 + bits(32767, 16) + bits(0, 10) + "001" * 15,
}


def test_a_malformed_frame_with_the_right_crc_costs_only_its_utterance(decoder, rng):
    def stream(body):
        frame = with_crc16(frame_header(0, 16, 16000, 16, 0, False, rng) + packed(body))
        return stream_header(16, 1, 16000, 16, 16) + frame

    contents, want = [], []
    for number, body in enumerate(MALFORMED.values()):
        contents += [stream(body), stream(FIXED_1 + bits(number, 16) + ZEROS)]
        want += [None, np.full(16, number, np.int16)]
    assert_same(loaded(decoder, in_memory(contents)), want)


def test_mutated_frames_with_the_right_crc_are_declined_or_as_libsndfile_decodes_them(decoder, rng):
    mutants = []
    for _ in range(15):
        header, frame = flac_parts(varied_samples(64, 1, 16, rng), rng, block_size=64)
        for _ in range(20):
            body = bytearray(frame[:-2])
            body[rng.integers(6, len(body))] ^= 1 << rng.integers(8)
            mutants.append(header + with_crc16(bytes(body)))
    pairs = zip(mutants, loaded(decoder, in_memory(mutants)), strict=True)
    accepted = {data: samples for data, samples in pairs if samples is not None}
    assert 20 < len(accepted) < len(mutants) - 20
    assert_same(list(accepted.values()), [by_libsndfile(data)[:, 0] for data in accepted])
