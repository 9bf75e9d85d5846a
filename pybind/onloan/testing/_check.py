"""Running the C program that loads allocator libraries."""

import os
from pathlib import Path
from typing import NoReturn

RUNNER = Path(__file__).with_name("_runner")


class InputError(Exception):
    """A library or a trace that can't be used."""


def locate(library: str) -> str:
    """A file of that name here comes first. Otherwise the dynamic loader searches for it."""
    if not library:
        raise InputError("a library's name can't be empty")
    return os.path.abspath(library) if os.path.exists(library) else library


def environment() -> dict[str, str]:
    """Allocators keep their thread caches in static TLS, of which dlopen gets little by default."""
    tunables = "glibc.rtld.optional_static_tls=262144", os.environ.get("GLIBC_TUNABLES")
    return os.environ | {"GLIBC_TUNABLES": ":".join(filter(None, tunables))}


def check(library: str, prefix: str, seed: int, deadline: float, only: list[str]) -> NoReturn:
    """Become the program, whose exit status is 1 if a check fails. 0 stands for a default."""
    name = os.path.basename(library)
    words = [str(RUNNER), "check", locate(library), prefix, name, str(seed), str(deadline), *only]
    os.execve(RUNNER, words, environment())
