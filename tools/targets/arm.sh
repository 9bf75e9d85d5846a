# 64-bit Linux on Arm. Builds a manylinux_2_28 wheel in dist/, against conda-forge's copy of glibc
# 2.28. Under qemu-user, runs the C suites, and pytest on that wheel with Debian's CPython. Needs
# micromamba. Sourced by tools/cross.

toolchain=$folder/toolchain debian=$folder/debian user=$folder/user
packages=$user/lib/python3.11/site-packages
dlpack=$(folder_of tvm_ffi)/include
export ONLOAN_QEMU=$folder/qemu/usr/bin/qemu-aarch64-static QEMU_LD_PREFIX=$debian
# The oldest kind of core, so that a newer instruction fails.
export QEMU_CPU=cortex-a53
# The emulator is slow to compile what each process imports, and has few of the peers.
unset PYTHONDONTWRITEBYTECODE ONLOAN_REQUIRE_PEERS

# With package lists of its own, since adding an architecture would change the whole machine.
unpack_debian() {
  local state=$folder/apt package
  local apt=(private_apt "$state" -o APT::Architecture=arm64 -o APT::Architectures=arm64)
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends \
    python3.11 libpython3.11-dev libstdc++6 libcunit1-dev
  for package in "$state"/archives/*.deb; do dpkg --extract "$package" "$debian"; done
  # The one there only looks for this one, in a folder that this compiler doesn't search.
  cp "$debian"/usr/include/{aarch64-linux-gnu/python3.11/pyconfig.h,python3.11}
  # The emulator opens this folder for "/". Without these, SharedPlace would see no limit to the
  # machine's memory, and the test that asks for all of it would get it.
  ln -s /proc /sys "$debian"
}

# The dynamic build crashes if the child of a process with threads starts one. Installing this one
# would register binfmt handlers.
unpack_qemu() (
  mkdir -p "$folder/qemu"
  cd "$folder/qemu"
  apt-get -qq download qemu-user-static
  dpkg --fsys-tarfile qemu-user-static_*.deb | tar --extract ./usr/bin/qemu-aarch64-static
)

# add_script NAME COMMAND: puts a command on the user's path, which either machine can start.
add_script() {
  rm -f "$user/bin/$1"
  printf '#!/bin/sh\nexec %s "$@"\n' "$2" >"$user/bin/$1"
  chmod +x "$user/bin/$1"
}

make_user() {
  local cpython=$debian/usr/bin/python3.11
  "$ONLOAN_QEMU" "$cpython" -m venv --clear --without-pip "$user"
  aarch64-linux-gnu-gcc -D_GNU_SOURCE -O2 -Wall -Werror -shared -fPIC -o "$user/lib/exec.so" \
    "$root/tests/support/emulated_exec.c"
  add_script python "'$ONLOAN_QEMU' -E LD_PRELOAD='$user/lib/exec.so' -0 \"\$0\" '$cpython'"
  add_script cc aarch64-linux-gnu-gcc
  add_script c++ aarch64-linux-gnu-g++
  rm "$user"/bin/python3*
  install_for_arm --group "$root/pyproject.toml:test" numpy pyarrow pip scikit-build-core auditwheel
}

install_for_arm() {
  python -m pip install --quiet --upgrade --target "$packages" \
    --python-version 3.11 --only-binary :all: --platform=manylinux{_2_28,2014}_aarch64 "$@"
}

run_c_suites() {
  local libraries=$debian/usr/lib/aarch64-linux-gnu
  # Apart from Debian's other headers, which would hide the compiler's.
  mkdir -p "$folder/cunit"
  ln -sfn "$debian/usr/include/CUnit" "$folder/cunit/CUnit"
  # The fuzzer, Valgrind and the installation tests run programs without the emulator.
  build_with linux-arm64 -DONLOAN_TESTS=ON -DONLOAN_FUZZ_COMPILER=OFF -DValgrind_EXECUTABLE=OFF \
    -DCUnit_INCLUDE_DIR="$folder/cunit" -DCUnit_LIBRARY="$libraries/libcunit.a" \
    -DONLOAN_DLPACK_DIR="$dlpack" -DONLOAN_PYTHON=ON -DPython_EXECUTABLE="$user/bin/python" \
    -DPython_INCLUDE_DIR="$debian/usr/include/python3.11" \
    -DPython_LIBRARY="$libraries/libpython3.11.so" \
    -DCMAKE_EXE_LINKER_FLAGS="-Wl,-rpath-link,$debian/lib/aarch64-linux-gnu"
  # The emulator has a thread of its own, so the conformance kit won't fork, which it must to
  # survive the mutants.
  ctest --test-dir "$folder" --parallel "$(nproc)" --output-on-failure --no-tests=error \
    --exclude-regex 'test_(installation|subproject|without_operators|mutants)'
}

build_wheel() {
  need_toolchain "$toolchain" aarch64
  rm -rf "$folder"/{built,repaired}
  # Only pip is emulated. It names the wheel for Arm, and starts this machine's CMake and compiler.
  CC=$toolchain/bin/aarch64-conda-linux-gnu-gcc CFLAGS=-Werror "$user/bin/python" -m pip wheel \
    --quiet --no-build-isolation --no-deps --wheel-dir "$folder/built" "-Cbuild-dir=$folder/wheel" \
    "-Ccmake.define.ONLOAN_DLPACK_DIR=$dlpack" "$root"
  # Fails on any symbol that is newer than glibc 2.28.
  "$user/bin/python" -m auditwheel repair --plat manylinux_2_28_aarch64 --only-plat \
    --wheel-dir "$folder/repaired" "$folder"/built/*.whl
  install_for_arm --no-deps "$folder"/repaired/*.whl
  check_needs_only_glibc "$packages"
}

# in_user COMMAND...: runs it as a user of an Arm machine would.
in_user() (
  cd "$root"
  PATH=$user/bin:$PATH CC=cc CXX=c++ "$@"
)

need_packages g{cc,++}-aarch64-linux-gnu
need_groups release
[[ -x $ONLOAN_QEMU ]] || unpack_qemu
[[ -e $debian/proc ]] || unpack_debian
make_user
run_c_suites
build_wheel
in_user python -m pytest --quiet --numprocesses "$(nproc)" --dist worksteal -m "not slow"
in_user python tools/targets/borrow_check.py
install -D -m 644 -v -t "$root/dist" "$folder"/repaired/*.whl
