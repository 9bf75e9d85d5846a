"""The package as a whole: its help, its manual and its first example."""

import importlib.util
import inspect
import re
import subprocess
import sys
import sysconfig

import numpy as np
import pytest
from support import IS_LINUX, IS_QEMU, ROOT, need, run_python

import onloan as ol


def public_names():
    for module in (ol, ol.dygraph, ol.memory, ol.data, ol.testing):
        for name in module.__all__:
            yield name, getattr(module, name)
    yield from ((name, value) for name, value in vars(ol.Variable).items() if name[0] != "_")


def test_every_public_name_has_help_and_is_in_the_manual():
    manual = "".join(
        (ROOT / "docs" / f"{page}.md").read_text("utf-8") for page in ("python-api", "operators")
    )
    for name, value in public_names():
        assert len(inspect.getdoc(value) or "") > 10, name
        assert re.search(rf"`[^`\n]*\b{name}\b", manual), name
        if inspect.isroutine(value):
            inspect.signature(value)


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this build has a GIL")
def test_the_gil_stays_off():
    assert run_python("import sys; print(sys._is_gil_enabled())") == "False\n"


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# What a page's code needs without importing it, by the call that does.
HIDDEN_NEEDS = {".plot(": "matplotlib", ".Trainer(": "accelerate", 'output="torch"': "torch"}

LINUX_ONLY = {"SharedPlace(": "SharedPlace", "torch_allocator(": "the pool under torch"}


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.name)
def test_the_manuals_code_runs(page, tmp_path):
    if IS_QEMU and page.name == "profiling.md":
        pytest.skip("qemu-user takes over a minute for this page's matrix products")
    code = code_of(page)
    for call, what in LINUX_ONLY.items():
        if call in code and not IS_LINUX:
            pytest.skip(f"only Linux has {what}")
    imported = re.findall(r"^(?:import|from) (\w+)", code, re.M)
    for package in imported + [name for call, name in HIDDEN_NEEDS.items() if call in code]:
        if not importlib.util.find_spec(package):  # importing them here too would take seconds
            need(package)
    # A page's tests are called as pytest would call them.
    calls = [f"{name}()" for name in re.findall(r"^def (test_\w+)\(\)", code, re.M)]
    (tmp_path / "page.py").write_text("\n".join([code, *calls]), "utf-8")
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def anchors_of(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_the_manuals_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def borrow_file(path):
    example = ROOT / "examples" / "borrow_array.py"
    return subprocess.run([sys.executable, example, path], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (np.arange(6.0).reshape(2, 3).T, "from 0.0 to 1.0"),
        (np.full((), 5, "u1"), "from 5 to 0"),
        (np.zeros((0, 3)), "borrowed  0 bytes"),
        (np.arange(3, dtype=">i4"), "byte order"),
    ],
)
def test_the_borrowing_example(array, words, tmp_path):
    np.save(tmp_path / "a.npy", array)
    done = borrow_file(tmp_path / "a.npy")
    assert (done.returncode, words in done.stdout) == (0, True), done.stdout + done.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), array)


def test_the_borrowing_example_names_what_is_wrong_with_a_file(tmp_path):
    np.save(tmp_path / "strings.npy", np.array(["a"]))
    (tmp_path / "text.npy").write_text("1, 2, 3, 4, 5")
    for name, words in [("strings", "<U1"), ("text", "magic string"), ("missing", "No such file")]:
        done = borrow_file(tmp_path / f"{name}.npy")
        assert (done.returncode, words in done.stderr, "Traceback" in done.stderr) == (
            1,
            True,
            False,
        )
