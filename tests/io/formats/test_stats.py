from pathlib import Path

import numpy as np
import pytest
from signals import assert_close, frames, stats_of

from featpipe import read_cmvn_state, read_stats
from featpipe.errors import DataError
from featpipe.io.formats.cmvn_state import write_cmvn_state
from featpipe.io.formats.stats import FORMATS, check_stats, write_stats

STATS = stats_of(frames(50, 4))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", ["stats", "cat stats |"])
def test_each_format_is_told_by_its_content(format, name):
    write_stats("stats", STATS, format=format)
    assert_close(read_stats(name), STATS / 50 if format == "funasr" else STATS, atol=0, rtol=1e-14)


@pytest.mark.parametrize("format", ["kaldi", "wenet", "funasr"])
def test_statistics_saved_on_windows_are_the_same(format):
    write_stats("stats", STATS, format=format, binary=False)
    Path("saved").write_bytes(b"\xef\xbb\xbf\r\n" + Path("stats").read_bytes().replace(b"\n", b"\r\n").rstrip())
    assert_close(read_stats("saved"), read_stats("stats"), atol=0)


def test_numpy_files_are_read_as_espnet_reads_them():
    np.savez_compressed("a.npz", count=50, sum=np.float32(STATS[0, :-1]), sum_square=np.float32(STATS[1, :-1]))
    np.save("a.npy", np.asfortranarray(STATS))
    for name in ("a.npz", "a.npy"):
        assert_close(read_stats(Path(name)), STATS, atol=0, rtol=1e-7)


def test_pickled_arrays_are_never_loaded():
    np.savez("a.npz", count=1, sum=np.array([{}]), sum_square=[1])
    with pytest.raises(DataError, match=r"a\.npz"):
        read_stats("a.npz")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"mean_stat": [1]}', "var_stat"),
        ('{"mean_stat": [1], "var_stat": [1, 2], "frame_num": 1}', "one length"),
        ('{"mean_stat": ["x"], "var_stat": [1], "frame_num": 1}', "other than numbers"),
        ("<Nnet> <AddShift> [ 1 ]", "Rescale"),
        ("<Nnet> <AddShift> [ 1 ] <Rescale> [ 0 ]", "scale above 0"),
        ("speaker [ 1 1\n 1 0 ]", "matrix-sum"),
        ("[ 1 2 3 ]", "shape 2 x"),
        ("", "ends"),
    ],
)
def test_bad_file_is_refused_by_name(text, message):
    Path("prior").write_text(text)
    with pytest.raises(DataError, match=f"prior.*{message}"):
        read_stats("prior")


@pytest.mark.parametrize(
    ("place", "value", "message"), [((0, 4), 0, "count"), ((0, 1), np.nan, "NaN"), ((1, 0), -1, "negative")]
)
def test_unusable_values_are_refused(place, value, message):
    stats = STATS.copy()
    stats[place] = value
    with pytest.raises(DataError, match=message):
        check_stats(stats, "prior")


@pytest.mark.parametrize("binary", [True, False])
def test_cmvn_state_comes_back(binary):
    write_cmvn_state("state", STATS, 2 * STATS, None, binary=binary)
    speaker, overall, frozen = read_cmvn_state("state")
    assert_close([speaker, overall], [STATS, 2 * STATS], atol=0)
    assert frozen is None


def test_funasrs_json_has_other_names_than_wenets():
    Path("cmvn.json").write_text('{"mean_stats": [1, 2], "var_stats": [3, 4], "total_frames": 5}')
    assert read_stats("cmvn.json").tolist() == [[1, 2, 5], [3, 4, 0]]
