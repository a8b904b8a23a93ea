"""These need NVRTC, which is a wheel, but no GPU."""

import os

import pytest

from featpipe.backends.cuda.runtime import COMPILER_OPTIONS, FOLDER, source_of

ADDED_BY_CUPY = "--device-as-default-execution-space"  # NVRTC 13.0 refuses some lambdas without it.
REQUIRED = {"plp.cu": {"BANDS": 23, "ORDER": 12, "CEPS": 13, "USE_ENERGY": True, "C0_LAST": False}}
FILES = sorted(os.path.relpath(path, FOLDER) for path in FOLDER.parents[1].rglob("*.cu"))
VARIANTS = [(file, REQUIRED.get(file, {})) for file in FILES] + [
    ("first_pass.cu", {"WORK_IN_SHARED": False}),
    ("add_sounds.cu", {"SAMPLE": "int16_t", "BANK": "int16_t"}),
    ("convolve.cu", {"SAMPLE": "int16_t", "BANK": "int16_t"}),
    ("excerpt.cu", {"SAMPLE": "int16_t", "OUTPUT": "float", "ROUNDING": 0}),
    ("history.cu", {"SAMPLE": "int16_t"}),
    ("resample.cu", {"SAMPLE": "int16_t"}),
    ("transform.cu", {"ROWS": 3, "COLUMNS": 4, "OUT_DIM": 40, "VECTOR": 1}),
    ("spectral_any.cu", {"SAMPLE": "int16_t", "DITHER": False}),
    ("spectral_fast.cu", {"SAMPLE": "int16_t", "DITHER": False, "FRAME_LENGTH": 3}),
    ("spectral_fast.cu", {"FRAME_LANES": 10, "POINTS": 30, "FRAME_LENGTH": 600}),
]


@pytest.fixture(scope="module")
def nvrtc():
    pytest.importorskip("cupy")
    from cupy_backends.cuda.libs import nvrtc

    try:
        nvrtc.getVersion()
    except RuntimeError as error:
        pytest.skip(f"needs NVRTC: {error}")
    return nvrtc


@pytest.mark.parametrize("architecture", ["compute_75", "sm_90"])
@pytest.mark.parametrize(("file", "macros"), VARIANTS, ids=str)
def test_every_kernel_compiles(nvrtc, file, macros, architecture):
    program = nvrtc.createProgram(source_of(file, **macros), file, [], [])
    try:
        nvrtc.compileProgram(program, [*COMPILER_OPTIONS, ADDED_BY_CUPY, f"-arch={architecture}"])
        assert b".entry" in nvrtc.getPTX(program)
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    finally:
        nvrtc.destroyProgram(program)
