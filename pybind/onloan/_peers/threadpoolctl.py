"""Lets threadpoolctl see and limit onloan's threads."""

import functools
import os
import sys
from typing import Any

from .. import _core


@functools.cache
def _add_controller(threadpoolctl: Any) -> None:
    class Controller(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = internal_api = "onloan"
        filename_prefixes = (os.path.basename(_core.__file__).lower(),)
        check_symbols = ("onloan_version",)  # other packages have a `_core` too

        def get_num_threads(self) -> int:
            return _core.get_num_threads()

        # Leaving any limit sets every library to the count that it had. That mustn't turn onloan's
        # default, which follows the thread's affinity, into a choice.
        def set_num_threads(self, num_threads: int) -> None:
            if num_threads != _core.get_num_threads():
                _core.reset_num_threads()
            if num_threads != _core.get_num_threads():
                _core.set_num_threads(min(max(num_threads, 1), 256))

        def get_version(self) -> str:
            return _core.__version__

    threadpoolctl.register(Controller)


def register() -> None:
    """Importing it here would cost time, and set environment variables."""
    if hasattr(module := sys.modules.get("threadpoolctl"), "register"):  # from 3.2
        _add_controller(module)
