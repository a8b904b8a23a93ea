import json
import tracemalloc

import pytest

from featpipe.io.formats.json_array import array_items


def lines_of(text):
    return iter(text.splitlines())


@pytest.mark.parametrize("indent", [None, 0, 2])
@pytest.mark.parametrize("count", [0, 1, 3000])
def test_the_items_are_those_of_the_whole(indent, count):
    items = [{"path": f"],[{number}", "more": [number / 7, None, {"a": []}]} for number in range(count)]
    items += [list(range(50_000)), *range(10**9, 10**9 + 20_000), "text" * 50_000] if count > 1 else []
    assert list(array_items(lines_of(json.dumps(items, indent=indent)))) == items


@pytest.mark.parametrize(
    "text", ["[", "[1", "[1,", "[1,]", "[1 2]", "[,1]", '[{"a":\n1', '["a\nb"]', "[1]\n[2]", "[]x"]
)
def test_what_is_not_one_whole_array_is_refused(text):
    with pytest.raises(ValueError, match=r"Expecting|Extra data|Invalid control"):
        list(array_items(lines_of(text)))


@pytest.mark.parametrize("indent", [None, 0])
def test_an_item_past_the_limit_is_refused(monkeypatch, indent):
    monkeypatch.setattr("featpipe.io.limits.MAX_JSON_CHARACTERS", 200_000)
    items = array_items(lines_of(json.dumps([[0] * 60_000, [0] * 200_000], indent=indent)))
    assert len(next(items)) == 60_000
    with pytest.raises(ValueError, match="past the limit of 200000 characters"):
        next(items)


def test_the_array_is_never_held_whole():
    lines = ["[", *['{"audio_filepath": "%s"},' % ("x" * 200)] * 20_000, "0]"]
    tracemalloc.start()
    count, peak = sum(1 for _ in array_items(iter(lines))), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 20_001 and peak < 1 << 19
