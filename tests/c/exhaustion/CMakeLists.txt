if(WIN32)
  onloan_skip_suites("they need fork, and the linker's --wrap" test_commit_limit test_first_use
                     test_public_calls)
  return()
endif()

onloan_add_suite(test_commit_limit allocator_fixtures)
target_link_options(test_commit_limit PRIVATE LINKER:--wrap=ol_pages_commit)

add_library(scarce_heap STATIC scarce_heap.c)
target_link_libraries(scarce_heap PUBLIC onloan)
foreach(function malloc calloc realloc posix_memalign strdup free mmap)
  target_link_options(scarce_heap INTERFACE LINKER:--wrap=${function}
                                            LINKER:--undefined=__wrap_${function})
endforeach()

onloan_add_suite(test_first_use scarce_heap allocator_fixtures)
if(TARGET onloan_embedding)
  onloan_add_embedded_suite(test_public_calls scarce_heap)
  target_compile_definitions(test_public_calls PRIVATE OL_HERE="${CMAKE_CURRENT_SOURCE_DIR}")
endif()
