import functools

import pytest

from featpipe import native


@pytest.fixture(params=[*native.instruction_sets(), pytest.param("cuda", marks=pytest.mark.gpu)])
def decoder(request, monkeypatch):
    """The device, for a test that runs at each vector width and on the GPU."""
    if request.param == "cuda":
        return "cuda"
    monkeypatch.setattr(native, "load", functools.partial(native.load, request.param))
    return "cpu"
