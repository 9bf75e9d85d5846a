# cmake -B build -Donloan_DIR="$(python -c 'import onloan; print(onloan.get_cmake_dir())')"
# cmake --build build && build/arena_example
cmake_minimum_required(VERSION 3.26)
project(arena_example LANGUAGES C)

if(NOT TARGET onloan::conformance)
  find_package(onloan REQUIRED)
endif()
find_path(CUnit_INCLUDE_DIR CUnit/Basic.h REQUIRED)
find_library(CUnit_LIBRARY cunit REQUIRED)

add_executable(arena_example arena.c main.c)
target_include_directories(arena_example SYSTEM PRIVATE ${CUnit_INCLUDE_DIR})
target_link_libraries(arena_example PRIVATE onloan::conformance onloan::onloan ${CUnit_LIBRARY})
