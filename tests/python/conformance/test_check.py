"""`python -m onloan.testing check`, on real allocators and on mutants of one."""

import ctypes.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import run_python

# With more seeds, each mutant also goes through every check that comes before its own.
SEEDS = int(os.environ.get("ONLOAN_MUTANT_SEEDS", "0"))
CHECKS = [
    *("overlap", "alignment", "zero size", "zeroing", "accounting", "leaks", "huge size"),
    *("realloc", "failure paths", "cross-thread release", "races"),
]
MUTANTS = {
    "SPLIT_OVERLAPS": ("overlap", "malloc(1001)"),
    "GRAIN_IS_8": ("alignment", "not aligned to 16"),
    "MEMALIGN_IGNORES_PAGES": ("alignment", "posix_memalign("),
    "EMPTY_BLOCK_IS_SHARED": ("zero size", "overlap 0 live bytes"),
    "FREE_READS_NULL": ("zero size", "free(NULL)"),
    "CALLOC_SKIPS_LARGE": ("zeroing", "calloc("),
    "USABLE_SIZE_IS_SHORT": ("accounting", "usable size"),
    "ONE_SIZE_LEAKS": ("leaks", "it leaked"),
    "MAPPING_LEAKS": ("leaks", "it leaked"),
    "REALLOC_COPIES_LESS": ("realloc", "lost byte"),
    "REALLOC_FREES_ON_FAILURE": ("realloc", "= realloc(p"),
    "CALLOC_OVERFLOWS": ("huge size", "calloc(9223372036854775816, 2)"),
    "HEADER_OVERFLOWS": ("huge size", "beyond the address space"),
    "MAPPING_HAS_32_BITS": ("huge size", "malloc(42"),
    "FAILURE_KEEPS_LOCK": ("failure paths", "it hung"),
    "FREE_TAKES_NO_LOCK": ("races", "at instruction"),
    "SEARCH_DROPS_LOCK": ("races", "at instruction"),
}


def check(*words, cwd=None, **variables):
    command = [sys.executable, "-m", "onloan.testing", "check", *map(str, words)]
    options = {"env": os.environ | variables, "cwd": cwd, "timeout": 600}
    return subprocess.run(command, capture_output=True, text=True, **options)


def verdicts(done):
    return dict(re.findall(r"^([a-z -]+?) {2,}(ok|FAILED|skipped)", done.stdout, re.MULTILINE))


def build(source, path):
    flags = ["-std=c11", "-O2", "-fno-builtin", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, "-x", "c", "-", "-o", path], input=source, text=True, check=True)
    return path


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    source = Path(__file__).with_name("boundary_tags.c").read_text()
    return build(source, tmp_path_factory.mktemp("with space") / "libtags.so")


def test_a_sound_library_passes_every_check(library):
    for seed in range(1, max(SEEDS, 1) + 1):
        done = check(library.name, "--seed", seed, cwd=library.parent)
        assert (done.returncode, verdicts(done)) == (0, dict.fromkeys(CHECKS, "ok")), done.stdout


@pytest.mark.parametrize("mutant", MUTANTS)
@pytest.mark.slow
def test_each_mutant_fails_its_own_check(library, mutant):
    name, words = MUTANTS[mutant]
    deadline = 2 if name in ("failure paths", "races") else 30
    earlier = [f"--only={other}" for other in CHECKS[: CHECKS.index(name)]]
    for seed in range(1, max(SEEDS, 1) + 1):
        if SEEDS and earlier:
            done = check(library, "--seed", seed, *earlier, MUTANT=mutant)
            assert done.returncode == 0, done.stdout
        done = check(library, "--seed", seed, "--only", name, "--deadline", deadline, MUTANT=mutant)
        assert (done.returncode, verdicts(done)) == (1, {name: "FAILED"}), done.stdout
        assert f"libtags.so fails the {name} check" in done.stdout
        assert f"The seed is {seed}." in done.stdout
        assert words in done.stdout


def really_misaligns(name):
    """Debian 12's build of mimalloc 2.0.9 does, as a direct call shows."""
    program = f"""
        import ctypes
        allocate = ctypes.CDLL({name!r}).mi_aligned_alloc
        allocate.restype, allocate.argtypes = ctypes.c_size_t, [ctypes.c_size_t] * 2
        print(any(allocate(256, 256) % 256 for _ in range(8)))
    """
    return run_python(program).strip() == "True"


@pytest.mark.parametrize(
    ("stem", "prefix"), [("c", ""), ("mimalloc", "mi_"), ("jemalloc", ""), ("tcmalloc_minimal", "")]
)
@pytest.mark.slow
def test_real_allocators_are_not_accused(stem, prefix):
    name = ctypes.util.find_library(stem)
    if not name and not os.environ.get("ONLOAN_REQUIRE_PEERS"):
        pytest.skip(f"there is no lib{stem}")
    expected = dict.fromkeys(CHECKS, "ok")
    if stem == "mimalloc" and really_misaligns(name):
        expected["alignment"] = "FAILED"
    for seed in range(1, max(SEEDS, 1) + 1):
        done = check(name, "--prefix", prefix, "--seed", seed)
        assert verdicts(done) == expected, done.stdout + done.stderr


def test_malloc_and_free_are_enough(tmp_path):
    source = """
        #include <stdlib.h>
        void *my_malloc(size_t size) { return size ? malloc(size) : NULL; }
        void my_free(void *data) { free(data); }
    """
    path = build(source, tmp_path / "libtwo.so")
    done = check(path, "--prefix", "my_", *(f"--only={name}" for name in CHECKS[:-1]))
    skipped = [name for name, verdict in verdicts(done).items() if verdict != "ok"]
    assert (done.returncode, skipped) == (0, ["zeroing", "accounting", "realloc"]), done.stdout
    # Without the prefix, the loader would find the C library's malloc through this one.
    done = check(path)
    assert (done.returncode, done.stdout) == (2, "")
    assert "exports no malloc of its own" in done.stderr


def test_a_crash_while_loading_is_named(tmp_path):
    source = "__attribute__((constructor)) static void start(void) { __builtin_trap(); }"
    done = check(build(source, tmp_path / "libbad.so"))
    assert done.returncode == 2
    assert "crashed while it was being loaded" in done.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["libnone.so"], "No such file"),
        ([""], "can't be empty"),
        ([__file__], "invalid ELF header"),
        (["libc.so.6", "--prefix", "mi_"], "no mi_malloc"),
        (["libc.so.6", "--only", "speed"], "the checks are: overlap, alignment"),
        (["libc.so.6", "--deadline", "nan"], "above 0"),
        (["libc.so.6", "--seed", "-1"], "above 0"),
    ],
)
def test_bad_arguments_name_the_cause(words, cause):
    done = check(*words)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
