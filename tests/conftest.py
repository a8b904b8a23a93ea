import os
import signal

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from featpipe import native
from featpipe.backends import NO_KERNELS, gpu_problem
from featpipe.common.cupy_loader import load_cupy

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure():
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:  # As after & in a script. Commands would inherit that.
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if os.environ.get("FEATPIPE_TEST_UNPOOLED"):  # For scripts/sanitize_cuda
        load_cupy().cuda.set_allocator(None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and gpu_problem():
        pytest.skip(f"needs a GPU: {gpu_problem()}")


@pytest.fixture(scope="session", params=["reference", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cpu" and native.load() is None:
        pytest.skip(NO_KERNELS)
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FEATPIPE_DEVICE", raising=False)
