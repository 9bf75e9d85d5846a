# A project that adopts onloan's memory layer from its source.
cmake_minimum_required(VERSION 3.26)
project(parent LANGUAGES C)

include(FetchContent)
FetchContent_Declare(onloan SOURCE_DIR ${ONLOAN_SOURCE})
FetchContent_MakeAvailable(onloan)

add_executable(allocates main.c)
target_link_libraries(allocates PRIVATE onloan::memory)
install(TARGETS allocates)

add_executable(needs_tensors EXCLUDE_FROM_ALL main.c)
target_link_libraries(needs_tensors PRIVATE onloan::onloan)
