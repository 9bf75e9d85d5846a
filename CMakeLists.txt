cmake_minimum_required(VERSION 3.26)
project(onloan VERSION 0.3.0 LANGUAGES C)

option(ONLOAN_PYTHON "Build the Python package" ${SKBUILD})
option(ONLOAN_TENSORS "Build tensors and copies, which need dlpack.h, on top of onloan::memory" ON)
option(ONLOAN_OPS "Build the operators and gradients" ON)
option(ONLOAN_CUDA "Build CUDAPlace and CUDAPinnedPlace, which need no toolkit" ON)
option(ONLOAN_SHARED_PLACE "Build SharedPlace" ON)
option(ONLOAN_INSTALL "Install the libraries and headers" ${PROJECT_IS_TOP_LEVEL})
option(ONLOAN_NATIVE "Build the vector loops for this processor alone, in half the time" OFF)
option(ONLOAN_TESTS "Build the CUnit suites" OFF)
option(ONLOAN_BENCHMARKS "Build the C benchmarks" OFF)
set(ONLOAN_SANITIZE "" CACHE STRING "A value for -fsanitize=, such as address,undefined or thread")

foreach(part TENSORS OPS CUDA SHARED_PLACE INSTALL)
  if(NOT ONLOAN_${part} AND (ONLOAN_PYTHON OR ONLOAN_TESTS OR ONLOAN_BENCHMARKS))
    message(FATAL_ERROR "The Python package, the tests and the benchmarks need ONLOAN_${part}")
  endif()
endforeach()

# A parent project builds only what it links.
if(NOT PROJECT_IS_TOP_LEVEL AND NOT ONLOAN_INSTALL)
  set_property(DIRECTORY PROPERTY EXCLUDE_FROM_ALL ON)
endif()
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()

find_package(Threads REQUIRED)

include_directories(${PROJECT_SOURCE_DIR})
add_compile_definitions(_GNU_SOURCE=1)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
                    -Wno-missing-field-initializers $<$<PLATFORM_ID:Linux>:-fno-plt>)
# GCC takes every array that is filled up to a rank of maybe 0 for uninitialised.
add_compile_options($<$<C_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
if(ONLOAN_SANITIZE)
  add_compile_options(-fsanitize=${ONLOAN_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${ONLOAN_SANITIZE})
endif()

# The libraries are static with hidden symbols, so two copies in one process never mix.
add_subdirectory(memory)
if(ONLOAN_TENSORS)
  include(cmake/dlpack.cmake)
endif()
if(TARGET onloan_dlpack_header)
  include(cmake/kernels.cmake)
  add_subdirectory(imperative)
endif()

add_library(onloan_extension INTERFACE)
add_library(onloan::extension ALIAS onloan_extension)
set_target_properties(onloan_extension PROPERTIES EXPORT_NAME extension)
foreach(layer memory imperative pybind)
  target_include_directories(onloan_extension
                             INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/${layer}/include>)
endforeach()

if(ONLOAN_PYTHON)
  # Only the embedded suites need libpython, which not every CPython has. Without EXACT, a second
  # configuration would then take another version's, and fail.
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
  find_package(Python ${Python_VERSION_MAJOR}.${Python_VERSION_MINOR} EXACT REQUIRED
               COMPONENTS Interpreter Development.Module NumPy OPTIONAL_COMPONENTS Development.Embed)
  add_subdirectory(pybind)
endif()
if(ONLOAN_TESTS)
  enable_testing()
  add_subdirectory(tests)
  if(ONLOAN_PYTHON)
    add_subdirectory(tools/stresses)
  endif()
endif()
if(ONLOAN_BENCHMARKS)
  add_subdirectory(tools/benchmarks)
endif()
if(ONLOAN_INSTALL)
  include(cmake/install.cmake)
endif()
