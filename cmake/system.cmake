# Sets ONLOAN_SYSTEM, and onloan_system_folders: the folders of memory/os/ that are built for it.
if(MSVC OR (WIN32 AND NOT CMAKE_C_COMPILER_ID STREQUAL Clang))
  message(FATAL_ERROR
          "On Windows, onloan builds with clang for MinGW: MSVC lacks the vector types of its "
          "loops, and GCC misaligns them on the stack. Run `pip install ziglang ninja`, and "
          "configure with `-G Ninja --toolchain cmake/toolchains/windows.cmake`. `pip install .` "
          "does that by itself. Extensions that only include onloan's headers may use MSVC.")
endif()

if(WIN32)
  set(system windows)
elseif(CMAKE_SYSTEM_NAME STREQUAL Linux)
  set(system linux)
else()
  set(system portable)
endif()
set(ONLOAN_SYSTEM ${system} CACHE STRING "linux, windows, or portable for POSIX alone, as on macOS")
string(COMPARE EQUAL ${ONLOAN_SYSTEM} linux onloan_is_linux)
if(WIN32)
  set(onloan_system_folders windows)
else()
  set(onloan_system_folders posix ${ONLOAN_SYSTEM})
endif()

include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" ONLOAN_X86_64)

# onloan_keep_system_sources(LIST) drops the files in os/ that are for other systems.
function(onloan_keep_system_sources list)
  set(others posix linux portable windows)
  list(REMOVE_ITEM others ${onloan_system_folders})
  list(JOIN others | others)
  list(FILTER ${list} EXCLUDE REGEX "(^|/)os/(${others})/[^/]*$")
  set(${list} ${${list}} PARENT_SCOPE)
endfunction()
