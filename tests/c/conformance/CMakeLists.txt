onloan_add_suite(test_kit allocator_fixtures)

# A sanitizer would report these faults before the kit could.
if(NOT ONLOAN_SANITIZE)
  onloan_add_suite(test_mutants onloan_conformance)
  target_sources(test_mutants PRIVATE buffer_heap.c size_classes.c thread_heaps.c)
  set_tests_properties(test_mutants PROPERTIES LABELS slow)
endif()
