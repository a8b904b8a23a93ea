import contextlib
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from neural import gru_weights

from featpipe import ops
from featpipe.backends import backend_for, get_backend
from featpipe.backends.cuda import driver
from featpipe.backends.cuda.backend import CudaBackend
from featpipe.common.arrays import Origin
from featpipe.common.cupy_loader import load_cupy
from featpipe.errors import DeviceError

# No NVRTC that CuPy supports compiles for this architecture, just as CUDA 13 does not for a V100.
WITH_AN_OLD_CARD = """
import cupy, numpy, featpipe as fp
from featpipe.cli.app import run_command
cupy.cuda.compiler._get_arch = lambda: "35"
run_command(["info"])
pool = fp.Pipeline([fp.Fbank()], device="auto").pool(1024)
print("a large pool gave", len(pool.push([0], fp.Ragged(numpy.ones(400, "i2"), [0, 400])).data), "frame")
"""


@pytest.mark.gpu
@pytest.mark.parametrize("size", [752, 768, 784])
def test_static_shared_memory_counts_toward_the_limit_of_a_launch(rng, size):
    """With 768 units, the states of a block's 8 streams take exactly 48 KiB."""
    x, weights = rng.standard_normal((1000, 2, 3)), gru_weights(rng, 3, size)
    ours, expected = ops.gru(x, weights, device="cuda")[0], ops.gru(x[::333], weights, device="reference")[0]
    np.testing.assert_allclose(ours[::333], expected, rtol=0, atol=3e-6)


@pytest.mark.gpu
@pytest.mark.parametrize("size", [1, 65536, 65537, 131072, 131073, 3 << 20])
def test_bytes_come_back_from_the_card_whatever_their_size_and_memory(rng, size):
    backend, values = get_backend("cuda"), rng.integers(256, size=size, dtype=np.uint8)
    rooms = (
        np.empty(size, np.uint8),
        backend.transfer_buffer(size, np.uint8),
        backend.staging_buffer(size + 8)[8:][:size],
    )
    assert [driver.is_pinned(room.ctypes.data) for room in rooms] == [False, True, True]
    for room in rooms:
        room[:] = values
        on_card = backend.upload(room)
        assert np.array_equal(backend.download(on_card), values)
        room[:] = 0
        assert np.array_equal(backend.download(on_card, room), values)


@pytest.mark.gpu
def test_cuda_means_cupys_current_gpu():
    cuda = load_cupy().cuda
    for index in range(cuda.runtime.getDeviceCount()):
        with cuda.Device(index):
            assert get_backend("cuda").index == index
            assert backend_for("cuda", Origin(gpu=0)).index == 0


def test_cuda_means_pytorchs_current_gpu(monkeypatch):
    rank = SimpleNamespace(cuda=SimpleNamespace(is_initialized=lambda: True, current_device=lambda: 73))
    monkeypatch.setattr(pytest.importorskip("cupy").cuda.runtime, "getDeviceCount", lambda: 0)
    monkeypatch.setitem(sys.modules, "torch", rank)
    for device, data_on, chosen in ("cuda", None, 73), ("cuda:71", None, 71), ("cuda", 70, 70):
        with pytest.raises(DeviceError, match=f"no GPU cuda:{chosen}"):
            backend_for(device, Origin(gpu=data_on))


@pytest.mark.gpu
def test_a_gpu_that_nvrtc_cannot_compile_for_is_neither_said_to_work_nor_chosen():
    output = subprocess.check_output([sys.executable, "-c", WITH_AN_OLD_CARD], text=True)
    assert "cuda       missing: CUDA cannot compile for this GPU" in output
    assert "a large pool gave 1 frame" in output


def test_the_owner_of_a_v100_is_told_to_install_cuda_12(monkeypatch):
    class V100(contextlib.nullcontext):
        compute_capability = "70"

    def refuse(*_):
        raise RuntimeError("nvrtc: error: invalid value for --gpu-architecture (-arch)\n")

    cupy = pytest.importorskip("cupy")
    monkeypatch.setattr(cupy.cuda, "Device", V100)
    monkeypatch.setattr(cupy.cuda, "runtime", SimpleNamespace(getDeviceCount=lambda: 1, free=lambda pointer: None))
    monkeypatch.setattr(cupy, "RawKernel", refuse)
    with pytest.raises(DeviceError, match=r"capability 7\.0 .*gpu-architecture.*cuda12 in place of cuda13"):
        CudaBackend(0)
