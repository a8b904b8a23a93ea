from pathlib import Path

import numpy as np
import pytest
from commands import featpipe

from featpipe import write_table

image = pytest.importorskip("matplotlib.image")


@pytest.fixture(autouse=True)
def table(in_empty_folder):
    ramp = np.linspace(0, 1, 9000, dtype=np.float32)[:, None].repeat(3, 1)
    with write_table("ark:a.ark") as table:
        table["rising"], table["falling$_$"], table["empty"] = ramp, ramp[::-1], ramp[:0]


@pytest.mark.parametrize(("flags", "sign"), [("", 1), ("'--key=falling$_$' --start=10 --duration=20", -1)])
def test_picture_shows_the_chosen_utterance_over_time(flags, sign):
    featpipe(f"plot {flags} ark:a.ark a.png")
    pixels = image.imread("a.png").sum(2)
    line = pixels[len(pixels) // 2]
    assert sign * (line[len(line) * 3 // 4] - line[len(line) // 4]) > 0.5


def test_a_wide_matrix_is_drawn_from_its_first_column_to_its_last():
    with write_table("ark:wide.ark") as table:
        table["u"] = np.linspace(0, 1, 5000, dtype=np.float32)[None].repeat(3, 0)
    featpipe("plot ark:wide.ark a.png")
    line = image.imread("a.png").sum(2)[:, 500]
    assert line[len(line) // 3] - line[len(line) * 2 // 3] > 0.3


def test_tables_stand_one_above_another():
    featpipe("plot ark:a.ark one.png")
    featpipe("plot --titles=before,after ark:a.ark a.ark:7 two.png")
    one, two = image.imread("one.png").shape, image.imread("two.png").shape
    assert two[0] > 1.5 * one[0] and two[1] == one[1]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("--key=absent ark:a.ark a.png", 255, "no entry for absent"),
        ("--key=empty ark:a.ark a.png", 255, "nothing to draw"),
        ("ark:a.ark a.ark", 1, "names the picture"),
    ],
)
def test_mistake_is_explained_and_writes_nothing(words, status, message):
    assert message in featpipe(f"plot {words}", status=status).stderr
    assert list(Path().iterdir()) == [Path("a.ark")]
