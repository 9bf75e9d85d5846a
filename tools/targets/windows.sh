# Windows on x86-64. Builds a win_amd64 wheel in dist/ with zig cc. Under Wine, runs the C suites,
# and pytest on that wheel with conda-forge's CPython. With ONLOAN_SHORT set, runs a minute's worth
# of each. Needs micromamba. Sourced by tools/cross.

windows_python=$folder/python packages=$folder/python/Lib/site-packages
export WINEPREFIX=$folder/prefix WINEDEBUG=-all KMP_AFFINITY=disabled
export WINEPATH="Z:$windows_python;Z:$windows_python/Library/bin"
# Wine's own C library lacks what NumPy needs, and its C++ exceptions corrupt the heap.
export WINEDLLOVERRIDES='ucrtbase,vcruntime140,vcruntime140_1,msvcp140=n,b;winedbg.exe=d'
unset PYTHONDONTWRITEBYTECODE ONLOAN_REQUIRE_PEERS

install_for_windows() {
  python -m pip install --quiet --no-compile --upgrade --target "$packages" \
    --python-version 3.11 --only-binary :all: --platform win_amd64 "$@"
}

make_windows() {
  rm -rf "$windows_python"
  micromamba create --quiet --yes --platform win-64 --prefix "$windows_python" \
    --channel conda-forge python=3.11
  rm -r "$windows_python/lib" # to Wine, it would hide Lib
  # pip reads requirements as if for Linux, so those that depend on the system are given here. Later
  # releases of torch don't load under this Wine.
  install_for_windows --group "$root/pyproject.toml:test" colorama numpy pyarrow pandas tzdata \
    ml_dtypes threadpoolctl nanobind pybind11 filelock typing_extensions sympy networkx jinja2 fsspec
  install_for_windows --no-deps torch==2.9.1
  wine winecfg -v win10
  cp "$windows_python/ucrtbase.dll" "$WINEPREFIX/drive_c/windows/system32"
  touch "$folder/ready"
}

# From Debian's source, with package lists of its own.
build_cunit() (
  mkdir -p "$folder"/cunit/{sources,lib,include}
  cd "$folder/cunit"
  sed 's/^Types: deb$/Types: deb-src/' /etc/apt/sources.list.d/debian.sources >sources/debian.sources
  local apt=(private_apt "$PWD" -o Dir::Etc::SourceParts="$PWD/sources" -o Dir::Etc::SourceList=/dev/null)
  "${apt[@]}" update
  "${apt[@]}" source --download-only cunit
  tar --extract --strip-components 1 --file cunit_*.orig.tar.gz
  ln -sfn ../CUnit/Headers include/CUnit
  for source in CUnit/Sources/{Basic,Framework}/*.c; do
    python-zig cc -target x86_64-windows-gnu -O2 -w -ICUnit/Headers -c "$source" -o "$source.o"
  done
  python-zig ar qcs lib/libcunit.a CUnit/Sources/*/*.o
)

build_wheel() {
  rm -rf "$folder/built"
  local settings=(ONLOAN_TESTS=ON ONLOAN_CBLAS=OFF ONLOAN_FUZZ_COMPILER=OFF Valgrind_EXECUTABLE=OFF
    "CUnit_ROOT=$folder/cunit" "Python_INCLUDE_DIR=$windows_python/include"
    "Python_LIBRARY=$windows_python/libs/python311.lib"
    "Python_NumPy_INCLUDE_DIR=$packages/numpy/_core/include"
    "ONLOAN_EMBEDDED_PYTHON=Z:$windows_python/python.exe")
  CFLAGS=-Werror _PYTHON_HOST_PLATFORM=win-amd64 python -m pip wheel --quiet --no-build-isolation \
    --no-deps --wheel-dir "$folder/built" "-Cbuild-dir=$folder/build" -Cinstall.strip=false \
    "-Ccmake.toolchain-file=$root/cmake/toolchains/windows.cmake" \
    "${settings[@]/#/-Ccmake.define.}" "$root"
  install_for_windows --no-deps "$folder"/built/onloan-*-cp311-cp311-win_amd64.whl
  objdump --private-headers "$packages"/onloan/{_core*.pyd,testing/_runner.exe} >"$folder/imports"
  if grep 'DLL Name' "$folder/imports" | grep -Eiv ' (api-ms-win-.*|kernel32|ntdll|python311)\.dll'; then
    echo "The wheel needs more than Windows and CPython" >&2
    return 1
  fi
}

# MSVC can't run here. clang in its mode has the same rules for `inline` and for layouts.
check_msvc_extension() {
  local probe=$root/tests/python/probe zig source
  zig=$(folder_of ziglang)
  for source in probe.c work.cpp; do
    clang --target=x86_64-pc-windows-msvc -fgnuc-version=12 -D__MINGW32__ -D__MINGW64__ \
      -D__MSVCRT_VERSION__=0xE00 -isystem "$zig/lib/libc/include/any-windows-any" \
      -isystem "$windows_python/include" -I"$packages/onloan/include" -include "$probe/like_msvc.h" \
      -O1 -fno-exceptions -Wall -Wpedantic -Werror -c "$probe/$source" -o "$folder/$source.obj"
  done
  echo 'int _fltused;' >"$folder/msvc_library.c" # all that MinGW's library lacks for them
  python-zig cc -target x86_64-windows-gnu -shared "$folder"/{probe.c.obj,work.cpp.obj,msvc_library.c} \
    "$windows_python/libs/python311.lib" -o "$folder/probe.pyd"
  PYTHONPATH=Z:$folder in_wine wine "$windows_python/python.exe" -c '
import probe
variable = probe.take(bytearray(3))
probe.finish(probe.hold(variable, 1), 3, 7)
assert variable.tolist() == [7, 7, 7]'
}

# Wine's streams must be pipes. It grants any memory, so a limit stands in for Windows' own.
in_wine() (
  cd "$root"
  ulimit -d $((8 << 20))
  local zig="Z:$windows_python/python.exe -IS Z:$root/tools/targets/host_command.py $(command -v python-zig)"
  export CC="$zig cc -target x86_64-windows-gnu -O1" CXX="$zig c++ -target x86_64-windows-gnu -O1"
  export ZIG_GLOBAL_CACHE_DIR=${ZIG_GLOBAL_CACHE_DIR:-$HOME/.cache/zig}
  : | "$@" 2>&1 | cat
)

for_ctest=() for_pytest=()
if [[ -n ${ONLOAN_SHORT:-} ]]; then
  for_ctest=(--label-exclude slow --exclude-regex 'conformance|test_kit|arena')
  for_pytest=(-m "not slow" tests/python/{variable,numpy_allocator,dlpack,tables,capi/test_abi.py}
    tests/python/{data/test_collate.py,testing/test_debug_allocator.py,package/test_platforms.py})
fi

need_packages wine wine64 clang
need_groups cross
mkdir -p "$folder"
[[ -e $folder/ready ]] || make_windows
[[ -e $folder/cunit/lib/libcunit.a ]] || build_cunit
build_wheel
check_msvc_extension
in_wine ctest --test-dir "$folder/build" --parallel "$(nproc)" --output-on-failure --no-tests=error \
  "${for_ctest[@]}"
in_wine wine "$windows_python/python.exe" -m pytest --quiet --numprocesses "$(nproc)" \
  --dist worksteal "${for_pytest[@]}"
in_wine wine "$windows_python/python.exe" tools/targets/borrow_check.py
install -D -m 644 -v -t "$root/dist" "$folder"/built/*.whl
