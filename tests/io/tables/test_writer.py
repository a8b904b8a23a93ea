import os
import struct
from operator import methodcaller
from pathlib import Path

import numpy as np
import pytest
from recordings import ramp, wav
from signals import assert_close, frames

import featpipe as fp
from featpipe.errors import DataError, FeatpipeWarning, OptionError, OutputError
from featpipe.io import limits
from featpipe.io.files.transaction import Outputs
from featpipe.io.formats.forms import Htk
from featpipe.io.formats.objects import open_object, write_matrix
from featpipe.io.rows import ArrayRows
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
    writer.write_batch(list(TABLE), np.concatenate(list(TABLE.values())), np.array([30, 0, 9]))


def in_pieces_between_aborted_entries(writer):
    for key, matrix in TABLE.items():
        writer.begin(key, 5, np.float32)
        for piece in np.array_split(matrix, 4):
            writer.append(piece)
        writer.commit()
        writer.begin("spoilt", 5, np.float32)
        writer.append(frames(5000, 5))
        writer.abort()


def from_rows(writer):
    for key, matrix in TABLE.items():
        writer.write_rows(key, ArrayRows(matrix))


@pytest.mark.parametrize("write", [as_a_batch, in_pieces_between_aborted_entries, from_rows])
@pytest.mark.parametrize("sink", SINKS)
def test_every_way_of_writing_gives_the_same_bytes(monkeypatch, sink, write):
    expected = written(sink, one_by_one)
    monkeypatch.setattr(limits, "PIECE_BYTES", 200)
    monkeypatch.setattr(limits, "SPOOL_MEMORY_BYTES", 400)
    assert written(sink, write) == expected


@pytest.mark.parametrize("refused", [False, True])
@pytest.mark.parametrize("sink", SINKS)
def test_entries_copied_within_the_kernel_have_the_same_bytes(monkeypatch, tmp_path_factory, sink, refused):
    matrix, source = frames(3000, 5), tmp_path_factory.mktemp("source") / "a.mat"
    write_matrix(str(source), matrix)
    if refused:  # As for an output that the shell opened with >>
        monkeypatch.setattr(os, "sendfile", lambda *_: os.close(-1))
    for cut, part in {"": matrix, "[7:2000]": matrix[7:2001], "[:,1:3]": matrix[:, 1:4]}.items():
        copied = written(sink, methodcaller("write_rows", "a", open_object(f"{source}{cut}", "matrix")))
        assert copied == written(sink, methodcaller("write", "a", part))


def test_a_source_that_shrinks_while_it_is_copied_fails_the_table():
    write_matrix("a.mat", frames(3000, 5))
    rows = open_object("a.mat", "matrix")
    os.truncate("a.mat", 20000)
    with pytest.raises(OutputError, match="became shorter"):
        written("binary", methodcaller("write_rows", "a", rows))


@pytest.mark.parametrize("wspecifier", ["ark:a.ark,a.scp", "scp:absent.scp", "scp:feats.scp"])
def test_a_wspecifier_that_was_meant_to_be_ark_scp_gets_a_hint(wspecifier):
    Path("feats.scp").write_text("a feats.ark:2\n")
    with pytest.raises(fp.FeatpipeError, match="ark,scp:"):
        TableWriter(wspecifier, "matrix", Outputs())


def test_an_archive_and_its_scp_are_laid_out_as_kaldi_s():
    files = written("binary", lambda writer: writer.write_batch(["a", "bb"], np.ones((1, 2), np.float32), [1, 0]))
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


def test_a_refused_value_leaves_the_table_usable():
    with fp.write_table("ark:a.ark", compress=True) as table:
        with pytest.raises(DataError, match=r"bad: .*NaN"):
            table["bad"] = np.full((2, 2), np.nan)
        table["good"] = TABLE["a"]
    assert [key for key, _ in fp.read_table("ark:a.ark")] == ["good"]


def test_audio_is_rounded_and_clipped_to_16_bits():
    with pytest.warns(FeatpipeWarning, match="loud: 1 samples"), fp.write_table("ark:a.ark", "audio") as table:
        table["stereo"] = ramp(9, 2), 8000
        table["loud"] = np.array([0.6 / 32768, -1, 1, 2]), 16000
    loud = wav(np.array([1, -32768, 32767, 32767]))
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
        TableWriter("ark:out", "matrix", outputs).write_batch(["a", key, "b"], np.ones((3, 2), np.float32), [1, 1, 1])
