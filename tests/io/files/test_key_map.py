import os
import random
import sqlite3
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from featpipe.errors import OutputError
from featpipe.io import limits
from featpipe.io.files.key_map import KeyMap
from featpipe.io.files.spooled_list import SpooledList, in_order

KEYS = st.text("abé\udc80", max_size=2)
STEPS = st.tuples(st.sampled_from(["add", "add_many", "set", "setdefault", "get"]), st.lists(KEYS, max_size=6))


def numbered(count):
    return {f"speaker-{number:07}": number for number in range(count)}


def filled(values):
    keyed = KeyMap()
    assert all(keyed.add(key, value) for key, value in values.items())
    return keyed


@pytest.mark.parametrize("room", [0, 1000, 1 << 20])
@given(steps=st.lists(STEPS, min_size=8, max_size=30))
def test_a_map_behaves_as_a_dict_does(small_maps, monkeypatch, room, steps):
    small_maps(), monkeypatch.setattr(limits, "MAP_MEMORY_BYTES", room)
    keyed, model = KeyMap(), {}
    for value, (action, keys) in enumerate(steps):
        if action == "add_many":
            known = next((key for key in keys if key in model or model.update({key: value})), None)
            assert keyed.add_many(keys, [value] * len(keys)) == known
        for key in keys:
            if action == "add":
                assert keyed.add(key, value) == (key not in model)
                model.setdefault(key, value)
            elif action == "setdefault":
                assert keyed.setdefault(key, value) == model.setdefault(key, value)
            elif action == "set":
                keyed[key] = model[key] = value
        assert keyed.get_many(keys) == list(map(model.get, keys))
        assert [key in keyed for key in keys] == [key in model for key in keys]
    assert (len(keyed), list(keyed), list(keyed.pairs())) == (len(model), list(model), list(model.items()))
    with pytest.raises(KeyError):
        keyed["absent"]


def test_sorted_keys_that_are_asked_for_in_order_need_no_index(small_maps, monkeypatch):
    small_maps(), monkeypatch.delattr(sqlite3, "connect")
    assert filled(values := numbered(100)).get_many(list(values)) == list(values.values())


def test_memory_does_not_grow_with_the_keys(monkeypatch):
    monkeypatch.setattr(limits, "MAP_MEMORY_BYTES", 1 << 18)
    tracemalloc.start()
    keyed = KeyMap()
    for number in range(30_000):
        keyed.add(f"{number:0300}", number)
    found, peak = keyed[f"{20_000:0300}"], tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == 20_000 and peak < 3 << 20


def test_a_forked_process_and_its_parent_go_on_by_themselves(small_maps, monkeypatch):
    small_maps(), monkeypatch.setattr(limits, "PAGE_ITEMS", 50)
    keyed = filled(values := numbered(5000))
    assert keyed["speaker-0004000"] == 4000
    child = os.fork()
    try:
        own = {f"{bool(child)}-{number}": number for number in range(5000)}
        is_sound = keyed.add_many(list(own), list(own.values())) is None and keyed == values | own
    finally:
        if not child:
            os._exit(not locals().get("is_sound"))
    assert is_sound and os.waitpid(child, 0)[1] == 0


def test_an_interrupted_search_loses_no_key(small_maps, monkeypatch):
    small_maps()
    keyed, countdown = filled(values := numbered(100)), iter(range(50))
    with monkeypatch.context() as patch:
        patch.setattr("featpipe.io.files.key_map._bytes", lambda key: 1 // (49 - next(countdown)) * b"" + key.encode())
        with pytest.raises(ZeroDivisionError):
            keyed.get("speaker-0000090")
    assert [keyed.get(key) for key in reversed(values)] == list(reversed(values.values()))


def test_a_full_disk_says_what_to_set(small_maps, monkeypatch):
    connect = sqlite3.connect

    def cramped(*arguments, **options):
        (database := connect(*arguments, **options)).execute("PRAGMA max_page_count = 3")
        return database

    small_maps(), monkeypatch.setattr(sqlite3, "connect", cramped)
    with pytest.raises(OutputError, match="disk is full; set TMPDIR"):
        filled(numbered(2000)).get("absent")


@pytest.mark.parametrize("count", [0, 1, 2, 3, 4, 6, 50])
def test_a_list_gives_its_items_again_and_sorting_is_stable(small_maps, count):
    small_maps()
    items = [(random.Random(number).randrange(5), number) for number in range(count)][::-1]
    spooled = SpooledList(items)
    assert (len(spooled), list(spooled), list(spooled)) == (count, items, items)
    assert list(in_order(spooled, lambda item: item[0])) == sorted(items, key=lambda item: item[0])
