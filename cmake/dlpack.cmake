# Finds dlpack.h, and offers it as the target onloan_dlpack_header.
set(ONLOAN_DLPACK_DIR "" CACHE PATH "A folder that holds dlpack/dlpack.h, version 1.3 or later")

# Asks the header itself, since the CMake package of DLPack 1.3 calls itself 0.6.
function(onloan_check_dlpack result header)
  file(STRINGS ${header} lines REGEX "^#define DLPACK_(MAJOR|MINOR)_VERSION")
  if(NOT lines MATCHES "MAJOR_VERSION 1;.*MINOR_VERSION ([0-9]+)" OR CMAKE_MATCH_1 LESS 3)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

function(onloan_list_dlpack_folders result)
  find_package(dlpack CONFIG QUIET)
  if(TARGET dlpack::dlpack)
    get_target_property(folders dlpack::dlpack INTERFACE_INCLUDE_DIRECTORIES)
  endif()
  find_package(Python QUIET COMPONENTS Interpreter)
  if(Python_FOUND)
    execute_process(
      COMMAND ${Python_EXECUTABLE} -c
              "import importlib.util as u; print(*u.find_spec('tvm_ffi').submodule_search_locations)"
      OUTPUT_VARIABLE package OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    list(APPEND folders ${package}/include)
  endif()
  set(${result} ${folders} PARENT_SCOPE)
endfunction()

set(dlpack_folders ${ONLOAN_DLPACK_DIR})
if(NOT ONLOAN_DLPACK_DIR)
  onloan_list_dlpack_folders(dlpack_folders)
endif()
find_file(dlpack_header dlpack/dlpack.h PATHS ${dlpack_folders} NO_DEFAULT_PATH NO_CACHE
          VALIDATOR onloan_check_dlpack)
if(NOT dlpack_header)
  string(REPLACE ";" " " dlpack_folders "${dlpack_folders}")
  string(CONCAT advice "onloan's tensors need dlpack/dlpack.h, version 1.3 or a later 1.x. Install "
                "the dlpack package or PyPI's apache-tvm-ffi, or set ONLOAN_DLPACK_DIR. "
                "Looked in: ${dlpack_folders}")
  if(PROJECT_IS_TOP_LEVEL OR ONLOAN_INSTALL)
    message(FATAL_ERROR "${advice}\nONLOAN_TENSORS=OFF builds onloan::memory alone.")
  endif()
  # Only a parent that links the tensors hears of it.
  add_custom_target(onloan_needs_dlpack COMMAND ${CMAKE_COMMAND} -E echo "${advice}"
                    COMMAND ${CMAKE_COMMAND} -E false VERBATIM)
  add_library(onloan INTERFACE)
  add_dependencies(onloan onloan_needs_dlpack)
  add_library(onloan::onloan ALIAS onloan)
  add_library(onloan::ops ALIAS onloan)
  return()
endif()

# A copy, so that the header's neighbours stay off the include path.
configure_file(${dlpack_header} ${PROJECT_BINARY_DIR}/dlpack/include/dlpack/dlpack.h COPYONLY)
add_library(onloan_dlpack_header INTERFACE)
target_include_directories(onloan_dlpack_header SYSTEM
                           INTERFACE ${PROJECT_BINARY_DIR}/dlpack/include)
