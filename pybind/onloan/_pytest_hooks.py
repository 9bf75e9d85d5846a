"""The part of the pytest plugin that is loaded once a marker or `--onloan-debug` is used."""

import os
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, ExitStack

import pytest

from . import _core, testing

__tracebackhide__ = True

Wrapper = Generator[None, object, object]


def _within(scopes: list[Callable[[], AbstractContextManager[None]]]) -> Wrapper:
    """Runs a phase of a test. If only a scope fails, its message is shown without a traceback."""
    has_returned = False
    try:
        with ExitStack() as stack:
            for scope in scopes:
                stack.enter_context(scope())
            result = yield
            has_returned = True
        return result
    except AssertionError as error:
        if not has_returned:
            raise
        raise pytest.fail.Exception(str(error), pytrace=False) from None


class Markers:
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Wrapper:
        scopes = {"no_leaks": testing.no_leaks, "no_copies": testing.no_copies}
        return (
            yield from _within([scopes[name] for name in scopes if item.get_closest_marker(name)])
        )


class DebugRun:
    """One debug scope for the whole run, and inner ones that tie each error to a test."""

    def __init__(self, config: pytest.Config) -> None:
        # What a test writes to standard error is lost if it aborts. Capture is suspended now.
        output = os.dup(2)
        config.add_cleanup(lambda: os.close(output))
        previous = _core.swap_debug_output(output)
        config.add_cleanup(lambda: self._end(previous))
        self._errors: list[str] = []
        self._run = ExitStack()
        self._run.enter_context(testing.debug_allocator())

    def _end(self, output: int) -> None:
        _core.swap_debug_output(output)
        self._run.close()

    def _close(self, scope: ExitStack, when: str) -> None:
        try:
            scope.close()
        except AssertionError as error:
            self._errors.append(f"{when}, {error}")

    def pytest_report_header(self) -> str:
        return "onloan: NumPy's arrays come from the debug allocator"

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Wrapper:
        scope = ExitStack()
        scope.enter_context(testing.debug_allocator())
        try:
            return (yield)
        finally:
            self._close(scope, "during collection")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Wrapper:
        return (yield from _within([testing.debug_allocator]))

    pytest_runtest_setup = pytest_runtest_teardown = pytest_runtest_call

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._close(self._run, "at the end of the run")
        if self._errors and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if self._errors:
            terminalreporter.section("onloan debug allocator", red=True)
            terminalreporter.line("\n".join(self._errors))
