add_library(scarce_heap STATIC scarce_heap.c)
target_link_libraries(scarce_heap PUBLIC onloan)
foreach(function malloc calloc realloc aligned_alloc posix_memalign strdup free mmap)
  target_link_options(scarce_heap INTERFACE LINKER:--wrap=${function}
                                            LINKER:--undefined=__wrap_${function})
endforeach()

onloan_add_suite(test_first_use scarce_heap allocator_fixtures)
if(TARGET onloan_embedding)
  onloan_add_embedded_suite(test_public_calls scarce_heap)
  target_compile_definitions(test_public_calls PRIVATE OL_HERE="${CMAKE_CURRENT_SOURCE_DIR}")
  onloan_add_embedded_suite(test_numpy_conformance onloan_conformance)
  # With no GIL, another thread's release ends some time later, after the kit has counted.
  set_property(TEST test_numpy_conformance APPEND PROPERTY ENVIRONMENT_MODIFICATION PYTHON_GIL=set:1)
  # The kit's huge sizes reach NumPy's malloc, where a sanitizer would abort instead of failing.
  foreach(sanitizer ASAN TSAN)
    set_property(TEST test_numpy_conformance APPEND PROPERTY ENVIRONMENT_MODIFICATION
                 ${sanitizer}_OPTIONS=path_list_append:allocator_may_return_null=1)
  endforeach()
endif()
