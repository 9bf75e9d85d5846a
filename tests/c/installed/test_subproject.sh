#!/bin/sh
# Usage: test_subproject.sh CMAKE SOURCE_FOLDER DLPACK_FOLDER, with CC set.
set -eux
cmake=$1 source=$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# The folder for dlpack.h is empty.
"$cmake" -S "$source/tests/c/installed/parent" -B build -DONLOAN_SOURCE="$source" \
  -DONLOAN_DLPACK_DIR="$scratch"
"$cmake" --build build --parallel 2
test "$(build/allocates | head -2 | uniq)" = allocated
test "$(find build -name '*.a' -exec basename {} +)" = libonloan_memory.a
"$cmake" --install build --prefix prefix
test "$(find prefix -type f)" = prefix/bin/allocates
if "$cmake" --build build --target needs_tensors >printed 2>&1; then exit 1; fi
grep 'need dlpack/dlpack.h' printed

# With the header at hand, it still builds only what is linked, and looks for no BLAS.
"$cmake" build -DONLOAN_DLPACK_DIR="$3" -DONLOAN_CUDA=OFF -DONLOAN_SHARED_PLACE=OFF
"$cmake" --build build --parallel 2
test "$(build/allocates | grep -c 'was built with ONLOAN_.* off')" = 3
if find build -name '*.o' | grep -E 'imperative|conformance'; then exit 1; fi
if grep -E '^[A-Za-z_]*BLAS_' build/CMakeCache.txt; then exit 1; fi
