"""A machine that runs out of something is no fault of the entry that was being read, which must not be skipped."""

import contextlib
import errno
import os
import resource
from pathlib import Path

import pytest
from recordings import encoded, ramp, wav

import featpipe as fp
from featpipe.errors import ResourceError


@contextlib.contextmanager
def spare_descriptors(count):
    limits, held = resource.getrlimit(resource.RLIMIT_NOFILE), []
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(map(int, os.listdir("/dev/fd"))) + 20, limits[1]))
    try:
        with contextlib.suppress(OSError):
            while True:
                held.append(os.open(os.devnull, os.O_RDONLY))
        for _ in range(count):
            os.close(held.pop())
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        for descriptor in held:
            os.close(descriptor)


@pytest.mark.parametrize("place", ["a.wav", "a.flac", "a.ogg", "a.ark:2", "cat a.wav |", "cat a.flac |"])
def test_with_any_number_of_descriptors_a_recording_is_read_or_the_error_is_fatal(place):
    samples = ramp(700)
    contents = {"wav": wav(samples), "ark": b"a " + wav(samples), "flac": encoded(samples, "FLAC")}
    for suffix, content in (contents | {"ogg": encoded(samples, "OGG")}).items():
        Path(f"a.{suffix}").write_bytes(content)
    Path("wav.scp").write_text(f"a {place}\n")

    def lengths():
        return [len(wave) for _, (wave, _) in fp.read_table("scp,p:wav.scp", "audio")]

    outcomes = [lengths()]  # This also makes the late imports.
    for count in range(9):
        try:
            with spare_descriptors(count):
                outcomes.append(lengths())
        except ResourceError as error:
            assert "ulimit -n" in str(error)
            outcomes.append(None)
    assert outcomes[1] is None and outcomes[-1] == [700]
    assert all(outcome in (None, [700]) for outcome in outcomes)


@pytest.mark.parametrize("number", [errno.ENFILE, errno.ENOMEM])
@pytest.mark.parametrize(
    ("call", "place"), [("os.preadv", "a.wav"), ("os.readv", "cat a.wav |"), ("os.pipe", "true |")]
)
def test_a_system_call_that_lacks_memory_or_files_is_fatal(monkeypatch, number, call, place):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    Path("a.wav").write_bytes(wav(ramp(700)))
    Path("wav.scp").write_text(f"a {place}\n")
    monkeypatch.setattr(call, fail)
    with pytest.raises(ResourceError, match=os.strerror(number)):
        list(fp.read_table("scp,p:wav.scp", "audio"))
