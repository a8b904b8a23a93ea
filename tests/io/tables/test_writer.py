import os
import resource
import struct
from pathlib import Path

import numpy as np
import pytest
from recordings import ramp, wav
from signals import assert_close, frames

import featpipe as fp
from featpipe.backends import get_backend
from featpipe.errors import DataError, OptionError, OutputError
from featpipe.io.files.transaction import Outputs
from featpipe.io.formats.forms import Htk, Waveform
from featpipe.io.tables.writer import TableWriter

TABLE = {"a": frames(30, 5), "empty": frames(0, 5), "b/\udce9": frames(9, 5, seed=1)}
SINKS = {
    "binary": ("ark,scp:a.ark,a.scp", {}),
    "text": ("ark,t,scp:a.ark,a.scp", {}),
    "flushed": ("ark,f,scp:a.ark,a.scp", {}),
    "compressed": ("ark,scp:a.ark,a.scp", {"compression": 1}),
    "pipe": ("ark:| cat > a.ark", {}),
    "htk": ("ark:a.ark", {"kind": Htk(100000, 7)}),
    "npy": ("npy:.", {}),
}


def written(sink, write):
    """The files that `write(writer)` makes."""
    wspecifier, options = SINKS[sink]
    with Outputs() as outputs:
        write(TableWriter(wspecifier, outputs=outputs, **{"kind": "matrix"} | options))
    files = {path.name: path.read_bytes() for path in Path().iterdir()}
    for name in files:
        os.remove(name)
    return files


def one_by_one(writer):
    for key, matrix in TABLE.items():
        writer.write(key, matrix)


def as_a_batch(writer):
    writer.write_batch(writer.encode(list(TABLE), TABLE.values()))


def packed(writer, keys=tuple(TABLE), keep=None, copy=False):
    matrices = [TABLE.get(key, frames(4, 5)) for key in keys]
    rows, sizes = np.concatenate(matrices), np.array(list(map(len, matrices)))
    writer.write_batch(writer.encode_packed(get_backend("cpu"), list(keys), rows, sizes, keep, copy=copy))


def packed_and_copied(writer):
    packed(writer, copy=True)


def packed_with_one_left_out(writer):
    packed(writer, ["unwanted", *TABLE], np.array([False, True, True, True]))


def in_chunks_between_entries_that_fail(writer):
    def failing():
        yield frames(5000, 5)
        raise DataError("spoilt")

    for key, matrix in TABLE.items():
        writer.write_chunks(key, np.array_split(matrix, 4))
        with pytest.raises(DataError, match="spoilt"):
            writer.write_chunks("spoilt", failing())


@pytest.mark.parametrize(
    "write", [as_a_batch, packed, packed_and_copied, packed_with_one_left_out, in_chunks_between_entries_that_fail]
)
@pytest.mark.parametrize("sink", SINKS)
def test_every_way_of_writing_gives_the_same_bytes(sink, write):
    assert written(sink, write) == written(sink, one_by_one)


@pytest.mark.parametrize("wspecifier", ["ark:a.ark", "scp:places"])
def test_a_packed_matrix_that_cannot_be_compressed_is_left_out_with_its_reason(wspecifier):
    Path("places").write_text("a a.mat\nb b.mat\n")
    with Outputs() as outputs:
        writer = TableWriter(wspecifier, "matrix", outputs, compression=1)
        batch = writer.encode_packed(get_backend("cpu"), ["a", "b"], np.float32([[np.nan], [1]]), np.array([1, 1]))
    assert batch.keys == ["b"] and list(batch.problems) == [0] and "NaN" in batch.problems[0]


@pytest.mark.parametrize("in_chunks", [False, True])
@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_a_waveform_is_16_bit_unless_that_would_clip_and_has_one_axis_in_npy(in_chunks, shape):
    waves = {"soft": np.float32([0, 0.5, -1, 0.25]), "loud": np.float32([0, 0.3, 0.1, -1.5])}
    with Outputs() as outputs:
        for writer in (TableWriter(name, Waveform(8000), outputs) for name in ("ark:a.ark", "npy:out")):
            for key, wave in waves.items():
                value = wave.reshape(shape)
                writer.write_chunks(key, np.split(value, 2)) if in_chunks else writer.write(key, value)
    table = dict(fp.read_table("ark:a.ark", "audio"))
    assert (table["soft"][0].tolist(), table["soft"][1]) == ([0, 16384, -32768, 8192], 8000)
    assert_close(table["loud"][0], waves["loud"], atol=0)
    for key, wave in waves.items():
        assert_close(np.load(f"out/{key}.npy"), wave, atol=0)


@pytest.mark.parametrize("wspecifier", ["ark:a.ark,a.scp", "scp:absent.scp", "scp:feats.scp"])
def test_a_wspecifier_that_was_meant_to_be_ark_scp_gets_a_hint(wspecifier):
    Path("feats.scp").write_text("a feats.ark:2\n")
    with pytest.raises(fp.FeatpipeError, match="ark,scp:"):
        TableWriter(wspecifier, "matrix", Outputs())


def test_an_archive_and_its_scp_are_laid_out_as_kaldi_s():
    matrices = np.ones((1, 2), np.float32), np.ones((0, 2), np.float32)
    files = written("binary", lambda writer: writer.write_batch(writer.encode(["a", "bb"], matrices)))
    assert files["a.ark"] == b"a \0BFM " + struct.pack("<bibi2f", 4, 1, 4, 2, 1, 1) + b"bb \0BFM \4\0\0\0\0\4\0\0\0\0"
    assert files["a.scp"] == b"a a.ark:2\nbb a.ark:28\n"


def test_an_htk_entry_is_big_endian():
    files = written("htk", lambda writer: writer.write("a", [[1, 2]]))
    assert files["a.ark"] == b"a " + struct.pack(">iihH2f", 1, 100000, 8, 7, 1, 2)


def test_with_f_an_entry_can_be_read_as_soon_as_it_is_written():
    with fp.write_table("ark,scp,f:a.ark,a.scp") as table:
        table["a"] = TABLE["a"]
        assert_close(dict(fp.read_table("scp:a.scp"))["a"], TABLE["a"], atol=0)


def test_npy_files_stay_inside_their_folder():
    with fp.write_table("npy:out") as table:
        table["../a"], table["/b"], table[".."] = TABLE["a"], TABLE["empty"], np.eye(2)
    assert (os.listdir(), sorted(os.listdir("out"))) == (["out"], ["%2Fb.npy", "..%2Fa.npy", "...npy"])
    assert_close(np.load("out/..%2Fa.npy"), TABLE["a"], atol=0)
    assert (np.load("out/%2Fb.npy").shape, np.load("out/...npy").dtype) == ((0, 5), np.float64)


def test_a_repeated_key_does_not_overwrite_an_npy_file_and_the_failure_leaves_no_folder():
    with pytest.raises(OptionError, match=r"a\.npy would be written twice"), fp.write_table("npy:out") as table:
        table["a"] = table["a"] = TABLE["a"]
    assert os.listdir() == []


def test_npy_files_that_are_new_replaced_linked_or_long_named_all_appear_together():
    os.mkdir("out")
    for name in "out/old.npy", "out/.killed.npy.partial", "out/.stopped.npy.resume":
        Path(name).write_text("earlier")
    os.chmod("out/old.npy", 0o600)
    os.symlink("../elsewhere.npy", "out/linked.npy")
    table = {
        key: frames(3, 2, seed=n) for n, key in enumerate(["new", "old", "killed", "stopped", "linked", "é" * 120])
    }
    with Outputs() as outputs:
        writer = TableWriter("npy:out", "matrix", outputs)
        writer.write_batch(writer.encode(list(table), table.values()))
        assert {name for name in os.listdir("out") if name[0] != "."} == {"old.npy", "linked.npy"}
    assert sorted(os.listdir("out")) == sorted(f"{key}.npy" for key in table)
    for key, matrix in table.items():
        assert_close(np.load(f"out/{key}.npy"), matrix, atol=0)
    assert os.path.islink("out/linked.npy") and os.stat("out/old.npy").st_mode & 0o777 == 0o600


def test_a_job_whose_hidden_npy_file_another_has_taken_publishes_nothing():
    with pytest.raises(OutputError, match="another job"), fp.write_table("npy:out") as table:
        table["a"] = table["b"] = frames(3, 2)
        with fp.write_table("npy:out") as other:
            other["b"] = frames(4, 2)
    assert os.listdir("out") == ["b.npy"] and len(np.load("out/b.npy")) == 4


def test_a_full_disk_leaves_no_npy_file():
    earlier = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OutputError, match=r"b\.npy"), fp.write_table("npy:out") as table:
        table["a"] = frames(3, 2)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, earlier[1]))
        try:
            table["b"] = np.zeros((1 << 20, 1))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, earlier)
    assert os.listdir() == []


def test_an_scp_alone_says_where_each_key_goes():
    Path("places").write_text("a a b.mat\nc | cat > c.mat\n")
    with fp.write_table("scp,p:places") as table:
        table["a"] = table["unlisted"] = table["c"] = np.zeros((0, 0), np.float32)
    assert Path("a b.mat").read_bytes() == Path("c.mat").read_bytes() == b"\0BFM \4\0\0\0\0\4\0\0\0\0"
    with pytest.raises(OutputError, match="where to write unlisted"), fp.write_table("scp:places") as table:
        table["unlisted"] = TABLE["a"]


@pytest.mark.parametrize("key", ["", "two words", "line\nbreak", "nul\0", "k" * 5000, "\ud800", 7])
def test_a_key_that_could_not_be_read_back_is_refused(key):
    with pytest.raises(DataError, match="cannot be a key"), fp.write_table("ark:a.ark") as table:
        table[key] = TABLE["a"]


@pytest.mark.parametrize("options", ["ark", "ark,t"])
@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("int", 1.5),
        ("int", 1 << 40),
        ("ints", [1, 2.5]),
        ("ints", np.ones((2, 2), int)),
        ("float", np.ones(3)),
        ("float", None),
        ("token", 3),
        ("tokens", "word"),
    ],
)
def test_a_value_that_would_come_back_changed_is_refused(options, kind, value):
    with pytest.raises(DataError, match=r"^a: "), fp.write_table(f"{options}:a.ark", kind) as table:
        table["a"] = value


def test_a_refused_value_leaves_the_table_usable():
    with fp.write_table("ark:a.ark", compress=True) as table:
        with pytest.raises(DataError, match=r"bad: .*NaN"):
            table["bad"] = np.full((2, 2), np.nan)
        table["good"] = TABLE["a"]
    assert [key for key, _ in fp.read_table("ark:a.ark")] == ["good"]


def test_audio_is_rounded_to_16_bits_and_never_clipped():
    with fp.write_table("ark:a.ark", "audio") as table:
        table["stereo"] = ramp(9, 2), 8000
        table["loud"] = np.array([0.6 / 32768, -1, 1]), 16000
        with pytest.raises(DataError, match="louder: samples that reach 2 would be clipped"):
            table["louder"] = np.array([0, 2.0]), 16000
    loud = wav(np.array([1, -32768, 32767]))
    assert Path("a.ark").read_bytes() == b"stereo " + wav(ramp(9, 2), 8000) + b"loud " + loud


@pytest.mark.parametrize(
    ("wspecifier", "kind", "compression"),
    [("npy:out", "matrix", 1), ("npy:out", "audio", None), ("ark,t:a", "audio", None), ("ark:a", "matrix", 8)],
)
def test_a_form_that_does_not_exist_is_refused_before_anything_is_made(wspecifier, kind, compression):
    with pytest.raises(OptionError):
        TableWriter(wspecifier, kind, Outputs(), compression=compression)
    assert os.listdir() == []


@pytest.mark.parametrize(
    "samples",
    [
        np.array([-32768, 0, 16384], np.int16),
        np.array([-(2**31), 0, 2**30], np.int32),
        np.array([0, 128, 192], np.uint8),
        np.array([-1, 0, 0.5]),
    ],
    ids=lambda samples: str(samples.dtype),
)
def test_samples_are_written_at_their_types_full_scale(samples):
    with fp.write_table("ark:a.ark", "audio") as table:
        table["a"] = samples, 8000
    [(_, (written, _))] = fp.read_table("ark:a.ark", "audio")
    assert written.tolist() == [-32768, 0, 16384]


@pytest.mark.parametrize("key", ["", "two words", "nul\0", "\x7f", "\ud800", "x" * 4097, 7], ids=range(7))
def test_an_illegal_key_in_a_batch_is_named(key):
    with pytest.raises(DataError, match="cannot be a key"), Outputs() as outputs:
        packed(TableWriter("ark:out", "matrix", outputs), ["a", key, "b"])
