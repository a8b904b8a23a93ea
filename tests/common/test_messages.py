import pytest

from featpipe import FeatpipeWarning
from featpipe.common import messages


def test_a_library_warns_in_pythons_way_and_logs_nothing(capfd):
    with pytest.warns(FeatpipeWarning, match="trouble"):
        messages.warn("trouble")
    messages.log("progress")
    assert capfd.readouterr() == ("", "")


def test_a_command_counts_a_repeated_warning(capfd):
    with messages.speaking_as("tool"):
        for number in range(100):
            messages.warn(f"stereo {number}", topic="stereo")
    lines = capfd.readouterr().err.splitlines()
    assert lines[:-1] == [f"WARNING (tool): stereo {number}" for number in range(messages.MAX_REPEATS)]
    assert "100 times in all" in lines[-1]


def test_only_so_many_topics_are_counted_and_the_others_are_all_shown(capfd):
    with messages.speaking_as("tool"):
        for topic in ["a", *map(str, range(20_000)), *"ab" * 20]:
            messages.warn(topic, topic=topic)
    lines = capfd.readouterr().err.splitlines()
    assert [lines.count(f"WARNING (tool): {topic}") for topic in "ab"] == [messages.MAX_REPEATS, 20]


def test_a_key_comes_out_as_its_bytes_and_a_huge_message_is_shortened(capfdbinary):
    messages.error(b"caf\xe9".decode(errors="surrogateescape") + "x" * 10**6 + "end")
    line = capfdbinary.readouterr().err
    assert line.startswith(b"ERROR (featpipe): caf\xe9x") and line.endswith(b"end\n") and len(line) < 2100


def test_commands_that_overlap_and_end_out_of_order_leave_a_library_behind():
    first, second = messages.speaking_as("first"), messages.speaking_as("second")
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    with pytest.warns(FeatpipeWarning, match="trouble"):
        messages.warn("trouble")
