"""Runs a program in this process as `python` would, with its arrays and tensors on onloan."""

import atexit
import builtins
import os
import pkgutil
import runpy
import sys
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from tempfile import TemporaryFile
from types import ModuleType
from typing import NoReturn

from . import memory, testing
from ._torch_allocator import TorchWatcher
from .testing._arrays import take_numpy_arrays

LINES_SHOWN = 10


def say(*lines: object) -> None:
    print("onloan:", "\n  ".join(map(str, lines)), file=sys.stderr)


def give_up(error: OSError) -> NoReturn:
    say(f"can't open {error.filename!r}: {error.strerror}")
    sys.exit(2)


def record_until_exit(path: str) -> None:
    """The program's threads and exit handlers run after its last line."""
    path, process = os.path.abspath(path), os.getpid()
    try:
        # So that a wrong path is refused now, and an earlier trace is kept until there is another.
        with open(path, "ab") if os.path.exists(path) else TemporaryFile(dir=os.path.dirname(path)):
            pass
    except OSError as error:
        error.filename = path
        give_up(error)
    recording = memory.record().__enter__()

    @atexit.register
    def finish() -> None:
        if os.getpid() == process:
            recording.__exit__(None, None, None)
            recording.save(path)
            lines = recording.by_line()[:LINES_SHOWN]
            say(f"wrote {path}" + "; at the peak, these held the most:" * bool(lines), *lines)


def debug_until_exit() -> None:
    process, scope = os.getpid(), testing.debug_allocator()
    scope.__enter__()

    @atexit.register
    def finish() -> None:
        try:
            if os.getpid() == process:
                scope.__exit__(None, None, None)
        except AssertionError as errors:
            say(errors)
            for stream in sys.stdout, sys.stderr:
                with suppress(OSError, ValueError):  # the program may have closed it
                    stream.flush()
            os._exit(1)  # an exit handler has no other way to set the status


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
    if program[0] != "-m":
        try:
            os.stat(program[0])
        except OSError as error:
            give_up(error)
    memory.set_limit(limit)
    take_numpy_arrays([], is_for_tests=False)
    TorchWatcher([], lambda refusal: say(f"going on without torch's tensors: {refusal}"))
    if debugs:
        debug_until_exit()
    if trace is not None:
        record_until_exit(trace)
    run_as_main(program)
