"""What these tools do beyond the recordings of Kaldi's in test_like_kaldi.py."""

from pathlib import Path

import numpy as np
import pytest
from commands import featpipe, save
from signals import assert_close, frames

from featpipe import read_table, write_table
from featpipe.io.formats.objects import write_matrix


@pytest.mark.parametrize("shift", [-100, -30, -29, -9, -1, 0, 1, 8, 29, 30, 100])
def test_a_shift_repeats_the_first_or_the_last_frame(shift):
    save("in", u=(x := frames(30, 2)))
    featpipe(f"shift-feats --shift={shift} ark:in ark:out")
    assert_close(dict(read_table("ark:out"))["u"], x[(np.arange(30) - shift).clip(0, 29)], atol=0)


@pytest.mark.parametrize("a_columns", [3, 4])
@pytest.mark.parametrize("b_columns", [5, 6])
def test_a_composed_transform_does_what_its_two_parts_do(rng, a_columns, b_columns):
    save("feats", u=rng.normal(size=(7, 5)))
    save("a", u=rng.normal(size=(2, a_columns)), stranger=np.eye(3))
    save("b", ann=rng.normal(size=(3, b_columns)))
    Path("utt2spk").write_text("u ann\n")
    flags = f"--utt2spk=ark:utt2spk --b-is-affine={'true' if b_columns == 6 else 'false'}"
    assert "skipped stranger" in featpipe(f"compose-transforms {flags} ark:a ark:b ark:both").stderr
    featpipe("transform-feats ark:both ark:feats ark:once")
    featpipe("transform-feats --utt2spk=ark:utt2spk ark:b ark:feats ark:half")
    featpipe("transform-feats ark:a ark:half ark:twice")
    assert_close(dict(read_table("ark:once"))["u"], dict(read_table("ark:twice"))["u"], atol=1e-5)


@pytest.mark.parametrize("source", ["ark:in", "'ark:cat in |'", "scp:list"])
@pytest.mark.parametrize("table_is_a", [False, True])
def test_transforms_of_mixed_shapes_and_types_are_each_composed_with_a_single_one(rng, source, table_is_a):
    table = {f"u{'x' * (n % 3)}{n}": np.float32(rng.normal(size=(3 + n // 12, 4))) for n in range(20)}
    table["ux7"], table["u9"] = np.float64(table["ux7"]), np.zeros((0, 0), np.float32)
    with write_table("ark,scp:in,list") as writer:
        for key, matrix in table.items():
            writer[key] = matrix
    write_matrix("single", single := np.float32(rng.normal(size=(3, 4))))
    done = featpipe(f"compose-transforms {f'{source} single' if table_is_a else f'single {source}'} ark:out")
    written = dict(read_table("ark:out"))
    assert list(written) == [key for key in table if key != "u9"]
    assert "skipped u9" in done.stderr
    for key, got in written.items():
        a, b = (table[key], single) if table_is_a else (single, table[key])
        assert_close(got, np.hstack([a[:, : len(b)] @ b, a[:, len(b) :]]), atol=1e-5)


def test_the_similarity_counts_every_frame_and_takes_zeros_for_alike():
    save("a", u=[[1, 0, 2]], v=[[1, 0, 2]])
    save("b", u=[[1, 0, 2]], v=[[-1, 0, 0]])
    assert "each column is 0 1 0.666667\n" in featpipe("compare-feats ark:a ark:b", status=1).stderr
    featpipe("compare-feats --threshold=0.55 ark:a ark:b")
    featpipe("compare-feats --threshold=1 ark:a ark:a")


def test_other_lengths_or_a_nan_never_pass_for_similar():
    save("a", u=[[1]], v=[[1]])
    save("longer", u=[[1]], v=[[1], [1]])
    save("nan", u=[[1]], v=[[np.nan]])
    assert "v: it has 1 frames" in featpipe("compare-feats ark:a ark:longer", status=255).stderr
    featpipe("compare-feats ark:a ark:nan", status=1)
