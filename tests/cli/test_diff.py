import numpy as np
import pytest
from commands import featpipe, save
from signals import frames

from featpipe.io.formats.objects import write_matrix


def test_tables_in_different_orders_agree():
    save("a", x=frames(3, 2), y=[[np.nan, np.inf]], z=np.zeros((0, 0)))
    save("b", z=np.zeros((0, 0)), y=[[np.nan, np.inf]], x=frames(3, 2))
    assert featpipe("diff --tolerance=0 ark:a 'ark:cat b |'").stdout == b"0 of 3 entries differ\n"


@pytest.mark.parametrize("options", ["ark", "ark,s,cs"])
def test_each_kind_of_difference_is_reported(options):
    changed = np.zeros((600_000, 2))
    changed[[2, 599_997], 1] = 0.25, 0.5
    save("a", gone=[[1]], shape=[[1, 2]], value=np.zeros((600_000, 2)))
    save("b", new=[[1]], shape=[[1], [2]], value=changed, zed=[[1]])
    largest = "0.5 (0 against 0.5) at row 599997, column 1"
    assert featpipe(f"diff ark:a {options}:b", status=1).stdout.decode().splitlines() == [
        "gone: only in ark:a",
        "shape: shape 1 x 2 against 2 x 1",
        f"value: 2 values differ, by up to {largest}",
        f"new: only in {options}:b",
        f"zed: only in {options}:b",
        f"5 of 5 entries differ; the largest difference is {largest} of value",
    ]


@pytest.mark.parametrize(
    ("flags", "other", "status"),
    [
        ("", 100.5, 1),
        ("--tolerance=0.5", 100.5, 0),
        ("--relative-tolerance=0.01", 100.5, 0),
        ("--tolerance=1e30", np.nan, 1),
        ("--relative-tolerance=1", np.inf, 1),
    ],
)
def test_tolerance_sets_the_status_and_never_excuses_a_nan(flags, other, status):
    write_matrix("a.mat", np.float32([[100]]))
    write_matrix("b.mat", np.float32([[other]]))
    assert f"{status} of 1".encode() in featpipe(f"diff {flags} a.mat b.mat", status=status).stdout


def test_table_that_cannot_be_read_is_not_a_mere_difference():
    save("a", x=[[1]])
    assert "cut off" in featpipe("diff ark:a 'ark:cat a; printf y |'", status=255).stderr
