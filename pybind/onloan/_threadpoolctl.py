"""Lets threadpoolctl see and limit onloan's threads, whichever of the two is imported first."""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from . import _core


def _add_controller(threadpoolctl: Any) -> None:
    if not hasattr(threadpoolctl, "register"):  # before 3.2
        return

    class Controller(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = internal_api = "onloan"
        filename_prefixes = (os.path.basename(_core.__file__).lower(),)
        check_symbols = ("onloan_version",)  # other packages have a `_core` too

        def get_num_threads(self) -> int:
            return _core.get_num_threads()

        def set_num_threads(self, num_threads: int) -> None:
            _core.set_num_threads(min(max(num_threads, 1), 256))

        def get_version(self) -> str:
            return _core.__version__

    threadpoolctl.register(Controller)


class _Finder:
    """Waits for the import, since making it here would cost time and set environment variables."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name) if name == "threadpoolctl" else None
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        execute = spec.loader.exec_module

        def execute_and_register(module: ModuleType) -> None:
            execute(module)
            _add_controller(module)

        spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec  # type: ignore[no-any-return]


def register() -> None:
    if (module := sys.modules.get("threadpoolctl")) is not None:
        _add_controller(module)
    else:
        sys.meta_path.insert(0, _Finder())
