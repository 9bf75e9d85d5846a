"""Runs a program in this process as `python` would, with its arrays and tensors on onloan."""

import atexit
import builtins
import os
import pkgutil
import runpy
import sys
from contextlib import nullcontext
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from . import memory, testing
from ._torch_allocator import take_tensors
from .testing._arrays import take_numpy_arrays

LINES_SHOWN = 10


def say(*lines: object) -> None:
    print("onloan:", "\n  ".join(map(str, lines)), file=sys.stderr)


def give_up(error: OSError) -> NoReturn:
    say(f"can't open {error.filename!r}: {error.strerror}")
    sys.exit(2)


class TorchWatcher:
    """A finder that finds nothing. torch imports more modules once its core has been loaded."""

    is_waiting = True

    def find_spec(self, *_: object, **__: object) -> None:
        torch = sys.modules.get("torch")
        if self.is_waiting and hasattr(torch, "_C") and hasattr(torch, "__version__"):
            self.is_waiting = False
            try:
                take_tensors([])
            except RuntimeError as refusal:
                say(f"going on without torch's tensors: {refusal}")


def record_until_exit(path: str) -> None:
    """The program's threads and exit handlers run after its last line."""
    path, process = os.path.abspath(path), os.getpid()
    try:
        Path(path).write_bytes(b"")
    except OSError as error:
        give_up(error)
    recording = memory.record().__enter__()

    @atexit.register
    def finish() -> None:
        if os.getpid() == process:
            recording.__exit__(None, None, None)
            recording.save(path)
            say(
                f"wrote {path}; at the peak, these held the most:",
                *recording.by_line()[:LINES_SHOWN],
            )


def run_as_main(program: list[str]) -> None:
    """runpy's public calls would take `__main__` away again from threads that still pickle."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    run_module = runpy._run_module_as_main  # type: ignore[attr-defined]  # what `python -m` calls
    if program[0] == "-m":
        sys.argv[:] = "-m", *program[2:]
        run_module(program[1])
        return
    sys.argv[:] = program
    path = os.path.abspath(program[0])
    first = slice(0 if sys.flags.safe_path else 1)
    if pkgutil.get_importer(path):  # a folder or a zip file
        sys.path[first] = [path]
        run_module("__main__", alter_argv=False)
        return
    sys.path[first] = [os.path.dirname(os.path.realpath(path))][first]
    try:
        source = Path(path).read_bytes()
    except OSError as error:
        give_up(error)
    vars(main).update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    exec(compile(source, path, "exec", dont_inherit=True), vars(main))


def run(program: list[str], limit: int | None, trace: str | None, debugs: bool) -> None:
    """`program` is what would follow `python`. Its exceptions and its exit pass through."""
    memory.set_limit(limit)
    take_numpy_arrays([], is_for_tests=False)
    sys.meta_path.insert(0, watcher := TorchWatcher())
    watcher.find_spec()
    if trace is not None:
        record_until_exit(trace)
    with testing.debug_allocator() if debugs else nullcontext():
        run_as_main(program)
