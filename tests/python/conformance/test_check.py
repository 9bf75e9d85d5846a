"""`python -m onloan.testing check`, on real allocators and on mutants of one."""

import ctypes.util
import os
import platform
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from allocator_libraries import C_LIBRARY, SUFFIX, build
from support import IS_LINUX, IS_WINDOWS, IS_WINE, not_under_qemu, run_python

CAN_STEP = (IS_LINUX or IS_WINDOWS) and platform.machine() in ("x86_64", "AMD64")
# Wine and qemu ignore a limit on memory, and macOS may.
CAN_STARVE = sys.platform != "darwin" and not IS_WINE
CAN_PRELOAD = sys.platform == "linux"
needs_preload = pytest.mark.skipif(not CAN_PRELOAD, reason="only Linux has LD_PRELOAD")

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
    "BAD_ALIGNMENT_IS_TAKEN": ("alignment", "not EINVAL"),
    "EMPTY_BLOCK_IS_SHARED": ("zero size", "overlap 0 live bytes"),
    "FREE_READS_NULL": ("zero size", "free(NULL)"),
    "CALLOC_SKIPS_LARGE": ("zeroing", "calloc("),
    "USABLE_SIZE_IS_SHORT": ("accounting", "usable size"),
    "USABLE_SIZE_IGNORES_OFFSET": ("accounting", "posix_memalign("),
    "ONE_SIZE_LEAKS": ("leaks", "it leaked"),
    "MAPPING_LEAKS": ("leaks", "it leaked"),
    "REALLOC_COPIES_LESS": ("realloc", "lost byte"),
    "REALLOC_FREES_ON_FAILURE": ("realloc", "= realloc(p"),
    "REALLOC_IGNORES_OFFSET": ("realloc", "posix_memalign("),
    "REALLOC_OF_HUGE_OVERFLOWS": ("realloc", "it granted a realloc"),
    "CALLOC_OVERFLOWS": ("huge size", "it granted calloc(9223372036854775816, 2)"),
    "CLEARING_HAS_32_BITS": ("huge size", "4294967232 bytes is not all zeros"),
    "FAILURE_WRITES_OUTPUT": ("huge size", "failed, yet set the pointer"),
    "FAILURE_GIVES_MINUS_1": ("huge size", "-1, not ENOMEM"),
    "HEADER_OVERFLOWS": ("huge size", "beyond the address space"),
    "MAPPING_HAS_32_BITS": ("huge size", "malloc(42"),
    "FAILURE_KEEPS_LOCK": ("failure paths", "it hung"),
    "FAILED_REALLOC_KEEPS_NEIGHBOUR": ("failure paths", "= realloc(p"),
    "REALLOC_NEEDS_THREAD_STATE": ("cross-thread release", "thread 2: p1 = realloc(p1"),
    "FREE_TAKES_NO_LOCK": ("races", "at instruction"),
    "SEARCH_DROPS_LOCK": ("races", "at instruction"),
    "REALLOC_TAKES_NO_LOCK": ("races", "= realloc(p"),
    "MEMALIGN_TAKES_NO_LOCK": ("races", "posix_memalign("),
}


def check(*words, cwd=None, **variables):
    command = [sys.executable, "-m", "onloan.testing", "check", *map(str, words)]
    options = {"env": os.environ | variables, "cwd": cwd, "timeout": 600}
    return subprocess.run(command, capture_output=True, encoding="utf-8", **options)


def verdicts(done):
    return dict(re.findall(r"^([a-z -]+?) {2,}(ok|FAILED|skipped)", done.stdout, re.MULTILINE))


def all_ok(done):
    """The verdicts on a sound library with no bound."""
    is_excused = not CAN_STARVE and "can't be made to refuse memory" in done.stdout
    return dict.fromkeys(CHECKS, "ok") | ({"failure paths": "skipped"} if is_excused else {})


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = Path(__file__).with_name("boundary_tags.c")
    exports = [path.with_suffix(".def")] if IS_WINDOWS else []
    return build(path.read_text(), tmp_path_factory.mktemp("with space") / "libtags", *exports)


@not_under_qemu("can't start threads with the runner's static TLS")
def test_a_sound_library_passes_every_check(library):
    for seed in range(1, max(SEEDS, 1) + 1):
        done = check(library.name, "--seed", seed, cwd=library.parent)
        assert (done.returncode, verdicts(done)) == (0, all_ok(done)), done.stdout


@pytest.mark.parametrize("size", [2**14, 2**20, 2**28, 2**30])
@pytest.mark.slow
def test_a_sound_bounded_heap_passes(library, size):
    names = CHECKS if SEEDS else CHECKS[:-2] if size == 2**20 else ["failure paths"]
    for seed in range(1, max(SEEDS, 1) + 1):
        only = (f"--only={name}" for name in names)
        done = check(library, "--seed", seed, *only, HEAP_SIZE=str(size))
        assert verdicts(done) == dict.fromkeys(names, "ok"), done.stdout
    assert 0.9 * size < int(re.search(r"about (\d+) bytes", done.stdout)[1]) < size


@pytest.mark.parametrize("mutant", ["ONE_SIZE_LEAKS", "FAILED_REALLOC_KEEPS_NEIGHBOUR"])
def test_a_bounded_heap_has_no_excuse_for_a_fault(library, mutant):
    name, _ = MUTANTS[mutant]
    done = check(library, "--only", name, "--deadline", 2, HEAP_SIZE="1048576", MUTANT=mutant)
    assert verdicts(done) == {name: "FAILED"}, done.stdout


def test_a_stated_capacity_is_held_to(library):
    done = check(library, "--only=overlap", "--capacity", 2**40, HEAP_SIZE="16384")
    assert "failed: it returned NULL" in done.stdout


def test_a_small_alignment_fails_one_check_unless_it_is_stated(library):
    only = "--only=alignment", "--only=realloc"
    done = check(library, *only, MUTANT="GRAIN_IS_8")
    assert verdicts(done) == {"alignment": "FAILED", "realloc": "ok"}, done.stdout
    assert check(library, only[0], "--min-alignment=8", MUTANT="GRAIN_IS_8").returncode == 0
    assert "not aligned to 32" in check(library, only[0], "--min-alignment=32").stdout


def test_an_overflow_is_not_blamed_on_later_checks(library):
    done = check(library, "--only=huge size", "--only=realloc", MUTANT="CALLOC_OVERFLOWS")
    assert verdicts(done) == {"huge size": "FAILED", "realloc": "ok"}, done.stdout


def test_a_single_threaded_library_needs_no_locks(library):
    only = [f"--only={name}" for name in CHECKS[-2:]]
    done = check(library, "--single-threaded", *only, MUTANT="FREE_TAKES_NO_LOCK")
    assert (done.returncode, verdicts(done)) == (0, dict.fromkeys(CHECKS[-2:], "skipped"))


def test_a_quarantine_that_holds_no_memory_is_no_leak(tmp_path):
    source = """
        #define _DEFAULT_SOURCE
        #include "pages.h"
        static size_t *quarantine[1280], count;
        void *my_malloc(size_t size) {
          size_t *p = map_pages(size + 16);
          return p ? (*p = size + 16, p + 2) : NULL;
        }
        static size_t sizes[1280];
        void my_free(size_t *data) {
          size_t slot = count++ % 1280;
          if (quarantine[slot]) unmap_pages(quarantine[slot], sizes[slot]);
          quarantine[slot] = data - 2, sizes[slot] = data[-2];
          retire_pages(data - 2, data[-2]);
        }
    """
    done = check(build(source, tmp_path / "libheld"), "--prefix=my_", "--only=leaks")
    assert verdicts(done) == {"leaks": "ok"}, done.stdout


@pytest.mark.slow
@needs_preload
def test_a_library_that_refuses_dlopen_is_preloaded(library):
    source = Path(__file__).with_name("boundary_tags.c").read_text()
    path = build(source, library.with_name("libfixed"), "-Wl,-z,nodlopen")
    done = check(path)
    assert done.returncode == 2 and "try --preload" in done.stderr
    done = check(path, "--preload", "--only=failure paths")
    assert verdicts(done) == {"failure paths": all_ok(done)["failure paths"]}, done
    done = check(path, "--preload", "--only=overlap", MUTANT="SPLIT_OVERLAPS")
    assert "malloc(1001)" in done.stdout


@pytest.mark.slow
@needs_preload
def test_a_library_that_hooks_pthread_create_is_preloaded(tmp_path):
    source = """
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <pthread.h>
        #include <stdlib.h>
        static _Thread_local int is_known;
        static void *(*job)(void *);
        __attribute__((constructor)) static void meet(void) { is_known = 1; }
        static void *start(void *argument) { return meet(), job(argument); }
        int pthread_create(pthread_t *t, const pthread_attr_t *a, void *(*f)(void *), void *x) {
          __typeof__(pthread_create) *next = dlsym(RTLD_NEXT, "pthread_create");
          return job = f, next(t, a, start, x);
        }
        void *my_malloc(size_t size) { return is_known ? malloc(size) : NULL; }
        void my_free(void *data) { free(data); }
    """
    words = build(source, tmp_path / "libhook"), "--prefix=my_", "--only=cross-thread release"
    assert "called only with --preload" in check(*words).stdout
    assert check(*words, "--preload").returncode == 0


@pytest.mark.parametrize("mutant", MUTANTS)
@pytest.mark.slow
def test_each_mutant_fails_its_own_check(library, mutant):
    name, words = MUTANTS[mutant]
    if name == "races" and not CAN_STEP:
        pytest.skip("a race is found only by luck where nothing can be single-stepped")
    options = ["--only", name, "--deadline", 2 if name in ("failure paths", "races") else 30]
    variables = {"MUTANT": mutant}
    if name == "failure paths" and not CAN_STARVE:  # a small heap runs out by itself
        options.append("--capacity=1000000")
        variables["HEAP_SIZE"] = "1048576"
    earlier = [f"--only={other}" for other in CHECKS[: CHECKS.index(name)]]
    for seed in range(1, max(SEEDS, 1) + 1):
        if SEEDS and earlier:
            done = check(library, "--seed", seed, *earlier, MUTANT=mutant)
            assert done.returncode == 0, done.stdout
        done = check(library, "--seed", seed, *options, **variables)
        assert (done.returncode, verdicts(done)) == (1, {name: "FAILED"}), done.stdout
        assert f"{library.name} fails the {name} check" in done.stdout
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


def really_crashes_when_starved(name, folder):
    """jemalloc 5.3 does in a thread's first call, as a program without onloan shows."""
    source = Path(__file__).with_name("starved_thread.c")
    subprocess.run(["cc", source, "-pthread", "-ldl", "-o", folder / "starved"], check=True)
    tunables = {"GLIBC_TUNABLES": "glibc.rtld.optional_static_tls=262144"}
    return subprocess.run([folder / "starved", name], env=tunables).returncode == -signal.SIGSEGV


@pytest.mark.parametrize(
    ("stem", "prefix"), [("c", ""), ("mimalloc", "mi_"), ("jemalloc", ""), ("tcmalloc_minimal", "")]
)
@pytest.mark.slow
def test_real_allocators_are_not_accused(stem, prefix, tmp_path):
    name = C_LIBRARY if stem == "c" else ctypes.util.find_library(stem)
    if not name and not (os.environ.get("ONLOAN_REQUIRE_PEERS") and sys.platform == "linux"):
        pytest.skip(f"there is no lib{stem}")
    faults = {}
    if stem == "mimalloc" and really_misaligns(name):
        faults["alignment"] = "FAILED"
    if stem == "jemalloc" and not IS_WINDOWS and really_crashes_when_starved(name, tmp_path):
        faults["cross-thread release"] = "FAILED"
    for seed in range(1, max(SEEDS, 1) + 1):
        done = check(name, "--prefix", prefix, "--seed", seed)
        assert verdicts(done) == all_ok(done) | faults, done.stdout + done.stderr


@not_under_qemu("can't start threads with the runner's static TLS")
def test_malloc_and_free_are_enough(tmp_path):
    source = """
        #include <stdlib.h>
        void *my_malloc(size_t size) { return size ? malloc(size) : NULL; }
        void my_free(void *data) { free(data); }
    """
    path = build(source, tmp_path / "libtwo")
    done = check(path, "--prefix", "my_", *(f"--only={name}" for name in CHECKS[:-1]))
    skipped = [name for name, verdict in verdicts(done).items() if verdict != all_ok(done)[name]]
    assert (done.returncode, skipped) == (0, ["zeroing", "accounting", "realloc"]), done.stdout
    # Without the prefix, the loader would find the C library's malloc through this one.
    done = check(path)
    assert (done.returncode, done.stdout) == (2, "")
    assert "exports no malloc of its own" in done.stderr


def test_a_crash_while_loading_is_named(tmp_path):
    source = "__attribute__((constructor)) static void start(void) { __builtin_trap(); }"
    done = check(build(source, tmp_path / "libbad"))
    assert done.returncode == 2
    # Windows' loader catches the exception.
    assert ("can't load" if IS_WINDOWS else "crashed while it was being loaded") in done.stderr


def test_a_hang_while_loading_is_named(tmp_path):
    source = "__attribute__((constructor)) static void start(void) { for (;;) continue; }"
    done = check(build(source, tmp_path / "libslow"), "--deadline=0.1")
    assert done.returncode == 2
    assert "hung while it was being loaded" in done.stderr


@pytest.mark.parametrize(
    ("mishap", "words"),
    [
        ("*(volatile char *)size = 0", r"it crashed \((Segmentation fault|Access violation)"),
        ("abort()", r"it crashed \(Abort"),
        ("exit(3)", "it ended the process with status 3"),
        ("for (;;) continue", "it hung"),
    ],
    ids=["fault", "abort", "exit", "hang"],
)
def test_a_mishap_fails_its_check_and_the_next_one_runs(tmp_path, mishap, words):
    source = f"""
        #include <stdlib.h>
        void *my_malloc(size_t size) {{ if (size == 777) {mishap}; return malloc(size); }}
        void my_free(void *data) {{ free(data); }}
    """
    path = build(source, tmp_path / "libunlucky")
    done = check(path, "--prefix=my_", "--only=overlap", "--only=leaks", "--deadline=2")
    assert (done.returncode, verdicts(done)) == (1, {"overlap": "FAILED", "leaks": "ok"}), done
    assert re.search(f"{words}.* during an allocation", done.stdout), done.stdout
    assert "lead to it:\n  p1 = malloc(777)\n\n" in done.stdout


def test_a_path_may_have_any_letters(library, tmp_path):
    path = tmp_path / f"堆 é{SUFFIX}"
    path.write_bytes(library.read_bytes())
    done = check(path, "--only=zero size", MUTANT="EMPTY_BLOCK_IS_SHARED")
    assert f"{path.name} fails the zero size check" in done.stdout, done


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["libnone.so"], "o such file"),
        ([""], "can't be empty"),
        (
            [__file__],
            {".so": "invalid ELF header", ".dll": "not a DLL", ".dylib": "mach-o"}[SUFFIX],
        ),
        ([C_LIBRARY, "--prefix", "mi_"], "no mi_malloc"),
        ([C_LIBRARY, "--only", "speed"], "the checks are: overlap, alignment"),
        ([C_LIBRARY, "--deadline", "nan"], "above 0"),
        ([C_LIBRARY, "--seed", "-1"], "above 0"),
        ([C_LIBRARY, "--capacity", "1MiB"], "number of bytes from 1024"),
        ([C_LIBRARY, "--min-alignment", "12"], "invalid choice"),
        (["libnone.so", "--preload"], "No such file" if CAN_PRELOAD else "only on Linux"),
        (["a:b.so", "--preload"], "can't preload" if CAN_PRELOAD else "only on Linux"),
    ],
)
def test_bad_arguments_name_the_cause(words, cause):
    done = check(*words)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
