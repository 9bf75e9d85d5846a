"""Where the package keeps what C code builds against."""

import os

from . import _core


def _beside_core(folder: str) -> str:
    return os.path.join(os.path.dirname(_core.__file__), folder)


def get_include() -> str:
    """The folder that holds `onloan/extension.h` and the other C headers."""
    return _beside_core("include")


def get_cmake_dir() -> str:
    """The folder to give CMake as `onloan_DIR`, for `find_package(onloan)`."""
    return _beside_core("lib/cmake/onloan")
