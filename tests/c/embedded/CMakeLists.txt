# Some CPythons come without a library to embed.
if(NOT TARGET Python::Python)
  return()
endif()

add_library(onloan_embedding STATIC embedding.c)
target_compile_definitions(onloan_embedding PRIVATE OL_PYTHON="${Python_EXECUTABLE}"
                                                    OL_PACKAGE_PATH="${PROJECT_BINARY_DIR}/python")
target_link_libraries(onloan_embedding PUBLIC onloan_bindings Python::Python onloan_testing)

# onloan_add_embedded_suite(NAME [LIBRARIES...]) is onloan_add_suite with embedding.h.
function(onloan_add_embedded_suite name)
  onloan_add_suite(${name} onloan_embedding onloan_bindings ${ARGN})
  set_target_properties(${name} PROPERTIES ENABLE_EXPORTS ON) # for a static libpython
  # CPython and NumPy keep memory at exit; these suites check onloan's counts instead.
  set_tests_properties(${name} PROPERTIES ENVIRONMENT
                       "ASAN_OPTIONS=detect_leaks=0;OPENBLAS_NUM_THREADS=1")
endfunction()

onloan_add_embedded_suite(test_numpy_allocator)
