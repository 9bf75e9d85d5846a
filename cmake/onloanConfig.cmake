# onloan::memory       places, allocators and allocations
# onloan::onloan       those and tensors, for programs and libraries that need no Python
# onloan::ops          the operators and gradients; not in the Python package, nor with ONLOAN_OPS off
# onloan::conformance  the checks for allocators of your own
# onloan::extension    the headers alone, for a Python extension that shares onloan._core's runtime
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/onloanTargets.cmake)
