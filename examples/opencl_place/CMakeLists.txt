# With Debian's pocl-opencl-icd and ocl-icd-opencl-dev:
# cmake -S . -B build -Donloan_DIR="$(python -c 'import onloan; print(onloan.get_cmake_dir())')"
# cmake --build build && build/check && PYTHONPATH=build python main.py
cmake_minimum_required(VERSION 3.26)
project(opencl_place LANGUAGES C)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(OpenCL REQUIRED)
find_package(onloan REQUIRED)

Python_add_library(opencl_place MODULE WITH_SOABI module.c opencl_place.c)
target_link_libraries(opencl_place PRIVATE onloan::extension OpenCL::OpenCL)

add_executable(check check.c opencl_place.c)
target_link_libraries(check PRIVATE onloan::memory onloan::conformance OpenCL::OpenCL)
