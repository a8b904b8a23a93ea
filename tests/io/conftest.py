import functools

import pytest

from featpipe import native


@pytest.fixture(params=["numpy", *native.instruction_sets()])
def codec(request, monkeypatch):
    """Each build of the C codecs, and their NumPy twins."""
    kernels = None if request.param == "numpy" else native.load(request.param)
    monkeypatch.setattr(native, "load", lambda: kernels)


@pytest.fixture(params=["ark:{}", "ark:cat {} |"], ids=["file", "pipe"])
def archive(request):
    """The rspecifier of an archive."""
    return request.param.format


@pytest.fixture(params=[*native.instruction_sets(), pytest.param("cuda", marks=pytest.mark.gpu)])
def decoder(request, monkeypatch):
    """The device, for a test that runs at each vector width and on the GPU."""
    if request.param == "cuda":
        return "cuda"
    monkeypatch.setattr(native, "load", functools.partial(native.load, request.param))
    return "cpu"
