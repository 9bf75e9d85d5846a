"""The part of the pytest plugin that is loaded once a marker or an option is used."""

import inspect
import logging
import os
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import pytest

from . import _core, testing
from ._scope import EffectScope, Exits
from ._torch_allocator import TorchWatcher
from .testing._arrays import take_arrays
from .testing._scopes import Guard, leak_report, live_blocks, still_held

__tracebackhide__ = True

Wrapper = Generator[None, object, object]


def _close(scopes: ExitStack, errors: list[str], when: str = "") -> None:
    try:
        scopes.close()
    except AssertionError as error:
        errors.append(f"{when}{error}")


@contextmanager
def _around_function(item: pytest.Item, scope: EffectScope[None]) -> Iterator[None]:
    """Has the test function itself enter the scope.

    That leaves out unittest's `setUp`, and reaches the task that a coroutine runs in.
    """
    if not isinstance(item, pytest.Function):
        with scope:
            yield
        return
    function = scope(item.obj)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(item, "obj", function)
        # unittest looks a coroutine up for itself.
        if inspect.iscoroutinefunction(function) and hasattr(item.instance, "_testMethodName"):
            patch.setitem(vars(item.instance), item.name, function)
        yield


def _release_captured_logs() -> None:
    """Leaves only text in the records that pytest keeps, whose arguments may be arrays."""
    for handler in logging.getLogger().handlers:
        if type(handler).__module__ != "_pytest.logging":
            continue
        for record in getattr(handler, "records", ()):
            record.msg, record.args, record.exc_info = record.getMessage(), None, None
            for name, value in [*vars(record).items()]:
                if not isinstance(value, str | int | float | None):
                    setattr(record, name, repr(value))


class _Call:
    """Opens scopes for a test function, and keeps their errors for the hook to raise."""

    def __init__(self, scopes: list[EffectScope[None]], log: object) -> None:
        self._scopes, self._log = scopes, log
        self._times: list[int] = []  # of its start and its end
        self._has_returned = False
        self._errors: list[str] = []

    def enter(self, exits: Exits) -> None:
        def leave(has_failed: bool, _: bool) -> None:
            self._has_returned = not has_failed
            self._note_time()
            _close(opened, self._errors)

        opened = ExitStack()
        exits.append(leave)
        for scope in self._scopes or [EffectScope(take_arrays)]:
            opened.enter_context(scope)
        self._note_time()

    def _note_time(self) -> None:
        if self._log is not None:
            self._times.append(_core.log_end(self._log))

    def check(self) -> None:
        __tracebackhide__ = False  # or pytest says that it has hidden every frame
        if not self._has_returned:
            return
        if self._log is not None and _core.read_log(self._log):
            _release_captured_logs()
            start, *_, end = self._times
            if leaks := [
                each for each in still_held(self._log) if start <= each.nanoseconds <= end
            ]:
                self._errors.append(leak_report(leaks))
        if self._errors:
            pytest.fail("\n".join(self._errors), pytrace=False)


class Markers:
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Wrapper:
        marker = item.get_closest_marker
        scopes = [testing.no_copies()] if marker("no_copies") else []
        if peak := marker("peak_below"):
            scopes.append(testing.peak_below(*peak.args, **peak.kwargs))
        rules = (mark.name for mark in item.iter_markers() if mark.name in ("no_leaks", "may_leak"))
        default = "no_leaks" if item.config.getoption("onloan_no_leaks") else "may_leak"
        checks_leaks = next(rules, default) == "no_leaks"
        if not scopes and not checks_leaks:
            return (yield)
        # The log outlasts the function, since unittest's `tearDown` may free what that made.
        with live_blocks() if checks_leaks else nullcontext() as log:
            call = _Call(scopes, log)
            with _around_function(item, EffectScope(call.enter)):
                result = yield
            call.check()
        return result


class DebugRun:
    """One debug scope for the whole run, and inner ones that tie each error to a test."""

    def __init__(self, config: pytest.Config, guard: Guard | None) -> None:
        # What a test writes to standard error is lost if it aborts. Capture is suspended now.
        output = os.dup(2)
        config.add_cleanup(lambda: os.close(output))
        previous = _core.swap_debug_output(output)
        config.add_cleanup(lambda: self._end(previous))
        self._errors: list[str] = []  # from outside any test
        self._phase_errors: list[str] = []
        self._run = ExitStack()
        self._run.enter_context(testing.debug_allocator(guard))
        # For the test that is the first to import torch. Later ones report a refusal.
        self._run.enter_context(EffectScope(lambda exits: TorchWatcher(exits, id)))

    def _end(self, output: int) -> None:
        _core.swap_debug_output(output)
        self._run.close()

    def _watch(self, errors: list[str], when: str = "") -> Wrapper:
        scope = ExitStack()
        scope.enter_context(testing.debug_allocator())
        try:
            return (yield)
        finally:
            _close(scope, errors, when)

    def pytest_report_header(self) -> str:
        return "onloan: NumPy's arrays come from the debug allocator"

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Wrapper:
        return (yield from self._watch(self._errors, "during collection, "))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Wrapper:
        return (yield from self._watch(self._phase_errors))

    pytest_runtest_setup = pytest_runtest_teardown = pytest_runtest_call

    # An exception could be absorbed by `xfail`, or replaced by one that unittest has recorded.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._phase_errors:
            own_failure = [f"\nThe test also failed:\n{report.longrepr}"] * report.failed
            report.longrepr = "\n".join(self._phase_errors + own_failure)
            report.outcome = "failed"
            vars(report).pop("wasxfail", None)
            self._phase_errors.clear()
        return report

    # Last, since pytest may tear fixtures down in this hook.
    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        _close(self._run, self._errors, "at the end of the run, ")
        # xdist takes neither the exit status of a worker nor its summary.
        getattr(session.config, "workeroutput", {})["onloan_errors"] = self._errors
        if self._errors and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        errors = getattr(node, "workeroutput", {}).pop("onloan_errors", ())
        self._errors += [f"[{node.gateway.id}] {error}" for error in errors]

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if self._errors:
            terminalreporter.section("onloan debug allocator", red=True)
            terminalreporter.line("\n".join(self._errors))
