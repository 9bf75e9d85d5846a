"""examples/opencl_place on a real driver, in processes of their own: a place is never removed."""

import os
import sys
from pathlib import Path

import pytest
from extensions import build_example, run, with_path
from support import ROOT, needs_cuda_places, not_under_qemu

import onloan as ol


@pytest.fixture(scope="module")
def folder():
    if sys.platform != "linux":
        pytest.skip("these tests look for Linux's OpenCL driver")
    is_installed = Path("/usr/include/CL/cl.h").exists() and any(
        Path("/etc/OpenCL").glob("*/*.icd")
    )
    if not is_installed and not os.environ.get("ONLOAN_REQUIRE_PEERS"):
        pytest.skip("needs pocl-opencl-icd and ocl-icd-opencl-dev")
    return build_example("opencl_place")


def python(folder, *arguments):
    return run(sys.executable, *arguments, env=os.environ | with_path(folder))


@pytest.mark.uninstrumented
@not_under_qemu("is given no OpenCL driver")
def test_the_example(folder):
    output = python(folder, ROOT / "examples/opencl_place/main.py")
    assert output == "OpenCLPlace(0) [[0.0, 6.0], [2.0, 8.0], [4.0, 10.0]]\n24 bytes\n"


@pytest.mark.slow
@pytest.mark.uninstrumented
def test_the_kit_passes_it(folder):
    assert run(folder / "check") == "OpenCLPlace(0) conforms\n"


@pytest.mark.uninstrumented
@not_under_qemu("is given no OpenCL driver")
def test_all_that_a_registered_place_gets(folder):
    suite = Path(__file__).with_name("check_opencl.py")
    print(python(folder, "-m", "pytest", "-q", "-p", "no:cacheprovider", suite))


@needs_cuda_places
def test_device_places_by_name():
    assert ol.DevicePlace("CUDAPlace", 3) is ol.CUDAPlace(3)
    assert isinstance(ol.CUDAPlace(0), ol.DevicePlace)
    for arguments, words in [
        (["OpenCLPlace"], "no kind of place is named 'OpenCLPlace'"),
        (["CUDA"], "no kind of place"),
        (["CUDAPlace", 16], "no device 16"),
        (["CUDAPlace", -1], "no device -1"),
        (["CPUPlace"], "not a device"),
    ]:
        with pytest.raises(ValueError, match=words):
            ol.DevicePlace(*arguments)
