# Shared by the commands in this folder and by CI, which source it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${ONLOAN_VENV:-$root/.venv}
build=$venv/build
cpython_versions=(3.11 3.12 3.13 3.14 3.14t 3.15)

# need_packages PACKAGE...: installs those of Debian's packages that are missing.
need_packages() {
  local missing=() package as_root=()
  if ! command -v apt-get >/dev/null; then
    echo "There is no apt-get here, so going on as if these were installed: $*" >&2
    return
  fi
  for package in "$@"; do
    dpkg -s "$package" >/dev/null 2>&1 || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}"
}

# need_cpython VERSION: installs conda-forge's build if it is missing, and sets $cpython to it.
need_cpython() {
  local prefix=$root/build/matrix/$1/python package=python=$1
  [[ $1 != *t ]] || package=python-freethreading=${1%t}
  cpython=$prefix/bin/python
  [[ -x $cpython ]] || micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$package"
}

# private_apt FOLDER ARGUMENT...: apt-get with package lists of its own, and nothing installed.
private_apt() {
  mkdir -p "$1"/{lists,archives}/partial
  apt-get -qq -o Dir::State="$1" -o Dir::State::status=/dev/null -o Dir::Cache="$1" "${@:2}"
}

# folder_of PACKAGE: where that Python package is installed.
folder_of() {
  python -c 'import importlib.util as u, sys; print(*u.find_spec(sys.argv[1]).submodule_search_locations)' "$1"
}

# need_toolchain FOLDER ARCHITECTURE: conda-forge's GCC with glibc 2.28, for manylinux wheels.
need_toolchain() {
  [[ -d $1 ]] || micromamba create --quiet --yes --prefix "$1" --channel conda-forge \
    "gcc_linux-$2=14" "sysroot_linux-$2=2.28"
  # With these headers, the pool tells Valgrind what is free.
  need_packages valgrind
  ln -sfn /usr/include/valgrind "$1"/*-conda-linux-gnu/sysroot/usr/include/
  # With that file, GCC would write the toolchain's folder into the wheel's library search path.
  rm -f "$1"/lib/gcc/*/*/specs
}

# check_needs_only_glibc SITE_PACKAGES: fails if the onloan installed there brings or seeks libraries.
check_needs_only_glibc() {
  local dynamic
  dynamic=$(readelf --dynamic "$1"/onloan/{_core.*.so,testing/_runner})
  if grep -E 'RPATH|RUNPATH' <<<"$dynamic" || [[ -e $1/onloan.libs ]]; then
    echo "The wheel needs more than glibc" >&2
    return 1
  fi
}

# Makes the virtual environment if need be, and activates it.
enter_venv() {
  command -v cc >/dev/null || need_packages build-essential
  if [[ ! -e $venv/ready ]]; then
    "${PYTHON:-python3}" -m venv "$venv"
    "$venv/bin/python" -m pip install --quiet "pip>=25.1"
    "$venv/bin/python" -m pip install --quiet --no-compile --group "$root/pyproject.toml:build"
    touch "$venv/ready"
  fi
  unset PYTHONPATH
  source "$venv/bin/activate"
}

# need_groups GROUP...: installs those groups of pyproject.toml.
need_groups() {
  python -m pip install --quiet --no-compile "${@/#/--group=$root/pyproject.toml:}"
}

# install_onloan [CMAKE_DEFINITION...]: builds the checkout in $build, and installs it. Only a full
# run needs the vector loops of other processors.
install_onloan() {
  local native=ON
  [[ -z ${ONLOAN_REQUIRE_PEERS:-} ]] || native=OFF
  echo "Building onloan in $venv" >&2
  python -m pip install --quiet --no-build-isolation --no-deps "-Cbuild-dir=$build" \
    "-Ccmake.define.ONLOAN_NATIVE=$native" "${@/#/-Ccmake.define.}" "$root"
}

# With ONLOAN_REQUIRE_PEERS set, also installs all that some tests would otherwise skip without.
install_for_tests() {
  command -v cc >/dev/null || need_packages build-essential
  cc -E -include CUnit/Basic.h - </dev/null >/dev/null 2>&1 || need_packages libcunit1-dev
  need_packages libopenblas-dev pkgconf
  if [[ -n ${ONLOAN_REQUIRE_PEERS:-} ]]; then
    need_packages build-essential clang libclang-rt-dev valgrind \
      libmimalloc2.0 libjemalloc2 libtcmalloc-minimal4 pocl-opencl-icd ocl-icd-opencl-dev
  fi
  enter_venv
  need_groups test ${ONLOAN_REQUIRE_PEERS:+peers}
  install_onloan ONLOAN_TESTS=ON
}
