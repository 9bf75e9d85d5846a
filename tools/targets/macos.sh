# macOS on Apple silicon. Compiles and links the C layers, the Python module and an extension of
# it, and runs nothing. Needs micromamba. Sourced by tools/cross.

cpython=$folder/cpython packages=$folder/packages

# The names that a file exports or needs, sorted.
symbols() { llvm-nm --extern-only --just-symbol-name "$@" | sort -u; }

# A module is linked with its symbols left open, so the linker doesn't notice one that nobody has.
check_module() {
  symbols --undefined-only "$1" >"$folder/needed"
  grep -q '^_PyModule' "$folder/needed"
  if comm -23 "$folder/needed" "$folder/offered" | grep .; then
    echo "$1 needs those symbols, which are neither CPython's nor libSystem's" >&2
    return 1
  fi
  if llvm-objdump --macho --dylibs-used "$1" | tail -n +2 | grep -vE "libSystem|$(basename "$1")"; then
    echo "$1 needs those libraries" >&2
    return 1
  fi
  echo "Linked $1, whose $(wc -l <"$folder/needed") imports are CPython's or libSystem's"
}

need_packages llvm
need_groups cross
[[ -d $cpython ]] || micromamba create --quiet --yes --prefix "$cpython" --channel conda-forge \
  --platform osx-arm64 --no-deps python=3.11
[[ -d $packages ]] || python -m pip install --quiet --no-compile --target "$packages" \
  --python-version 3.11 --only-binary :all: --platform macosx_14_0_arm64 numpy

build_with macos-arm64 -DONLOAN_PYTHON=ON -DPython_INCLUDE_DIR="$cpython/include/python3.11" \
  -DPython_NumPy_INCLUDE_DIR="$packages/numpy/_core/include"
# Takes every object, so that a missing symbol fails even if the example doesn't need it.
python-zig cc -target aarch64-macos -o "$folder/plain_c" "$root/examples/plain_c/main.c" \
  -I"$root"/{memory,imperative}/include -Wl,--whole-archive "$folder/libonloan.a" \
  "$folder/imperative/ops/libonloan_ops.a" "$folder/memory/conformance/libonloan_conformance.a"
echo "Linked $folder/plain_c"

# zig has Apple's list of what libSystem exports.
system=$(folder_of ziglang)/lib/libc/darwin/libSystem.tbd
{
  symbols --defined-only "$cpython/lib/libpython3.11.dylib"
  tr -s "', []" '\n' <"$system"
} | sort -u >"$folder/offered"
check_module "$folder"/python/onloan/_core.*so

# Two files that include extension.h, so that its weak definitions must merge.
flags=(-target aarch64-macos -O2 -Wall -Wextra -Wpedantic -Werror -I"$folder/python/onloan/include"
  -isystem "$cpython/include/python3.11")
python-zig c++ "${flags[@]}" -fno-exceptions -c "$root/tests/python/probe/work.cpp" -o "$folder/work.o"
python-zig cc "${flags[@]}" -shared -undefined dynamic_lookup "$root/tests/python/probe/probe.c" \
  "$folder/work.o" -o "$folder/probe.so"
check_module "$folder/probe.so"
