import os
import re
import subprocess
import sys
import textwrap

import pytest

# AddressSanitizer would find these errors first.
pytestmark = pytest.mark.uninstrumented

HEADER = """\
import ctypes, mmap, sys, unittest, pytest
def overrun(array, distance=0):
    ctypes.memset(array.ctypes.data + array.nbytes + distance, 1, 1)
"""


@pytest.fixture
def run_pytest(tmp_path):
    def run(code, *options):
        (tmp_path / "test_it.py").write_text(HEADER + textwrap.dedent(code))
        # Named, since a build tree has no entry point.
        plugin = "-p", "pytest_onloan", "-p", "no:cacheprovider"
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "-rA", "--strict-markers", *plugin, *options],
            cwd=tmp_path,
            env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "300"},
            capture_output=True,
            text=True,
        )
        found = re.findall(r"^(PASSED|FAILED|ERROR) \S+::test_(\w+)", done.stdout, re.M)
        done.outcomes = {name: outcome for outcome, name in found}
        return done

    return run


def test_until_it_is_used_it_imports_nothing(run_pytest):
    done = run_pytest("""
        def test_modules():
            assert "pytest_onloan" in sys.modules
            assert not {"onloan", "numpy"} & sys.modules.keys()
    """)
    assert done.outcomes == {"modules": "PASSED"}, done.stdout


def test_markers(run_pytest):
    done = run_pytest("""
        import numpy as np, onloan as ol
        kept = []
        @pytest.fixture(scope="module")
        def data():
            return np.ones(4, ">f4")
        @pytest.fixture
        def marked(request):
            request.applymarker(pytest.mark.no_copies)
        def test_marked_by_a_fixture(marked, data):
            ol.to_variable(data)
        @pytest.mark.no_leaks
        def test_locals(data):
            local = ol.to_variable(data + 1)
            with pytest.raises(ValueError) as caught:
                local.reshape(7)
        @pytest.mark.no_leaks
        @pytest.mark.no_copies
        class TestBoth(unittest.TestCase):
            def test_leak(self):
                kept.append(np.ones(100))
            def test_copy(self):
                ol.to_variable(np.ones(4, ">f4"))
        @pytest.mark.no_leaks
        def test_its_own_failure():
            assert np.ones(3).sum() == 4
        def test_unmarked(data):
            kept.append(ol.to_variable(data))
    """)
    assert done.outcomes == {
        **dict.fromkeys(["locals", "unmarked"], "PASSED"),
        **dict.fromkeys(["marked_by_a_fixture", "leak", "copy", "its_own_failure"], "FAILED"),
    }, done.stdout
    assert "test_it.py:24: 800 bytes owned" in done.stdout
    assert "test_it.py:26: 16 bytes copied" in done.stdout
    assert "assert np.ones(3).sum() == 4" in done.stdout
    assert "contextlib" not in done.stdout


FAULTY = """
    import numpy as np
    SHARED = np.ones(7)
    @pytest.fixture
    def faulty():
        overrun(np.ones(3))
    def test_small():
        overrun(np.ones(10))
    def test_correct():
        assert np.ones(10**6).sum() == 10**6
    def test_guard_page():
        overrun(np.ones(4096))
    def test_array_of_the_module():
        overrun(SHARED)
    def test_fixture(faulty):
        pass
    def test_last():
        pass
"""


def test_onloan_debug_fails_the_faulty_tests_and_goes_on(run_pytest):
    done = run_pytest(FAULTY, "--onloan-debug")
    assert done.outcomes == {
        **dict.fromkeys(["correct", "last"], "PASSED"),
        **dict.fromkeys(["small", "guard_page", "array_of_the_module"], "FAILED"),
        "fixture": "ERROR",
    }, done.stdout
    assert re.search(r"block of 80 bytes at \w+, allocated at \S+test_it.py:11\n", done.stdout)


def test_an_error_during_collection_fails_the_run(run_pytest):
    done = run_pytest("import numpy\noverrun(numpy.ones(5))\ndef test_it(): pass", "--onloan-debug")
    assert (done.returncode, done.outcomes) == (1, {"it": "PASSED"})
    assert re.search(r"during collection.*\n.*40 bytes.*test_it.py:5\n", done.stdout)


def test_a_fatal_report_gets_past_the_capture(run_pytest):
    code = "import numpy\ndef test_it(): overrun(numpy.ones(4096), mmap.PAGESIZE)"
    done = run_pytest(code, "--onloan-debug")
    assert done.returncode < 0
    assert re.search(r"block of 32768 bytes.*test_it.py:5\n", done.stderr)
