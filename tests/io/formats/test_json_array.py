import json
import tracemalloc

import pytest

from featpipe.io.formats.json_array import array_items


def lines_of(text):
    return filter(None, map(str.strip, text.splitlines()))


@pytest.mark.parametrize("indent", [None, 0, 2])
@pytest.mark.parametrize("count", [0, 1, 3000])
def test_the_items_are_those_of_the_whole(indent, count):
    items = [{"path": f"],[{number}", "more": [number / 7, None, {"a": []}]} for number in range(count)]
    items += [list(range(50_000)), 12345, "text"] if count > 1 else []
    assert list(array_items(lines_of(json.dumps(items, indent=indent)))) == items


@pytest.mark.parametrize(
    "text", ["[", "[1", "[1,", "[1,]", "[1 2]", "[,1]", '[{"a":\n1', '["a\nb"]', "[1]\n[2]", "[]x"]
)
def test_what_is_not_one_whole_array_is_refused(text):
    with pytest.raises(json.JSONDecodeError):
        list(array_items(lines_of(text)))


def test_the_array_is_never_held_whole():
    lines = ["[", *['{"audio_filepath": "%s"},' % ("x" * 200)] * 20_000, "0]"]
    tracemalloc.start()
    count, peak = sum(1 for _ in array_items(iter(lines))), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 20_001 and peak < 1 << 19
