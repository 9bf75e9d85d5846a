#!/bin/sh
# Usage: test_without_operators.sh CMAKE SOURCE_FOLDER DLPACK_FOLDER, with CC set.
set -eux
cmake=$1 source=$2
build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT

"$cmake" -S "$source" -B "$build" -DONLOAN_OPS=OFF -DONLOAN_DLPACK_DIR="$3" \
  -DONLOAN_CUDA=OFF -DONLOAN_SHARED_PLACE=OFF -DCMAKE_BUILD_TYPE=Debug -DCMAKE_INSTALL_LIBDIR=lib
if grep -E '^[A-Za-z_]*BLAS' "$build/CMakeCache.txt"; then exit 1; fi
"$cmake" --build "$build" --parallel 2
CFLAGS='' sh "$(dirname "$0")/test_installation.sh" "$cmake" "$source" "$build" lib
