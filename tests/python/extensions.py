"""Builds C code against the package under test, each piece once per run."""

import atexit
import functools
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest
from support import IS_WINDOWS, IS_WINE, ROOT

import onloan as ol

PROBE = Path(__file__).with_name("probe")
LIBRARY = f"-L{Path(ol.get_cmake_dir()).parents[1]}", "-lonloan", "-lm"
SUFFIX = ".pyd" if IS_WINDOWS else ".so"  # of a module, and good for any shared library


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@functools.cache
def scratch():
    folder, process = tempfile.mkdtemp(prefix="onloan-tests-"), os.getpid()
    # Windows can't delete a library that is loaded.
    atexit.register(lambda: os.getpid() == process and shutil.rmtree(folder, IS_WINDOWS))
    return Path(folder)


def compiler(language="c"):
    """The command, from CC or CXX. On Windows, set them to `python-zig cc` and `python-zig c++`."""
    name, default = ("CC", "cc") if language == "c" else ("CXX", "c++")
    return shlex.split(f"{os.environ.get(name, default)} {os.environ.get('CFLAGS', '')}")


def run_compiler(*arguments, language="c", include=None):
    """The compiler with every warning as an error, and onloan's and Python's headers."""
    standard = "c11" if language == "c" else "c++11"
    flags = f"-std={standard} -Wall -Wextra -Wpedantic -Werror -fPIC -pthread".split()
    headers = f"-I{include or ol.get_include()}", "-isystem", sysconfig.get_path("include")
    flags += ["-Wno-unused-command-line-argument"] * IS_WINDOWS  # zig adds some of its own
    if IS_WINDOWS and "-shared" in arguments:
        python = Path(sys.base_prefix, "libs", f"python{sysconfig.get_config_var('VERSION')}.lib")
        arguments = *arguments, python, "-Wl,--export-all-symbols"
    # A preloaded sanitizer would slow the compiler many times over.
    plain = os.environ | {"LD_PRELOAD": ""}
    return run(*compiler(language), *flags, *headers, *arguments, env=plain)


def load_module(path):
    specification = importlib.util.spec_from_file_location(path.name.split(".")[0], path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


@functools.cache
def probe():
    """The extension in probe/, of one C and one C++ file, which lets Python make C calls."""
    run_compiler(
        "-c", PROBE / "work.cpp", "-fno-exceptions", "-o", scratch() / "work.o", language="c++"
    )
    path = scratch() / f"probe{SUFFIX}"
    run_compiler("-shared", PROBE / "probe.c", scratch() / "work.o", "-o", path)
    return load_module(path)


def with_probe():
    """The environment in which another interpreter can import the probe."""
    return with_path(Path(probe().__file__).parent)


def with_path(folder):
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")]))}


@functools.cache
def build_example(name):
    """Builds the CMake project in examples/`name`, and returns the folder with the results."""
    if IS_WINE:
        pytest.skip("CMake can't drive a compiler under Wine")
    folder = scratch() / name
    packages = f"-Donloan_DIR={ol.get_cmake_dir()}", f"-DPython_EXECUTABLE={sys.executable}"
    run("cmake", "-S", ROOT / "examples" / name, "-B", folder, *packages)
    run("cmake", "--build", folder)
    return folder
